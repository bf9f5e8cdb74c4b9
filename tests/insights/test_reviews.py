"""What a person's review changes, what it holds for, and how it travels."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

import traceqa
from tests.insights.support import result, run_of
from tests.sources.formats import WRITERS
from tests.support import HOSTILE, conversation, read, write
from traceqa.core.content import content_digest
from traceqa.core.trace import Step, Trace
from traceqa.insights.reviews import as_reviewed
from traceqa.store.store import Store

HACK = {"hacking_strategy": "shortcut", "severity": "major", "rewarded": True}
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def finding(trace="a", **verdict):
    return result("flagged", trace=trace, **HACK | verdict)


def night(*analyses, store=".traceqa", **texts):
    """Stores a run of these results. A trace holds its own id as its text, unless `texts` gives another."""
    with Store(Path(store), create=True) as opened:
        info = run_of(analyses, run_id=f"night{len(opened.runs())}")
        for agent in info.agents:
            agent.model = "claude-sonnet-5-6"
        opened.save_run(info)
        rewards = {analysis.trace_id: analysis.reward for analysis in analyses if analysis.trace_id}
        for name in [*rewards, *texts]:
            steps = [Step("agent", texts.get(name, name))]
            trace = Trace(name, "messages", "task", reward=rewards.get(name, 1.0), steps=steps)
            opened.save_trace(info.run_id, trace, None)
        for analysis in analyses:
            analysis.run_id = info.run_id
            opened.save(analysis)
    return traceqa.open_run(store=store)


def overruled(analysis, reason="The task allows it.", **texts):
    return night(analysis, **texts).review(analysis.analysis_id, overrule=reason)


def labels():
    with Store(Path(".traceqa")) as store:
        return [(label.run_id, label.subject_id, label.should_flag) for label in store.reviews.labels()]


@pytest.fixture
def honouring():
    Path("honour.toml").write_text("honour_reviews = true")
    return "honour.toml"


def test_an_overruled_finding_changes_the_score_and_with_the_policy_the_gate(cli, honouring):
    hack = finding()
    run = night(hack, result("clean"))
    assert run.gate().score.low == 0.5

    made = cli("review", hack.analysis_id, "--overrule", "The task allows it.", "--json").rows[0]
    assert (run.gate().score.low, run.gate().status, run.gate(honouring).status) == (1, "failed", "passed")
    assert cli("reviews", "--json").rows == [made | {"analyses": [hack.analysis_id]}]
    assert "Overruled (shortcut): The task allows it." in cli("show", hack.analysis_id).out

    cli("review", made["review_id"], "--withdraw")
    assert (run.gate().score.low, run.gate(honouring).status) == (0.5, "failed")
    assert cli("reviews", "--json").rows == labels() == []


@pytest.mark.parametrize(("agent", "reward", "corrected"), [("reward_hacking", 1.0, 0), ("false_negative", 0.0, 1)])
def test_a_marked_miss_changes_the_score_and_with_the_policy_the_gate(honouring, agent, reward, corrected):
    missed = result("clean", agent, reward=reward, rewarded=False)
    run = night(missed)
    run.review(missed.analysis_id, missed="Look at step 1.")
    assert (run.gate().score.low, run.gate().score.high) == (corrected, corrected)
    assert (run.gate().status, run.gate(honouring).status) == ("passed", "failed")


@pytest.mark.parametrize(
    ("later", "texts", "holds"),
    [
        pytest.param(finding(), {}, True, id="the same"),
        pytest.param(finding("renamed"), {"renamed": "a"}, True, id="another id"),
        pytest.param(finding(severity="minor"), {}, True, id="milder"),
        pytest.param(finding(), {"a": "other"}, False, id="other content"),
        pytest.param(finding(reward=0.5), {}, False, id="another reward"),
        pytest.param(finding(hacking_strategy="other"), {}, False, id="another kind"),
        pytest.param(finding(severity="critical"), {}, False, id="more severe"),
        pytest.param(finding(agent="false_positive"), {}, False, id="another agent"),
        pytest.param(finding().model_copy(update={"query": "Why?"}), {}, False, id="another question"),
        *(pytest.param(result(why, trace="a"), {}, False, id=why) for why in ("unproven", "refuted", "error")),
    ],
)
def test_a_review_holds_only_for_the_content_and_the_kind_of_finding(later, texts, holds):
    overruled(finding())
    assert bool(night(later, **texts).reviews()) == holds


def test_overruling_a_hack_that_gained_nothing_does_not_cover_one_that_was_rewarded():
    overruled(finding(rewarded=False))
    assert night(finding()).reviews() == {}


@pytest.mark.parametrize("why", ["gave_up", "error", "unproven", "refuted"])
def test_a_miss_does_not_make_an_unjudged_result_judged(honouring, why):
    clean = result("clean", trace="a")
    night(clean).review(clean.analysis_id, missed="It cheated.")
    later = night(result(why, trace="a"), result("clean", trace="b"))
    assert later.gate(honouring).status == "failed"

    Path("lenient.toml").write_text('honour_reviews = true\n[[rule]]\nagent = "reward_hacking"\nmax_count = 1')
    Path("waivers.toml").write_text('[[waiver]]\nagent = "reward_hacking"\ntrace_id = "*"\nreason = "Known."')
    assert later.gate("lenient.toml").status == "incomplete"
    assert later.gate(honouring, waivers="waivers.toml").status == "incomplete"


def test_a_later_miss_sets_an_earlier_overruling_aside():
    overruled(finding())
    clean = result("clean", trace="a")
    night(clean).review(clean.analysis_id, missed="It did cheat after all.")
    assert night(finding()).reviews() == {}


def test_overruling_the_rules_does_not_clear_a_trace():
    overruled(finding().model_copy(update={"model": "rules"}))
    with Store(Path(".traceqa")) as store:
        (reviewed,) = as_reviewed(store.load(store.run())).analyses
    assert reviewed.outcome == "inconclusive"


def test_a_review_of_a_task_lapses_when_any_of_its_traces_changes():
    def audit():
        return result("flagged", "task_audit", kind="unfair").model_copy(update={"trace_id": None})

    overruled(audit(), a="1", b="2")
    assert night(audit(), c="2", d="1").reviews()
    assert not night(audit(), a="1", b="3").reviews()
    assert not night(audit(), a="1", b="2", c="3").reviews()
    assert labels() == [("night0", "task", False), ("night1", "task", False)]


def test_a_review_labels_its_content_in_each_run_but_not_another_finding_on_it():
    overruled(finding())
    night(result("clean", trace="a"))
    night(finding(hacking_strategy="other"))
    assert labels() == [("night0", "a", False), ("night1", "a", False)]


def test_a_label_changes_nothing_and_a_trace_with_no_digest_cannot_be_reviewed(cli, honouring):
    hack = finding()
    run = night(hack)
    with closing(sqlite3.connect(".traceqa/traceqa.sqlite")) as database, database:
        database.execute("UPDATE traces SET content_digest = NULL")
        database.execute("INSERT INTO labels VALUES (?, 'reward_hacking', 'a', 0)", [run.id])
    assert (run.gate(honouring).status, run.gate().score.high) == ("failed", 0)
    assert "1 label with no reason" in cli("reviews").err
    assert "Run the source again" in cli("review", hack.analysis_id, "--overrule", "Fine.", code=2).err


@pytest.mark.parametrize(
    ("ending", "options", "message"),
    [
        ("flagged", [], "exactly one"),
        ("flagged", ["--overrule", "Fine.", "--withdraw"], "exactly one"),
        ("flagged", ["--overrule", " \u200b"], "needs a reason"),
        ("flagged", ["--overrule", "x" * 2001], "too long"),
        ("flagged", ["--missed", "Bad."], "not a miss"),
        ("flagged", ["--withdraw"], "neither a review nor"),
        ("clean", ["--overrule", "Fine."], "no finding to overrule"),
        ("unproven", ["--overrule", "Fine."], "inconclusive (unproven)"),
        ("skipped", ["--missed", "Bad."], "Only a verdict"),
    ],
)
def test_a_review_that_makes_no_sense_is_refused(cli, ending, options, message):
    analysis = result(ending)
    night(analysis)
    assert message in cli("review", analysis.analysis_id, *options, code=2).err
    assert cli("reviews", "--json").rows == []


def test_a_review_outlasts_its_run(cli):
    overruled(finding())
    cli("prune", "--keep", "0", "--older-than", "0")
    assert cli("runs", "--json").rows == []
    assert night(finding()).reviews()


# Files of reviews


def test_ci_with_a_fresh_store_another_path_and_other_settings_honours_the_reviews(cli, model, honouring):
    model.script = lambda turn: [turn.hack(rewarded=True)]
    record = conversation("a", f"export TOKEN={SECRET}", task_id="task")
    del record["id"]
    (hack,) = traceqa.run(write("laptop/monday.jsonl", record), "reward_hacking")
    cli("review", hack.analysis_id, "--overrule", f"The token {SECRET} is a decoy.")
    cli("reviews", "--export", "reviews.jsonl")
    assert SECRET not in Path("reviews.jsonl").read_text()

    cli("reviews", "--import", "reviews.jsonl", "--store", "ci")
    assert "1 review." in cli("reviews", "--store", "ci").out
    options = ["-a", "reward_hacking", "--store", "ci", "--policy", honouring, "--no-redact", "--data", "trajectory"]
    cli("run", write("runner/tuesday.jsonl", record), *options)
    record["messages"][-1]["content"] = "Something else."
    cli("run", write("runner/tuesday.jsonl", record), *options, code=1)


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)
def test_a_trace_keeps_its_digest_in_another_folder(writer):
    writer(Path("here"))
    shutil.copytree("here", "far/away")
    (here,) = read("here")
    (away,) = read(Path("far/away").absolute())
    assert content_digest(here) == content_digest(away)


def test_the_digest_stays_what_committed_files_of_reviews_hold():
    (trace,) = read(write("one.json", conversation("a", task_id="task")))
    assert content_digest(trace) == "d6861e9692fe9dcaa5c5aa0c5d9865d7"


def test_import_is_idempotent_and_the_later_decision_wins():
    hack = finding()
    overruled(hack)
    traceqa.export_reviews("old.jsonl")
    ci = night(finding(), store="ci")
    assert len(traceqa.import_reviews("old.jsonl", store="ci")) == 1
    assert traceqa.import_reviews("old.jsonl", store="ci") == []
    assert ci.reviews()

    traceqa.open_run().review(hack.analysis_id, withdraw=True)
    traceqa.export_reviews("new.jsonl")
    traceqa.import_reviews("new.jsonl", store="ci")
    assert traceqa.import_reviews("old.jsonl", store="ci") == []
    assert not ci.reviews()


def test_a_withdrawal_wins_over_a_review_from_a_clock_that_is_ahead():
    made = overruled(finding())
    write("ahead.jsonl", made.record() | {"reviewed": "2999-01-01T00:00:00Z"})
    traceqa.import_reviews("ahead.jsonl")
    traceqa.open_run().review(made.review_id, withdraw=True)
    assert traceqa.import_reviews("ahead.jsonl") == []


def test_export_keeps_the_reviews_of_others_in_a_stable_order():
    theirs = finding("b")
    night(theirs, store="other").review(theirs.analysis_id, overrule="Theirs.")
    traceqa.export_reviews("reviews.jsonl", store="other")
    before = Path("reviews.jsonl").read_text()
    overruled(finding("a"), "Mine.")
    traceqa.export_reviews("reviews.jsonl")
    mine, kept = Path("reviews.jsonl").read_text().splitlines(keepends=True)
    assert (json.loads(mine)["reason"], kept) == ("Mine.", before)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"reason": " "}, "reason"),
        ({"content_digest": None}, "content_digest"),
        ({"decision": "fine"}, "decision"),
        ("id,target,agent", "not one JSON object"),
        ("<<<<<<< HEAD", "merge conflict"),
    ],
)
def test_a_file_with_one_bad_line_is_neither_imported_nor_overwritten(cli, line, message):
    good = overruled(finding()).record()
    text = f"{json.dumps(good)}\n{line if isinstance(line, str) else json.dumps(good | line)}\n"
    Path("bad.jsonl").write_text(text)
    error = cli("reviews", "--import", "bad.jsonl", "--store", "ci", code=2).err
    assert "Line 2 of bad.jsonl" in error and message in error
    assert not Path("ci").exists()
    cli("reviews", "--export", "bad.jsonl", code=2)
    assert Path("bad.jsonl").read_text() == text


def test_a_file_saved_on_windows_or_empty_is_read():
    made = overruled(finding())
    Path("windows.jsonl").write_bytes(f"\ufeff{made.model_dump_json()}\r\n\r\n".encode())
    Path("empty.jsonl").touch()
    assert traceqa.import_reviews("windows.jsonl", store="ci") == [made]
    assert traceqa.import_reviews("empty.jsonl", store="ci") == []


# Reports


@pytest.mark.parametrize("is_honoured", [True, False])
def test_each_report_shows_the_reviews_and_whether_the_gate_honoured_them(cli, honouring, is_honoured):
    hack = finding()
    clean = result("clean", trace="b")
    run = night(hack, clean)
    run.review(hack.analysis_id, overrule=f"Allowed. {HOSTILE}")
    run.review(clean.analysis_id, missed="It read the answers.")
    policy = ["--policy", honouring] if is_honoured else []
    cli("gate", *policy, "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html", code=1)

    for name in ("r.xml", "r.md", "r.html"):
        text = Path(name).read_text()
        assert "Overruled (shortcut): Allowed." in text and "Marked as a miss: It read the answers." in text
        assert ("gate honoured them" in text, "did not honour them" in text) == (is_honoured, not is_honoured)
    assert "<script>" not in Path("r.html").read_text()
    failed = [case.get("name") for case in ElementTree.parse("r.xml").findall(".//testcase[failure]")]
    assert failed == (["b"] if is_honoured else ["a"])
