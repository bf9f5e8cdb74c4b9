"""Printing. Results go to standard output, and all else to standard error. No text is ever read as markup."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from traceqa.text import count, one_line, visible

_PIPE_WIDTH = 200
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)
STYLES = {
    "flagged": "bold red",
    "error": "magenta",
    "inconclusive": "yellow",
    "answered": "cyan",
    "clean": "green",
    "skipped": "dim",
}


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else "dim")


def start_logging() -> None:
    logger = logging.getLogger("traceqa")
    logger.handlers = [_ToStandardError()]
    logger.setLevel(logging.DEBUG if os.environ.get("TRACEQA_DEBUG") else logging.INFO)
    logger.propagate = False


def print_json(record: Any) -> None:
    print(json.dumps(record.model_dump(mode="json") if hasattr(record, "model_dump") else record), flush=True)


def outcome_text(outcome: str, reason: str | None = None) -> Text:
    return Text(f"{outcome} ({reason})" if reason and outcome != "skipped" else outcome, STYLES[outcome])


def cell(value: Any) -> Text:
    if isinstance(value, Text):
        return value
    return (
        Text("-", "dim")
        if value is None
        else Text(f"{value:g}" if isinstance(value, float) else one_line(str(value), 400))
    )


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], console: Console = out) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def print_passed_over(paths: Sequence[object], total: int | None = None, most: int | None = 5) -> None:
    total = len(paths) if total is None else total
    if total:
        err.print(f"Passed over {count(total, 'file')} with no trace in {'it' if total == 1 else 'them'}:", style="dim")
        for path in paths[:most]:
            err.print(f"  {visible(str(path))}", style="dim")
        if most and total > most:
            err.print(f"  and {total - most:,} more, which `traceqa ls` lists", style="dim")
