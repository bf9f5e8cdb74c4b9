"""A file or folder that may hold traces, and the only way in which a reader reaches the disk."""

import codecs
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from traceqa.errors import UnreadableError
from traceqa.sources.loose import Json, mapping
from traceqa.trace import Trace

MAX_DOCUMENT_BYTES = 1 << 30
MAX_NESTING = 200
_HEAD_RECORDS, _HEAD_BYTES = 200, 2 << 20  # Enough to get past a transcript's bookkeeping lines.

# What a reader raises on data of the wrong shape. It costs that trace, never the run.
READ_ERRORS = (
    UnreadableError,
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    RecursionError,
    MemoryError,
)


def cause(error: BaseException) -> str:
    match error:
        case UnreadableError():
            return str(error)
        case RecursionError():
            return f"it is nested deeper than the limit of {MAX_NESTING} levels"
        case MemoryError():
            return "it does not fit in this machine's memory"
        case json.JSONDecodeError():
            return (
                f"it is not valid JSON ({error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno})"
            )
        case UnicodeError():
            return "it is not UTF-8 text, so save it as UTF-8"
        case OSError():
            return error.strerror or str(error)
    return f"it does not have its format's shape ({type(error).__name__}: {error})"


def unreadable(trace_id: str, format: str, where: object, why: str) -> Trace:
    return Trace(trace_id, format, status="unreadable", error=f"Cannot read {where}: {why}.")


def attempt(read: Callable[[], Trace], trace_id: str, format: str, where: object) -> Trace:
    try:
        return read()
    except READ_ERRORS as error:
        return unreadable(trace_id, format, where, cause(error))


def check_size(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise UnreadableError(f"it is over the limit of {MAX_DOCUMENT_BYTES >> 30} GiB for one document, so split it")


def read_bytes(path: Path) -> bytes:
    check_size(path.stat().st_size)
    return path.read_bytes()


@dataclass(frozen=True)
class BadLine:
    number: int
    why: str
    text: str = ""  # Its start.


@dataclass
class Input:
    path: Path
    score: str | None = None  # Which of several rewards the user asked for.
    used: set[Path] = field(default_factory=set)  # Other files that turned out to be part of its traces.

    @cached_property
    def is_dir(self) -> bool:
        return self.path.is_dir()

    @cached_property
    def folder(self) -> Path:
        return (self.path if self.is_dir else self.path.parent).resolve()

    @property
    def name(self) -> str:
        return self.folder.name if self.is_dir else self.path.stem.removesuffix(".traj")

    def inside(self, reference: str | Path) -> Path | None:
        """The regular file that a trace refers to, unless it is missing or lies outside the trace's folder."""
        try:
            path = (self.folder / reference).resolve()
            return path if path.is_relative_to(self.folder) and path.is_file() else None
        except (OSError, ValueError, RuntimeError):
            return None

    def glob(self, pattern: str, under: str | Path = ".") -> list[Path]:
        return sorted(path for path in (self.folder / under).glob(pattern) if self.inside(path))

    def bytes_of(self, reference: str | Path) -> bytes | None:
        if path := self.inside(reference):
            self.used.add(path)
            return read_bytes(path)
        return None

    def text_of(self, reference: str | Path) -> str:
        return (self.bytes_of(reference) or b"").decode("utf-8-sig", errors="replace")

    def json_of(self, reference: str | Path) -> Json:
        """The object in a file of this folder. It is empty if there is no such file."""
        data = self.bytes_of(reference)
        try:
            return {} if data is None else mapping(json.loads(data))
        except ValueError as error:
            raise UnreadableError(f"in {Path(reference).name}, {cause(error)}") from error

    def mentions(self, name: str, *keys: str) -> bool:
        """Whether a file of this folder has these JSON keys. A damaged one still marks its folder as a trace."""
        if not self.is_dir or not (path := self.inside(name)):
            return False
        with path.open("rb") as file:
            start = file.read(_HEAD_BYTES)
        return all(f'"{key}"'.encode() in start for key in keys)

    @cached_property
    def start(self) -> bytes:
        """The first bytes that say something."""
        if self.is_dir:
            return b""
        with self.path.open("rb") as file:
            return file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()

    @property
    def head(self) -> list[Any]:
        """The first records: the one value of a JSON file, or the first lines of JSON Lines."""
        return [] if self.is_dir else [record for _, record in self._opening[0]]

    @property
    def first(self) -> Json:
        return next((record for record in self.head if isinstance(record, dict)), {})

    @property
    def damage(self) -> str | None:
        return next((f"line {r.number} is bad: {r.why}" for r in self.head if isinstance(r, BadLine)), None)

    @cached_property
    def is_one_document(self) -> bool:
        return len(list(islice(self.records(), 2))) == 1

    def records(self) -> Iterator[tuple[int, Any]]:
        """Each record, or BadLine, with its line number. One line at a time is in memory."""
        head, offset = self._opening
        yield from head
        if offset is not None:
            for line, record, _ in self._lines(offset, head[-1][0]):
                yield line, record

    def each(self, format: str, read: Callable[[str, Any], Trace]) -> Iterator[Trace]:
        """For a file whose lines, or whose list's items, are whole traces. A bad one costs only itself."""
        records, unit, alone = self.records(), "line", self.is_one_document
        if alone and isinstance(self.head[0], list):
            records, unit, alone = enumerate(self.head[0], 1), "item", False
        for ordinal, (place, record) in enumerate(records, 1):
            name, where = (
                (self.name, self.path) if alone else (f"{self.name}/{ordinal}", f"{self.path}, {unit} {place}")
            )
            if isinstance(record, BadLine):
                yield unreadable(name, format, where, record.why)
            else:
                yield attempt(partial(read, name, record), name, format, where)

    def objects(self, trace: Trace) -> Iterator[Json]:
        """The lines of a file that is one trace. A bad one costs only itself."""
        for _, record in self.records():
            if isinstance(record, BadLine):
                trace.gaps.append(f"Line {record.number} of {self.path.name} is missing: {record.why}.")
            elif isinstance(record, dict):
                yield record

    @cached_property
    def _opening(self) -> tuple[list[tuple[int, Any]], int | None]:
        """The head, and the offset at which to go on, if there is more."""
        head: list[tuple[int, Any]] = []
        for line, record, offset in self._lines(0, 0):
            if not head and isinstance(record, BadLine) and not self._has_whole_lines():
                break
            head.append((line, record))
            if len(head) >= _HEAD_RECORDS or offset > _HEAD_BYTES:
                return head, offset
        return head or [(1, json.loads(read_bytes(self.path)))], None

    def _has_whole_lines(self) -> bool:
        """Tells JSON Lines with a damaged first line from one document laid out over many."""
        with self.path.open("rb") as file:
            first, *others = [line for _ in range(9) if (line := file.readline(_HEAD_BYTES).rstrip())] or [b""]
        is_open = first.endswith((b"[", b"{", b",")) or self.start.startswith(b"[")
        return not is_open and any(line.startswith(b'{"') for line in others)

    def _lines(self, offset: int, line: int) -> Iterator[tuple[int, Any, int]]:
        with self.path.open("rb") as file:
            if self.path.stat().st_size > MAX_DOCUMENT_BYTES:
                _check_line_lengths(self.path, offset)
            file.seek(offset)
            for data in file:
                line, offset = line + 1, offset + len(data)
                if data.removeprefix(codecs.BOM_UTF8).isspace():
                    continue
                try:
                    record = json.loads(data)
                except (json.JSONDecodeError, UnicodeError) as error:
                    why = cause(error) if isinstance(error, UnicodeError) else "it is not valid JSON"
                    record = BadLine(
                        line,
                        why if data.endswith(b"\n") else "it is cut short",
                        data[:_HEAD_BYTES].decode(errors="replace"),
                    )
                except (ValueError, RecursionError) as error:
                    record = BadLine(line, cause(error))
                del data
                yield line, record, offset


def _check_line_lengths(path: Path, offset: int) -> None:
    """Refuse an endless line without holding it in memory."""
    with path.open("rb") as file:
        file.seek(offset)
        length = 0
        while piece := file.readline(1 << 20):
            length = 0 if piece.endswith(b"\n") else length + len(piece)
            check_size(length)
