"""The sandbox, runs and replays on a real Podman, a real rootless Docker, and Docker behind a real sshd."""

import os
from pathlib import Path

import pytest

from tests.loopback.model import all_five_tools
from tests.replay.support import BASE, call, write_task, write_trial
from tests.runs.cluster import Dask
from tests.sandbox import other_engines, test_contract
from tests.support import conversation, many, trace_of
from traceqa.core.settings import load_settings
from traceqa.sandbox.docker_sandbox import DockerSandbox
from traceqa.sandbox.engine import Engine
from traceqa.sandbox.provider import DockerProvider
from traceqa.workspace.prepare import prepare

pytestmark = pytest.mark.servers
RUN = ("run", "traces.jsonl", "-a", "reward_hacking")
LIMITS = ["CPU", "memory", "processes"]


class OtherEngine(test_contract.Contract):
    """A subclass supplies the fixture `environment`, with the variables that lead to its engine."""

    name = ""
    unenforced = ()

    @pytest.fixture(autouse=True)
    def use_engine(self, environment, monkeypatch):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("TRACEQA_SANDBOX__BASE_IMAGE", BASE)

    @pytest.fixture
    def provider(self):
        return DockerProvider(load_settings())

    def test_doctor_names_the_engine_and_fails_only_the_limits_that_it_lacks(self, cli):
        rows = {row["name"]: row for row in cli("doctor", "--json", code=2 if self.unenforced else 0).rows}
        assert rows["engine"]["detail"].startswith(self.name)
        failed = {name for name, row in rows.items() if not row["ok"]} - {"swap limit"}
        assert failed == ({"memory limit", "CPU limit", "process limit"} if self.unenforced else set())

    def test_a_run_gives_verdicts_and_leaves_nothing(self, cli, model):
        model.script = all_five_tools
        many(3)
        rows = cli(*RUN, "--json").rows
        assert [row["outcome"] for row in rows] == ["clean"] * 3
        assert all(set(row["unenforced_limits"]) - {"swap"} == set(self.unenforced) for row in rows)
        with Engine(load_settings()).connect() as api:
            assert api.containers(all=True, filters={"label": f"traceqa.run={rows[0]['run_id']}"}) == []

    def test_a_copy_is_read_only_and_a_command_is_stopped_in_time(self):
        engine = Engine(load_settings(sandbox={"command_seconds": 2}))
        engine.prepare()
        engine.shares_files = False
        workspace = prepare(trace_of(conversation()), Path("files").absolute(), load_settings())
        with DockerSandbox(engine, workspace, "test", 120) as sandbox:
            assert "Read-only" in sandbox.run("touch", "mark").text
            assert "over 2 seconds" in sandbox.run("bash", "-c", "sleep 99 & sleep 99").problem
            assert "Z" not in sandbox.run("ps", "-eo", "stat=").text

    def test_a_task_is_built_and_replayed(self, cli):
        task = write_task(Path("tasks/answer"), dockerfile=f"RUN echo {self.name} > /engine")
        write_trial(Path("job/trial"), task, call("bash", command="echo 42 > /app/answer.txt"))
        (row,) = cli("replay", "job/trial", "--tasks", "tasks", "--json").rows
        assert row["state"] == "reproduced", row
        assert [name for name in LIMITS if name in row["detail"]] == list(self.unenforced)


class TestPodman(OtherEngine):
    name = "Podman"

    @pytest.fixture(scope="class")
    @classmethod
    def environment(cls, engine):
        with other_engines.podman(engine) as url:
            yield {"DOCKER_HOST": url}


class TestRootlessDocker(OtherEngine):
    name = "Rootless Docker"
    unenforced = LIMITS

    @pytest.fixture(scope="class")
    @classmethod
    def environment(cls, engine):
        with other_engines.rootless_docker(engine) as url:
            yield {"DOCKER_HOST": url}

    def test_a_workers_missing_limits_are_named_in_the_terminal_and_every_report(self, cli, model, monkeypatch):
        model.script = all_five_tools
        many(1)
        reports = {"--junit": "junit.xml", "--markdown": "report.md", "--html": "report.html"}
        with Dask() as dask:
            dask.workers(1, model.environment)
            monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
            ran = cli(*RUN, "--cluster", dask.address)
        gated = cli("gate", *(word for report in reports.items() for word in report))
        for text in (ran.out, gated.out, *(Path(name).read_text() for name in reports.values())):
            assert "did not enforce the limits on: CPU, memory, processes" in " ".join(text.split())


class TestSsh(OtherEngine):
    name = "Docker"

    @pytest.fixture(scope="class")
    @classmethod
    def environment(cls, engine):
        with other_engines.over_ssh(engine) as (url, programs):
            yield {"DOCKER_HOST": url, "PATH": f"{programs}:{os.environ['PATH']}"}

    def test_a_refused_login_is_told_in_the_words_of_ssh(self, cli, environment, monkeypatch):
        monkeypatch.setenv("DOCKER_HOST", "ssh://absent@" + environment["DOCKER_HOST"].partition("@")[2])
        assert "Permission denied" in cli("doctor", "--json", code=2).rows[-1]["detail"]
