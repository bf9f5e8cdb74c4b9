"""The two implementations of `Workspace`, and the two forms in which stores keep either."""

import json
import posixpath
from pathlib import Path
from typing import Any, BinaryIO, Self

from pydantic import BaseModel, Field, InstanceOf

from traceqa.core.text import estimate_tokens
from traceqa.workspace.action_list import ACTIONS_FILE, ListedAction, distinct_actions
from traceqa.workspace.briefing import BRIEFING_TOKENS, briefing_from_files
from traceqa.workspace.cleaning import LEFT_OUT_NOTICE
from traceqa.workspace.contents import Contents, FolderContents, MemoryContents, lost
from traceqa.workspace.files import METADATA_FILE, TRAJECTORY_FILE, read_steps
from traceqa.workspace.group_briefing import INDEX_FILE, group_briefing
from traceqa.workspace.leads import Lead
from traceqa.workspace.packing import PackedContents, pack
from traceqa.workspace.rebuilt import RebuiltFile
from traceqa.workspace.workspace import FileOrigin


class StoredWorkspace(BaseModel):
    """The fields that both implementations have. `Workspace` describes them."""

    files: InstanceOf[Contents] = Field(exclude=True, repr=False)
    digest: str
    file_count: int
    byte_count: int
    briefing: str
    leads: list[Lead] = []
    rewarded: bool = False

    def with_files(self, files: Contents) -> Self:
        return self.model_copy(update={"files": files})

    def pack_into(self, output: BinaryIO) -> None:
        pack(self.model_dump_json().encode(), self.files, output)

    def _briefing_fits(self, tokens: int) -> bool:
        return tokens >= BRIEFING_TOKENS or estimate_tokens(self.briefing) <= tokens


class TraceWorkspace(StoredWorkspace):
    """The files of one trace."""

    trace_id: str
    error: str | None = None
    turns: list[int] = []  # The numbers of the evaluated agent's own steps.
    redactions: int = 0
    short_metadata: dict[str, Any] = {}  # What results show of the trace's metadata.
    rebuilt: list[RebuiltFile] = []  # Without their texts, which are in the workspace.

    def briefing_within(self, tokens: int) -> str:
        if self._briefing_fits(tokens):
            return self.briefing
        return briefing_from_files(self.files, self.leads, self.rebuilt, tokens)

    def actions(self) -> list[ListedAction]:
        return distinct_actions([("", read_steps(self.files))])

    def has_withheld_actions(self) -> bool:
        return _says_steps_were_left_out(self.files)

    def origin(self, file: str, line: str = "") -> FileOrigin:
        return FileOrigin(self.trace_id, file)


class GroupWorkspace(StoredWorkspace):
    """Several traces side by side, each in a folder under runs/, with an index."""

    members: dict[str, str]  # Each trace's folder, and its id.

    def briefing_within(self, tokens: int) -> str:
        if self._briefing_fits(tokens):
            return self.briefing
        return group_briefing(self.files, list(self.members), tokens)

    def actions(self) -> list[ListedAction]:
        return distinct_actions((name, read_steps(self.files, folder=name)) for name in self._folders_with_steps())

    def has_withheld_actions(self) -> bool:
        return any(_says_steps_were_left_out(self.files, folder) for folder in self._folders_with_steps())

    def origin(self, file: str, line: str = "") -> FileOrigin:
        if file in (INDEX_FILE, ACTIONS_FILE):
            # Each line of these files starts with the folder of its trace.
            return FileOrigin(self.members.get(line.partition(" ")[0]), file)
        parts = file.split("/")
        folder = "/".join(parts[:2])
        if folder in self.members:
            return FileOrigin(self.members[folder], "/".join(parts[2:]))
        return FileOrigin(None, file)

    def _folders_with_steps(self) -> list[str]:
        """Leaves out the members that brought only their summary."""
        return [folder for folder in self.members if f"{folder}/{TRAJECTORY_FILE}" in self.files]


def load_packed(path: Path) -> TraceWorkspace | GroupWorkspace:
    """The workspace in this packed file. Its files are read when they are asked for. Raises WorkspaceLost."""
    files = PackedContents(path)
    try:
        return _from_record(files.record(), files)
    except ValueError as error:
        raise lost(path, "is damaged") from error


def load_unpacked(folder: Path) -> TraceWorkspace | GroupWorkspace:
    """The workspace that an earlier release kept in this folder. Raises WorkspaceLost.

    It is read whole, because another process may pack it and remove the folder at any time.
    """
    if folder.is_symlink() or (folder / "files").is_symlink():
        raise lost(folder, "is a link")
    try:
        files = MemoryContents(dict(FolderContents(folder / "files")))
        workspace = _from_record((folder / "workspace.json").read_bytes(), files)
    except (OSError, KeyError, ValueError) as error:
        raise lost(folder, "is damaged") from error
    if len(files) != workspace.file_count:
        raise lost(folder, f"has {len(files):,} files instead of {workspace.file_count:,}")
    if sum(files.sizes.values()) != workspace.byte_count:
        raise lost(folder, "has a file whose size has changed")
    try:
        # These parse the files that everything else parses.
        workspace.has_withheld_actions()
        workspace.actions()
    except (KeyError, TypeError, ValueError) as error:
        raise lost(folder, "has a damaged file") from error
    return workspace


def _from_record(text: bytes, files: Contents) -> TraceWorkspace | GroupWorkspace:
    record = json.loads(text)
    if not isinstance(record, dict):
        raise ValueError("The record is not an object.")
    # Earlier versions wrote the fields of both kinds, with no members for a single trace.
    kind = GroupWorkspace if record.get("members") else TraceWorkspace
    return kind.model_validate(record | {"files": files})


def _says_steps_were_left_out(files: Contents, folder: str = "") -> bool:
    """Asks the files rather than the record, because they say so in an earlier version's workspace too."""
    gaps = json.loads(files[posixpath.join(folder, METADATA_FILE)])["gaps"]
    return any(gap.startswith(f"{LEFT_OUT_NOTICE} trajectory") for gap in gaps)
