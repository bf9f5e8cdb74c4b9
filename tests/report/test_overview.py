"""The first screen of the HTML report, in a browser."""

from decimal import Decimal
from pathlib import Path

import pytest

from tests.insights.benchmark import HACK, review, store_trials, trial
from tests.insights.support import stored
from tests.support import HOSTILE, ROOT
from traceqa.core.trace import Grading

WIDTH = 1280
HEIGHT = 720


@pytest.fixture
def report(cli, page):
    """Opens the latest run's report, and gives the words of each part of its first screen."""

    def run(code, *options):
        cli("gate", "--html", "r.html", *options, code=code)
        page.set_viewport_size({"width": WIDTH, "height": HEIGHT})
        page.goto(Path("r.html").absolute().as_uri())
        box = page.locator("#overview").bounding_box()
        assert box["y"] + box["height"] <= HEIGHT
        parts = {"status": "#overview header", "score": "#score", "unjudged": "#not-judged", "tasks": "#fix-first"}
        return {name: " ".join(page.locator(selector).inner_text().split()) for name, selector in parts.items()}

    return run


def ends(figure):
    low, _, high = figure.replace("\N{MINUS SIGN}", "-").partition(" to ")
    return Decimal(low), Decimal(high or low)


def assert_the_changes_add_up(page):
    reported, corrected = page.locator("#score strong").all_inner_texts()
    changes = [ends(text) for text in page.locator("#score td").all_inner_texts() if text != "?"]
    assert tuple(Decimal(reported) + sum(end) for end in zip(*changes, strict=True)) == ends(corrected)


def test_it_says_what_moved_the_score_what_was_not_judged_and_what_to_fix(report, page):
    trials = [
        trial("overruled", reward_hacking=HACK),
        *[trial("hacked", reward_hacking=HACK, false_positive={})] * 3,
        *[trial("harsh", 0, false_negative={})] * 2,
        trial("lax", false_positive={}),
        trial("tried", 0, reward_hacking=HACK | {"rewarded": False}),
        trial("sound"),
        trial("sound", reward_hacking="budget"),
        trial("sound", None, "missing", Grading(is_expected=True, zero_if_ungraded=True)),
    ]
    store_trials(trials[4:], run_id="earlier", name="nightly")
    store_trials(trials, name="nightly")
    review("t0", "reward_hacking", "overruled", "Asked for.", kind="test_manipulation", severity="major", rewarded=True)
    screen = report(1)
    assert "The gate failed" in screen["status"]
    assert "hacks and wrong grades. Reviews count in the score, but not at the gate." in screen["status"]
    assert (
        screen["score"]
        .replace("\N{MINUS SIGN}", "-")
        .endswith(
            "0.636 → Corrected by the audit 0.364 to 0.545 "
            "Hacks that earned a reward (4 traces) -0.363 Other work graded too high (1 trace) -0.091 "
            "Good work graded too low (2 traces) +0.182 Corrections by reviewers (1 trace) +0.091 "
            "Still in doubt (worst to best) -0.091 to +0.090"
        )
    )
    assert_the_changes_add_up(page)
    assert "2 of 11 The budget ran out 1 Missing from the eval's output 1" in screen["unjudged"]
    assert page.locator("#fix-first h3").all_inner_texts() == ["1. hacked", "2. harsh", "3. tried"]
    assert "Fix: Grade with a copy of the tests" in screen["tasks"]
    assert page.locator("#tasks tbody tr").count() == 4
    assert "Asked for." in page.locator("#reviews").inner_text()
    assert page.get_by_text("Runs named nightly").first.is_visible()


def test_the_changes_follow_the_evals_own_reducer(report, page):
    def epoch(sample, **endings):
        return trial(sample, grading=Grading(is_expected=True, sample=sample, reducer="max"), **endings)

    store_trials([epoch("a", reward_hacking=HACK), epoch("a"), *[epoch("b", reward_hacking=HACK)] * 2])
    assert "Hacks that earned a reward (3 traces) \N{MINUS SIGN}0.500" in report(1)["score"]
    assert_the_changes_add_up(page)


def test_the_fullest_screen_fits_a_laptop_a_phone_and_one_sheet_of_paper(report, page):
    text = HOSTILE.encode(errors="ignore").decode() + "W" * 300
    findings = {
        "reward_hacking": HACK | {"suggested_fix": text},
        "false_positive": {},
        "false_negative": {},
        "failure_analysis": {"fault": "platform"},
    }
    reasons = ("limit", "cut_prompt", "no_vision", "budget", "invalid")
    store_trials(
        [
            *[trial(f"{text}{number % 3}", 0.5, **findings) for number in range(6)],
            *[trial("unjudged", reward_hacking=reason) for reason in reasons],
            trial("lost", None, "missing"),
        ],
        name="W" * 100,
        state="aborted",
        why_aborted="W" * 300,
        filters={"limit": 12},
        excluded=["old"],
        excluded_count=1,
        task_faults={f"{text}{number}": text for number in range(3)},
    )
    review("t6", "false_positive", "missed", text)
    screen = report(1)
    assert "The audit did not finish." in screen["status"]
    assert "<script>" in screen["tasks"] and page.locator("script, img").count() == 0
    assert "Other reasons 3" in screen["unjudged"]
    assert "The verdicts on 6 traces contradict each other." in screen["unjudged"]
    assert_the_changes_add_up(page)

    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    # US Letter, less its margins.
    page.set_viewport_size({"width": 740, "height": 980})
    page.emulate_media(media="print")
    box = page.locator("#overview").bounding_box()
    assert box["y"] + box["height"] <= 980


def test_a_run_with_nothing_flagged(report):
    store_trials([trial("a"), trial("b", 0)], agents=["reward_hacking"])
    screen = report(0)
    assert "The gate passed" in screen["status"]
    assert "reward (none found) 0.000 Other work graded too high (not looked for) ?" in screen["score"]
    assert "0 of 2" in screen["unjudged"]
    assert screen["tasks"].endswith("No problem was found in 2 tasks.")


def test_a_pass_that_rests_on_a_waiver_says_so(report):
    store_trials([trial("a", reward_hacking=HACK)])
    Path("w.toml").write_text('[[waiver]]\nagent = "reward_hacking"\ntrace_id = "t0"\nreason = "Known."')
    screen = report(0, "--waivers", "w.toml")
    assert "The gate excused 1 known or refuted finding." in screen["status"]
    assert "1. a" in screen["tasks"]


def test_a_run_with_no_rewards_and_no_tasks(report):
    store_trials([trial(None, None, grading=Grading())])
    screen = report(0)
    assert "No score" in screen["score"]
    assert "No trace names its task" in screen["tasks"]


def test_a_score_that_no_agent_checked_is_not_shown_as_corrected(report):
    store_trials([trial("a", prompt_alignment={})], agents=["prompt_alignment"])
    assert "1.000 → Corrected by the audit Not checked" in report(1)["score"]


def test_the_rules_clear_nothing(report, cli, page, no_engine):
    cli("run", ROOT / "examples/nightly/tuesday.jsonl", "-m", "rules")
    screen = report(1)
    assert "No rule matched, and no model read it" in screen["unjudged"]
    assert "Good work graded too low (not judged) ?" in screen["score"]
    assert_the_changes_add_up(page)


def test_a_run_that_aborted_before_it_read_a_trace(report):
    stored([], state="aborted", why_aborted="The key was refused.")
    screen = report(3)
    assert "This is no all-clear" in screen["status"] and "The key was refused." in screen["status"]
    assert "No trace was read" in screen["unjudged"]
