"""Finding the Harbor tasks in a folder."""

import os
from collections import deque
from pathlib import Path

from traceqa.core.errors import SetupError
from traceqa.replay import task_files
from traceqa.replay.task import Task


def find_tasks(folder: Path | str) -> list[Task]:
    """The tasks at any depth in a folder, or the folder itself if it is one. Broken tasks are listed too."""
    root = Path(os.path.realpath(folder))
    if not os.path.isdir(root):
        raise SetupError(f"{folder} is not a folder. Give a Harbor task, or a folder of them.")
    tasks = []
    seen = set()
    waiting = deque([root])
    links: deque[Path] = deque()  # They come last, so that a task is found under its own name first.
    while waiting or links:
        path = waiting.popleft() if waiting else links.popleft()
        if not task_files.is_inside(path, root) or not os.path.exists(path):
            tasks.append(Task(path, is_outside=True))  # It may stand for any number of tasks.
            continue
        real_path = os.path.realpath(path)
        if real_path in seen:
            continue
        seen.add(real_path)
        if _is_task(path):
            tasks.append(Task(path))
            continue
        for child in _possible_folders(path):
            queue = links if child.is_symlink() else waiting
            queue.append(child)
    return sorted(tasks, key=lambda task: task.folder)


def _is_task(folder: Path) -> bool:
    """A task that has lost its task.toml still counts, so that it is reported."""
    if os.path.lexists(folder / "task.toml"):
        return True
    return os.path.lexists(folder / "instruction.md") and os.path.isdir(folder / "tests")


def _possible_folders(folder: Path) -> list[Path]:
    """A broken link may be to a folder that is not mounted. Hidden folders are left out."""
    try:
        children = sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    except OSError as error:
        raise SetupError(f"Cannot look for tasks in {error.filename}: {error.strerror}.") from error
    return [child for child in children if os.path.isdir(child) or not os.path.exists(child)]
