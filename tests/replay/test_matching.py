"""Which task a trial is matched to."""

import pytest

import traceqa
from tests.replay.support import load_task, write_task, write_trial
from traceqa.core.errors import SetupError
from traceqa.replay.matching import NoSuchTask, TaskIndex


@pytest.fixture
def match(tmp_path):
    root = tmp_path / "tasks"
    write_task(root / "plain")
    write_task(root / "renamed", toml='[task]\nname = "acme/sums"')
    write_task(root / "easy/twin")
    write_task(root / "hard/twin", solution="true")
    write_task(tmp_path / "outside")

    def folder_of(name, path="", digest=None):
        trial = write_trial(tmp_path / "trial", "x", digest=digest, task_name=name, config={"task": {"path": path}})
        (trace,) = traceqa.load(trial)
        return TaskIndex(root).task_of(trace).folder.relative_to(root).as_posix()

    return folder_of


@pytest.mark.parametrize(
    ("name", "path", "folder"),
    [
        ("plain", "/tmp/deleted/task", "plain"),
        ("acme/plain", "", "plain"),
        ("acme/sums", "", "renamed"),
        ("sums", "", "renamed"),
        ("renamed", "", "renamed"),
        (None, "C:\\Users\\a\\plain", "plain"),
        ("twin", "C:\\set\\hard\\twin", "hard/twin"),
        ("easy/twin", "", "easy/twin"),
    ],
)
def test_a_trial_finds_its_task_by_name_and_then_by_path(match, name, path, folder):
    assert match(name, path) == folder


def test_the_digest_tells_tasks_of_one_name_apart(match, tmp_path):
    assert match("twin", "easy/twin", load_task(tmp_path / "tasks/hard/twin").digest) == "hard/twin"


def test_two_tasks_that_fit_equally_are_both_named(match):
    with pytest.raises(NoSuchTask, match="2 tasks are named twin: easy/twin, hard/twin"):
        match("twin", "tasks/twin")


@pytest.mark.parametrize("name", ["other/sums", "../outside", "unknown", "/", ".."])
def test_a_name_that_no_task_in_the_folder_has_matches_nothing(match, name):
    with pytest.raises(NoSuchTask, match="No task under --tasks is named"):
        match(name)


def test_a_folder_with_no_tasks_is_a_mistake(tmp_path):
    with pytest.raises(SetupError, match="no Harbor task"):
        TaskIndex(tmp_path)
