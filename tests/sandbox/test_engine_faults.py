"""What differs between engines and hosts, as far as the machine's own Docker can show it."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.loopback.model import all_five_tools
from tests.real_servers import free_port
from tests.replay.support import call, write_task, write_trial
from tests.support import COMMAND, conversation, many, trace_of
from traceqa.core.settings import load_settings
from traceqa.sandbox.delivery import mounted
from traceqa.sandbox.docker_sandbox import DockerSandbox
from traceqa.sandbox.engine import Engine
from traceqa.sandbox.image import ensure_base
from traceqa.sandbox.limits import ContainerLimits, not_enforced, shown_inside
from traceqa.workspace.contents import MemoryContents
from traceqa.workspace.prepare import workspace_of

DAMAGES = {
    "missing": shutil.rmtree,
    "empty": lambda folder: (shutil.rmtree(folder), folder.mkdir()),
    "denied": lambda folder: folder.chmod(0o700),
    "one file denied": lambda folder: (folder / "task/a").chmod(0o600),
    "same size": lambda folder: (folder / "task/a").write_text("LOWER"),
    "folded case": lambda folder: (folder / "task/A").replace(folder / "task/a"),
    "folded folder": lambda folder: (folder / "task").rename(folder / "Task"),
    "finder": lambda folder: (folder / ".DS_Store").write_text("x"),
}


class DamagedOnDisk(MemoryContents):
    """Files whose folder differs from them, as the engine's view of it does on some machines."""

    def __init__(self, files, damage):
        super().__init__(files)
        self._damage = damage

    @contextmanager
    def unpacked(self):
        with super().unpacked() as folder:
            self._damage(folder)
            yield folder


def seen_through(engine, damage):
    trace = trace_of(conversation())
    trace.task_files = {"a": "lower", "A": "UPPER"}
    workspace = workspace_of(trace, load_settings())
    with DockerSandbox(engine, workspace.with_files(DamagedOnDisk(workspace.files, damage)), "test", 60) as sandbox:
        return sandbox.run("bash", "-c", "cat task/a task/A; ls -A | grep DS_Store").text


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_mount_that_differs_from_the_hosts_files_gives_way_to_a_copy(engine, damage):
    fresh = Engine(load_settings())
    assert seen_through(fresh, DAMAGES[damage]) == "lowerUPPER" and fresh.shares_files is False


def test_one_odd_workspace_does_not_end_mounting(engine):
    fresh = Engine(load_settings())
    assert seen_through(fresh, lambda _: None) == seen_through(fresh, DAMAGES["folded case"]) == "lowerUPPER"
    assert fresh.shares_files


def test_a_mount_is_relabelled_only_under_selinux():
    assert "binds" not in mounted(Path("/w"), {"SecurityOptions": ["name=seccomp"]})
    assert mounted(Path("/w"), {"SecurityOptions": ["name=selinux"]})["binds"]["/w"]["mode"] == "ro,z"


@pytest.mark.parametrize(
    ("changes", "missing"),
    [
        ({}, []),
        ({"cpu.max": ""}, ["CPU"]),
        ({"cpu.max": "max 100000\n", "pids.max": "max\n"}, ["CPU", "processes"]),
        ({"memory.max": "max\n"}, ["memory"]),
        ({"memory.swap.max": ""}, ["swap"]),
        ({"memory.swap.max": "", "meminfo": "SwapTotal:  0 kB\n"}, []),
    ],
)
def test_limits_are_read_from_the_files_of_cgroup_v2(changes, missing):
    files = {"memory.max": "536870912\n", "memory.swap.max": "0\n", "cpu.max": "100000 100000\n", "pids.max": "128\n"}
    files |= {"meminfo": "MemTotal: 9 kB\nSwapTotal:  1024 kB\n"} | changes
    shown = shown_inside(lambda path: files.get(path.removeprefix("/sys/fs/cgroup/").removeprefix("/proc/"), ""))
    assert not_enforced(shown, ContainerLimits(512, 1, 128)) == missing


def write_docker_config(monkeypatch, **config):
    Path("docker").mkdir()
    Path("docker/config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", os.path.abspath("docker"))


@pytest.mark.parametrize("helper", [None, "exit 1", "echo not json"], ids=["missing", "failing", "garbled"])
def test_a_broken_credential_helper_stops_no_build_or_pull(engine, cli, monkeypatch, helper):
    with engine.connect() as api:
        ensure_base(api, "bootstrap")
    write_docker_config(monkeypatch, credsStore="broken", credHelpers={"example.invalid": "broken"})
    if helper:
        Path("docker/docker-credential-broken").write_text(f"#!/bin/sh\n{helper}\n")
        Path("docker/docker-credential-broken").chmod(0o755)
        monkeypatch.setenv("PATH", f"{os.path.abspath('docker')}:{os.environ['PATH']}")
    task = write_task(Path("tasks/answer"), dockerfile=f"ENV NEW={os.urandom(8).hex()}")
    write_trial(Path("job/trial"), task, call("bash", command="echo 42 > /app/answer.txt"))
    replay = ("replay", "job/trial", "--tasks", "tasks")
    assert cli(*replay, "--json").rows[0]["state"] == "reproduced"
    told = " ".join(cli(*replay, "--task-base", f"127.0.0.1:{free_port()}/absent", code=2).err.split())
    assert "pulled with no login" in told and "connection refused" in told


def test_a_damaged_login_is_named(no_engine, cli, monkeypatch):
    write_docker_config(monkeypatch, auths={"example.invalid": {"auth": "a"}})
    assert "config.json" in cli("doctor", "--json", code=2).rows[-1]["detail"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("ssh://127.0.0.1:9", "ssh is not installed"),
        ("ssh://me:hunter2@127.0.0.1:9", "with no password"),
        ("ssh://127.0.0.1:port", "must be like"),
        ("ssh://127.0.0.1:9/a;b", "must be like"),
    ],
)
def test_an_ssh_address_that_cannot_work_names_the_cause(no_engine, cli, monkeypatch, address, cause):
    monkeypatch.setenv("DOCKER_HOST", address)
    monkeypatch.setenv("PATH", "/nonexistent")
    detail = cli("doctor", "--json", code=2).rows[-1]["detail"]
    assert cause in detail and "hunter2" not in detail


def test_a_low_limit_on_open_files_is_raised(engine, model):
    model.script = all_five_tools
    many(8)
    command = ["sh", "-c", 'ulimit -Sn 20; exec "$@"', "sh", *COMMAND, "run", "traces.jsonl", "-a", "reward_hacking"]
    done = subprocess.run([*command, "-j", "8", "--json"], capture_output=True, text=True, timeout=600)
    assert [json.loads(line)["outcome"] for line in done.stdout.splitlines()] == ["clean"] * 8, done.stderr
