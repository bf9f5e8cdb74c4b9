"""Freeing the space of old runs."""

import json
import math
import shutil
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from traceqa.core.errors import RunStopped, SetupError
from traceqa.core.records import RunInfo, now
from traceqa.store.database import Database, is_failed_write
from traceqa.store.folder import StoreFolder
from traceqa.store.replays import IMAGE_PREFIX
from traceqa.store.upgrade import pack_until

_UNUSED_DAYS = 30  # Checks, replays and task images belong to no run, so they go by the time since their last use.
_IS_KEPT = "run_id NOT IN (SELECT value FROM json_each(:old_runs))"
_UNUSED_TASK_RECORDS = (
    f"cached_replays WHERE saved < :cutoff AND cache_key NOT GLOB '{IMAGE_PREFIX}*'",
    f"""task_checks WHERE saved < :cutoff
    AND task_id NOT IN (SELECT task_id FROM traces WHERE task_id IS NOT NULL AND {_IS_KEPT})""",
)


@dataclass(frozen=True)
class Pruned:
    """What was deleted, or in a dry run, what would be."""

    runs: list[str]
    freed_bytes: int
    task_records: int  # Cached checks and replays, and the latest checks of tasks.
    task_images: list[str]  # The store only names them. Removing them takes the engine.


def prune(folder: StoreFolder, database: Database, keep: int, older_than_days: float, dry_run: bool) -> Pruned:
    """Working out what goes takes no writing, since the disk may be full."""
    if database.is_read_only and not dry_run:
        database.require_writable()
    with nullcontext() if database.is_read_only else folder.in_use(alone=True):
        run_ids = _old_runs(database, keep, older_than_days)
        values = {"old_runs": json.dumps(run_ids), "cutoff": _cutoff(database, run_ids, keep, older_than_days)}
        unused = _unused_paths(folder, database, run_ids)
        images = database.column(
            "SELECT cache_key FROM cached_replays WHERE saved < ? AND cache_key GLOB ?",
            values["cutoff"],
            f"{IMAGE_PREFIX}*",
        )
        counts = [database.query(f"SELECT count(*) FROM {rows}", **values)[0][0] for rows in _UNUSED_TASK_RECORDS]
        pruned = Pruned(
            runs=run_ids,
            freed_bytes=sum(_size_in_bytes(path) for path in unused),
            task_records=sum(counts),
            task_images=[key.removeprefix(IMAGE_PREFIX) for key in images],
        )
        if not dry_run:
            _delete(database, run_ids, unused)
            for rows in _UNUSED_TASK_RECORDS:
                database.query(f"DELETE FROM {rows}", **values)
            # The disk may still be too full for these two.
            with suppress(OSError, RunStopped):
                pack_until(math.inf, folder, database)
            with suppress(RunStopped):
                database.query("VACUUM")
        return pruned


def _delete(database: Database, run_ids: list[str], paths: list[Path]) -> None:
    """The rows go first, so that a kill leaves no run without its files. On a full disk the files must make room."""
    if not database.is_copy:
        try:
            _delete_runs(database, run_ids)
        except RunStopped as error:
            if not is_failed_write(error):
                raise
        else:
            _remove(paths)
            return
    _remove(paths)
    database.reopen()
    if database.is_copy:
        raise SetupError("The disk is still too full to delete old runs from the store. Free a megabyte on it first.")
    database.query("PRAGMA secure_delete = OFF")  # Overwriting the rows would take as much room as they have.
    _delete_runs(database, run_ids)


def _delete_runs(database: Database, run_ids: list[str]) -> None:
    """One at a time, so that the write-ahead log stays small."""
    for run_id in run_ids:
        database.query("DELETE FROM runs WHERE run_id = ?", run_id)
        database.query("PRAGMA wal_checkpoint(PASSIVE)")


def _cutoff(database: Database, old_runs: list[str], keep: int, older_than_days: float) -> float:
    """A check or replay that was last used before this time goes. None of the latest `keep` runs has used it."""
    days = max(older_than_days, _UNUSED_DAYS) if keep else older_than_days
    sql = f"""SELECT info FROM runs WHERE taskset IS NULL AND {_IS_KEPT}
        AND run_id IN (SELECT run_id FROM cached_verdicts) ORDER BY rowid DESC LIMIT :keep"""
    latest = database.query(sql, old_runs=json.dumps(old_runs), keep=min(keep, sys.maxsize))
    starts = [RunInfo.model_validate_json(row["info"]).started.timestamp() for row in latest]
    return min([now().timestamp() - days * timedelta(days=1).total_seconds(), *starts])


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


def _unused_paths(folder: StoreFolder, database: Database, old_runs: list[str]) -> list[Path]:
    def kept(column: str, *tables: str) -> list[str]:
        sql = " UNION ".join(f"SELECT {column} FROM {table} WHERE {_IS_KEPT}" for table in tables)
        return [row[0] for row in database.query(sql, old_runs=json.dumps(old_runs))]

    workspaces = kept("workspace", "traces", "analyses")
    transcripts = kept("transcript", "analyses", "cached_verdicts")
    used = {folder.packed_file(key) for key in workspaces if key}
    used.update(folder.unpacked_folder(key) for key in workspaces if key)
    used.update((folder.root / path).parent for path in transcripts if path)
    existing = [*folder.workspaces.glob("*"), *folder.transcripts.glob("*")]
    return [path for path in existing if (path.is_dir() or path.suffix == ".packed") and path not in used]


def _size_in_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
