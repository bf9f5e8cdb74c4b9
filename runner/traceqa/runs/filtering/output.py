"""A filter's output folder. It is new or empty, lies outside the sources, and gets all of its files or none."""

import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from traceqa.core.errors import SetupError
from traceqa.core.location import Location
from traceqa.runs.filtering.copying import copy_traces
from traceqa.runs.filtering.plan import FilterPlan, KeptTrace
from traceqa.store.folder import StoreFolder


def write_output(plan: FilterPlan, output: Path, store: StoreFolder) -> None:
    folder = Path(os.path.realpath(output.expanduser()))
    try:
        _check_folder(folder, output, plan, store)
        plan.check_sources()
        _write_at_once(plan, folder)
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise SetupError(f"Cannot write to {output}: {error.strerror or error}{place}. Nothing was written.") from error


def _check_folder(folder: Path, shown: Path, plan: FilterPlan, store: StoreFolder) -> None:
    if folder.is_relative_to(store.root):
        raise SetupError(f"{shown} is inside the store. Choose a folder outside it.")
    for source in {location.path if location.is_named else location.root for location in plan.locations or ()}:
        if folder.is_relative_to(source):
            raise SetupError(f"{shown} is, or is inside, the source {source}. Choose a folder outside it.")
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise SetupError(f"{shown} already exists, and is not an empty folder. Remove it, or choose another.")


def _write_at_once(plan: FilterPlan, folder: Path) -> None:
    """The files are drafted on the same file system, so that putting them in place is only a matter of renaming."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    with tempfile.TemporaryDirectory(prefix=".traceqa-filter-", dir=nearest) as temporary:
        draft = Path(temporary, "draft")
        draft.mkdir()
        by_root: dict[str, list[KeptTrace]] = defaultdict(list)
        for trace in plan.kept:
            by_root[trace.location.root].append(trace)
        subfolders = _subfolders(plan.locations or [])
        try:
            for root, traces in by_root.items():
                copy_traces(traces, Path(root), draft / subfolders[root])
        finally:
            plan.check_sources()  # A source may have changed while it was being copied.
        if nearest == folder:
            _move_children(draft, folder)
        else:
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(folder)


def _move_children(draft: Path, folder: Path) -> None:
    """A folder that exists is not replaced, since it may be a mount point or someone's working directory."""
    moved = []
    try:
        for child in list(draft.iterdir()):
            moved.append(child.rename(folder / child.name))
    except BaseException:
        for path in moved:
            shutil.move(path, draft)
        raise


def _subfolders(locations: list[Location]) -> dict[str, str]:
    """Where each root's files go: at the top, unless two roots have a name in common. Their paths then keep them apart.

    Dropped traces count too, so that the layout does not depend on the verdicts.
    """
    roots_by_name: dict[str, set[str]] = defaultdict(set)
    for location in locations:
        for name in location.files:
            roots_by_name[name.partition("/")[0].casefold()].add(location.root)
    roots = {location.root for location in locations}
    if all(len(holders) == 1 for holders in roots_by_name.values()):
        return dict.fromkeys(roots, "")
    common = os.path.commonpath(list(roots))
    return {root: os.path.relpath(root, common) for root in roots}
