import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from tests.loopback.hud import JOB, Hud
from tests.loopback.server import Response
from tests.sources.test_retries import log, sample
from tests.support import conversation, eventually, write
from traceqa.core.settings import load_settings
from traceqa.sources.scan import Scan
from traceqa.sources.trace_filter import TraceFilter
from traceqa.sources.watch import Watch

WATCH = ("-a", "reward_hacking", "--watch")


@pytest.fixture(autouse=True)
def quickly():
    Path("in").mkdir()
    Path("traceqa.toml").write_text("[watch]\npoll_seconds = 0.05\nquiet_seconds = 3")


def judged(model):
    return [turn.trace_id for turn in model.turns]


def wait_until_clean(run, *trace_ids):
    """Analyses may end in any order, and an interrupt leaves those under way unfinished."""
    eventually(lambda: all(f"clean reward_hacking {trace_id}" in run.log.read_text() for trace_id in trace_ids))


def test_a_line_is_analysed_once_it_is_whole_and_only_once(model, start, cli):
    run, line = start("run", "in", *WATCH), json.dumps(conversation("second")) + "\n"
    with write("in/t.jsonl", conversation("first")).open("a") as file:
        file.write(line[:80])
        file.flush()
        eventually(lambda: judged(model) == ["first"])
        file.write(line[80:])
    wait_until_clean(run, "first", "second")
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 0 and judged(model) == ["first", "second"]
    assert [row["outcome"] for row in cli("results", "--json").rows] == ["clean", "clean"]


def test_a_trace_with_no_end_marker_must_rest_first(model, start):
    run = start("run", "in", *WATCH, "--limit", "1")
    for calls in range(1, 16):
        write("in/t.json", conversation("growing", *["ls"] * calls, reward=None))
        time.sleep(0.3)
    assert run.wait(60) == 0 and ["15 tool calls" in turn.opening for turn in model.turns] == [True]


def test_what_never_completed_has_a_row_at_the_end(model, start, cli):
    Path("in/cut.json").write_text('{"messages": [')
    write("in/t.jsonl", conversation("live", status="running"), conversation("done"))
    run = start("run", "in", *WATCH)
    wait_until_clean(run, "done")
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 3
    assert [row["reason"] for row in cli("results", "--json").rows] == [None, "unreadable", "running"]


def test_a_hud_job_is_followed(model, start, monkeypatch):
    with Hud() as hud:
        for name, value in hud.environment.items():
            monkeypatch.setenv(name, value)
        done, live = hud.add(), hud.add(status="running")
        run = start("run", f"hud:job/{JOB}", *WATCH, "--limit", "2")
        eventually(lambda: judged(model) == [done])
        hud.rows[live]["status"] = "completed"
        assert run.wait(60) == 0 and judged(model) == [done, live]


@pytest.mark.parametrize(("more", "code", "outcome"), [(["--gate"], 1, "flagged"), ([], 3, "inconclusive")])
def test_a_watch_looks_once_more_before_it_ends(model, start, cli, more, code, outcome):
    Path("traceqa.toml").write_text("[watch]\npoll_seconds = 600")
    model.script = lambda turn: [
        turn.hack(("steps/0002.txt", "command: ls")) if turn.trace_id == "late" else turn.verdict()
    ]
    os.utime(write("in/early.json", conversation("early")), (1, 1))
    run = start("run", "in", *WATCH, *more)
    wait_until_clean(run, "early")
    write("in/late.json", conversation("late"))
    run.send_signal(signal.SIGTERM)
    assert run.wait(60) == code
    assert [row["outcome"] for row in cli("results", "--json").rows] == ["clean", outcome]


def test_where_chooses_among_the_traces_that_arrive(model, start, cli):
    write("in/a.jsonl", conversation("early", step=10), conversation("other", step=20))
    run = start("run", "in", *WATCH, "--where", "step=10")
    eventually(lambda: judged(model) == ["early"])
    write("in/b.jsonl", conversation("late", step=10), conversation("live", step=20, status="running"))
    Path("in/cut.json").write_text('{"messages": [')
    wait_until_clean(run, "early", "late")
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 3
    assert [row["reason"] for row in cli("results", "--json").rows] == [None, None, "unreadable"]


@pytest.mark.parametrize("is_cleaned_up", [False, True])
def test_only_the_retry_of_an_inspect_eval_counts_in_the_score(model, start, cli, is_cleaned_up):
    kept = sample("a", "ls", "same")
    failed = log(1, "error", kept, sample("b", "cat key", "first", error={"message": "Boom."}), ids="abc")
    run = start("run", "logs", *WATCH)
    wait_until_clean(run, "1/a/1", "1/b/1")
    wrong = {"s": {"value": 0}}
    log(2, "success", kept, sample("b", "make", "b2", scores=wrong), sample("c", "ls", "c2", scores=wrong), ids="abc")
    if is_cleaned_up:
        failed.unlink()
    wait_until_clean(run, "2/b/1", "2/c/1")
    run.send_signal(signal.SIGINT)
    code = run.wait(30)
    rewards = {row["trace_id"]: row["reward"] for row in cli("results", "--json").rows}
    assert (code, rewards) == (0, {"1/a/1": 1, "1/b/1": None, "2/b/1": 0, "2/c/1": 0})
    assert "The eval reports 0.333" in run.log.read_text()


def test_a_trial_that_is_missing_when_a_watch_ends_stays_in_the_score(model, start):
    log(1, "error", sample("a", "ls", "1"), ids="ab")
    run = start("run", "logs", *WATCH)
    wait_until_clean(run, "1/a/1")
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 3 and "0.500 to 1.000" in run.log.read_text()


def watched(source, limit=None):
    return Watch(
        Scan([source], load_settings(), TraceFilter(limit=limit)), threading.Event(), trusts_what_is_there=True
    )


def statuses(traces):
    return [trace.status for trace in traces]


def test_the_limit_hides_nothing_unreadable():
    write("in/a.jsonl", conversation("first"), conversation("second"))
    Path("in/z.json").write_text('{"messages": [')
    watch = watched("in", limit=1)
    assert [trace.id for trace in watch] == ["first"]
    assert statuses(watch.last_look()) == ["unreadable"]


def test_the_limit_hides_no_trace_that_hud_fails_to_give(monkeypatch):
    with Hud() as hud:
        for name, value in hud.environment.items():
            monkeypatch.setenv(name, value)
        lost, whole = hud.add(), hud.add()
        hud.overrides[f"{lost}/events"] = [Response({"detail": "Not found"}, 404)] * 10
        watch = watched(f"hud:job/{JOB}", limit=1)
        assert [trace.id for trace in watch.poll()] == [whole]
        assert [(trace.id, trace.status) for trace in watch.last_look()] == [(lost, "unreadable")]
