"""The store's folder: its locks, its prepared workspaces and its transcripts."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from traceqa.core.errors import SetupError, WorkspaceLost
from traceqa.core.store_location import STORE_MARKER
from traceqa.core.text import folder_name
from traceqa.workspace.contents import Contents
from traceqa.workspace.packing import PackedContents, remove_scratch, replacing

# The code of workspaces is slow to import, and most commands that read the store open none.
if TYPE_CHECKING:
    from traceqa.workspace.stored import TraceWorkspace
    from traceqa.workspace.workspace import Workspace

_GITIGNORE = """\
/.gitignore
/traceqa.sqlite*
/traceqa.lock
/traceqa.setup
/*.live
/*.started
/workspaces/
/analyses/
"""


class StoreFolder:
    """All that a store keeps outside its database."""

    def __init__(self, root: Path, *, create: bool = False) -> None:
        self.root = root.expanduser().resolve()
        self.workspaces = self.root / "workspaces"
        self.transcripts = self.root / "analyses"
        self._database_file = self.root / STORE_MARKER
        if create:
            try:
                self._create()
            except OSError as error:
                message = f"Cannot make a store at {root}: {error.strerror}. Choose another with --store."
                raise SetupError(message) from error
        elif not self._database_file.exists():
            raise SetupError(f"There is no store at {root}. Start with `traceqa run SOURCE`, or check --store.")

    def _create(self) -> None:
        # Pruning would delete a user's own files from these folders.
        for folder in (self.workspaces, self.transcripts):
            # The database is looked for second, because another run may be creating this store right now.
            if any(folder.glob("*")) and not self._database_file.exists():
                raise SetupError(f"A store needs the folder {folder}, which holds other files. Choose another --store.")
        for folder in (self.root, self.workspaces, self.transcripts):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The store holds copies of traces. Its folder may hold the user's files too, so only its own are ignored.
        gitignore = self.root / ".gitignore"
        if not gitignore.exists():
            gitignore.write_text(_GITIGNORE, encoding="utf-8")

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Runs share a store. Pruning needs it alone."""
        mode = (fcntl.LOCK_EX | fcntl.LOCK_NB) if alone else fcntl.LOCK_SH
        with (self.root / "traceqa.lock").open("a") as lock:
            try:
                fcntl.flock(lock, mode)
            except BlockingIOError:
                raise SetupError("A run or the web app is using this store. Try again when it has ended.") from None
            remove_scratch(self.workspaces)
            try:
                yield
            finally:
                remove_scratch(self.workspaces)

    @contextmanager
    def working_on(self, name: str) -> Iterator[None]:
        """Show other processes that a run, or the web app, is alive. The lock ends with the process."""
        path = self.root / f"{name}.live"
        with path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def is_live(self, name: str) -> bool:
        """Whether some process is `working_on` this name."""
        try:
            with (self.root / f"{folder_name(name)}.live").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            return False
        return False

    def packed_file(self, key: str) -> Path:
        """Where the workspace with this key is kept."""
        return self.workspaces / f"{folder_name(key)}.packed"

    def unpacked_folder(self, key: str) -> Path:
        """Where earlier releases kept the workspace with this key."""
        return self.workspaces / folder_name(key)

    def workspace(self, key: str) -> "Workspace":
        """Raises WorkspaceLost."""
        from traceqa.workspace.stored import load_packed, load_unpacked

        packed = self.packed_file(key)
        if not packed.exists() and self.unpacked_folder(key).is_dir():
            try:
                return load_unpacked(self.unpacked_folder(key))
            except WorkspaceLost:
                if not packed.exists():  # Another process may have packed it meanwhile.
                    raise
        return load_packed(packed)

    def workspace_files(self, key: str) -> Contents:
        """Only the files, which are quicker to open. Raises WorkspaceLost."""
        packed = self.packed_file(key)
        return PackedContents(packed) if packed.exists() else self.workspace(key).files

    def trace_workspace(self, key: str) -> "TraceWorkspace":
        """The workspace with this key, which must be that of a single trace."""
        from traceqa.workspace.stored import TraceWorkspace

        workspace = self.workspace(key)
        assert isinstance(workspace, TraceWorkspace)
        return workspace

    def has_intact(self, key: str) -> bool:
        """Whether the workspace with this key is packed, and every byte of it can be read."""
        from traceqa.workspace.stored import load_packed

        try:
            load_packed(self.packed_file(key)).files.check()
        except WorkspaceLost:
            return False
        return True

    def prepared(self, key: str, prepare: Callable[[], "Workspace"]) -> "Workspace":
        """The workspace with this key, prepared now unless it is intact. It appears whole or not at all."""
        if not self.has_intact(key):
            with replacing(self.packed_file(key)) as output:
                prepare().pack_into(output)
        return self.workspace(key)
