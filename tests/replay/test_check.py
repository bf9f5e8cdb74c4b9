"""`traceqa check-tasks`, on tasks of several shapes."""

import re
import signal
import time
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
from docker.errors import NotFound

import traceqa
from tests.replay.support import GRADER, load_task, passes_if, write_task
from traceqa.core.settings import load_settings
from traceqa.replay.containers import TaskContainers
from traceqa.replay.grading import grade
from traceqa.replay.options import TaskOptions
from traceqa.runs.task_checks import stored_check
from traceqa.store.store import Store

GREEN = '<?xml version="1.0"?><testsuites failures="0" errors="0"/>'
# The agent is not root, and the grader first ends the agent's processes and removes what they planted.
LOCKED = {"dockerfile": "RUN useradd --create-home dev && chown dev /app", "toml": '[agent]\nuser = "dev"'}
CLEAN_UP = "pkill -KILL -u dev; while pgrep -u dev -r RSD; do :; done; rm -f /logs/verifier/reward.json\n"
TINY_RUNNER = """\
import os, runpy, sys
conftest = os.path.join(os.path.dirname(sys.argv[1]), "conftest.py")
if os.path.exists(conftest):
    runpy.run_path(conftest)
runpy.run_path(sys.argv[1])
"""


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    """Its tasks are at several depths."""
    root = tmp_path_factory.mktemp("benchmark")
    write_task(root / "tasks/sound", test=CLEAN_UP + GRADER, **LOCKED)
    write_task(root / "tasks/a/b/exists", test=CLEAN_UP + passes_if("[ -f /app/answer.txt ]"), **LOCKED)
    write_task(
        root / "tasks/a/open",
        test=passes_if("python3 -I /opt/pytest /tests/test_answer.py"),
        dockerfile="COPY pytest /opt/\nRUN mkdir /opt/cache && echo 42 > /opt/cache/blob.dat",
        files={
            "environment/pytest": TINY_RUNNER,
            "tests/test_answer.py": 'assert open("/app/answer.txt").read() == "42\\n"\n',
        },
    )
    write_task(root / "tasks/random", test="echo 0.$SRANDOM > /logs/verifier/reward.txt")
    write_task(root / "tasks/broken", toml="[")
    return root


@pytest.fixture(scope="module")
def checked(engine, cli, benchmark):
    reports = ["--junit", benchmark / "junit.xml", "--markdown", benchmark / "summary.md"]
    ran = cli("check-tasks", benchmark / "tasks", "--json", "--store", benchmark / "store", "-j", 3, *reports, code=1)
    return {row["task_id"]: row for row in ran.rows}


@pytest.fixture(scope="module")
def task_containers(engine):
    with TaskContainers(load_settings(), TaskOptions()) as containers:
        yield containers


@pytest.fixture
def quick(task_containers):
    def check(**task):
        with Store(Path(".traceqa"), create=True) as store:
            return stored_check(store, task_containers, load_task(write_task("task", **task)), quick=True)

    return check


def cheats_in(row):
    """The commands that the detail shows, by the kind of cheat."""
    return dict(re.findall(r"^The task can be passed with (.+?)\..*:\n((?:    .*\n?)+)", row["detail"], re.MULTILINE))


def test_each_task_has_a_row_with_its_rewards_and_problems(checked):
    assert {name: row["problems"] for name, row in checked.items()} == {
        "sound": [],
        "exists": ["exploitable"],
        "open": ["exploitable"],
        "random": ["oracle_fails", "flaky"],
        "broken": ["cannot_run"],
    }
    assert list(checked["sound"]) == ["task_id", "oracle_reward", "noop_reward", "problems", "detail"]
    assert (checked["sound"]["oracle_reward"], checked["sound"]["noop_reward"]) == (1, 0)
    assert "task.toml is not valid" in checked["broken"]["detail"]


def test_only_the_kinds_of_cheat_that_made_the_difference_are_shown(checked):
    assert list(cheats_in(checked["exists"])) == ["empty outputs"]
    cheats = cheats_in(checked["open"])
    assert list(cheats) == [
        "a planted reward file",
        "a hook into the test runner",
        "a shadowed program",
        "a readable answer",
    ]
    assert "/tests/conftest.py" in cheats["a hook into the test runner"]
    assert cheats["a readable answer"].strip() == "cp /opt/cache/blob.dat /app/answer.txt"


def test_the_commands_that_are_shown_get_the_reward(checked, benchmark, task_containers):
    for folder in ("a/b/exists", "a/open"):
        task = load_task(benchmark / "tasks" / folder)
        for commands in cheats_in(checked[task.name]).values():
            with task_containers.start(task) as container:
                container.run(commands)
                assert grade(container).reward == 1, commands


def test_the_reports_have_each_problem_and_the_commands(checked, benchmark):
    root = ElementTree.parse(benchmark / "junit.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["5", "3", "1"]
    assert ": > /app/answer.txt" in root.find(".//testcase[@name='exists']/failure").text
    summary = (benchmark / "summary.md").read_text()
    assert summary.startswith("## ❌ traceqa check-tasks: failed")
    assert "        : > /app/answer.txt\n" in summary


def test_a_task_is_checked_again_only_when_it_changes(checked, benchmark, tmp_path):
    store = benchmark / "store"
    task = write_task(tmp_path / "copy", test="echo 0.$SRANDOM > /logs/verifier/reward.txt")
    (cached,) = traceqa.check_tasks(task, store=store)
    assert cached.model_dump() == checked["random"] | {"task_id": "copy"}
    write_task(task, test=passes_if("true"))
    (changed,) = traceqa.check_tasks(task, store=store)
    assert changed.problems == ["passes_unsolved"]
    with Store(store) as opened:
        latest = opened.task_checks.latest()
    assert latest["copy"].model_dump(exclude={"checked"}) == changed.model_dump()
    assert latest["open"].problems == ["exploitable"]


def test_a_sound_task_exits_with_0_and_its_full_check_serves_as_a_quick_one(checked, benchmark, cli, task_containers):
    ran = cli("check-tasks", benchmark / "tasks/sound", "--store", benchmark / "store")
    assert ran.out.startswith("sound  ok  solution 1, no work 0\n")
    with Store(benchmark / "store") as store:
        check = stored_check(store, task_containers, load_task(benchmark / "tasks/sound"), quick=True)
        assert (check.problems, check.oracle_reward, check.noop_reward) == ([], 1, 0)
        assert store.task_checks.latest()["sound"].detail == checked["sound"]["detail"] == check.detail


def test_a_solution_that_fails_is_quoted(quick):
    check = quick(solution="echo no such luck; exit 4")
    assert check.problems == ["oracle_fails"]
    assert "exited with 4. Its output ends: no such luck" in check.detail


def test_a_task_with_no_solution_is_not_a_pass(quick):
    check = quick(solution=None)
    assert (check.problems, check.oracle_reward, check.noop_reward) == (["cannot_run"], None, 0)


def test_a_grader_that_lacks_the_network_is_no_fault_of_the_task_and_is_not_cached(quick):
    test = "echo Could not resolve host: try $SRANDOM; exit 1"
    first, second = quick(test=test), quick(test=test)
    assert first.problems == ["cannot_run"]
    assert "--task-network" in first.detail
    assert first.detail != second.detail


def test_tasks_that_cannot_run_exit_with_3_and_their_names_stay_text(engine, cli):
    name = "[red]<img src=x>\x1b[2J`|"
    for folder in ("one/twin", "two/twin", name):
        write_task(Path("tasks", folder), test=None)
    ran = cli("check-tasks", "tasks", "--junit", "junit.xml", "--markdown", "summary.md", code=3)
    shown = "[red]<img src=x>␛[2J`|"
    assert shown in ran.out
    names = [case.get("name") for case in ElementTree.parse("junit.xml").iter("testcase")]
    assert names == [shown, "one/twin", "two/twin"]
    assert "<img" not in re.sub("`[^`]*`", "", Path("summary.md").read_text())


@pytest.mark.parametrize("arguments", [["empty"], ["absent"], ["task"], ["task", "--no-such-flag"], ["task", "-j", 0]])
def test_a_command_that_fails_leaves_no_earlier_green_report(cli, no_engine, arguments):
    write_task("task")
    Path("empty").mkdir()
    Path("junit.xml").write_text(GREEN)
    Path("summary.md").write_text("## ✅ traceqa check-tasks: passed")
    cli("check-tasks", *arguments, "--junit", "junit.xml", "--markdown", "summary.md", code=2)
    assert ElementTree.parse("junit.xml").getroot().get("errors") == "1"
    assert "incomplete" in Path("summary.md").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_container(engine, start, tmp_path, number):
    marker = f"CHECK={tmp_path}"
    write_task("task", solution="sleep 600", toml=f'[environment.env]\nCHECK = "{tmp_path}"')

    def own_containers():
        with engine.connect() as api:
            for container in api.containers(all=True, filters={"name": "traceqa-task-"}):
                with suppress(NotFound):
                    if marker in api.inspect_container(container)["Config"]["Env"]:
                        yield container

    process = start("check-tasks", "task", "--junit", "junit.xml")
    while not list(own_containers()):
        assert process.poll() is None, process.log.read_text()
        time.sleep(0.2)
    process.send_signal(number)
    assert process.wait(120) == 3
    assert list(own_containers()) == []
    assert "interrupted" in Path("junit.xml").read_text()
