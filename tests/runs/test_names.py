"""A run's name means the latest run that has it."""

from pathlib import Path

import pytest

import traceqa
from tests.insights.trend_support import save, trial
from tests.support import many
from traceqa.core.errors import SetupError
from traceqa.core.run_names import new_run_id
from traceqa.core.settings import load_settings
from traceqa.runs.request import RunRequest
from traceqa.runs.taskset import define_taskset
from traceqa.store.store import Store

CLEAN = [trial("clean")]


def test_a_name_means_its_latest_run_in_commands_and_in_python(cli):
    cli("run", many(1), "--name", "nightly")
    second = traceqa.run(many(2), name="nightly")
    cli("run", many(3))
    assert traceqa.open_run("nightly").id == second.id
    assert {row["run_id"] for row in cli("results", "nightly", "--json").rows} == {second.id}
    assert [row["name"] for row in cli("runs", "--json").rows] == [None, "nightly", "nightly"]
    assert [second.id, "nightly"] in [line.split()[:2] for line in cli("runs").out.splitlines()]


@pytest.mark.parametrize(
    "mistake", [["absent.jsonl"], ["traces.jsonl", "--no-such-flag"], ["traces.jsonl", "-a", "nobody"], []]
)
def test_a_refused_run_takes_its_name_so_that_the_gate_cannot_pass_on_an_older_one(cli, mistake):
    many(1)
    save("old", CLEAN, name="nightly")
    cli("gate", "nightly")
    cli("run", "--name", "nightly", *mistake, code=2)
    cli("gate", "nightly", code=3)


def test_a_refused_run_takes_its_name_in_python_too(cli):
    save("old", CLEAN, name="nightly")
    with pytest.raises(traceqa.TraceqaError):
        traceqa.run(many(1), name="nightly", jobs=-1)
    cli("gate", "nightly", code=3)


@pytest.mark.parametrize("name", ["", "Latest", "a b", "a/b", "..", "-x", "x\n", "x" * 65, "20260101-030000-ab12"])
def test_a_bad_name_is_refused_before_anything_is_spent(cli, model, name):
    assert "cannot be named" in cli("run", many(1), f"--name={name}", code=2).err
    assert "cannot be named" in cli("run", many(1), f"--name={name}", "--dry-run", code=2).err
    assert not model.turns


def test_a_name_never_means_the_run_that_is_ruled_out():
    save("first", CLEAN, name="nightly")
    save("second", CLEAN, name="nightly")
    save("ends-in-solo", CLEAN)
    save("third", CLEAN, name="solo")
    with Store(Path(".traceqa")) as store:
        assert store.run("nightly", other_than="second").run_id == "first"
        assert store.run("latest", other_than="third").run_id == "ends-in-solo"
        with pytest.raises(SetupError, match="no other run named 'solo'"):
            store.run("solo", other_than="third")


def test_a_name_comes_before_a_part_of_an_id():
    save("20260101-030000-aaaa", CLEAN, name="beef")
    save("20260102-030000-beef", CLEAN)
    assert traceqa.open_run("beef").id == "20260101-030000-aaaa"


def test_a_run_takes_a_name_from_a_taskset_but_never_the_reverse(cli):
    save("followed", CLEAN, taskset="nightly")
    assert "The taskset of that name is followed" in cli("run", many(1), "--name", "nightly").err
    assert traceqa.open_run("nightly").id != "followed"

    save("named", CLEAN, name="traces.jsonl")
    request = RunRequest(["traces.jsonl"])
    with Store(Path(".traceqa")) as store:
        with pytest.raises(SetupError, match="is the name of a run"):
            define_taskset(store, "traces.jsonl", request, load_settings())
        assert define_taskset(store, None, request, load_settings()).taskset == "traces.jsonl-2"


def test_prune_keeps_the_latest_run_of_a_name_and_its_latest_finished_one(cli):
    save("older", CLEAN, name="nightly")
    save("finished", CLEAN, name="nightly")
    save("killed", CLEAN, name="nightly", state="running")
    save("aborted", [], name="nightly", state="aborted")
    save("release", CLEAN, name="v1")
    save("unnamed", CLEAN)
    cli("prune", "--keep", "0")
    assert [row["run_id"] for row in cli("runs", "--json").rows] == ["release", "aborted", "finished"]


def test_runs_that_one_process_starts_within_a_second_never_share_an_id():
    assert len({new_run_id() for _ in range(3000)}) == 3000
