"""Writing workspaces into a user's folder, on every core."""

import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from traceqa.core.errors import SetupError
from traceqa.core.settings import Settings
from traceqa.core.text import folder_name
from traceqa.core.trace import Trace
from traceqa.sources.file import File
from traceqa.workspace.contents import write_files
from traceqa.workspace.files import TRAJECTORY_FILE
from traceqa.workspace.parallel import Preparation, in_parallel
from traceqa.workspace.prepare import PreparedTrace
from traceqa.workspace.redaction import with_redacted_ids


class Exported(NamedTuple):
    """What became of one trace."""

    row: dict[str, Any]
    folder: Path | None  # None for a trace that is missing or unreadable.
    redactions: int


def export_all(traces: Iterable[Trace], output: Path, settings: Settings) -> Iterator[Exported]:
    """Prepares each trace in its own folder under `output`, and yields them in order."""
    preparations = (Preparation(trace, partial(_export, trace, output, settings), trace.was_read) for trace in traces)
    for _, exported in in_parallel(preparations, settings):
        yield exported


def _export(trace: Trace, output: Path, settings: Settings) -> Exported:
    """An earlier workspace is replaced whole, and anything else is left alone."""
    trace = with_redacted_ids(trace, settings.redact)
    if not trace.was_read:
        return Exported(trace.row(), folder=None, redactions=0)
    root = output / folder_name(trace.id)
    if root.exists() and any(root.iterdir()):
        is_workspace = File(root).mentions(TRAJECTORY_FILE, "trace_id", "full_marks", "recorded")
        if not is_workspace:
            raise SetupError(f"{root} holds other files than a workspace. Choose an empty folder.")
        shutil.rmtree(root)
    prepared = PreparedTrace(trace, settings)
    write_files(root, prepared.files)
    return Exported(trace.row() | {"error": prepared.error}, folder=root, redactions=prepared.redactions)
