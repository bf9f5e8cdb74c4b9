"""What an analysis needs of a sandbox, and what an executor needs of whatever provides sandboxes."""

import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from traceqa.workspace.workspace import Workspace

OUTPUT_BYTES = 30_000


@dataclass(frozen=True)
class CommandResult:
    """How a command or a file operation ended. One that failed is a result, not an exception."""

    output: bytes  # Standard output and standard error together.
    exit_code: int | None  # Negative for a signal. None if the command did not end by itself.
    problem: str | None = None  # Why there is no exit code.

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


class Sandbox(Protocol):
    """An isolated place to look at one workspace, which is read-only at MOUNT. Relative paths start there.

    It starts when it is first used. The methods raise SandboxError if the sandbox itself fails, and RunStopped if no
    sandbox is likely to work.
    """

    @property
    def unenforced_limits(self) -> list[str]:
        """The limits that it runs without, such as "memory". One that has not started has none."""

    def wait_until_ready(self) -> None:
        """Start the sandbox unless it runs, and return once it shows the files that were prepared."""

    def run(self, *argv: str) -> CommandResult:
        """Run a program. Of output longer than OUTPUT_BYTES, the start and the end are kept."""

    def read_lines(self, path: str, first_line: int, line_count: int, first_column: int) -> CommandResult:
        """Show a file's lines, numbered, and say where to go on if there are more. Lines and columns start at 1."""

    def read_bytes(self, path: str, max_bytes: int) -> CommandResult:
        """Return a whole file. A file over `max_bytes` gives exit code 1."""

    def list_folder(self, path: str) -> CommandResult:
        """List a folder's entries, with the sizes of its files."""


class SandboxProvider(Protocol):
    """Gives each analysis a sandbox of its own. Threads may share one provider."""

    def prepare(self) -> None:
        """Get ready to start sandboxes, or raise SetupError. It starts none, and later calls do nothing."""

    def sandbox(
        self, workspace: Workspace, run_id: str, lifetime_seconds: float, stop: threading.Event
    ) -> AbstractContextManager[Sandbox]:
        """A sandbox that lasts for the `with` block. Setting `stop` interrupts what it is doing."""

    def sweep(self) -> None:
        """Remove the sandboxes that dead runs left behind."""

    def close(self) -> None:
        """Remove any of this provider's sandboxes that could not be removed when they ended."""
