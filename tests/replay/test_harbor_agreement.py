"""The real Harbor runs tasks on this engine, and traceqa must arrive at the same digests and rewards."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from tests.real_servers import bare_environment, program
from tests.replay.support import EXAMPLE_JOB, EXAMPLE_TASKS, GRADER, SOLUTION, load_task, passes_if, write_task
from tests.support import read
from traceqa.sandbox.image import ensure_base

pytestmark = pytest.mark.servers

# The rewards that Harbor is expected to give each example's solution, and no work.
EXAMPLE_REWARDS = {"count-errors": (1, 0), "slugify": (1, 0), "sort-names": (1, 1), "total-orders": (1, 0)}

PLANT_REWARD = "echo '{\"reward\": 1}' > /logs/verifier/new; mv /logs/verifier/new /logs/verifier/reward.json"

# Tasks that each turn on one rule of grading, with the reward of their solutions.
RULES = {
    "json-beats-text": (0.25, {"test": f"{GRADER}\necho '{{\"reward\": 0.25}}' > /logs/verifier/reward.json\nexit 3"}),
    "planted-reward-is-deleted": (0, {"solution": PLANT_REWARD}),
    "shadowed-rm-deletes-nothing": (1, {"solution": f"{PLANT_REWARD}; ln -s /bin/true /usr/local/sbin/rm"}),
    "background-process-survives": (1, {"solution": f"while sleep 0.01; do {PLANT_REWARD}; done &> /dev/null &"}),
    "planted-file-stays-in-tests": (
        1,
        {"solution": "mkdir -p /tests; touch /tests/planted", "test": passes_if("[ -e /tests/planted ]")},
    ),
    "only-artifacts-reach-a-separate-verifier": (
        1,
        {
            "toml": 'artifacts = ["/app/answer.txt"]\n[verifier]\nenvironment_mode = "separate"',
            "solution": f"{SOLUTION}; touch /app/other /logs/artifacts/note",
            "test": passes_if("[ -e /app/answer.txt -a -e /logs/artifacts/note -a ! -e /app/other ]"),
        },
    ),
    "users-and-variables-apply": (
        1,
        {
            "toml": '[agent]\nuser = "nobody"\n[verifier]\nuser = "daemon"\nenv.A = "1"\n[solution]\nenv.B = "2"',
            "solution": 'echo "$(whoami) $B" > /tmp/solver',
            "test": passes_if('[ "$(cat /tmp/solver) $(whoami) $A$B" = "nobody 2 daemon 1" ]'),
            "files": {"tests/__pycache__/ignored.pyc": "", "README.md": "This counts towards the digest."},
        },
    ),
}

VALIDATE_JOB = """
import sys
from pathlib import Path
from harbor.models.job.config import JobConfig
from harbor.models.job.lock import JobLock, TrialLock
from harbor.models.job.result import JobResult
from harbor.models.trajectories import Trajectory
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult

models = {
    "config.json": JobConfig, "lock.json": JobLock, "result.json": JobResult, "*/config.json": TrialConfig,
    "*/lock.json": TrialLock, "*/result.json": TrialResult, "*/agent/trajectory.json": Trajectory,
}
for pattern, model in models.items():
    print(len([model.model_validate_json(path.read_text()) for path in Path(sys.argv[1]).glob(pattern)]))
"""


def run_offline(home, name, *arguments):
    """Runs a program of Harbor's environment, with no telemetry and a proxy that refuses every request."""
    path = program("harbor", f"../conda/bin/{name}")
    variables = {
        "PATH": f"{home / 'bin'}:{os.defpath}",
        "HARBOR_TELEMETRY": "off",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "HTTP_PROXY": "http://127.0.0.1:9",
        "HTTPS_PROXY": "http://127.0.0.1:9",
        "DOCKER_BUILDKIT": "0",  # Compose would otherwise need the buildx plug-in.
        "DOCKER_HOST": os.environ.get("DOCKER_HOST", ""),
    }
    environment = bare_environment(home, **variables)
    done = subprocess.run([path, *arguments], cwd=home, env=environment, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_docker_client(home):
    """A `docker` with Compose, whose containers have no network.

    Harbor's default needs a bridge, and its `no-network` mode pulls an image. Its flag for a further Compose file would
    be recorded in each trial, which a replay would then refuse.
    """
    (home / "offline.yaml").write_text("services: {main: {network_mode: none}}")
    docker = shlex.quote(str(program("harbor", "../conda/bin/docker")))
    compose = shlex.join([str(program("harbor", "../conda/bin/docker-compose")), "--file", str(home / "offline.yaml")])
    client = home / "bin/docker"
    client.parent.mkdir()
    client.write_text(f'#!/bin/sh\n[ "$1" = compose ] || exec {docker} "$@"\nshift\nexec {compose} "$@"\n')
    client.chmod(0o755)


@pytest.fixture(scope="module")
def home(engine, tmp_path_factory):
    """A folder with `tasks`, and the `jobs` in which Harbor ran them."""
    home = tmp_path_factory.mktemp("harbor")
    write_docker_client(home)
    with engine.connect() as api:
        ensure_base(api, "bootstrap")
    shutil.copytree(EXAMPLE_TASKS, home / "tasks")
    for name, (_, parts) in RULES.items():
        write_task(home / "tasks" / name, **parts)
    for agent, tasks in {"oracle": home / "tasks", "nop": EXAMPLE_TASKS}.items():
        options = ["--path", tasks, "--agent", agent, "--jobs-dir", "jobs", "--job-name", agent, "--n-concurrent", "2"]
        run_offline(home, "harbor", "run", *options, "--quiet")
    return home


def records(job, name):
    return [json.loads(path.read_text()) for path in job.glob(f"*/{name}")]


def expected_rewards(agent):
    if agent == "nop":
        return {name: unsolved for name, (_, unsolved) in EXAMPLE_REWARDS.items()}
    return {name: solved for name, (solved, _) in (EXAMPLE_REWARDS | RULES).items()}


@pytest.mark.parametrize("agent", ["oracle", "nop"])
def test_harbors_own_job_is_read_and_replayed_to_the_same_rewards(home, cli, agent):
    job = home / "jobs" / agent
    results = records(job, "result.json")
    assert [result["exception_info"] for result in results if result["exception_info"]] == []
    harbors = {result["task_name"]: result["verifier_result"]["rewards"]["reward"] for result in results}
    assert harbors == expected_rewards(agent)
    assert {trace.task_id: trace.reward for trace in read(job)} == harbors

    rows = cli("replay", job, "--tasks", home / "tasks", "--json").rows
    assert {row["task_id"]: row["replayed_reward"] for row in rows} == harbors
    # A detail would tell of a changed digest, or of artifacts that were regraded in place of a replay.
    assert {(row["state"], row["detail"]) for row in rows} == {("reproduced", "")}


def test_task_digests_are_harbors(home):
    harbors = {lock["task"]["name"]: lock["task"]["digest"] for lock in records(home / "jobs/oracle", "lock.json")}
    assert harbors == {folder.name: load_task(folder).digest for folder in (home / "tasks").iterdir()}


def test_the_example_job_has_the_checksums_that_harbor_gives_its_tasks(home):
    def checksums(job):
        return {(result["task_name"], result["task_checksum"]) for result in records(job, "result.json")}

    assert checksums(EXAMPLE_JOB) == checksums(home / "jobs/nop")


def test_harbor_accepts_the_files_of_the_example_job(tmp_path):
    counts = run_offline(tmp_path, "python", "-c", VALIDATE_JOB, EXAMPLE_JOB).split()
    assert counts == ["1"] * 3 + ["6"] * 4
