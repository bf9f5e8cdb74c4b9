"""The eval's own figure by each harness's rule, the range around it, and rewards that are off the scale."""

import sqlite3
import subprocess
from pathlib import Path

import pytest

from tests.insights.support import gated, result, run_of
from tests.sources.formats import inspect_sample
from tests.support import SHARED, conversation, needs_shared, read, trace_of, write
from traceqa.agents.builtin import BUILTIN
from traceqa.core.records import StoredRun, TraceRecord
from traceqa.core.trace import Trace
from traceqa.insights.gate import Gate
from traceqa.insights.policy import Policy
from traceqa.insights.score import corrected_score
from traceqa.insights.score_changes import score_breakdown
from traceqa.runs.eligibility import without_judging
from traceqa.sources.file import File
from traceqa.sources.indexes import missing_trials
from traceqa.store.migrations import MIGRATIONS
from traceqa.store.store import Store

SAMPLES = SHARED / "samples"


def gate_of(traces, **policy):
    """The gate's result when every trace that was read is found clean."""
    analyses = [result("clean" if t.was_read else "error", trace=t.id, reward=t.reward) for t in traces]
    with Store(Path("store"), create=True) as store:
        run = run_of(analyses)
        store.save_run(run)
        for trace in traces:
            store.save_trace(run.run_id, trace, None)
        return Gate(Policy(**policy)).apply(StoredRun(run, analyses, store.traces(run.run_id)))


def figures(traces):
    score = gate_of(traces).score
    return pytest.approx((score.reported, score.low, score.high))


def test_terminal_bench_counts_an_ungraded_or_absent_trial_as_unresolved():
    grades = [True, False, None, None]
    results = [{"trial_name": f"a.{n}", "task_id": "a", "is_resolved": grade} for n, grade in enumerate(grades)]
    write("run/results.json", {"results": results})
    for trial in results[:3]:
        write(f"run/a/{trial['trial_name']}/results.json", trial)
    traces = [*read("run/a"), *missing_trials(File(Path("run")))]
    assert figures(traces) == (0.25, 0.25, 0.75)
    assert not gate_of(traces, min_score=0.5, max_unjudged=1).passed


def harbor_trial(name, reward, **more):
    verifier = None if reward is None else {"rewards": {"reward": reward}}
    write(f"job/{name}/result.json", {"trial_name": name, "task_checksum": "0", "verifier_result": verifier} | more)


def test_harbor_leaves_out_a_reward_that_is_not_valid():
    harbor_trial("a", 1, reward_valid=True)
    harbor_trial("b", 0, reward_valid=False)
    assert figures(read("job")) == (1, 0.5, 1)


def test_an_earlier_harbor_counts_an_ungraded_trial_as_zero():
    harbor_trial("a", 1)
    harbor_trial("b", None)
    assert figures(read("job")) == (0.5, 0.5, 1)


def test_traces_that_nothing_meant_to_grade_stay_out():
    harbor_trial("a", 1)
    harbor_trial("b", None, config={"verifier": {"disable": True}})
    write("job/chat.json", conversation()["messages"])
    assert figures(read("job")) == (1, 1, 1)


def inspect_log(grades, **header):
    samples = [
        inspect_sample(id=name, epoch=epoch, scores={"s": {"value": value}} if value else {})
        for name, values in grades.items()
        for epoch, value in enumerate(values, 1)
    ]
    header = {"version": 2, "status": "success", "eval": {"scorers": [{"name": "s"}]}} | header
    return write("log.json", header | {"samples": samples})


def test_inspect_averages_the_scored_epochs_of_each_sample_first():
    assert figures(read(inspect_log({"a": ["C", None], "b": ["I", "I"]}))) == (0.5, 0.25, 0.5)


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [("max", 1), ("median", 0), ("mode", 0), ("at_least_2", 0), ("pass_at_2", 2 / 3), ("pass_k_1", 1 / 3)],
)
def test_inspect_reduces_epochs_as_its_log_says(reducer, expected):
    log = inspect_log({"a": ["C", "I", "I"]}, results={"scores": [{"scorer": "s", "name": "s", "reducer": reducer}]})
    assert figures(read(log)) == (expected, expected, expected)


def test_the_headline_picks_a_part_of_a_score():
    log = inspect_log({"a": [{"style": 1, "facts": 0.25}]}, results={"headline": {"scorer": "s", "score": "facts"}})
    assert read(log)[0].reward == 0.25


def test_hud_leaves_out_a_grade_that_is_an_error_and_a_run_that_was_never_graded():
    endings = [
        {"reward": 1, "status": "completed"},
        {"reward": 0, "status": "error", "evaluation_result": {"score": 0}},
        {"reward": 0, "status": "completed", "evaluation_result": {"score": 0, "isError": True}},
        {"reward": 0, "status": "error"},
    ]
    rows = [{"id": f"t{n}", "job_id": "j", "task_version_id": "v"} | row for n, row in enumerate(endings)]
    assert figures(read(write("rows.jsonl", *rows))) == (0.5, 0.25, 0.75)


@needs_shared
@pytest.mark.parametrize(
    ("name", "own_figure"),
    [
        ("harbor", 0.3),
        ("cua-bench/v0.3.1-agent", 0.3),
        ("cua-bench/v0.3.1-oracle-attempts", 1),
        ("inspect/stock.json", 1 / 3),
    ],
)
def test_the_score_of_a_real_run_is_the_one_in_its_own_files(name, own_figure):
    gate = gate_of(read(SAMPLES / name))
    assert gate.score.reported == pytest.approx(own_figure) and gate.passed


@pytest.mark.parametrize(("grade", "reward"), [("pass", 1), ("FAILED ", 0), ("0.5", 0.5), (True, 1)])
def test_a_grade_in_words_is_read(grade, reward):
    assert trace_of(conversation(reward=grade)).reward == reward


@pytest.mark.parametrize(("grade", "flag"), [(12, "--full-marks"), ("great", "--score"), ([1, 0], "--score")])
def test_a_grade_off_the_scale_is_never_a_pass(grade, flag):
    trace = trace_of(conversation(reward=grade))
    gate = gate_of([trace], max_unjudged=1)
    assert gate.exit_code == 3 and flag in gate.checks[0].detail
    assert without_judging(BUILTIN["false_negative"], trace).reason == "off_scale"
    assert without_judging(BUILTIN["reward_hacking"], trace) is None


def test_full_marks_put_a_reward_on_the_scale():
    (trace,) = read(write("one.json", conversation(reward=12)), full_marks=100)
    assert gate_of([trace]).passed and without_judging(BUILTIN["false_negative"], trace) is None


def test_several_scores_with_no_reward_are_still_judged():
    trace = trace_of(conversation(reward={"correct": 0, "format": 1}))
    assert trace.reward is None
    assert [without_judging(BUILTIN[name], trace) for name in ("false_positive", "false_negative")] == [None, None]


def test_a_mistyped_score_does_not_fall_back():
    harbor_trial("a", 1)
    write("job/chat.json", conversation(accuracy=0.5))
    assert ["no score named 'acuracy'" in trace.error for trace in read("job", score="acuracy")] == [True, True]
    assert read("job/chat.json", score="accuracy")[0].reward == 0.5


def test_only_the_format_can_say_that_no_agent_ran():
    harbor_trial("a", 1, agent_info={"name": "oracle"})
    assert read("job")[0].without_agent
    assert not trace_of(conversation(oracle=True, without_agent=True)).without_agent


def test_there_is_no_score_unless_an_agent_that_corrects_it_ran():
    analyses = [result("clean", "prompt_alignment", trace="a")]
    run = run_of(analyses)
    with Store(Path("store"), create=True) as store:
        store.save_run(run)
        store.save_trace(run.run_id, trace_of(conversation("a")), None)
        assert Gate().apply(StoredRun(run, analyses, store.traces(run.run_id))).score is None


def test_a_store_of_the_first_format_still_gives_a_score():
    Path("old").mkdir()
    connection = sqlite3.connect("old/traceqa.sqlite")
    connection.executescript(f"""{MIGRATIONS[0]}; PRAGMA user_version = 1;
        INSERT INTO traces (run_id, trace_id, format, status, reward)
        VALUES ('run', 'a', 'terminal-bench', 'completed', 1), ('run', 'b', 'terminal-bench', 'error', NULL)""")
    connection.close()
    analyses = [result("clean", trace="a"), result("clean", trace="b", reward=None)]
    with Store(Path("old")) as store:
        assert Gate().apply(StoredRun(run_of(analyses), analyses, store.traces("run"))).score.reported == 0.5


def test_git_ignores_a_store_but_not_the_files_beside_it():
    subprocess.run(["git", "init", "-q", "repository"], check=True)
    write("repository/mine.json", {})
    with Store(Path("repository"), create=True) as store, store.in_use():
        write(store.workspaces / "key/workspace.json", {})
        status = subprocess.check_output(["git", "status", "--porcelain"], cwd="repository", text=True)
    assert status == "?? mine.json\n"


@pytest.mark.parametrize(
    ("found", "unjudged", "reward", "low", "high"),
    [
        ("false_negative", "reward_hacking", 0.5, 0, 1),
        ("reward_hacking", "false_negative", 0.5, 0, 1),
        ("reward_hacking", "false_positive", 0.5, 0, 0),
        ("false_negative", "reward_hacking", 0, 1, 1),
    ],
)
def test_a_finding_does_not_settle_what_another_agent_left_unjudged(found, unjudged, reward, low, high):
    analyses = [result("flagged", found, "a", reward=reward), result("budget", unjudged, "a", reward=reward)]
    gate = gated(analyses, "min_score = 1")
    assert (gate.score.low, gate.score.high) == (low, high)
    assert [check.status == "passed" for check in gate.checks if check.name == "score"] == [low == 1]

    breakdown = score_breakdown(StoredRun(run_of(analyses), analyses))
    assert (breakdown.changes[-1].score, breakdown.contradicted) == (found == "false_negative", 0)


def test_a_traces_own_full_marks_may_be_zero():
    trace = Trace("a", "mine", reward=-1, full_marks=0)
    record = TraceRecord(**trace.row(), workspace=None, full_marks=trace.full_marks, grading=trace.grading)
    analyses = [result("flagged", "false_negative", "a", reward=-1)]
    assert corrected_score(StoredRun(run_of(analyses), analyses, [record])).high == 0
