"""Reading a user's table: CSV as spreadsheets save it, or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from traceqa.core.csv_tables import column_name, csv_rows
from traceqa.core.errors import SetupError

Row = dict[str, Any]
_FORMULA = re.compile(r"'*[\s\uff1d=+@-]")
_MAX_BYTES = 1 << 30


def guarded(cell: str) -> str:
    """Text that no spreadsheet takes for a formula. `read_table` undoes it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def read_table(path: Path, required: Sequence[str]) -> Iterator[tuple[int, Row]]:
    """Each row with its line number. Columns are named in lower case."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise SetupError(f"{path} is over the limit of 1 GiB for a table.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError:
        raise SetupError(f'{path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    if text.lstrip().startswith("{"):
        yield from _json_lines(text, path, required)
        return
    try:
        yield from _csv(text, path, required)
    except csv.Error as error:
        raise SetupError(f"{path} is not valid CSV: {error}.") from error


def _header(names: Iterable[str], required: Sequence[str]) -> list[str]:
    """Labels are often added to an export, whose `trace_id` then serves as the id."""
    header = [column_name(name) for name in names]
    if "id" in required and "id" not in header:
        return ["id" if name == "trace_id" else name for name in header]
    return header


def _json_lines(text: str, path: Path, required: Sequence[str]) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            row = dict(zip(_header(record, required), record.values(), strict=True))
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise SetupError(f"Line {number} of {path} is not one JSON object.") from None
        for name in required:
            if name not in row:
                raise SetupError(f"Line {number} of {path} has no {name!r}.")
        yield number, row


def _csv(text: str, path: Path, required: Sequence[str]) -> Iterator[tuple[int, Row]]:
    rows = csv_rows(io.StringIO(text), lambda cells: set(required) <= set(_header(cells, required)))
    _, names = next(rows, (0, []))
    if not names:
        message = f"{path} has no header row with the columns {', '.join(required)}."
        if "target" in required:
            message += " If the targets have another heading, name it with --column."
        raise SetupError(message)
    header = _header(names, required)
    _refuse_repeated_columns(header, path, required)
    for number, cells in rows:
        if _holds_data(cells, header, required):
            yield number, _row(header, cells)


def _refuse_repeated_columns(header: list[str], path: Path, required: Sequence[str]) -> None:
    for name in required:
        if header.count(name) > 1:
            raise SetupError(f"{path} has two columns named {name!r}. Remove one.")


def _holds_data(cells: list[str], header: list[str], required: Sequence[str]) -> bool:
    """False for an empty row, and for the header again, as in files that were joined."""
    is_empty = not "".join(cells).strip()
    return not is_empty and _header(cells, required) != header


def _row(header: list[str], cells: list[str]) -> Row:
    """The last cells of a short row are empty."""
    row = dict.fromkeys(header, "")
    for name, cell in zip(header, cells, strict=False):
        row[name] = _unguarded(cell)
    return row


def _unguarded(cell: str) -> str:
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell.strip()
