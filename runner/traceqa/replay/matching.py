"""Finding the task that a trial ran."""

import os
from collections import defaultdict
from pathlib import Path

from traceqa.core.errors import SetupError, TraceqaError
from traceqa.core.trace import Trace
from traceqa.core.trial import TrialSetup
from traceqa.replay.errors import CannotRun
from traceqa.replay.task import Task
from traceqa.replay.task_search import find_tasks

_MOST_NAMED = 5


class NoSuchTask(TraceqaError):
    """No task, or more than one, has the name that a trace gives."""


class TaskIndex:
    """The tasks in a folder, by each of their names. A trace's words are only compared, and never used as a path."""

    def __init__(self, folder: Path) -> None:
        self._root = Path(os.path.realpath(folder))
        self._by_name: dict[str, list[Task]] = defaultdict(list)
        for task in find_tasks(folder):
            for name in task.names:
                self._by_name[name].append(task)
        if not self._by_name:
            raise SetupError(f"There is no Harbor task in {folder}: no folder has a task.toml. Check --tasks.")

    def task_of(self, trace: Trace) -> Task:
        """Raises NoSuchTask."""
        if not trace.task_id:
            raise NoSuchTask("The trace does not name its task.")
        tasks = self._named(trace.task_id)
        if not tasks:
            raise NoSuchTask(f"No task under --tasks is named {trace.task_id}.")
        if len(tasks) == 1:
            return tasks[0]

        trial = trace.trial or TrialSetup()
        for task in tasks:
            if trial.task_digest and _digest_of(task) == trial.task_digest:
                return task
        path = _parts(trial.task_path or trace.task_id)
        longest = max(_shared_end(path, task) for task in tasks)
        tasks = [task for task in tasks if _shared_end(path, task) == longest]
        if len(tasks) == 1 and longest > 0:
            return tasks[0]
        folders = ", ".join(str(task.folder.relative_to(self._root)) for task in tasks[:_MOST_NAMED])
        raise NoSuchTask(f"{len(tasks)} tasks are named {trace.task_id}: {folders}. Give --tasks a folder with one.")

    def label_of(self, task: Task) -> str:
        """Its name, or its path if another task has the same name."""
        if sum(other.name == task.name for other in self._by_name[task.name]) > 1:
            return task.folder.relative_to(self._root).as_posix()
        return task.name

    def _named(self, name: str) -> list[Task]:
        exact = [task for task in self._by_name.get(name, []) if task.name == name]
        if exact:
            return exact
        *groups, last = _parts(name)
        tasks = self._by_name.get(last, [])
        if len(groups) == 1:
            # The name may be org/name, and another organisation's task of that name is another task.
            return [task for task in tasks if "/" not in task.name or task.folder.parent.name == groups[0]]
        return tasks


def has_changed(task: Task, trial: TrialSetup) -> bool:
    digest = _digest_of(task)
    return bool(trial.task_digest and digest and digest != trial.task_digest)


def _digest_of(task: Task) -> str | None:
    try:
        return task.digest
    except CannotRun:  # The replay reports why.
        return None


def _parts(path: str) -> list[str]:
    """The trial may have run on Windows."""
    return path.replace("\\", "/").rstrip("/").split("/")


def _shared_end(path: list[str], task: Task) -> int:
    """How many of the last parts of the path are those of the task's folder."""
    shared = 0
    for recorded, own in zip(reversed(path), reversed(task.folder.parts), strict=False):
        if recorded != own:
            break
        shared += 1
    return shared
