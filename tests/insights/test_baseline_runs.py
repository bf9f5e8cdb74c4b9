"""A stored run as the gate's baseline."""

from pathlib import Path

import pytest

from tests.insights.nights import night, trials
from tests.support import EXAMPLES, many
from traceqa.core.errors import SetupError

OWN_ID = "20270102-000000-bbbb"


def test_a_name_means_the_latest_run_before_the_gated_one(cli):
    for run_id, flagged in (("mon", 4), ("tue", 1), ("wed", 2), ("thu", 2)):
        night(run_id, trials(flagged), name="nightly")
    for gated, baseline, code in (("tue", "mon", 0), ("wed", "tue", 1), ("nightly", "wed", 0)):
        (gate,) = cli("gate", gated, "--baseline", "nightly", "--json", code=code).rows
        assert gate["baseline"]["run_id"] == baseline
    cli("gate", "--baseline", "tue", code=1)
    assert "later run" in cli("gate", "wed", "--baseline", "thu").out


@pytest.mark.parametrize("spelling", [OWN_ID, "bbbb", "20270102", "latest"])
def test_a_run_is_never_its_own_baseline(cli, spelling):
    night("20270101-000000-aaaa", trials(0))
    run = night(OWN_ID, trials(1))
    assert "earlier run" in cli("gate", "--baseline", spelling, code=2).err
    for baseline in (spelling, run):
        with pytest.raises(SetupError, match="earlier run"):
            run.gate(baseline=baseline)


def test_a_taskset_is_never_its_own_baseline(cli):
    night("set", trials(1), taskset="shop")
    assert "its own baseline" in cli("gate", "shop", "--baseline", "shop", code=2).err


def test_an_export_of_the_gated_run_is_pointed_out(cli):
    night("only", trials(1))
    Path("own.jsonl").write_text(cli("results", "--json").out)
    assert "this run's own results" in cli("gate", "--baseline", "own.jsonl").out


def test_the_first_night_excuses_nothing_and_a_mistyped_name_is_refused(cli):
    night("first", trials(1), name="nightly")
    assert "no earlier run named nightly" in cli("gate", "--baseline", "nightly", code=1).out
    assert "There is no run 'nightyl'" in cli("gate", "--baseline", "nightyl", code=2).err
    night("second", trials(1), name="main")
    assert "finished before this one" in cli("gate", "first", "--baseline", "main", code=2).err


@pytest.mark.parametrize("state", ["aborted", "running"])
def test_an_unfinished_run_is_no_baseline(cli, state):
    night("mon", trials(1), name="nightly")
    night("tue", trials(2, total=2), name="nightly", state=state)
    night("wed", trials(2), name="nightly")
    out = cli("gate", "--baseline", "nightly", code=1).out
    assert "nightly (mon)" in out and "passing over 1 later run" in out
    assert "did not finish" in cli("gate", "--baseline", "tue", code=2).err


def test_a_word_that_is_both_a_file_and_a_name_is_refused(cli):
    night("old", trials(0), name="main")
    night("other", trials(1))
    exported = cli("results", "--json").out
    run = night("new", trials(1))
    Path("main").mkdir()
    cli("gate", "--baseline", "main", code=1)
    Path("main").rmdir()
    Path("main").write_text(exported)
    assert "./main" in cli("gate", "--baseline", "main", code=2).err
    assert "the file main" in cli("gate", "--baseline", "./main").out
    assert run.gate(baseline=Path("main")).passed
    Path("main").rename("latest")
    assert "the file latest" in cli("gate", "--baseline", "latest").out


def test_every_report_names_the_baseline_and_what_only_it_excuses(cli):
    night("mon", trials(1, task="known") + trials(0, task="fresh"), name="nightly")
    for run_id in ("tue", "wed"):
        night(run_id, trials(1, task="known") + trials(1, task="fresh"), name="nightly")
    out = cli("gate", "--baseline", "nightly", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html").out
    for text in (out, *(Path(name).read_text() for name in ("r.xml", "r.md", "r.html"))):
        assert "the run nightly (tue)" in text
        assert "would not excuse 1 of them, on fresh." in text


def test_python_takes_a_run_of_another_store():
    elsewhere = night("old", trials(1), root="other")
    assert night("new", trials(1)).gate(baseline=elsewhere).baseline.run_id == "old"


@pytest.mark.parametrize("baseline", ["nothing", "latest", "", "gone.jsonl"])
def test_a_bad_baseline_is_refused_before_anything_is_spent(no_engine, model, cli, baseline):
    night("old", trials(0))
    assert "baseline" in cli("run", many(1), "--baseline", baseline, code=2).err
    assert not model.turns
    cli("gate", code=3)


def test_a_nightly_command_works_from_its_first_night(no_engine, cli):
    Path("traceqa.toml").write_text("[gate]\nmax_unjudged = 1")
    command = ["run", EXAMPLES, "--task", "parse-*", "-a", "reward_hacking", "-m", "rules", "--name", "nightly"]
    cli(*command, "--baseline", "nightly", code=1)
    cli(*command, "--baseline", "typo", code=2)
    assert "whether or not it passed" in cli(*command, "--baseline", "nightly").out


def test_unjudged_trials_in_the_baseline_do_not_raise_its_rate():
    old = night("old", trials(2, unjudged=3))
    assert [night(f"new{number}", trials(number)).gate(baseline=old).exit_code for number in (2, 3)] == [0, 1]
