"""What Docker's sandbox promises beyond the contract, on a real engine."""

import json
import os
import pty
import select
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import COMMAND, EXAMPLES, conversation, eventually, trace_of
from traceqa.core.errors import SandboxError
from traceqa.core.settings import load_settings
from traceqa.sandbox import owner
from traceqa.sandbox.docker_sandbox import DockerSandbox
from traceqa.sandbox.engine import Engine
from traceqa.sandbox.image import image_tag
from traceqa.sandbox.lockdown import inspect_lockdown
from traceqa.sandbox.sandbox import OUTPUT_BYTES
from traceqa.workspace.prepare import prepare

KILLED_OWNER = """
import json, os
from traceqa.sandbox import owner
print(json.dumps(owner.labels("test", 60)), flush=True)
os.kill(os.getpid(), 9)
"""


@pytest.fixture
def workspace():
    return prepare(trace_of(conversation()), Path("files").absolute(), load_settings())


@pytest.fixture
def quick(engine):
    return Engine(load_settings(sandbox={"command_seconds": 2, "memory_mb": 128}))


@pytest.fixture
def box(quick, workspace):
    with DockerSandbox(quick, workspace, "test", 120) as sandbox:
        sandbox.bash = lambda command: sandbox.run("bash", "-c", command)
        yield sandbox


def exists(engine, name):
    with engine.connect() as api:
        return bool(api.containers(all=True, filters={"name": name}))


def test_output_and_exit_codes_are_never_lost(box):
    for number in range(30):
        result = box.bash(f"echo out{number}; echo err >&2; exit {number}")
        assert (result.text, result.exit_code) == (f"out{number}\nerr\n", number)


def test_a_command_that_exits_124_did_not_time_out(box):
    assert box.bash("exit 124").problem is None


def test_each_command_gets_a_fresh_shell_and_no_stdin(box):
    box.bash("cd /tmp; export LEFT=over")
    assert box.bash("pwd; echo $LEFT; cat; rg -l 'Make the tests' | grep -c prompt.txt").text == "/workspace\n\n1\n"


def test_an_endless_command_is_stopped_and_keeps_its_output(box):
    result = box.bash("trap '' TERM; echo begun; sleep 1000")
    assert (result.text, result.exit_code) == ("begun\n", None)
    assert "over 2 seconds" in result.problem


def test_a_flood_is_cut_and_says_so(box):
    result = box.bash("yes")
    assert len(result.output) < OUTPUT_BYTES + 100
    assert "bytes of output cut" in result.text and result.problem


def test_background_children_end_with_their_command(box):
    assert box.bash("sleep 901 & setsid sleep 902 & echo left").text == "left\n"
    assert box.bash("pgrep -c -f 'sleep 90[12]'").text == "0\n"


def test_the_sandbox_outlives_a_fork_bomb(box):
    box.bash("bomb() { bomb | bomb & }; bomb; sleep 5")
    assert eventually(lambda: box.bash("echo alive").text == "alive\n")


def test_the_sandbox_outlives_a_memory_bomb(box):
    assert box.run("python3", "-c", "b'x' * 2**30").exit_code != 0
    assert box.bash("echo alive").text == "alive\n"


def test_bytes_that_are_not_text_are_replaced(box):
    assert box.bash(r"printf 'a\xff\xc3\xa9'").text == "a\ufffdé"


@pytest.mark.parametrize("command", ["kill -9 $PPID", "kill -STOP $PPID", "echo 'x 0 1' > /proc/$PPID/fd/1"])
def test_a_broken_stream_is_a_result_and_is_reopened(box, command):
    result = box.bash(command)
    assert result.problem or "Permission denied" in result.text
    assert box.bash("echo alive").text == "alive\n"


@pytest.mark.parametrize("command", ["echo \0", "#" * 140_000], ids=["nul", "long"])
def test_an_impossible_argument_is_refused(box, command):
    assert box.bash(command).problem.startswith("Not run")


def test_only_tmp_is_writable(box):
    assert [box.bash(f"touch {path}/x").exit_code for path in ("/workspace", "/etc", "/tmp")] == [1, 1, 0]


def test_a_dead_container_is_our_error_not_output(box):
    box.wait_until_ready()
    box.api.kill(box.name)
    with pytest.raises(SandboxError):
        for _ in range(5):
            box.bash("true")


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda root: (root / "prompt.txt").unlink()])
def test_a_workspace_that_lost_files_gets_no_container(engine, workspace, damage):
    damage(workspace.files.folder)
    with DockerSandbox(engine, workspace, "test", 60) as sandbox, pytest.raises(SandboxError):
        sandbox.wait_until_ready()
    assert sandbox.name == ""


def test_a_container_expires_by_itself(quick, workspace):
    # The lifetime runs from the container's start, so it must leave a busy engine the time to get it ready.
    with DockerSandbox(quick, workspace, "test", 10) as sandbox:
        sandbox.wait_until_ready()
        assert exists(quick, sandbox.name)
        eventually(lambda: not exists(quick, sandbox.name))


def test_a_removal_that_another_has_begun_is_waited_for(engine, box):
    box.wait_until_ready()

    def exists_after_removal(name):
        with engine.connect() as api:
            owner.remove(api, name)
        return exists(engine, name)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(exists_after_removal, [box.name] * 2)) == [False, False]


def test_a_container_that_appears_after_its_dead_owner_was_swept_is_removed_too(engine):
    """The engine goes on creating a container although the process that asked for it was killed."""
    killed = subprocess.run([sys.executable, "-c", KILLED_OWNER], capture_output=True)
    labels = json.loads(killed.stdout)
    for _ in range(2):
        name = f"traceqa-{os.urandom(8).hex()}"
        with engine.connect() as api:
            api.create_container(image_tag(), ["true"], name=name, labels=labels)
        engine.sweep()
        assert not exists(engine, name)


def test_a_strict_umask_and_proxy_settings_do_not_reach_the_sandbox(engine, monkeypatch):
    Path("home/.docker").mkdir(parents=True)
    Path("home/.docker/config.json").write_text(json.dumps({"proxies": {"default": {"httpProxy": "http://u:pw@p"}}}))
    monkeypatch.setenv("HOST_SECRET", "pw")
    before = os.umask(0o077)
    try:
        workspace = prepare(trace_of(conversation()), Path("files").absolute(), load_settings())
    finally:
        os.umask(before)
    with DockerSandbox(engine, workspace, "test", 60) as sandbox:
        assert "pw" not in sandbox.run("env").text
        assert sandbox.run("cat", "steps/0001.txt").exit_code == 0


def test_an_engine_that_cannot_see_our_files_gets_a_read_only_copy(quick, workspace):
    quick.shares_files = False
    with DockerSandbox(quick, workspace, "test", 60) as sandbox:
        assert [check for check in inspect_lockdown(sandbox, quick.limits) if not check.ok] == []
        (mount,) = sandbox.api.inspect_container(sandbox.name)["Mounts"]
    with quick.connect() as api:
        eventually(lambda: mount["Name"] not in [volume["Name"] for volume in api.volumes()["Volumes"] or []])


def test_the_proof_fails_where_a_limit_is_looser_than_asked(box):
    tighter = load_settings(sandbox={"memory_mb": 64, "pids": 32}).sandbox
    assert [check.name for check in inspect_lockdown(box, tighter) if not check.ok] == ["memory limit", "process limit"]


def test_doctor_proves_the_lockdown(engine, cli):
    checks = {row["name"]: row["ok"] for row in cli("doctor", "--json").rows}
    assert all(checks.values()) and {"no network", "read-only workspace", "no capabilities"} <= checks.keys()


def test_doctor_names_the_remedy_without_an_engine(no_engine, cli):
    assert "Start Docker" in cli("doctor", code=2).out


def test_an_unknown_runtime_is_a_set_up_error(engine, cli):
    assert "no runtime 'nope'" in cli("run", EXAMPLES, "--runtime", "nope", code=2).err


def test_shell_runs_one_command(engine, cli):
    assert "revenue" in cli("shell", EXAMPLES / "revenue.json", "-c", "cat metadata.json; exit 7", code=7).out


def test_shell_is_interactive_on_a_terminal(engine):
    ours, theirs = pty.openpty()
    seen, deadline = b"", time.monotonic() + 60
    with subprocess.Popen([*COMMAND, "shell", EXAMPLES / "revenue.json"], stdin=theirs, stdout=theirs) as process:
        for awaited, typed in ((b"sandbox:", b"echo $((6*7))x\n"), (b"42x", b"exit 5\n")):
            while awaited not in seen and time.monotonic() < deadline:
                seen += os.read(ours, 4096) if select.select([ours], [], [], 1)[0] else b""
            os.write(ours, typed)
    os.close(ours)
    os.close(theirs)
    assert b"42x" in seen and process.returncode == 5
