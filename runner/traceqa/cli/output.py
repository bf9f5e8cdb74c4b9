"""Printing. Results go to standard output, and all else to standard error. No text is ever read as markup."""

import json
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from traceqa.core.text import count, one_line, visible

_PIPE_WIDTH = 200
_COLUMN_GAP = 2
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)
STATUS_STYLES = {"passed": "green", "failed": "bold red", "incomplete": "bold yellow"}
STYLES = {
    "flagged": "bold red",
    "error": "magenta",
    "inconclusive": "yellow",
    "answered": "cyan",
    "clean": "green",
    "skipped": "dim",
}


def say(text: str, style: str = "", console: Console = err) -> None:
    """Print a message. It is wrapped between words on a terminal, and stays on one line in a log."""
    console.print(visible(text), style=style, soft_wrap=not console.is_terminal)


def program() -> str:
    """How to call this command again. After `scripts/run`, it is in a virtual environment that is not on the path."""
    path = Path(sys.argv[0])
    if path.name != "traceqa" or shutil.which("traceqa"):
        return "traceqa"
    if path.parent.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return shlex.quote(str(path))


class _ToStandardError(logging.Handler):
    """Prints the package's log messages on standard error, with warnings in yellow."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "dim")


def start_logging() -> None:
    logger = logging.getLogger("traceqa")
    logger.handlers = [_ToStandardError()]
    logger.setLevel(logging.DEBUG if os.environ.get("TRACEQA_DEBUG") else logging.INFO)
    logger.propagate = False


def print_json(record: Any) -> None:
    if hasattr(record, "model_dump"):
        record = record.model_dump(mode="json")
    print(json.dumps(record), flush=True)


def outcome_text(outcome: str, reason: str | None = None) -> Text:
    return Text(f"{outcome} ({reason})" if reason and outcome != "skipped" else outcome, STYLES[outcome])


def cell(value: Any) -> Text:
    if isinstance(value, Text):
        return value
    if value is None:
        return Text("-", "dim")
    if isinstance(value, float):
        return Text(f"{value:g}")
    return Text(one_line(str(value), 400))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], console: Console = out, spare: Sequence[str] = ()
) -> None:
    """On a narrow terminal the `spare` columns are left out, in their order, before any text is folded."""
    cells = [dict(zip(columns, map(cell, row), strict=True)) for row in rows]
    widths = {name: max([len(name), *(row[name].cell_len for row in cells)]) for name in columns}
    if console.is_terminal:
        for name in spare:
            table_width = sum(widths.values()) + _COLUMN_GAP * (len(widths) - 1)
            if table_width > console.width:
                del widths[name]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in widths:
        table.add_column(name, overflow="fold")
    for row in cells:
        table.add_row(*(row[name] for name in widths))
    # Rich pads the last column with spaces, so each line is stripped before it is printed.
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)
    left_out = [name for name in columns if name not in widths]
    if left_out:
        say(f"A wider terminal, or --json, also shows: {', '.join(left_out)}.", "dim")


def print_passed_over(paths: Sequence[object], total: int | None = None, most: int | None = 5) -> None:
    total = len(paths) if total is None else total
    if total:
        err.print(f"Passed over {count(total, 'file')} in no format of trace:", style="dim")
        for path in paths[:most]:
            err.print(f"  {visible(str(path))}", style="dim")
        if most and total > most:
            err.print(f"  and {total - most:,} more, which `traceqa ls` lists", style="dim")


def print_excluded(paths: Sequence[Path]) -> None:
    if paths:
        say(f"Left out by --exclude: {', '.join(map(str, paths))}")
