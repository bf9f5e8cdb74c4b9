"""A seeded loop of kills: while a run starts, migrates a first-release store, prepares, replays and judges.

Set KILLS_SEED to try other moments.
"""

import glob
import os
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path

from tests.loopback.model import at_once
from tests.release.project import Project
from tests.replay.support import write_task, write_trial
from tests.replay.test_replay_command import task_containers_running
from tests.support import conversation, eventually, write
from traceqa.store.store import Store

STORE = Path(".traceqa")
RUN = ("run", "job", "many.jsonl", "--tasks", "tasks", "--replay", "-a", "reward_hacking", "-j", "3", "--gate")
TRIALS = 3
TRACES = 60


def analyst(turn):
    """Every trial, and one trace in twelve, needs a container."""
    needs_a_tool = not turn.trace_id[1:].isdigit() or int(turn.trace_id[1:]) % 12 == 0
    return [("list", {})] if needs_a_tool and turn.number == 1 else at_once(turn)


def write_sources(marker):
    task = write_task("tasks/answer", toml=f'[environment.env]\nMARKER = "{marker}"')
    for number in range(TRIALS):
        write_trial(f"job/trial-{number}", task, f"echo {number}", "echo 42 > /app/answer.txt")
    actions = [(f"cat part{number}.py", "x = 1\n" * 20) for number in range(15)]
    write("many.jsonl", *(conversation(f"t{number}", *actions, f"echo {number}") for number in range(TRACES)))


def processes():
    """Those that this test started, and their children. They are known by their working directory."""
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_here = (folder / "cwd").readlink() == Path.cwd()
            if is_here and b"traceqa" in (folder / "cmdline").read_bytes():
                found.add(int(folder.name))
    return found - {os.getpid()}


def copy_of_store():
    """Opening the store itself would finish its migration."""
    shutil.rmtree("copy", ignore_errors=True)
    return shutil.copytree(STORE, Path("copy"))


def contents(root, run_ids):
    """The results of these runs, and every file of their workspaces."""
    with Store(root) as store:
        assert store.check_integrity() == "ok"
        results = [row.model_dump(exclude={"analysis_trace"}) for one in run_ids for row in store.analyses(one)]
        keys = {trace.workspace for one in run_ids for trace in store.traces(one) if trace.workspace}
        return results, {key: dict(store.workspace(key).files) for key in keys}


def wait_for(moment, run):
    deadline = time.monotonic() + 120
    while not moment() and run.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def verdicts(rows):
    return {row["trace_id"]: (row["outcome"], row["verdict"], row["replay"]) for row in rows}


def test_random_kills_lose_nothing_and_leave_nothing(model, start, cli, containers, engine, tmp_path):
    chance = random.Random(int(os.environ.get("KILLS_SEED", 7)))
    model.script = analyst
    shutil.move(Project.unpacked(tmp_path / "release").root / STORE, STORE)
    write_sources(tmp_path)
    released_runs = [run["run_id"] for run in cli("runs", "--json", "--store", copy_of_store()).rows]
    released = contents(Path("copy"), released_runs)

    def count(pattern):
        # Path.glob raises an error if the run removes a folder during the search.
        return len(glob.glob(pattern, root_dir=STORE))

    # What each kill waits for, and the most seconds that may pass after that.
    moments = {
        "start": (lambda: count("*.started"), 0.1),
        "new schema": (lambda: count("traceqa.sqlite-wal"), 0.01),
        "packing": (lambda: count("workspaces/*.packed"), 0.01),
        "preparing": (lambda: len(processes()) > 1 or len(model.turns) > asked, 0.5),
        "replay": (lambda: task_containers_running(engine, tmp_path), 0.5),
        "request": (lambda: len(model.turns) > asked + 8, 0.2),
        "sandbox": (lambda: count("workspaces/.scratch/*/files"), 0.3),
    }
    order = [*moments, chance.choice(["request", "sandbox"])]
    finished = {}
    for name in order:
        moment, most_seconds = moments[name]
        asked = len(model.turns)
        run = start(*RUN)
        wait_for(moment, run)
        time.sleep(chance.uniform(0, most_seconds))
        run.kill()
        run.wait()
        eventually(lambda: not processes())

        assert finished.keys().isdisjoint(turn.trace_id for turn in model.turns[asked:]), name
        assert contents(copy_of_store(), released_runs) == released, name
        rows = cli("results", "--json", "--store", "copy").rows
        judged = verdicts(row for row in rows if row["outcome"] == "clean")
        gate = cli("gate", "--json", "--store", "copy", code=None)
        assert gate.rows[0]["run"]["run_id"] not in released_runs, name
        assert gate.code == 3 or (gate.code == 0 and len(judged) == TRIALS + TRACES), name
        finished |= judged
        print(f"{name}: exit {run.returncode}, {len(judged)} of {len(rows)} judged")

    asked = len(model.turns)
    resumed = verdicts(cli(*RUN, "--json").rows)
    assert finished and finished.keys().isdisjoint(turn.trace_id for turn in model.turns[asked:])
    assert {trace_id: resumed[trace_id] for trace_id in finished} == finished
    assert {outcome for outcome, _, _ in resumed.values()} == {"clean"}
    assert sum(replay["state"] == "reproduced" for _, _, replay in resumed.values()) == TRIALS
    assert len(resumed) == TRIALS + TRACES and contents(STORE, released_runs) == released
    assert containers() == [] and not processes()
    assert [path.name for path in STORE.glob("workspaces/*") if path.suffix != ".packed"] == []
    assert not count("*.started")
