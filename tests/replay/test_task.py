"""Reading Harbor tasks, which needs no engine."""

import hashlib
import json
import random
from pathlib import Path

import pytest

from tests.replay.support import EXAMPLE_JOB, EXAMPLE_TASKS, load_task, write_task
from traceqa.core.errors import SetupError
from traceqa.replay.errors import CannotRun
from traceqa.replay.task_config import variables_of
from traceqa.replay.task_search import find_tasks
from traceqa.replay.timeouts import MAX_SECONDS, Timeouts, timeouts_of


def task_with(**parts):
    return load_task(write_task("task", **parts))


def test_the_digests_of_the_examples_are_those_in_their_trials():
    recorded = {json.loads(lock.read_text())["task"]["digest"] for lock in EXAMPLE_JOB.glob("*/lock.json")}
    assert {task.digest for task in find_tasks(EXAMPLE_TASKS)} == recorded


def test_the_digest_follows_harbors_recipe():
    ignored = {"notes.txt": "", "tests/a.pyc": "", "tests/.harborignore": "*.log\n!b.log", "tests/deep/a.log": ""}
    task = task_with(files=ignored | {"tests/b.log": "kept", "README.md": "Hello."})
    names = "README.md environment/Dockerfile instruction.md solution/solve.sh task.toml tests/b.log tests/test.sh"
    lines = [f"{name}\0{hashlib.sha256(Path('task', name).read_bytes()).hexdigest()}\n" for name in names.split()]
    assert task.digest == "sha256:" + hashlib.sha256("".join(lines).encode()).hexdigest()


def test_a_file_that_git_ignores_changes_the_content_key_but_not_the_digest():
    before = task_with(files={".gitignore": "*.csv"})
    digest, key = before.digest, before.content_key
    after = task_with(files={"environment/data.csv": "1"})
    assert after.digest == digest
    assert after.content_key != key


def test_old_keys_are_read():
    task = task_with(files={"task.toml": 'version = "1.0"\n[environment]\nmemory = "1.5G"\nallow_internet = false'})
    assert task.config.environment.memory_mb == 1536
    assert not task.wants_network(task.environment)


def test_a_task_is_known_by_its_package_and_its_folder():
    task = task_with(toml='[task]\nname = "acme/sums"')
    assert (task.name, task.names) == ("acme/sums", {"acme/sums", "sums", "task"})


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"toml": "[broken"}, "task.toml is not valid TOML"),
        ({"toml": "a = " + "[" * 5000}, "task.toml is not valid TOML"),
        ({"toml": '[verifier]\ntimeout_sec = "soon"'}, "verifier.timeout_sec"),
        ({"toml": "[verifier]\ntimeout_sec = inf"}, "verifier.timeout_sec"),
        ({"toml": '[environment]\nmemory = "lots"'}, "such as 2G"),
        ({"toml": 'artifacts = ["/app/../etc"]'}, "cannot hold '..'"),
        ({"toml": "[environment]\ngpus = 1"}, "GPU"),
        ({"toml": "[verifier.environment]\ngpus = 1"}, "GPU"),
        ({"toml": '[environment]\nos = "windows"'}, "windows"),
        ({"toml": '[[environment.mcp_servers]]\nname = "a"'}, "MCP"),
        ({"toml": '[[steps]]\nname = "a"'}, "several steps"),
        ({"toml": '[[verifier.collect]]\ncommand = "true"\nservice = "db"'}, "service db"),
        ({"toml": '[verifier.env]\nKEY = "${HOME}"'}, "host's variable HOME"),
        ({"files": {"environment/docker-compose.yaml": "services: {}"}}, "Compose"),
        ({"test": None}, "no tests/test.sh"),
    ],
)
def test_what_cannot_be_honoured_has_a_cause(parts, cause):
    task = task_with(**parts)
    assert task.name == "task"
    with pytest.raises(CannotRun, match=cause):
        task.require_runnable()


def test_a_variable_takes_its_default_and_never_the_hosts_value(monkeypatch):
    monkeypatch.setenv("SECRET", "of the host")
    assert variables_of({"A": "${SECRET:-none}", "B": "x${SECRET}"}) == {"A": "none", "B": "x${SECRET}"}


@pytest.mark.parametrize("name", ["task.toml", "environment", "tests", "solution"])
def test_a_link_out_of_the_task_is_not_followed(name):
    Path(write_task("task"), name).rename("outside")
    Path("task", name).symlink_to("../outside")
    with pytest.raises(CannotRun, match="leads out of the task"):
        _ = load_task("task").content_key


def test_the_digest_reads_nothing_through_a_link_out_of_the_task():
    digest = task_with().digest
    Path("secret").write_text("of the host")
    Path("task/environment/link").symlink_to("../../secret")
    assert load_task("task").digest == digest


@pytest.mark.parametrize("pattern", ["*a*a*a*a*a*a*b", "[z-a]"])
def test_a_pattern_that_cannot_be_matched_is_a_cause(pattern):
    with pytest.raises(CannotRun, match="harborignore"):
        _ = task_with(files={"tests/.harborignore": pattern}).digest


def test_broken_and_nested_tasks_are_found():
    write_task("tasks/group/deep")
    write_task("tasks/broken", toml="[")
    write_task("tasks/lost").joinpath("task.toml").unlink()
    Path("tasks/linked").symlink_to(write_task("elsewhere").resolve())
    broken, deep, linked, lost = find_tasks("tasks")
    assert (broken.name, deep.name, linked.name, lost.name) == ("broken", "deep", "linked", "lost")
    with pytest.raises(CannotRun, match="leads out of the folder"):
        linked.require_runnable()
    with pytest.raises(CannotRun, match=r"no task\.toml"):
        lost.require_runnable()
    assert find_tasks("tasks/group/deep") == [deep]
    with pytest.raises(SetupError, match="not a folder"):
        find_tasks("nowhere")


def test_a_linked_task_is_listed_unless_it_is_found_under_its_own_name():
    write_task("tasks/plain")
    write_task("tasks/.versions/2")
    Path("tasks/alias").symlink_to("plain")
    Path("tasks/latest").symlink_to(".versions/2")
    tasks = find_tasks("tasks")
    assert [task.name for task in tasks] == ["latest", "plain"]
    assert tasks[0].content_key == tasks[1].content_key


def test_a_link_to_a_folder_of_tasks_is_followed_or_has_a_row():
    write_task("tasks/.store/one")
    write_task("elsewhere/two")
    links = {"hidden": ".store", "loop": ".", "outside": "../elsewhere", "unmounted": "../nowhere"}
    for name, target in links.items():
        Path("tasks", name).symlink_to(target)
    tasks = find_tasks("tasks")
    assert [(task.name, task.is_outside) for task in tasks] == [("one", False), ("outside", True), ("unmounted", True)]
    tasks[0].require_runnable()


@pytest.mark.parametrize(
    ("trial", "expected"),
    [
        (None, Timeouts(100, 10)),
        ({"timeout_multiplier": 2}, Timeouts(200, 20)),
        ({"timeout_multiplier": 2, "verifier_timeout_multiplier": 3}, Timeouts(200, 30)),
        ({"timeout_multiplier": 2, "verifier": {"override_timeout_sec": 50, "max_timeout_sec": 40}}, Timeouts(200, 80)),
        ({"timeout_multiplier": 1e300}, Timeouts(MAX_SECONDS, MAX_SECONDS)),
        ({"timeout_multiplier": "x", "verifier": [1]}, Timeouts(100, 10)),
    ],
)
def test_a_trial_changes_the_timeouts_as_in_harbor(trial, expected):
    assert timeouts_of(task_with(toml="[agent]\ntimeout_sec = 100\n[verifier]\ntimeout_sec = 10"), trial) == expected


def test_any_task_toml_is_runnable_or_has_a_cause():
    chance = random.Random(16)
    tables = ["environment", "verifier", "agent", "task", "verifier.environment", "environment.healthcheck"]
    keys = ["memory", "cpus", "env", "user", "name", "collect", "timeout_sec", "environment_mode", "workdir", "os"]
    values = ["1", "-1", "nan", "true", '""', '"2G"', '"\\u0000"', "[]", "[1]", "{}", '{a = "${B}"}', "2026-01-01"]
    folder = write_task("task")
    for _ in range(300):
        lines = [f"artifacts = {chance.choice(['[]', '[]', *values])}"]
        for table in chance.sample(tables, 2):
            lines += [f"[{table}]", f"{chance.choice(keys)} = {chance.choice(values)}"]
        (folder / "task.toml").write_text("\n".join(lines))
        try:
            load_task(folder).require_runnable()
        except CannotRun as error:
            assert str(error).endswith(".")
