"""A file or folder that may hold traces, and the only way in which a reader reaches the disk."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, mapping
from traceqa.core.location import Pointer
from traceqa.core.settings import Columns
from traceqa.sources.problems import cause, check_size
from traceqa.sources.records import Record, read_records

_START_BYTES = 4096
_MENTION_BYTES = 2 << 20
_PACKED = re.compile(rb"\x1f\x8b\x08|PK\x03\x04|\x28\xb5\x2f\xfd|BZh[1-9]1AY|\xfd7zXZ|ustar(?:\x0000|  \0)")
_UTF16 = re.compile(rb"(?:[ -~]\0){8}")


def is_packed(data: bytes) -> bool:
    """Whether these bytes hold an archive or compressed data. The signatures are long enough to be sought anywhere."""
    return _PACKED.search(data) is not None


def read_bytes(path: Path) -> bytes:
    check_size(path.stat().st_size)
    return path.read_bytes()


@dataclass
class File:
    """A folder, a file, or the part of a file that one reader has claimed."""

    path: Path
    score: str | None = None  # Which of several rewards the user asked for.
    used: set[Path] = field(default_factory=set)  # Other files that turned out to be part of its traces.
    part_name: str | None = None
    part_records: Callable[[], Iterable[Record]] | None = None
    columns: Columns = field(default_factory=Columns)  # Where the user says that a row's parts are.
    pictures: set[Path] = field(default_factory=set)  # The files of its traces' screenshots.

    def part(self, name: str, records: Callable[[], Iterable[Record]]) -> "File":
        """The same file, as if it held only these records."""
        return File(self.path, self.score, set(), name, records, self.columns)

    def records(self) -> Iterator[Record]:
        """Each JSON document, or each piece of text that is none. Every call starts from the beginning."""
        return iter(self.part_records()) if self.part_records else read_records(self.path)

    @cached_property
    def first_record(self) -> Record:
        return next(self.records(), Record("", None))

    @property
    def document(self) -> Any:
        """The first record's value."""
        return self.first_record.value

    def pointer(self, *keys: int | str) -> Pointer:
        """Where the document is, or a value within it."""
        return (*self.first_record.pointer, *keys)

    @property
    def first(self) -> Json:
        """The first record, if it is an object."""
        return mapping(self.document)

    @cached_property
    def is_dir(self) -> bool:
        return self.part_records is None and self.path.is_dir()

    @cached_property
    def folder(self) -> Path:
        return (self.path if self.is_dir else self.path.parent).resolve()

    @property
    def name(self) -> str:
        """The id of a trace that has none of its own."""
        if self.part_name:
            return self.part_name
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
        path = self.inside(reference)
        if path:
            self.used.add(path)
            return read_bytes(path)
        return None

    def text_of(self, reference: str | Path) -> str:
        return (self.bytes_of(reference) or b"").decode("utf-8-sig", errors="replace")

    def record_of(self, reference: str | Path) -> str:
        """The text of a file that tells what the agent did, which must not reach the analyst as garbage."""
        data = self.bytes_of(reference) or b""
        start = data[:_START_BYTES]
        if is_packed(start) or _UTF16.search(start):
            raise UnreadableError(f"{reference} is compressed or is not UTF-8 text, so save it as plain UTF-8")
        return data.decode("utf-8-sig", errors="replace")

    def json_of(self, reference: str | Path) -> Json:
        """The object in a file of this folder. It is empty if there is no such file."""
        data = self.bytes_of(reference)
        try:
            return {} if data is None else mapping(json.loads(data))
        except ValueError as error:
            raise UnreadableError(f"in {Path(reference).name}, {cause(error)}") from error

    def mentions(self, name: str, *keys: str) -> bool:
        """Whether a file of this folder has these JSON keys. A damaged one still marks its folder as a trace."""
        path = self.inside(name) if self.is_dir else None
        if not path:
            return False
        with path.open("rb") as file:
            start = file.read(_MENTION_BYTES)
        return all(f'"{key}"'.encode() in start for key in keys)

    @cached_property
    def start(self) -> bytes:
        """The first bytes that say something."""
        if self.is_dir:
            return b""
        with self.path.open("rb") as file:
            return file.read(_START_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
