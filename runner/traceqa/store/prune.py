"""Freeing the space of old runs."""

import math
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from traceqa.core.records import RunInfo, now
from traceqa.store.database import Database
from traceqa.store.folder import StoreFolder
from traceqa.store.upgrade import pack_until


@dataclass(frozen=True)
class Pruned:
    """What was deleted, or in a dry run, what would be."""

    runs: list[str]
    freed_bytes: int


def prune(folder: StoreFolder, database: Database, keep: int, older_than_days: float, dry_run: bool) -> Pruned:
    with folder.in_use(alone=True):
        run_ids = _old_runs(database, keep, older_than_days)
        with database.transaction(commit=not dry_run):
            for run_id in run_ids:
                database.query("DELETE FROM runs WHERE run_id = ?", run_id)
            unused = _unused_paths(folder, database)
        freed_bytes = sum(_size_in_bytes(path) for path in unused)
        if not dry_run:
            for path in unused:
                _remove(path)
            with suppress(OSError):  # The disk may still be too full to pack anything.
                pack_until(math.inf, folder, database)
            database.query("VACUUM")
        return Pruned(run_ids, freed_bytes)


def _old_runs(database: Database, keep: int, older_than_days: float) -> list[str]:
    with_verdicts = set(database.column("SELECT DISTINCT run_id FROM cached_verdicts"))
    reviewed = set(database.column("SELECT DISTINCT run_id FROM labels"))
    infos = database.column("SELECT info FROM runs WHERE taskset IS NULL ORDER BY rowid DESC")
    runs = [RunInfo.model_validate_json(info) for info in infos]
    finished = [run for run in runs if run.state == "finished"]
    protected = reviewed | _latest_of_each_name(runs) | _latest_of_each_name(finished)
    old = []
    kept = 0
    for run in runs:
        age_days = (now() - run.started) / timedelta(days=1)
        if kept < keep:
            # A mistyped command is a run too, and must not take the place of one that has verdicts.
            if run.run_id in with_verdicts:
                kept += 1
        elif run.run_id not in protected and age_days >= older_than_days:
            old.append(run.run_id)
    return old


def _latest_of_each_name(newest_first: list[RunInfo]) -> set[str]:
    latest: dict[str, str] = {}
    for run in newest_first:
        if run.name:
            latest.setdefault(run.name, run.run_id)
    return set(latest.values())


def _unused_paths(folder: StoreFolder, database: Database) -> list[Path]:
    workspaces = database.column("SELECT workspace FROM traces UNION SELECT workspace FROM analyses")
    transcripts = database.column("SELECT transcript FROM analyses UNION SELECT transcript FROM cached_verdicts")
    used = {folder.packed_file(key) for key in workspaces if key}
    used.update(folder.unpacked_folder(key) for key in workspaces if key)
    used.update((folder.root / path).parent for path in transcripts if path)
    existing = [*folder.workspaces.glob("*"), *folder.transcripts.glob("*")]
    return [path for path in existing if (path.is_dir() or path.suffix == ".packed") and path not in used]


def _size_in_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
