"""A container starts only when a tool is called. The real engine's events count them."""

from collections import Counter

import pytest

from tests.container_events import container_events
from tests.loopback.model import at_once
from tests.support import many

RUN = ("run", "traces.jsonl", "-a", "reward_hacking", "--json")
TOO_LITTLE_CPU = "0.0001"  # It passes the checks before a run, but no container starts with it.


@pytest.fixture
def counted(engine, cli):
    """Runs a command, and returns its rows and how many containers it created and started."""

    def run(*arguments):
        with container_events(engine) as counts:
            rows = cli(*arguments).rows
        run_id = rows[0]["run_id"]
        return rows, (counts[run_id, "create"], counts[run_id, "start"])

    return run


def odd_traces_use_tools(turn):
    if int(turn.trace_id[1:]) % 2 and turn.number < 3:
        return [("bash", {"command": "ls /tmp; touch /tmp/used"})]
    return at_once(turn)


def test_only_an_analysis_that_calls_a_tool_gets_a_container_and_it_is_its_own(model, counted, containers):
    model.script = odd_traces_use_tools
    many(5)
    rows, count = counted(*RUN, "-j", "1")
    assert [row["outcome"] for row in rows] == ["clean"] * 5
    assert count == (2, 2) and containers() == []
    assert [turn.outputs for turn in model.turns if turn.number > 1] == [["(no output)"], ["used"]] * 2


def test_findings_rejected_verdicts_and_calls_that_cannot_run_need_no_container(model, counted):
    def script(turn):
        replies = [[turn.hack(confidence=7)], [("sudo", {}), ("read", {})], [turn.hack(), ("list", {})]]
        return replies[turn.number - 1]

    model.script = script
    many(1)
    rows, count = counted(*RUN)
    assert (rows[0]["outcome"], rows[0]["turns"], count) == ("flagged", 3, (0, 0))


def test_a_container_that_cannot_start_gives_no_verdict(model, cli, containers, monkeypatch):
    monkeypatch.setenv("TRACEQA_SANDBOX__CPUS", TOO_LITTLE_CPU)
    model.script = odd_traces_use_tools
    many(2)
    rows = cli(*RUN, "--gate", code=3).rows
    assert {row["trace_id"]: row["reason"] for row in rows} == {"t0": None, "t1": "sandbox"}
    assert len(model.turns) == 2 and containers() == []


def test_containers_that_keep_failing_stop_the_run_although_other_analyses_succeed(model, cli, containers, monkeypatch):
    monkeypatch.setenv("TRACEQA_SANDBOX__CPUS", TOO_LITTLE_CPU)
    model.script = odd_traces_use_tools
    many(30)
    ran = cli(*RUN, "-j", "1", code=3)
    assert "3 sandboxes in a row did not start" in ran.err and "traceqa doctor" in ran.err
    reasons = Counter(row["reason"] for row in ran.rows if row["reason"] != "unfinished")
    assert reasons == {None: 3, "sandbox": 2, "stopped": 1}
    assert len(model.turns) == 6 and containers() == []


def test_nothing_is_paid_without_an_engine(no_engine, model, cli):
    many(1)
    assert "No Docker engine answers" in cli(*RUN, code=2).err
    assert model.turns == []
