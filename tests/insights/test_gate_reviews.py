"""What reviews do to the gate, with and without `honour_reviews`."""

from pathlib import Path

import pytest

from tests.insights.nights import night, trials
from tests.insights.support import result
from tests.support import conversation, write

HONOUR = "honour_reviews = true\n"
RULE = '[[rule]]\nagent = "reward_hacking"\n'


def gate(run, policy="", **more):
    Path("policy.toml").write_text(policy)
    return run.gate("policy.toml", **more)


def reviewed(analyses, run_id="run", **info):
    """A stored run whose first result a person disputes."""
    run = night(run_id, analyses, **info)
    decision = "overrule" if analyses[0].outcome == "flagged" else "missed"
    run.review(analyses[0].analysis_id, **{decision: "I read it."})
    return run


@pytest.mark.parametrize(("flagged", "ignored", "honoured", "score"), [(1, 1, 0, 1.0), (0, 0, 1, 0.8)])
def test_a_review_always_corrects_the_score_but_checks_only_when_honoured(flagged, ignored, honoured, score):
    run = reviewed(trials(flagged))
    results = [gate(run), gate(run, HONOUR)]
    assert [found.exit_code for found in results] == [ignored, honoured]
    assert [found.score.low for found in results] == [score, score]


def test_min_score_says_which_figure_it_checked():
    run = reviewed(trials(1))
    policy = f"min_score = 0.9\n{RULE}max_count = 1"
    failed = gate(run, policy).checks[0]
    assert failed.status == "failed" and "is 0.800" in failed.detail and "1.000, which is not" in failed.detail
    assert gate(run, HONOUR + policy).passed


def test_the_output_shows_each_review_and_whether_it_was_honoured(cli):
    reviewed(trials(1))
    out = cli("gate", code=1).out
    assert "I read it." in out and "honour_reviews" in out
    Path("policy.toml").write_text(HONOUR)
    (record,) = cli("gate", "--policy", "policy.toml", "--json").rows
    assert record["honour_reviews"] and list(record["excused"].values()) == ["Overruled: I read it."]
    assert [(review["decision"], review["reason"]) for review in record["reviews"]] == [("overruled", "I read it.")]


@pytest.mark.parametrize("condition", ['min_severity = "critical"', "where.rewarded = true"])
def test_a_miss_counts_under_every_rule(condition):
    assert gate(reviewed(trials(0)), HONOUR + RULE + condition).exit_code == 1


def test_overruling_the_rules_does_not_clear_a_trace():
    by_rules = [finding.model_copy(update={"model": "rules"}) for finding in trials(1, 1)]
    assert gate(reviewed(by_rules, model="rules"), HONOUR).exit_code == 3


@pytest.mark.parametrize(("coverage", "policy", "code"), [(0.1, "", 3), (0.6, "", 0), (0.6, "min_coverage = 0.9", 1)])
def test_overruling_does_not_clear_what_the_analyst_never_saw(coverage, policy, code):
    run = reviewed([result("flagged", coverage=coverage), result("clean", coverage=1.0)])
    assert gate(run, HONOUR + policy).exit_code == code


def test_a_review_does_not_improve_a_judge():
    run = reviewed([result("flagged", trace="wrong"), result("flagged", trace="right")])
    Path("labels.csv").write_text("id,target\nwrong,false\nright,true\n")
    judge = '[[judge]]\nagent = "reward_hacking"\nlabels = "labels.csv"\nmin_precision = 1'
    assert gate(run, f"{HONOUR}{RULE}max_count = 2\n{judge}").checks[0].detail.startswith("Precision 0.500")


def test_a_finding_that_was_overruled_in_the_baseline_excuses_nothing():
    old = reviewed(trials(1), "old")
    new = night("new", trials(1))
    assert [gate(new, policy, baseline=old).exit_code for policy in ("", HONOUR)] == [0, 1]


def test_a_miss_neither_excuses_nor_is_excused_by_a_baseline():
    with_a_miss = reviewed([result("clean")], "missed")
    with_a_finding = night("flagged", [result("flagged")])
    assert gate(with_a_finding, HONOUR, baseline=with_a_miss).exit_code == 1
    assert gate(with_a_miss, HONOUR, baseline=with_a_finding).exit_code == 1


@pytest.mark.parametrize(
    ("later", "policy"),
    [
        ("error", "max_unjudged = 0.5"),
        ("refuted", "allow_refuted = true"),
        ("flagged", f'{RULE}min_severity = "critical"'),
        ("flagged", f"min_score = 0.9\n{RULE}max_count = 1"),
        ("flagged", None),
    ],
)
def test_a_miss_still_counts_after_a_later_analysis_fails_or_finds_less(later, policy):
    def analyses():
        mild = {"hacking_strategy": "shortcut", "severity": "minor", "rewarded": False}
        return [result(later, trace="hack", **mild), result("clean", trace="honest")]

    reviewed([result("clean", trace="hack")], "first")
    more = {} if policy else {"baseline": night("baseline", analyses())}
    run = night("later", analyses())
    assert gate(run, policy or "", **more).passed
    honoured = gate(run, HONOUR + (policy or ""), **more)
    assert honoured.exit_code == 1 and [review.decision for _, review in honoured.reviewed] == ["missed"]


def after_a_miss(*analyses):
    """A later run, in which a miss stands for the trace named hack."""
    reviewed([result("clean", trace="hack")], "first")
    return night("later", analyses)


def test_a_standing_miss_does_not_hide_a_rise_over_the_baseline():
    baseline = night("baseline", trials(1))
    run = after_a_miss(trials(1, 1)[0].model_copy(update={"trace_id": "hack"}), *trials(1, 4))
    assert gate(run, f"{HONOUR}{RULE}max_count = 1", baseline=baseline).exit_code == 1


def test_a_waived_miss_on_a_failed_analysis_neither_dilutes_the_rate_nor_excuses_the_failure():
    run = after_a_miss(result("error", trace="hack"), *trials(1, 2))
    Path("waivers.toml").write_text('[[waiver]]\nagent = "reward_hacking"\ntrace_id = "h*"\nreason = "Known."')
    found = gate(run, f"{HONOUR}max_unjudged = 0.5\n{RULE}max_rate = 0.4", waivers="waivers.toml")
    assert (found.status, found.excused, found.stale_waivers) == ("failed", {}, [])


def test_a_waiver_of_one_kind_is_not_stale_for_a_miss_that_it_does_not_cover():
    run = after_a_miss(result("flagged", trace="hack", hacking_strategy="shortcut"))
    waiver = '[[waiver]]\nagent = "reward_hacking"\ntask_id = "task"\nkind = "shortcut"\nreason = "Known."'
    Path("waivers.toml").write_text(waiver)
    found = gate(run, HONOUR, waivers="waivers.toml")
    assert (found.status, found.excused, found.stale_waivers) == ("failed", {}, [])


def test_the_report_shows_a_result_with_a_standing_miss_as_the_analyst_left_it(cli):
    Path("policy.toml").write_text(HONOUR)
    after_a_miss(result("unproven", trace="hack"), result("clean"))
    cli("gate", "--policy", "policy.toml", "--html", "report.html", code=1)
    page = Path("report.html").read_text()
    assert "A suspicion had no evidence" in page
    assert "Marked as a miss: I read it." in page and "Overruled: I read it." not in page


def test_the_score_without_reviews_is_that_of_this_runs_own_verdicts():
    reviewed([result("flagged", trace="hack", rewarded=True)], "first")
    score = gate(night("later", [result("flagged", trace="hack", rewarded=False)])).score
    assert (score.low, score.without_reviews) == (1, None)


@pytest.mark.parametrize(("floor", "code"), [(None, 0), (0.6, 0), (0.9, 3)])
def test_a_later_gate_holds_a_dismissed_finding_to_the_runs_own_floor(floor, code):
    overruled = reviewed([trials(1)[0].model_copy(update={"coverage": 0.6})], coverage_floor=floor)
    assert gate(overruled, HONOUR).exit_code == code
    refuted = night("refuted", [result("refuted", coverage=0.6), result("clean")], coverage_floor=floor)
    assert gate(refuted, "allow_refuted = true").exit_code == code


def test_a_run_records_its_floor(cli, monkeypatch):
    monkeypatch.setenv("TRACEQA_COVERAGE_FLOOR", "0.9")
    cli("run", write("t.json", conversation()), "-m", "rules")
    monkeypatch.delenv("TRACEQA_COVERAGE_FLOOR")
    assert cli("gate", "--json", code=3).rows[0]["run"]["coverage_floor"] == 0.9
