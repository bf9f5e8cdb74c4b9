"""Packing the workspaces that earlier releases kept as folders.

The table `unpacked_workspaces` lists those that remain. Each is read from its folder until its packed file is in place,
so the work can stop at any point.
"""

import os
import shutil
import time
from contextlib import suppress

from traceqa.core.errors import TraceqaError, WorkspaceLost
from traceqa.store.database import Database
from traceqa.store.folder import StoreFolder
from traceqa.workspace.packing import replacing

_SECONDS_ON_OPENING = 2


def pack_some(folder: StoreFolder, database: Database) -> None:
    """Do as much as a command can wait for. A store that is read-only, full or in use is left for another time."""
    if _next_key(database) is None:
        return
    # A run of an earlier release may have the folders mounted in its containers.
    with suppress(OSError, TraceqaError), folder.in_use(alone=True):
        pack_until(time.monotonic() + _SECONDS_ON_OPENING, folder, database)


def pack_until(deadline: float, folder: StoreFolder, database: Database) -> None:
    """The caller must have the store alone."""
    while time.monotonic() < deadline and (key := _next_key(database)) is not None:
        # The row goes first, so that no folder is touched in a store whose database cannot be written to.
        with database.transaction():
            database.query("DELETE FROM unpacked_workspaces WHERE workspace = ?", key)
            with suppress(WorkspaceLost):  # A damaged folder stays as it is, and whatever reads it says so.
                _pack(folder, key)


def _next_key(database: Database) -> str | None:
    keys = database.column("SELECT workspace FROM unpacked_workspaces LIMIT 1")
    return str(keys[0]) if keys else None


def _pack(folder: StoreFolder, key: str) -> None:
    from traceqa.workspace.stored import load_unpacked  # It is slow to import, and most stores have nothing to pack.

    unpacked = folder.unpacked_folder(key)
    if not unpacked.is_dir() or unpacked.is_symlink():
        return
    if not folder.has_intact(key):
        with replacing(folder.packed_file(key)) as output:
            load_unpacked(unpacked).pack_into(output)
            # The folder is the only other copy, so this one must survive a power cut.
            output.flush()
            os.fsync(output.fileno())
    shutil.rmtree(unpacked)
