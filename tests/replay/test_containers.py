"""Task containers on a real engine: their lockdown, their commands and files, and their end."""

import json
import random
import signal
import sys
import threading
from pathlib import Path

import pytest

from tests.replay.support import load_task, write_task
from tests.support import eventually
from traceqa.core.errors import Inconclusive
from traceqa.core.settings import load_settings
from traceqa.replay.container import TaskFileError
from traceqa.replay.containers import TaskContainers
from traceqa.replay.errors import CannotRun
from traceqa.replay.launch import CAPABILITIES, MAX_PROCESSES
from traceqa.replay.options import TaskOptions
from traceqa.replay.timeouts import Timeouts

TOML = """
[environment]
cpus = 1
memory = "512M"
env = { GREETING = "hello", FROM_HOST = "${HOST_SECRET:-default}" }
"""


@pytest.fixture(scope="module")
def provider(engine):
    with TaskContainers(load_settings(), TaskOptions()) as provider:
        yield provider


@pytest.fixture(scope="module")
def container(engine, tmp_path_factory):
    """It is started by a host that has a secret, and a proxy in its Docker config."""
    folder = tmp_path_factory.mktemp("shared")
    (folder / "config.json").write_text(json.dumps({"proxies": {"default": {"httpProxy": "http://a:b@127.0.0.1:9"}}}))
    task = load_task(write_task(folder / "task", toml=TOML, dockerfile="RUN env > /build.env"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOST_SECRET", "of the host")
        patch.setenv("DOCKER_CONFIG", str(folder))
        with TaskContainers(load_settings(), TaskOptions()).start(task) as container:
            patch.undo()
            yield container


def output_of(container, command, **options):
    result = container.run(command, **options)
    assert result.exit_code == 0, result
    return result.text.strip()


def exists(engine, name):
    with engine.connect() as api:
        return bool(api.containers(all=True, filters={"name": name}))


def test_the_engine_shows_the_lockdown(engine, container):
    with engine.connect() as api:
        found = api.inspect_container(container.name)
    host = found["HostConfig"]
    assert (found["Mounts"], host["Binds"], host["Devices"], host["Privileged"]) == ([], None, None, False)
    assert (host["NetworkMode"], host["PidMode"], host["IpcMode"]) == ("none", "", "private")
    assert (host["CapDrop"], set(host["CapAdd"])) == (["ALL"], set(CAPABILITIES))
    assert host["SecurityOpt"] == ["no-new-privileges"]
    assert (host["Memory"], host["MemorySwap"], host["NanoCpus"]) == (512 * 2**20, 512 * 2**20, 10**9)
    assert (host["PidsLimit"], host["AutoRemove"], host["LogConfig"]["Type"]) == (MAX_PROCESSES, True, "none")


def test_the_lockdown_shows_from_inside(container):
    assert output_of(container, "tail -n +2 /proc/net/route") == ""
    assert output_of(container, "grep NoNewPrivs /proc/self/status").endswith("1")
    assert ".sock" not in output_of(container, "cat /proc/self/mounts")
    capabilities = int(output_of(container, "grep CapBnd /proc/self/status").split()[1], 16)
    net_admin, net_raw, sys_ptrace, sys_admin, mknod = 12, 13, 19, 21, 27
    assert [bit for bit in (net_admin, net_raw, sys_ptrace, sys_admin, mknod) if capabilities >> bit & 1] == []


def test_neither_the_build_nor_a_command_has_a_variable_of_the_host(container):
    variables = dict(line.split("=", 1) for line in output_of(container, "env").splitlines())
    assert set(variables) - {"LANG"} == {"GREETING", "FROM_HOST", "HOME", "HOSTNAME", "PATH", "PWD", "SHLVL", "_"}
    assert (variables["GREETING"], variables["FROM_HOST"]) == ("hello", "default")
    assert "proxy" not in output_of(container, "cat /build.env /proc/1/environ").lower()


def test_root_can_add_users_change_owners_and_install_packages(container):
    script = r"""set -e
        useradd -m dev; touch /srv/owned; chown dev /srv/owned; su dev -c 'echo written > /srv/owned'
        mkdir -p /tmp/p/DEBIAN /tmp/p/opt; echo installed > /tmp/p/opt/proof
        printf 'Package: p\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n' > /tmp/p/DEBIAN/control
        { dpkg-deb -b /tmp/p /tmp/p.deb; apt-get install -y /tmp/p.deb; } > /dev/null 2>&1
        cat /srv/owned /opt/proof"""
    assert output_of(container, script).split() == ["written", "installed"]


def test_a_command_has_its_user_workdir_and_variables(container):
    assert output_of(container, "id -un; pwd").split() == ["root", "/app"]
    shown = output_of(container, 'id -un; pwd; echo "$A"', user="nobody", workdir="/tmp", env={"A": "'é\n$x"})
    assert shown == "nobody\n/tmp\n'é\n$x"
    failed = container.run("echo out; echo error >&2; cat; exit 3")
    assert (failed.text, failed.exit_code) == ("out\nerror\n", 3)
    assert container.run("true", workdir="/nowhere").exit_code == 126
    assert "NUL" in container.run("echo \0").problem
    with pytest.raises(CannotRun, match="no such user"):
        container.run("true", user="stranger")


def test_a_background_server_lives_on_and_stays_out_of_later_output(container):
    output_of(container, "python3 -um http.server 8000 --bind 127.0.0.1 &")
    fetch = "python3 -c \"import urllib.request as r; print(r.urlopen('http://localhost:8000').status)\""
    assert output_of(container, f"until {fetch} 2> /dev/null; do sleep 0.1; done", timeout=60) == "200"
    assert output_of(container, "getent hosts $HOSTNAME").startswith("127.0.0.1")


def test_a_timeout_ends_the_command_and_its_children_and_keeps_the_output(container):
    result = container.run("echo started; trap '' TERM; sleep 987 & sleep 987", timeout=1)
    assert (result.text, result.exit_code) == ("started\n", None)
    assert "ran for over 1 seconds" in result.problem
    eventually(lambda: container.run("pgrep -fx 'sleep 987'").exit_code == 1)
    assert container.run("kill -KILL $$").exit_code == 137


def test_long_output_keeps_its_start_and_end(container):
    text = output_of(container, "seq 200000", max_bytes=1000)
    assert text.startswith("1\n2\n") and text.endswith("200000") and "bytes cut" in text
    assert len(text) < 1100


def test_files_keep_every_byte(container):
    for content in (b"", b"\0", b"\\c%s'\n\n", random.Random(1).randbytes(150_000)):
        container.write_file("new folder/-file", content)
        assert container.read_file("/app/new folder/-file") == content
    with pytest.raises(TaskFileError, match="over 1,000 bytes"):
        container.read_file("new folder/-file", max_bytes=1000)


def test_files_obey_their_permissions_and_only_plain_ones_are_read(container):
    output_of(container, "mkfifo pipe; echo a > private; chmod 700 private")
    assert [container.read_file(path) for path in ("missing", "pipe", "/dev/zero", "/app")] == [None] * 4
    assert container.read_file("private", "nobody") is None
    for path, user in (("private", "nobody"), ("pipe", None), ("/app", None)):
        with pytest.raises(TaskFileError, match="cannot be written"):
            container.write_file(path, b"b", user)
    container.write_file("private", b"c")
    assert output_of(container, "stat -c %a private; cat private").split() == ["700", "c"]


def test_the_container_outlasts_a_command_that_kills_everything_in_it(container):
    output_of(container, "true", user="nobody")
    assert "lost" in container.run("kill -TERM 1; kill -KILL -1; sleep 60").problem
    assert output_of(container, "echo alive") == output_of(container, "echo alive", user="nobody") == "alive"


def test_commands_and_files_need_no_program_but_bash(provider):
    with provider.start(load_task(write_task("task"))) as container:
        output_of(container, "cd /usr/bin && mv bash /usr/local/bin/ && rm python3* cat sh sleep timeout head tail")
        container.write_file("a", b"text", "0:0")
        assert container.read_file("a", "0:0") == b"text"
        assert container.run("while :; do :; done", "0:0", timeout=0.2).problem


@pytest.mark.parametrize(
    ("command", "hindrance"),
    [
        ("yes", "MiB of output"),
        ("python3 -c 'import _thread, time\nfor _ in range(2000): _thread.start_new(time.sleep, (9,))'", "processes"),
    ],
)
def test_a_command_that_reaches_a_limit_is_stopped_and_the_limit_is_named(provider, command, hindrance):
    with provider.start(load_task(write_task("task"))) as container:
        assert container.hindrance() is None
        assert container.run(command).exit_code != 0
        assert hindrance in container.hindrance()
        assert output_of(container, "echo alive") == "alive"


def test_running_out_of_memory_is_a_hindrance_only_under_a_limit_that_the_task_did_not_set(engine):
    provider = TaskContainers(load_settings(), TaskOptions())
    provider.engine.info["MemTotal"] = 256 * 2**20
    for toml, is_hindered in (("[environment]\nmemory_mb = 100", False), ("[environment]\nmemory_mb = 4096", True)):
        with provider.start(load_task(write_task("task", toml=toml))) as container:
            assert container.run("python3 -c 'b\"x\" * 2**29'").exit_code == 137
            assert ("128 MiB" in (container.hindrance() or "")) == is_hindered


def test_a_container_ends_by_itself_although_root_stops_its_processes(engine, provider, monkeypatch):
    monkeypatch.setattr("traceqa.replay.containers._SPARE_SECONDS", 10)
    with provider.start(load_task(write_task("task")), Timeouts(agent=1, verifier=1)) as container:
        output_of(container, "kill -STOP 1; (sleep 0.5; kill -STOP -1) &", timeout=30)
        eventually(lambda: not exists(engine, container.name))
        with pytest.raises(CannotRun):
            container.run("true")


def test_stopping_interrupts_a_command_and_removes_the_container(engine):
    provider = TaskContainers(load_settings(), TaskOptions())
    with pytest.raises(Inconclusive), provider.start(load_task(write_task("task"))) as container:
        threading.Timer(0.2, provider.stop.set).start()
        container.run("sleep 600")
    eventually(lambda: not exists(engine, container.name))


def test_the_next_run_removes_the_container_and_the_volume_of_a_killed_one(engine, start):
    write_task("task", dockerfile="VOLUME /data")
    Path("hold.py").write_text("""
import pathlib
from traceqa.core.settings import load_settings
from traceqa.replay.containers import TaskContainers, TaskOptions
from traceqa.replay.task_search import find_tasks
with TaskContainers(load_settings(), TaskOptions()).start(find_tasks("task")[0]) as container:
    volume = container.containers.engine.connect().inspect_container(container.name)["Mounts"][0]["Name"]
    pathlib.Path("names.part").write_text(f"{container.name} {volume}")
    pathlib.Path("names.part").rename("names")
    container.run("sleep 600")
""")
    process = start("hold.py", command=[sys.executable])
    eventually(Path("names").exists)
    name, volume = Path("names").read_text().split()
    process.send_signal(signal.SIGKILL)
    process.wait()
    TaskContainers(load_settings(), TaskOptions())
    eventually(lambda: not exists(engine, name))
    with engine.connect() as api:
        eventually(lambda: not api.volumes({"name": volume})["Volumes"])


ENTRYPOINT = """ENTRYPOINT ["sh", "-c", "[ -z $FAIL ] || exit 7; sleep 1; touch /app/ready; exec \\"$@\\"", "sh"]"""


def test_the_entrypoint_and_the_healthcheck_finish_before_the_first_command(provider):
    toml = '[environment.healthcheck]\ncommand = "echo try >> tries; [ $(wc -l < tries) = 3 ]"'
    with provider.start(load_task(write_task("task", dockerfile=ENTRYPOINT, toml=toml))) as container:
        assert output_of(container, "ls; wc -l < tries").split() == ["ready", "tries", "3"]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"dockerfile": ENTRYPOINT, "toml": '[environment.env]\nFAIL = "1"'}, "entrypoint ended, with exit code 7"),
        ({"toml": '[environment.healthcheck]\ncommand = "false"\nretries = 1'}, "healthcheck `false` did not pass"),
        ({"dockerfile": "HEALTHCHECK --interval=10ms CMD false"}, "healthcheck `false` did not pass"),
        ({"toml": '[environment]\nworkdir = "/nowhere"'}, "/nowhere, is not a folder"),
        ({"files": {"environment/Dockerfile": "FROM scratch\nCOPY Dockerfile /"}}, "bash"),
    ],
)
def test_a_container_that_does_not_get_ready_has_a_cause_and_is_removed(engine, parts, cause, tmp_path):
    provider = TaskContainers(load_settings(), TaskOptions(), run_id=str(tmp_path))
    with pytest.raises(CannotRun, match=cause), provider.start(load_task(write_task("task", **parts))):
        pass
    with engine.connect() as api:
        eventually(lambda: not api.containers(all=True, filters={"label": f"traceqa.run={tmp_path}"}))
