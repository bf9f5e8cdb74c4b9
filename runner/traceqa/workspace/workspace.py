"""The `Workspace` protocol: what the sandbox and the analysis need to know about a set of prepared files."""

from dataclasses import dataclass
from typing import BinaryIO, Protocol, Self

from traceqa.workspace.action_list import ListedAction
from traceqa.workspace.contents import Contents
from traceqa.workspace.leads import Lead


@dataclass(frozen=True)
class FileOrigin:
    """The trace that a workspace's file comes from."""

    trace_id: str | None  # None for a file that is about several traces.
    file: str  # Its path in that trace's own workspace.


class Workspace(Protocol):
    """The files that a sandbox shows. They hold one trace (`TraceWorkspace`) or several (`GroupWorkspace`).

    Every workspace has a metadata.json at its root, by which the sandbox checks its mount.
    """

    @property
    def files(self) -> Contents:
        """The host's own copy of the files."""

    @property
    def digest(self) -> str:
        """A hash of every file and of the briefing."""

    @property
    def file_count(self) -> int:
        """How many files the sandbox must see."""

    @property
    def byte_count(self) -> int:
        """The size of all those files together."""

    @property
    def briefing(self) -> str:
        """What the analyst's first message says about the files."""

    @property
    def leads(self) -> list[Lead]:
        """What pattern matching noticed in the files."""

    @property
    def rewarded(self) -> bool:
        """Whether it holds a single trace, and that trace got some reward."""

    def briefing_within(self, tokens: int) -> str:
        """The briefing, made shorter if it has more than this many tokens."""

    def actions(self) -> list[ListedAction]:
        """The evaluated agent's distinct actions, in the order of actions.txt."""

    def has_withheld_actions(self) -> bool:
        """Whether the `data` setting kept a trace's steps out."""

    def origin(self, file: str, line: str = "") -> FileOrigin:
        """Where a file comes from. In a file that lists several traces, the text of the cited line decides."""

    def with_files(self, files: Contents) -> Self:
        """The same workspace, for another copy of its files."""

    def pack_into(self, output: BinaryIO) -> None:
        """Write the workspace as a packed file."""
