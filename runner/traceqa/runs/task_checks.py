"""Checking tasks, several at a time, with the results cached and stored."""

from collections import Counter
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from traceqa.core.errors import SetupError
from traceqa.core.settings import Settings
from traceqa.core.task_check import TaskCheck
from traceqa.core.text import digest
from traceqa.replay.check import CHECK_VERSION, check_task
from traceqa.replay.containers import TaskContainers
from traceqa.replay.errors import CannotRun
from traceqa.replay.options import TaskOptions
from traceqa.replay.task import Task
from traceqa.replay.task_search import find_tasks
from traceqa.store.store import Store
from traceqa.workspace.redaction import redact_text


class CheckCache(Protocol):
    """The store's cache, or the part of it that was sent to a worker."""

    def find(self, key: str, kind: type[TaskCheck]) -> TaskCheck | None: ...

    def add(self, key: str, record: BaseModel) -> None: ...


def check_folder(
    folder: Path, settings: Settings, options: TaskOptions, *, force: bool = False
) -> Generator[TaskCheck, None, None]:
    """The check of each task, in the order of their folders. Closing the generator removes the containers."""
    tasks = find_tasks(folder)
    if not tasks:
        raise SetupError(f"There is no task in {folder}. A Harbor task is a folder with a task.toml.")
    with TaskContainers(settings, options) as containers, Store(settings.store, create=True) as store:
        pool = ThreadPoolExecutor(settings.jobs)
        try:
            futures = [
                pool.submit(stored_check, store, containers, task, force=force, task_id=task_id)
                for task, task_id in zip(tasks, _task_ids(tasks, folder), strict=True)
            ]
            for future in futures:
                yield future.result()
        finally:
            containers.stop.set()
            pool.shutdown(cancel_futures=True)


def stored_check(
    store: Store,
    containers: TaskContainers,
    task: Task,
    *,
    quick: bool = False,
    force: bool = False,
    task_id: str | None = None,
) -> TaskCheck:
    """The task's check, which is also saved as the latest under the task's name."""
    check = cached_check(store.replays, containers, task, quick=quick, force=force, task_id=task_id)
    store.task_checks.save(check)
    store.replays.note_images(containers.images_built_for(task))
    return check


def cached_check(
    cache: CheckCache,
    containers: TaskContainers,
    task: Task,
    *,
    quick: bool = False,
    force: bool = False,
    task_id: str | None = None,
) -> TaskCheck:
    """A quick check runs only the solution and the no-op. A cached full check of the same content stands in for it."""
    settings = containers.settings
    try:
        grading = [containers.cache_key(task), repr(settings.full_marks), settings.redact.model_dump_json()]
    except CannotRun as error:
        detail = redact_text(str(error), settings.redact)
        check = TaskCheck(task_id=task.name, problems=["cannot_run"], detail=detail)
    else:
        key = digest("full check", CHECK_VERSION, *grading)
        if quick and (force or not cache.find(key, TaskCheck)):
            key = digest("quick check", CHECK_VERSION, *grading)
        check = _find_or_check(cache, containers, task, key, quick=quick, force=force)
    check.task_id = _storable(redact_text(task_id or task.name, settings.redact))
    check.detail = _storable(check.detail)
    return check


def _find_or_check(
    cache: CheckCache, containers: TaskContainers, task: Task, key: str, *, quick: bool, force: bool
) -> TaskCheck:
    cached = cache.find(key, TaskCheck)
    if cached and not force:
        return cached
    check = check_task(containers, task, quick=quick)
    check.task_id = ""  # Tasks with the same content share the entry.
    check.detail = _storable(redact_text(check.detail, containers.settings.redact))
    if "cannot_run" not in check.problems:
        cache.add(key, check)
    return check


def _storable(text: str) -> str:
    """A file's name may not be valid Unicode."""
    return text.encode(errors="backslashreplace").decode()


def _task_ids(tasks: list[Task], folder: Path) -> list[str]:
    """Tasks that share a name are told apart by their paths."""
    uses = Counter(task.name for task in tasks)
    ids = []
    for task in tasks:
        if uses[task.name] > 1:
            ids.append(task.folder.relative_to(folder.resolve()).as_posix())
        else:
            ids.append(task.name)
    return ids
