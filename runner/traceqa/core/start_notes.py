"""Start notes: empty files that stand for a run until the store's database has it.

A run leaves one before anything slow is imported. Whoever opens the store takes each note for a run that has not
finished. So a run that is killed at once, or cannot write to the database, is still the latest.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from traceqa.core.run_names import is_run_id, new_run_id, why_not_a_name
from traceqa.core.store_location import STORE_MARKER, store_folder
from traceqa.core.text import digest

_SUFFIX = ".started"


@dataclass(frozen=True)
class StartNote:
    """All that it says is in the file's name and time, since a full disk usually still takes an empty file."""

    path: Path
    run_id: str
    name: str | None
    started: datetime

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()


def leave_note(store: object, name: object) -> str:
    """Returns the new run's id. Where there is no store, there is no earlier run to replace, and no note."""
    run_id = new_run_id()
    file_name = run_id + _SUFFIX
    if not why_not_a_name(name):
        file_name = f"{run_id}={name}{_SUFFIX}"
    # The run itself reports a store or a home folder that cannot be found.
    with suppress(OSError, RuntimeError, ValueError):
        root = store_folder(store).expanduser().resolve()
        if (root / STORE_MARKER).exists():
            _create(root, file_name)
    return run_id


def _create(root: Path, file_name: str) -> None:
    try:
        _touch(root / file_name)
    except OSError:
        spare = _spare_folder(root)
        spare.mkdir(mode=0o700, parents=True, exist_ok=True)
        _touch(spare / file_name)


def _touch(path: Path) -> None:
    """The file system's own clock moves in ticks of milliseconds, which would leave the order of two runs open."""
    now = time.time_ns()
    path.touch()
    with suppress(OSError):  # Another process may have recorded the run already, and removed its note.
        os.utime(path, ns=(now, now))


def notes_of(root: Path) -> list[StartNote]:
    """The notes of the store at this resolved path, the oldest first."""
    paths = list(root.glob(f"*{_SUFFIX}"))
    with suppress(OSError, RuntimeError):
        paths += _spare_folder(root).glob(f"*{_SUFFIX}")
    notes = []
    for path in paths:
        run_id, _, name = path.stem.partition("=")
        if is_run_id(run_id):
            with suppress(FileNotFoundError):  # Another process has just recorded the run.
                started = datetime.fromtimestamp(path.stat().st_mtime, UTC)
                notes.append(StartNote(path, run_id, None if why_not_a_name(name) else name, started))
    return sorted(notes, key=lambda note: note.started)


def _spare_folder(root: Path) -> Path:
    """Where this user's notes go when the store cannot take them."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "traceqa", digest(str(root)))
