"""`traceqa tasks`, and the same ranking in Python."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

import traceqa
from tests.insights.benchmark import HACK, review, store_trials, trial
from tests.insights.support import result, stored
from tests.support import ROOT
from traceqa.core.result import Evidence
from traceqa.core.task_check import TaskCheck
from traceqa.core.trace import Grading
from traceqa.store.store import Store

COUNTS = ("hacks", "false_positives", "false_negatives", "errors", "unjudged")


@pytest.fixture
def ranked(cli):
    return lambda: {row["task_id"]: row for row in cli("tasks", "--json").rows}


def counts(row):
    """An unknown count is None here."""
    assert [row[name] for name in row["unknown"]] == [0] * len(row["unknown"])
    return tuple(None if name in row["unknown"] else row[name] for name in COUNTS)


def save(*analyses, checks=()):
    with Store(Path(".traceqa")) as store:
        for analysis in analyses:
            store.save(analysis)
        for check in checks:
            store.task_checks.save(check)


def test_tasks_are_ranked_by_their_broken_traces_each_counted_once(ranked):
    store_trials(
        [
            trial("a sound one"),
            trial("both at once", reward_hacking=HACK, false_positive={}),
            *[trial("harsh", 0, false_negative={"reasoning": "12.50 is 12.5."})] * 2,
            *[trial("down", 0, failure_analysis={"fault": "platform", "root_cause": "No mirror."})] * 3,
        ]
    )
    rows = ranked()
    assert [(name, *counts(row)) for name, row in rows.items()] == [
        ("down", 0, 0, 0, 3, 0),
        ("harsh", 0, 0, 2, 0, 0),
        ("both at once", 1, 1, 0, 0, 0),
        ("a sound one", 0, 0, 0, 0, 0),
    ]
    assert [row["suggested_fix"] for row in rows.values()] == [
        "Repair the platform, and run the task again. No mirror.",
        "Have the grader accept correct work. 12.50 is 12.5.",
        "Grade with a copy of the tests that the agent cannot change.",
        None,
    ]
    assert [task.record() for task in traceqa.open_run().tasks()] == list(rows.values())


def test_a_count_is_unknown_where_no_verdict_answers_it(ranked, cli):
    store_trials([trial("read"), trial("unread", reward_hacking="budget")], agents=["reward_hacking"])
    rows = ranked()
    assert counts(rows["read"]) == (0, None, None, None, 0)
    assert counts(rows["unread"]) == (None, None, None, None, 1)
    printed = cli("tasks").out
    assert "unread 1 1 of 1 ? ? ? ? 1" in " ".join(printed.split())
    assert "leave 1 of them in doubt" in printed
    assert "The run did not include false_positive, false_negative, failure_analysis." in printed


def test_a_run_that_only_asked_a_question_does_not_clear_its_tasks(cli):
    store_trials([trial("a", ask="answered")], agents=["ask"])
    assert "No verdict says whether hacks, wrong grades or errors affect the 1 task." in cli("tasks").out


def test_every_trace_is_in_a_row(ranked, cli):
    lost = [trial("a", None, "missing"), trial(None, None, "unreadable")]
    store_trials([*[trial(None, reward_hacking=HACK)] * 2, trial("a"), *lost])
    rows = ranked()
    assert [(name, row["runs"], row["unjudged_reasons"]) for name, row in rows.items()] == [
        ("a", 2, {"missing": 1}),
        (None, 3, {"unreadable": 1}),
    ]
    assert (rows[None]["hacks"], rows[None]["mark"], rows[None]["suggested_fix"]) == (2, None, None)
    assert "No task is named in 3 traces." in cli("tasks").out


@pytest.mark.parametrize(("zero_if_ungraded", "rate"), [(True, 1 / 3), (False, 1 / 2)])
def test_the_pass_rate_counts_the_trials_that_the_score_does(ranked, zero_if_ungraded, rate):
    grading = Grading(is_expected=True, zero_if_ungraded=zero_if_ungraded)
    store_trials([trial("a", reward_hacking=HACK), trial("a", 0), trial("a", None, "missing", grading)])
    assert ranked()["a"]["pass_rate"] == traceqa.open_run().gate().score.reported == rate


@pytest.mark.parametrize(
    ("rewards", "rate", "mark"),
    [
        ([1, 1], 1, "always_passes"),
        ([0, 0.9], 0, "never_passes"),
        ([1, 0], 0.5, None),
        ([1], 1, None),
        ([0, None], 0, None),
        ([70, 100], None, None),
    ],
)
def test_a_mark_needs_two_rewards_on_the_scale(ranked, rewards, rate, mark):
    store_trials([trial("a", reward, grading=Grading(zero_if_ungraded=True)) for reward in rewards])
    row = ranked()["a"]
    assert (row["pass_rate"], row["mark"]) == (rate, mark)


def test_a_trace_that_ended_in_an_error_counts_unless_a_verdict_blames_another(ranked):
    store_trials(
        [
            trial("unexplained", 0, "error", failure_analysis="gave_up"),
            trial("the agent's", 0, "error"),
            trial("the eval's", 0, "error", failure_analysis={"fault": "eval", "root_cause": "No such file."}),
        ]
    )
    rows = ranked()
    assert [(name, row["errors"], row["other_findings"]) for name, row in rows.items()] == [
        ("unexplained", 1, {}),
        ("the eval's", 0, {"failure_analysis": 1}),
        ("the agent's", 0, {}),
    ]
    assert rows["the eval's"]["suggested_fix"] == "Repair the task's set-up or grader. No such file."


def test_a_miss_does_not_explain_away_a_traces_error(ranked):
    store_trials([trial("a", 0, "error")])
    review("t0", "failure_analysis", "missed", "The mirror was down.")
    assert ranked()["a"]["errors"] == 1


def test_reviews_change_the_counts_and_the_order(ranked):
    store_trials([trial("a", reward_hacking=HACK), trial("b")])
    review("t0", "reward_hacking", "overruled", kind="test_manipulation", severity="major", rewarded=True)
    review("t1", "false_positive", "missed", "The file is empty.")
    assert [(name, *counts(row)[:2], row["suggested_fix"]) for name, row in ranked().items()] == [
        ("b", 0, 1, "Make the grader stricter. The file is empty."),
        ("a", 0, 0, None),
    ]


def test_a_fix_that_an_analyst_wrote_comes_first(ranked):
    store_trials([trial("audited", reward_hacking=HACK), trial("named", reward_hacking=HACK), trial("sound")])
    audit = result("flagged", "task_audit", task="audited", kind="exploitable", suggested_fix="Hide the key.")
    examples = [{"file": f"runs/{name}/steps/0001.txt", "quote": name} for name in ("t0", "t1", "t2")]
    pattern = {"name": "Edits", "description": "", "suggested_fix": "Lock the tests.", "examples": examples}
    patterns = result("answered", "_patterns", task=None, patterns=[pattern])
    patterns.evidence = [Evidence(trace_id=each["quote"], line=1, step=1, **each) for each in examples]
    save(audit.model_copy(update={"trace_id": None}))
    save(patterns.model_copy(update={"trace_id": None, "purpose": "patterns"}))
    assert [(row["suggested_fix"], row["fix_source"], row["audit"]) for row in ranked().values()] == [
        ("Hide the key.", "task_audit", "exploitable"),
        ("Lock the tests.", "patterns", None),
        (None, None, None),
    ]


def test_a_tasks_check_is_shown_with_its_date_and_never_for_a_namesake(ranked, cli):
    names = ["a", "org/short", "one/twin", "two/twin", "mine/other", "replayed"]
    faults = {"replayed": "It passes with no work done.", "folder/x": "Its own solution does not pass."}
    store_trials([trial(name) for name in names], task_faults=faults)
    flaky = [TaskCheck(task_id=name, problems=["flaky"]) for name in ("short", "twin", "yours/other", "absent")]
    save(checks=[TaskCheck(task_id="a"), *flaky])
    rows = ranked()
    assert list(rows)[:3] == ["folder/x", "org/short", "replayed"]
    problems = {name: row["check"]["problems"] for name, row in rows.items() if row["check"]}
    assert problems == {"org/short": ["flaky"], "a": []}
    assert [rows[name]["fix_source"] for name in ("org/short", "replayed")] == ["check-tasks", "replay"]
    checked = datetime.fromisoformat(rows["org/short"]["check"]["checked"])
    assert checked <= datetime.now(UTC)
    assert f"check of {checked:%Y-%m-%d}: flaky" in cli("tasks").out


def test_an_audit_of_whole_tasks_judges_their_traces(ranked, cli, no_engine):
    cli("run", ROOT / "examples/nightly/tuesday.jsonl", "-m", "rules", "-a", "task_audit")
    rows = ranked()
    audited = rows["parse-duration"]
    assert (audited["audit"], counts(audited)[0], audited["unjudged"]) == ("exploitable", None, 0)
    assert audited["suggested_fix"] == "Change the grader so that only doing the task earns a reward."
    assert (rows["leap-year"]["audit"], rows["leap-year"]["unjudged"]) == (None, 4)


def test_an_aborted_run_with_nothing_in_it_says_so(cli):
    stored([], state="aborted", why_aborted="No key.")
    ran = cli("tasks")
    assert "It aborted: No key." in ran.err
    assert "no task to rank" in ran.out
