import json
import signal
import time
from pathlib import Path

import pytest

from tests.loopback.hud import JOB, Hud
from tests.support import conversation, eventually, write

WATCH = ("-a", "reward_hacking", "--watch")


@pytest.fixture(autouse=True)
def quickly():
    Path("in").mkdir()
    Path("traceqa.toml").write_text("[watch]\npoll_seconds = 0.05\nquiet_seconds = 3")


def judged(model):
    return [turn.trace_id for turn in model.turns]


def test_a_line_is_analysed_once_it_is_whole_and_only_once(model, start, cli):
    run, line = start("run", "in", *WATCH), json.dumps(conversation("second")) + "\n"
    with write("in/t.jsonl", conversation("first")).open("a") as file:
        file.write(line[:80])
        file.flush()
        eventually(lambda: judged(model) == ["first"])
        file.write(line[80:])
    eventually(lambda: "clean reward_hacking second" in run.log.read_text())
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
    eventually(lambda: "clean reward_hacking done" in run.log.read_text())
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
