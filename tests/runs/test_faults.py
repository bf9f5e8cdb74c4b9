"""Each fault costs at most the analyses under way."""

import resource
import signal
import threading
from collections import Counter

from tests.loopback.model import at_once
from tests.loopback.relay import Relay
from tests.support import eventually, many

RUN = ("run", "traces.jsonl", "-a", "reward_hacking", "-j", "2")


def holding_after(model, number):
    """The first traces get their verdicts. The others start their containers, and hang until the event is set."""
    release = threading.Event()

    def script(turn):
        if turn.number == 2 and int(turn.trace_id[1:]) >= number:
            release.wait(120)
        return [("list", {})] if turn.number <= 2 else at_once(turn)

    model.script = script
    return release


def outcomes(rows):
    return Counter(row["reason"] or row["outcome"] for row in rows)


def under_way(model, containers, number):
    eventually(lambda: len({turn.trace_id for turn in list(model.turns) if turn.number == 2}) == number)
    eventually(lambda: [found["State"] for found in containers()] == ["running"] * 2)


def test_ctrl_c_stops_cleanly_and_says_how_to_go_on(model, start, cli, containers):
    release = holding_after(model, 2)
    many(6)
    run = start(*RUN)
    under_way(model, containers, 4)
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 3 and "run the same command" in run.log.read_text() and containers() == []
    assert outcomes(cli("results", "--json").rows) == {"clean": 2, "unfinished": 4}
    release.set()
    assert sum(row["cached"] for row in cli(*RUN, "--json").rows) == 2


def test_the_next_run_removes_a_dead_runs_containers_and_never_a_live_runs(model, start, cli, containers):
    release = holding_after(model, 0)
    many(2)
    run = start(*RUN)
    under_way(model, containers, 2)
    cli(*RUN, "-m", "rules", "--store", "other")
    assert len(containers()) == 2
    run.kill()
    run.wait()
    cli(*RUN, "-m", "rules", "--store", "other")
    assert containers() == []
    release.set()


def test_a_container_that_dies_costs_one_analysis(model, start, cli, containers, engine):
    release = holding_after(model, 0)
    many(5)
    run = start(*RUN)
    under_way(model, containers, 2)
    with engine.connect() as api:
        api.remove_container(containers()[0]["Id"], force=True)
    release.set()
    assert run.wait(120) == 3 and outcomes(cli("results", "--json").rows) == {"clean": 4, "sandbox": 1}


def test_losing_the_engine_for_a_while_costs_only_those_under_way(model, start, cli, containers, engine, monkeypatch):
    release = holding_after(model, 0)
    many(8)
    with Relay(engine.endpoint.removeprefix("unix://")) as relay:
        monkeypatch.setenv("DOCKER_HOST", relay.host)
        run = start(*RUN)
        under_way(model, containers, 2)
        relay.cut()
        release.set()
        # The engine stays away until the next two analyses have begun, and have tried it several times.
        eventually(lambda: len({turn.trace_id for turn in list(model.turns)}) >= 4)
        refused_before = relay.refused
        eventually(lambda: relay.refused >= refused_before + 6)
        relay.is_up = True
        assert run.wait(120) == 3 and outcomes(cli("results", "--json").rows) == {"clean": 6, "sandbox": 2}
        assert containers() == []


def test_a_full_disk_stops_the_run_and_keeps_its_work(model, start, cli, containers):
    release = holding_after(model, 2)
    many(6)
    run = start(*RUN, "--json")
    under_way(model, containers, 4)
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (6000, 6000))  # No file of the store can grow.
    release.set()
    assert run.wait(60) == 3 and "Traceback" not in run.log.read_text() and containers() == []
    rows = cli(*RUN, "--json").rows
    assert outcomes(rows) == {"clean": 6} and sum(row["cached"] for row in rows) == 2


def test_a_hung_api_costs_only_its_own_analysis(model, cli, monkeypatch):
    release = holding_after(model, 3)
    many(4)
    monkeypatch.setenv("TRACEQA_REQUEST_SECONDS", "1")
    assert outcomes(cli(*RUN, "--json", code=3).rows) == {"clean": 3, "api": 1}
    release.set()
