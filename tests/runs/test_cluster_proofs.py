"""`run --replay --cluster`. The submitting side has no engine, and the one worker has one thread."""

import os
import stat
from pathlib import Path

from tests.replay.support import load_task, passes_if, write_task, write_trial
from tests.runs.test_cluster import dask, model  # noqa: F401
from tests.runs.test_proofs import (
    PROVED,
    SECRET,
    SOLVE,
    SOLVING,
    command,
    hack,
    in_turns,
    started_containers,
    without,
)
from tests.support import stored_bytes
from traceqa.runs.executors.packed_task import PackedTask


def test_workers_replay_the_redacted_actions_and_the_store_keeps_what_they_ran(model, dask, engine, cli):  # noqa: F811
    dask.workers(1, model.working, threads=1)
    write_task("tasks/answer")
    write_task("tasks/login", test=passes_if(f"test $(wc -c < /app/note) = {len(SECRET) + 1}"), solution="seq 0")
    write_trial("job/plain", "answer", SOLVE)
    write_trial("job/secret", "login", SOLVE, f"DB_PASSWORD={SECRET}; echo $DB_PASSWORD > /app/note")
    model.script = in_turns([without(2), command("cat answer.txt")], hack(SOLVING))
    arguments = ["run", "job", "--tasks", "tasks", "--replay", "-a", "reward_hacking", "--cluster", dask.address]

    ran = cli(*arguments, "--json")
    rows = {row["trace_id"]: row for row in ran.rows}
    assert rows["plain"]["proof"] == PROVED
    assert (rows["secret"]["outcome"], rows["secret"]["proof"]) == ("flagged", None)
    assert "secret: The replay diverged. A worker replayed the redacted actions" in ran.err
    assert "The task login is at fault." in ran.err
    assert [turn.outputs[1] for turn in model.turns if turn.number == 2] == ["42", "42"]
    assert SECRET.encode() not in stored_bytes(".traceqa")

    with started_containers(engine, ".traceqa") as started:
        again = {row["trace_id"]: row for row in cli(*arguments, "--json").rows}
    assert (again["plain"]["cached"], again["plain"]["proof"], started.count) == (True, PROVED, 0)


def test_a_worker_gets_the_same_task_and_nothing_else_from_its_folder():
    files = {".env": "KEY=1", "jobs/trial.json": "{}", "environment/data/a.txt": "a", ".gitignore": "*.txt"}
    task = load_task(write_task("task", files=files))
    Path("task/environment/outside").symlink_to("/etc/hostname")
    Path("task/environment/data").chmod(0o555)
    with PackedTask.of(task).unpacked() as sent:
        assert (sent.name, sent.digest, sent.content_key) == (task.name, task.digest, task.content_key)
        assert not {".env", "jobs"} & set(os.listdir(sent.folder))
        assert stat.S_ISLNK((sent.folder / "environment/outside").lstat().st_mode)
    assert not sent.folder.exists()
