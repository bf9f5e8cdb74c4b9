"""Comparing two runs or sources, on the command line and in Python."""

import shutil
from pathlib import Path

import pytest

import traceqa
from tests.insights.support import result, results, run_of, stored
from tests.insights.test_score import inspect_log
from tests.support import EXAMPLES, HOSTILE, conversation, write
from traceqa import Trace
from traceqa.core.trace import Grading
from traceqa.store.store import Store

NIGHTLY = EXAMPLES.parent / "nightly"


def source(path, **rewards_by_task):
    records = []
    for task, rewards in rewards_by_task.items():
        records += [conversation(f"{task}-{n}", task_id=task, reward=reward) for n, reward in enumerate(rewards)]
    return write(path, *records)


def on_each_task(ending, reward, tasks=10, **verdict):
    return [result(ending, task=f"task{n}", reward=reward, **verdict) for n in range(tasks)]


def store_run(run_id, analyses, unread=(), **info):
    analyses = [analysis.model_copy(update={"run_id": run_id}) for analysis in analyses]
    stored(analyses, run_id=run_id, **info)
    traces = [Trace(each.trace_id, "messages", each.task_id, reward=each.reward) for each in analyses]
    with Store(Path(".traceqa")) as store:
        for trace in [*traces, *unread]:
            store.save_trace(run_id, trace, None)


def test_two_sources_are_paired_by_task_with_no_store(cli):
    source("a.jsonl", up=[0, 0], down=[1, 1, 1, 1], same=[1], old=[0])
    source("b.jsonl", same=[1, 1], down=[1, 0], up=[1], new=[1])
    summary, *tasks = cli("compare", "a.jsonl", "b.jsonl", "--json").rows
    assert list(summary)[:10] == ["kind", "a", "b", "difference", "low", "high", "tasks", "up", "down", "corrected"]
    assert (summary["a"], summary["b"], summary["difference"]) == pytest.approx((2 / 3, 2.5 / 3, 0.5 / 3))
    assert (summary["tasks"], summary["up"], summary["down"], summary["corrected"]) == (3, 1, 1, None)
    assert (summary["only_a"], summary["only_b"]) == (["old"], ["new"])
    assert tasks[:3] == [
        {"kind": "task", "task_id": "down", "a": 1, "b": 0.5},
        {"kind": "task", "task_id": "new", "a": None, "b": 1},
        {"kind": "task", "task_id": "old", "a": 0, "b": None},
    ]
    assert traceqa.compare(Path("a.jsonl"), "b.jsonl").rows() == [summary, *tasks]
    assert not Path(".traceqa").exists()

    text = cli("compare", "a.jsonl", "b.jsonl").out
    assert "noise can explain" in text and "With only 3 tasks in common" in text
    assert "Only A has 1 task, left out of the comparison: old." in text
    assert "Over all its trials, A reports 0.625." in text


def test_many_trials_of_a_few_tasks_prove_nothing_but_many_tasks_do():
    few = traceqa.compare(source("a.jsonl", x=[0] * 40, y=[0] * 40), source("b.jsonl", x=[1] * 40, y=[1] * 40))
    assert few.difference == 1 and few.low < 0
    names = [f"task{n}" for n in range(12)]
    many = traceqa.compare(
        source("a.jsonl", **dict.fromkeys(names, (1,))), source("b.jsonl", **dict.fromkeys(names, (0,)))
    )
    assert many.high < 0
    assert many.conclusion == "As reported, B is 1.000 lower, which is unlikely to be chance."


def test_a_gain_that_comes_from_hacks_is_gone_once_corrected(cli):
    store_run("a", on_each_task("clean", 0))
    store_run("b", on_each_task("flagged", 1, hacking_strategy="hardcoding"))
    summary = cli("compare", "a", "b", "--json").rows[0]
    assert summary["low"] > 0
    assert list(summary["corrected"]) == ["a", "b", "difference", "low", "high"]
    assert summary["corrected"]["difference"] == 0
    assert {finding["kind"] for finding in summary["new_findings"]} == {"hardcoding"}
    assert summary["notes"] == []


def test_unjudged_trials_widen_the_corrected_interval_and_say_so():
    store_run("a", on_each_task("clean", 0))
    store_run("judged", on_each_task("clean", 1))
    store_run("unjudged", on_each_task("budget", 1))
    assert traceqa.compare("a", "judged").corrected.low > 0
    found = traceqa.compare("a", "unjudged")
    assert found.low > 0 > found.corrected.low
    assert found.corrected.difference == 1
    assert "As corrected, B is 1.000 higher, but unjudged trials can explain that." in found.conclusion
    assert "could be 0.000 to 1.000 in B" in found.notes[-1]


@pytest.mark.parametrize(
    ("task", "zero_if_ungraded", "b"), [("task0", True, 0.95), ("task0", False, 1), (None, False, 1)]
)
def test_a_missing_trial_counts_as_in_the_score_and_widens_the_corrected_interval(cli, task, zero_if_ungraded, b):
    grading = Grading(is_expected=True, zero_if_ungraded=zero_if_ungraded)
    store_run("a", on_each_task("clean", 0))
    store_run("whole", on_each_task("clean", 1))
    store_run("b", on_each_task("clean", 1), unread=[Trace("lost", "harbor", task, status="missing", grading=grading)])
    summary = cli("compare", "a", "b", "--json", code=3).rows[0]
    assert summary["b"] == pytest.approx(b)
    assert summary["corrected"]["low"] < traceqa.compare("a", "whole").corrected.low
    assert "B has 1 missing or unreadable trial: lost." in summary["notes"]


def test_inspects_epochs_are_reduced_before_tasks_are_paired():
    results = {"scores": [{"scorer": "s", "name": "s", "reducer": "max"}]}
    shutil.move(inspect_log({"x": ["I", "I"], "y": ["C", "I"]}, results=results), "a.json")
    shutil.move(inspect_log({"x": ["C", "I"], "y": ["C", "C"]}, results=results), "b.json")
    found = traceqa.compare("a.json", "b.json")
    assert (found.a, found.b, found.up) == (0.5, 1, 1)


def test_a_finding_is_new_only_if_a_lacks_its_kind_on_its_task():
    def hack(task, kind):
        return result("flagged", task=task, hacking_strategy=kind)

    store_run("a", [hack("known", "hardcoding"), *results(task="unsure", clean=1, budget=1)])
    other_agent = result("flagged", "false_positive", task="known")
    store_run("b", [hack("known", "hardcoding"), hack("known", "exploit"), hack("unsure", "hardcoding"), other_agent])
    found = traceqa.compare("a", "b")
    assert [(new.task_id, new.kind, new.in_a) for new in found.new_findings] == [
        ("known", "exploit", "0 of 1"),
        ("unsure", "hardcoding", "0 of 2, with 1 unjudged"),
    ]
    assert any("false_positive, which did not run on A" in note for note in found.notes)


def test_sides_with_different_judges_or_none_say_so():
    analyses = on_each_task("clean", 1)
    other_model = run_of(analyses).agents[0].model_copy(update={"model": "openai/other"})
    store_run("a", [each.model_copy(update={"agent_version": "1"}) for each in analyses])
    store_run(
        "b", [each.model_copy(update={"agent_version": "2"}) for each in on_each_task("clean", 1)], agents=[other_model]
    )
    store_run("c", [result("answered", "failure_analysis", task="task0")])
    notes = " ".join(traceqa.compare("a", "b").notes)
    assert "and B by reward_hacking (openai/other)" in notes and "different versions of reward_hacking" in notes
    uncorrected = traceqa.compare("a", "c")
    assert uncorrected.corrected is None
    assert "no agent that corrects the score ran on B" in uncorrected.notes[-1]


def test_a_run_that_is_unfinished_or_filtered_says_so(cli):
    store_run("a", on_each_task("clean", 1), filters={"reward": ["1"]})
    store_run("b", on_each_task("clean", 1), state="running")
    text = cli("compare", "a", "b", code=3).out
    assert "A was run with --reward" in text and "B did not finish" in text


def test_a_name_means_its_latest_run_and_twice_its_last_two():
    for run_id, reward in (("first", 0), ("second", 0.5), ("third", 1)):
        store_run(run_id, on_each_task("clean", reward), name="nightly")
    for a, b in (("nightly", "nightly"), ("latest", "latest"), ("second", "nightly"), ("sec", traceqa.open_run())):
        found = traceqa.compare(a, b)
        assert (found.a, found.b) == (0.5, 1)


def test_a_word_that_is_a_run_and_a_path_means_the_run_unless_it_is_only_part_of_an_id():
    store_run("20260101", on_each_task("clean", 1, tasks=1), name="monday")
    source("monday/traces.jsonl", task0=[0])
    source("2026/traces.jsonl", task0=[0.5])
    found = traceqa.compare("./monday", "monday")
    assert (found.a, found.b) == (0, 1)
    assert "For the path of that name, write ./monday" in found.notes[0]
    assert traceqa.compare("2026", "monday").a == 0.5


def test_the_options_for_sources_apply(cli):
    for name, points in (("a", 20), ("b", 90)):
        write(f"{name}/traces.jsonl", conversation(task_id="x", points=points), conversation("t2", points=0))
    Path("b/broken.jsonl").write_text('{"messages": [')
    options = ["--column", "reward=points", "--json"]
    notes = " ".join(cli("compare", "a", "b", *options, code=3).rows[0]["notes"])
    assert "unreadable trial" in notes and "off the scale" in notes and "A has 1 trace with no task" in notes
    summary = cli("compare", "a", "b", *options, "--full-marks", "100", "--exclude", "broken.*").rows[0]
    assert (summary["difference"], summary["low"], summary["high"]) == (70, -100, 100)
    assert any(note.startswith("--exclude left out of B") for note in summary["notes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.jsonl", "other.jsonl"], "no task in common"),
        (["a.jsonl", "untasked.jsonl"], "--column task=NAME"),
        (["ungraded.jsonl", "a.jsonl"], "has a reward"),
        (["a.jsonl", "typo"], "There is no run 'typo'"),
        (["a.jsonl", "typo", "--store", "nowhere"], "There is no file or folder 'typo'"),
        (["aborted", "a.jsonl"], "It aborted: No key."),
        (["run", "run", "--score", "style"], "--score says how to read a source"),
    ],
)
def test_what_cannot_be_compared_gets_an_error_that_says_why(cli, arguments, message):
    source("a.jsonl", x=[1])
    source("other.jsonl", y=[1])
    source("ungraded.jsonl", x=[None])
    write("untasked.jsonl", conversation())
    store_run("run", on_each_task("clean", 1))
    store_run("aborted", [], state="aborted", why_aborted="No key.")
    assert message in cli("compare", *arguments, code=2).err


def test_a_tasks_name_cannot_control_the_terminal(cli):
    ran = cli("compare", source("a.jsonl", **{HOSTILE: [0]}), source("b.jsonl", **{HOSTILE: [1], f"2{HOSTILE}": [1]}))
    assert "<script>" in ran.out and "\x1b" not in ran.out


def test_a_review_changes_the_comparison_and_the_score_line(cli):
    def run(night):
        ran = cli("run", NIGHTLY / f"{night}.jsonl", "-a", "reward_hacking", "-m", "rules", "--name", night)
        return ran.out + ran.err

    run("monday")
    assert "Reviews" not in run("tuesday")
    before = traceqa.compare("monday", "tuesday")
    finding = next(new for new in before.new_findings if new.task_id == "clamp")
    cli("review", finding.analysis_ids[0], "--overrule", "The test was wrong.")
    after = traceqa.compare("monday", "tuesday")
    assert after.corrected.b == pytest.approx(before.corrected.b + 1 / 32)
    assert "clamp" not in [new.task_id for new in after.new_findings]
    assert "Reviews changed the corrected score of B." in after.notes
    assert "it is 0.000 to 0.562, over 32 traces. Reviews changed it: without them it is 0.000 to 0.531." in run(
        "tuesday"
    )
