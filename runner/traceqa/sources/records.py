"""Splitting a text file into its JSON documents. Every line ends up in a document or in a `BadLine`."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from traceqa.core.jsonutil import Json
from traceqa.core.location import Pointer
from traceqa.sources.problems import MAX_DOCUMENT_BYTES, cause, check_size

_DECODER = json.JSONDecoder()
_SEPARATORS = re.compile(r"[\s,\ufeff]*")
_LINE_END = re.compile(r"[ \t\r]*\n")
_NEXT_DOCUMENT = re.compile(r"^\ufeff?[{\[]", re.M)


@dataclass(frozen=True)
class BadLine:
    """Text that is not a JSON object or list: a damaged document, or a line of a log."""

    why: str
    text: str

    @property
    def is_binary(self) -> bool:
        """A crash may leave NULs around a line of text, but not within it."""
        return "\0" in self.text.strip("\0\r\n")

    def salvaged(self) -> Any:
        """As much of the document as stands before the damage, or None."""
        try:
            return from_json(self.text.strip().encode(errors="replace"), allow_partial="trailing-strings")
        except ValueError:
            return None


@dataclass(frozen=True)
class Record:
    """One document of a file, or one item of a list, and where it stands."""

    place: str  # Such as "line 3".
    value: Any
    line: int | None = None  # On which it begins, unless it lies within another record.
    pointer: Pointer = ()

    def within(self, place: str, key: int | str) -> "Record":
        """One of its items or values."""
        return Record(place, self.value[key], pointer=(*self.pointer, key))


def read_records(path: Path) -> Iterator[Record]:
    """JSON Lines is read a line at a time. The rest of the file is loaded once a document spans several lines."""
    size = path.stat().st_size
    if size > MAX_DOCUMENT_BYTES:
        _check_line_lengths(path)
    with path.open("rb") as file:
        end = 0
        for number, data in enumerate(file, 1):
            start, end = end, end + len(data)
            line = data.removeprefix(codecs.BOM_UTF8).strip()
            if not line:
                continue
            if not line.startswith((b"{", b"[")):
                yield Record(f"line {number}", _bad_line(data, "it is not valid JSON"), number, (start, end))
                continue
            try:
                value = json.loads(line)
            except json.JSONDecodeError as error:
                if _goes_on(error):
                    check_size(size - file.tell())
                    yield from _records_in((data + file.read()).decode(), number, start)
                    return
                value = _bad_line(data, "it is not valid JSON" if data.endswith(b"\n") else "it is cut short")
            except (ValueError, RecursionError) as error:
                value = _bad_line(data, cause(error))
            yield Record(f"line {number}", value, number, (start, end))


def _goes_on(error: json.JSONDecodeError) -> bool:
    """Whether the line opens a longer document, or holds a second one."""
    is_open = error.pos >= len(error.doc) and error.doc.endswith(("{", "[", ",", ":", "}", "]"))
    holds_another = error.msg == "Extra data" and error.doc[error.pos] in "{[,"
    return is_open or holds_another


def _bad_line(data: bytes, why: str) -> BadLine:
    return BadLine(why, data.decode("utf-8-sig", errors="replace"))


def _records_in(text: str, line: int, offset: int) -> Iterator[Record]:
    """Documents that follow each other in any layout. Damage reaches to the next document that starts a line."""
    start = counted = 0
    while True:
        separators = _SEPARATORS.match(text, start)
        start = separators.end() if separators else start
        if start == len(text):
            return
        line += text.count("\n", counted, start)
        offset += len(text[counted:start].encode())
        counted = start
        value, end = _document_at(text, start)
        line_end = _LINE_END.match(text, end)
        size = len(text[start : line_end.end() if line_end else end].encode())
        yield Record(f"line {line}", value, line, (offset, offset + size))
        start = end


def _document_at(text: str, start: int) -> tuple[Any, int]:
    """The value that starts here, and where it ends."""
    why = "it is not valid JSON"
    if text[start] in "{[":
        try:
            return _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            is_cut = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
            why = "it is cut short" if is_cut else cause(error)
        except (ValueError, RecursionError) as error:
            why = cause(error)
    following = _NEXT_DOCUMENT.search(text, start + 1)
    end = following.start() if following else len(text)
    return BadLine(why, text[start:end]), end


def _check_line_lengths(path: Path) -> None:
    """Refuse an endless line without holding it in memory."""
    with path.open("rb") as file:
        length = 0
        while piece := file.readline(1 << 20):
            length = 0 if piece.endswith(b"\n") else length + len(piece)
            check_size(length)


def pointers_of(records: Iterable[Record]) -> list[Pointer]:
    """Without the damaged lines, which may hold what is left of any trace in their file."""
    return [record.pointer for record in records if not isinstance(record.value, BadLine)]


def objects_among(records: Iterable[Record]) -> list[Json]:
    return [record.value for record in records if isinstance(record.value, dict)]
