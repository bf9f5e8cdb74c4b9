"""Pruning a full disk, and what running tasks leaves behind."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.replay.support import write_task, write_trial
from tests.store.disks import fill, read_only, small_disk
from tests.support import conversation, write
from traceqa.core.task_check import TaskCheck
from traceqa.store.store import Store

STORE = Path(".traceqa")


def run(cli, night):
    write("traces.jsonl", *(conversation(f"t{n}", f"echo {night}", task_id=f"task{night}") for n in range(12)))
    cli("run", "traces.jsonl", "-a", "reward_hacking", "--gate")


def age_by_days(days):
    with closing(sqlite3.connect(STORE / "traceqa.sqlite", isolation_level=None)) as database:
        for table in ("cached_replays", "task_checks"):
            database.execute(f"UPDATE {table} SET saved = saved - {days} * 86400")


@pytest.mark.parametrize("is_open_elsewhere", [False, True])
def test_a_full_disk_can_be_pruned(cli, model, is_open_elsewhere):
    """With the store open elsewhere, opening it needs no room, and it is the deletion that fails."""
    with small_disk(STORE):
        for night in range(3):
            run(cli, night)
        with closing(sqlite3.connect(STORE / "traceqa.sqlite")) as other:
            if is_open_elsewhere:
                other.execute("SELECT * FROM runs").fetchall()
            fill(STORE)
            planned = cli("prune", "--keep", 1, "--dry-run", "--json").rows
            assert len(planned[0]["runs"]) == 2 and cli("prune", "--keep", 1, "--json").rows == planned
        assert len(cli("runs", "--json").rows) == 1
        cli("gate", "--html", "report.html")


def test_a_dry_run_needs_no_writing(cli, model):
    run(cli, 0)
    with read_only(STORE):
        assert "Would delete 1 run" in cli("prune", "--keep", 0, "--dry-run").out


def test_checks_and_replays_go_once_nothing_has_used_them_for_a_month(cli, model):
    run(cli, 0)
    with Store(STORE) as store:
        for name in ("task0", "used", "unused"):
            store.replays.add(name, TaskCheck(task_id=name))
            store.task_checks.save(TaskCheck(task_id=name))
        age_by_days(20)
        assert cli("prune", "--json").rows[0]["task_records"] == 0
        store.replays.find("used", TaskCheck)
        age_by_days(20)
        assert cli("prune", "--older-than", 50, "--json").rows[0]["task_records"] == 0
        assert "4 unused records of checks" in cli("prune").out
        assert store.replays.find("used", TaskCheck) and not store.replays.find("unused", TaskCheck)
        assert list(store.task_checks.latest()) == ["task0"]


def test_so_do_the_images_that_this_store_used(cli, engine, tmp_path, monkeypatch):
    write_task("tasks/answer", dockerfile=f"ENV MARKER={tmp_path}", solution=None)
    write_trial("trial", "answer", "echo 42 > /app/answer.txt")
    cli("replay", "trial", "--tasks", "tasks")
    assert cli("prune", "--json").rows[0]["task_images"] == []
    age_by_days(40)
    (name,) = cli("prune", "--dry-run", "--json").rows[0]["task_images"]
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
        assert "could not be removed" in cli("prune").err
    with engine.connect() as api:
        assert api.images(name)
        assert "1 task image" in cli("prune").out and not api.images(name)
