"""A store that cannot be written to is read like any other, and a run that fails on it leaves no pass behind."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.release.project import Project
from tests.store.disks import fill, read_only, small_disk
from tests.support import many
from traceqa.core.start_notes import leave_note, notes_of

RUN = ("run", "traces.jsonl", "-a", "reward_hacking")
STORE = Path(".traceqa")
KILLED_WRITER = """
import os, sqlite3
database = sqlite3.connect(".traceqa/traceqa.sqlite", isolation_level=None)
database.execute("UPDATE runs SET info = json_set(info, '$.name', 'only-in-the-log')")
os.kill(os.getpid(), 9)
"""
KILLED_AT_THE_FIRST_SLOW_IMPORT = """
import os, sys
slow = ("typer", "pydantic", "rich", "sqlite3")
sys.addaudithook(lambda event, values: event == "import" and values[0] in slow and os.kill(os.getpid(), 9))
from traceqa.cli import main
main()
"""


def readings(cli, store=STORE):
    """What each reading command gives."""
    runs = cli("runs", "--json", "--store", store).rows
    results = [cli("results", run["run_id"], "--json", "--store", store).rows for run in runs]
    first, second = [rows for rows in results if any(row["analysis_trace"] for row in rows)][:2]
    shown = next(row for row in first if row["analysis_trace"])
    run_id = shown["run_id"]
    commands = [
        ("runs",),
        ("results", run_id, "--format", "csv"),
        ("show", shown["analysis_id"], "--full"),
        ("gate", run_id, "--html", "report.html", "--junit", "report.xml", "--markdown", "report.md"),
        ("compare", run_id, second[0]["run_id"]),
        ("tasks", run_id),
        ("trend",),
        ("reviews",),
        ("reviews", "--export", "reviews.jsonl"),
        ("patterns", run_id),
    ]
    return [cli(*command, "--store", store, code=None) for command in commands], Path("report.html").read_text()


@pytest.fixture
def two_runs(cli, model):
    many(3)
    cli(*RUN, "--gate")
    cli(*RUN, "--gate")


def test_every_reading_command_works(cli, two_runs):
    cli("review", cli("results", "--json").rows[0]["analysis_id"], "--missed", "I read it.")
    with read_only(STORE):
        seen = readings(cli)
        cli("filter", "-o", "kept")
    assert [ran.code for ran in seen[0]] == [0] * len(seen[0]), [ran.err for ran in seen[0]]
    assert seen == readings(cli)


def test_a_store_of_the_first_release_is_read_as_it_is(cli, tmp_path):
    (tmp_path / "old").mkdir()
    store = Project.unpacked(tmp_path / "old").root / STORE
    with read_only(store):
        seen = readings(cli, store)
        assert not [ran.err for ran in seen[0] if "read-only" in ran.err.lower()]
    assert seen == readings(cli, store)


@pytest.mark.parametrize("has_index", [True, False])
def test_what_a_kill_left_in_the_log_is_read(cli, two_runs, has_index):
    subprocess.run([sys.executable, "-c", KILLED_WRITER])
    if not has_index:
        (STORE / "traceqa.sqlite-shm").unlink()
    with read_only(STORE):
        cli("gate", "only-in-the-log")


def test_a_command_that_writes_says_why_it_cannot(cli, two_runs):
    review = ("review", cli("results", "--json").rows[0]["analysis_id"], "--missed", "I read it.")
    with read_only(STORE):
        for command in (review, RUN, ("prune",), ("serve", "--port", "0")):
            assert "read-only" in cli(*command, code=2).err.lower()


def test_a_run_that_could_not_write_is_still_the_latest(cli, two_runs):
    passed = cli("runs", "--json").rows[0]["run_id"]
    with read_only(STORE):
        cli(*RUN, "--gate", code=2)
        assert "could not write" in cli("gate", code=3).out
        cli("gate", passed)
    cli("gate", code=3)
    cli(*RUN)
    cli("gate")


def test_so_is_a_run_on_a_full_disk(cli, model):
    many(3)
    with small_disk(STORE):
        cli(*RUN, "--gate")
        fill(STORE)
        cli("gate")
        assert "full" in cli(*RUN, code=2).err
        cli("gate", code=3)


def test_runs_that_start_within_one_tick_of_the_file_systems_clock_keep_their_order(cli, two_runs):
    names = [f"run{number}" for number in range(200)]
    for name in names:
        leave_note(STORE, name)
    assert [note.name for note in notes_of(STORE.resolve())] == names


def test_so_is_a_run_that_was_killed_before_it_had_imported_anything_slow(cli, model):
    many(3)
    cli(*RUN, "--name", "nightly")
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_FIRST_SLOW_IMPORT, *RUN, "--name", "nightly"])
    assert killed.returncode == -9
    cli(*RUN, "--name", "other")
    assert "killed" in cli("gate", "nightly", code=3).out
    cli("gate")
    assert len(cli("runs", "--json").rows) == 3 and not list(STORE.glob("*.started"))
