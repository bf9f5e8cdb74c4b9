"""Freeing the space of old runs."""

import shutil
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from traceqa.store.records import RunInfo, now
from traceqa.store.store import Store


class Pruned(NamedTuple):
    runs: list[str]
    freed_bytes: int


def prune(store: Store, keep: int, older_than_days: float, dry_run: bool = False) -> Pruned:
    """Tasksets and reviewed runs stay, and so does whatever a run that stays has reused."""
    with store.in_use(alone=True):
        rows = store.db.query("SELECT * FROM runs WHERE taskset IS NULL ORDER BY rowid DESC")
        # Mistyped commands are runs too, and must not push out the verdicts.
        fruitful = {row[0] for row in store.db.query("SELECT DISTINCT run_id FROM analyses WHERE reuse_key NOT NULL")}
        while rows and keep:
            keep -= rows.pop(0)["run_id"] in fruitful
        reviewed = {run_id for (run_id,) in store.db.query("SELECT DISTINCT run_id FROM labels")}
        runs = (RunInfo.model_validate_json(row["info"]) for row in rows if row["run_id"] not in reviewed)
        old = [run.run_id for run in runs if (now() - run.started) / timedelta(days=1) >= older_than_days]
        with store.db.transaction(commit=not dry_run):
            for run_id in old:
                store.db.query("DELETE FROM runs WHERE run_id = ?", run_id)
            unused = _unused(store)
        freed = sum(file.stat().st_size for folder in unused for file in folder.rglob("*") if file.is_file())
        if not dry_run:
            for folder in unused:
                shutil.rmtree(folder)
            store.db.query("VACUUM")
        return Pruned(old, freed)


def _unused(store: Store) -> list[Path]:
    workspaces = store.db.query("SELECT workspace FROM traces UNION SELECT workspace FROM analyses")
    own_traces = store.db.query("SELECT DISTINCT own_trace FROM analyses WHERE own_trace IS NOT NULL")
    used = {store.workspaces / key for (key,) in workspaces if key} | {(store.root / p).parent for (p,) in own_traces}
    folders = [*store.workspaces.glob("*"), *store.own_traces.glob("*")]
    return [folder for folder in folders if folder.is_dir() and folder not in used]
