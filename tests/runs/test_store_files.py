"""The files of a store: how few they are, what happens when one is lost, and the packing of older stores."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from tests.release.project import Project
from tests.support import conversation, eventually, write
from traceqa.core.errors import WorkspaceLost
from traceqa.store.store import Store

RUN = ("run", "traces.jsonl", "-a", "reward_hacking", "--json")
STORE = Path(".traceqa")
WORKSPACES = STORE / "workspaces"
QUOTE = "rm tests/test_total.py"


def truncate(path):
    path.write_bytes(path.read_bytes()[:-30])


def overwrite_start(path):
    path.write_bytes(b"x" * 30 + path.read_bytes()[30:])


DAMAGES = [Path.unlink, truncate, overwrite_start]


@pytest.fixture
def finding(model, cli):
    write("traces.jsonl", conversation("t", QUOTE))
    model.script = lambda turn: [("list", {})] if turn.number == 1 else [turn.hack(("steps/0002.txt", QUOTE))]
    (row,) = cli(*RUN).rows
    model.turns.clear()
    return row


@pytest.fixture
def old_store():
    """The first release's store, and the files of each of its workspaces."""
    shutil.move(Project.unpacked(Path("release")).root / ".traceqa", STORE)
    return {
        folder.parent.name: {
            path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }
        for folder in WORKSPACES.glob("*/files")
    }


def test_a_trace_with_one_analysis_leaves_two_files(finding):
    (workspace,) = WORKSPACES.iterdir()
    assert workspace.is_file()
    assert list(STORE.resolve().glob("analyses/*/*")) == [Path(finding["analysis_trace"])]


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("force", [[], ["--force"]])
def test_a_lost_workspace_is_named_until_the_next_run_mends_it(finding, model, cli, damage, force):
    (workspace,) = WORKSPACES.iterdir()
    damage(workspace)
    cli("gate", "--html", "report.html", code=1)
    assert QUOTE in Path("report.html").read_text() and workspace.name in Path("report.html").read_text()

    (row,) = cli(*RUN, *force).rows
    assert (row["evidence"], bool(model.turns)) == (finding["evidence"], bool(force))
    cli("gate", finding["run_id"], "--html", "report.html", code=1)
    assert workspace.name not in Path("report.html").read_text()


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_lost_transcript_is_named_and_its_verdict_is_kept(finding, model, cli, damage):
    damage(Path(finding["analysis_trace"]))
    assert f"The transcript {finding['analysis_trace']} is" in cli("show", finding["analysis_id"]).out
    again = cli(*RUN)
    assert "The verdict stands" in " ".join(again.err.split())
    assert (again.rows[0]["outcome"], model.turns) == ("flagged", [])
    (row,) = cli(*RUN, "--force").rows
    assert json.loads(Path(row["analysis_trace"]).read_bytes())["steps"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_no_unpacked_files_outlive_a_stopped_run(engine, model, start, cli, stop):
    write("traces.jsonl", conversation())
    model.script = lambda turn: [("bash", {"command": "sleep 20"})]
    process = start(*RUN)
    eventually(lambda: list(WORKSPACES.glob(".scratch/*/files/metadata.json")))
    process.send_signal(stop)
    process.wait(60)
    if stop == signal.SIGKILL:
        cli("prune")
        engine.sweep()
    assert [path.suffix for path in WORKSPACES.iterdir()] == [".packed"]


def test_an_old_store_is_packed_whole_despite_a_kill_and_two_commands_at_once(old_store, start, cli):
    killed = start("runs")
    eventually(lambda: list(WORKSPACES.glob("*.packed")))
    killed.kill()
    assert [process.wait(120) for process in (start("runs"), start("runs"))] == [0, 0]
    cli("prune", "--keep", "100")
    assert not [path for path in WORKSPACES.iterdir() if path.is_dir()]
    with Store(STORE) as store:
        assert {key: dict(store.workspace(key).files) for key in old_store} == old_store


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_folder_of_an_old_store_is_named_and_not_packed(old_store, cli, damage):
    key = next(key for key, files in old_store.items() if "trajectory.json" in files)
    damage(WORKSPACES / key / "files/metadata.json")
    cli("prune", "--keep", "100")
    with Store(STORE) as store, pytest.raises(WorkspaceLost, match=key):
        store.workspace(key)
    assert [path.name for path in WORKSPACES.iterdir() if path.is_dir()] == [key]
