"""Reading a file of JSON so that every document in it is accounted for.

Each document goes to a reader that recognises it, is searched for traces that it wraps, or becomes an error row.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import mapping
from traceqa.core.location import Pointer
from traceqa.core.trace import Trace
from traceqa.sources.columns import apply_to_another_format
from traceqa.sources.file import File
from traceqa.sources.leftovers import add_unread_turns, unread_turns
from traceqa.sources.problems import READ_ERRORS, cause, unreadable
from traceqa.sources.reader import Reader
from traceqa.sources.readers import messages
from traceqa.sources.records import BadLine, Record
from traceqa.sources.turns import (
    agent_turns,
    embedded_json,
    is_a_trial_without_turns,
    may_hold_a_conversation,
    text_may_hold_a_turn,
)

_UNKNOWN = "unknown"


@dataclass(frozen=True)
class TraceRead:
    """A trace, and the other files that its reader took in."""

    trace: Trace
    used: frozenset[Path] = frozenset()
    pictures: frozenset[Path] = frozenset()


@dataclass(frozen=True)
class _Unclaimed:
    """A record that no reader took. It is an error beside traces, and otherwise only if it is suspect."""

    name: str
    where: str
    why: str
    is_suspect: bool
    source: str | None = None

    def as_error(self, format: str) -> TraceRead:
        return TraceRead(replace(unreadable(self.name, format, self.where, self.why), source=self.source))


def readings_of(reader: Reader, source: File) -> Iterator[TraceRead]:
    """The reader's traces, each with only the files that were taken in for it."""
    for trace in reader.read(source):
        yield TraceRead(trace, frozenset(source.used), frozenset(source.pictures))
        source.used.clear()
        source.pictures.clear()


def unknown_format(readers: Sequence[Reader]) -> str:
    names = ", ".join(dict.fromkeys(reader.name for reader in readers))
    return f"it is in none of the formats that traceqa reads ({names})"


class Documents:
    """The records of a file, or the items of a list within one. Iterate for their traces and error rows."""

    def __init__(self, source: File, readers: Sequence[Reader], where: str, is_a_log: bool) -> None:
        """In a log, lines of plain text and of other JSON are expected between the traces."""
        self._source = source
        self._readers = readers
        self._where = where
        self._is_a_log = is_a_log

    def __iter__(self) -> Iterator[TraceRead]:
        waiting: list[_Unclaimed] = []  # Until the first trace, they may all be ordinary data.
        format = None
        for found in self._each_record():
            if isinstance(found, TraceRead):
                format = found.trace.format
                yield from (unclaimed.as_error(format) for unclaimed in waiting)
                waiting.clear()
                yield found
            elif format:
                yield found.as_error(format)
            else:
                waiting.append(found)
        suspect = next((unclaimed for unclaimed in waiting if unclaimed.is_suspect), None)
        if suspect:
            yield replace(suspect, name=self._source.part_name or self._source.path.name).as_error(_UNKNOWN)

    def _each_record(self) -> Iterator[TraceRead | _Unclaimed]:
        records = self._records()
        opening = list(islice(records, 2))
        is_alone = len(opening) == 1
        line_readers: dict[Reader, None] = {}
        has_documents = False
        has_shared_lines = False
        for number, record in enumerate(chain(opening, records), 1):
            name = self._source.name if is_alone else f"{self._source.name}/{number}"
            where = self._where if is_alone else f"{self._where}, {record.place}"
            part = self._part(name, record)
            line_reader = self._line_reader(part)
            if line_reader:
                line_readers[line_reader] = None
            claimants = self._claimants(part)
            if claimants:
                has_documents = True
                inner = list(self._spans_within(part, claimants, where))
                results: Iterable[TraceRead] = chain(_best_reading(claimants, part, where), inner)
                if inner or line_reader:  # The same bytes belong to two traces.
                    results = _with_pieces(results, None)
                    has_shared_lines = has_shared_lines or line_reader is not None
                yield from self._with_source(results, record, is_alone)
            elif not line_reader and not self._is_part_of_a_run(record, has_documents):
                yield from self._with_source(self._unclaimed(part, where, is_alone), record, is_alone)
        for number, reader in enumerate(line_readers):
            lines = self._source.part(self._source.name, self._lines_for(reader, takes_the_rest=number == 0))
            results = _checked(reader, lines, self._where)
            yield from _with_pieces(results, None) if has_shared_lines else results

    def _with_source(
        self, results: Iterable[TraceRead | _Unclaimed], record: Record, is_alone: bool
    ) -> Iterator[TraceRead | _Unclaimed]:
        """Where a file has several documents, each trace names the line on which its own begins."""
        for result in results:
            if is_alone or record.line is None:
                yield result
            elif isinstance(result, TraceRead):
                result.trace.source = f"{self._source.path}:{record.line}"
                yield result
            else:
                yield replace(result, source=f"{self._source.path}:{record.line}")

    def _records(self) -> Iterator[Record]:
        """Without plain text that cannot be what is left of a trace: a title, or the ordinary lines of a log."""
        is_past_the_title = False
        for record in self._source.records():
            is_expected_text = self._is_a_log or not is_past_the_title
            if isinstance(record.value, BadLine) and record.value.text.strip() == "```":
                continue  # The file was copied out of Markdown.
            if not (is_expected_text and _is_plain_text(record.value, self._is_a_log)):
                is_past_the_title = True
                yield record

    def _part(self, name: str, record: Record) -> File:
        return self._source.part(name, lambda: [record])

    def _claimants(self, part: File) -> list[Reader]:
        if messages.DOCUMENT_READER in self._readers and messages.has_the_named_conversation(part):
            return [messages.DOCUMENT_READER]
        return [reader for reader in self._readers if reader.unit == "document" and _recognises(reader, part)]

    def _line_reader(self, part: File) -> Reader | None:
        return next((reader for reader in self._readers if reader.unit == "line" and _recognises(reader, part)), None)

    @cached_property
    def _holds_lines(self) -> bool:
        return any(self._line_reader(self._part("", record)) for record in self._source.records())

    def _is_part_of_a_run(self, record: Record, has_documents: bool) -> bool:
        """Whether an unclaimed record is one of the other lines of a format that has a run's steps on its lines."""
        if isinstance(record.value, BadLine) and has_documents:
            return False  # It may have been a whole trace.
        return isinstance(record.value, dict | BadLine) and self._holds_lines

    def _lines_for(self, reader: Reader, takes_the_rest: bool) -> Callable[[], Iterable[Record]]:
        def lines() -> Iterator[Record]:
            for record in self._records():
                part = self._part("", record)
                owner = self._line_reader(part)
                is_unclaimed = owner is None and isinstance(record.value, dict | BadLine) and not self._claimants(part)
                if owner is reader or (takes_the_rest and is_unclaimed):
                    yield record

        return lines

    def _unclaimed(self, part: File, where: str, is_alone: bool) -> Iterator[TraceRead | _Unclaimed]:
        value = part.document
        if isinstance(value, BadLine):
            # Whatever its name, a file whose only record was cut may have been a trace.
            is_cut_at_the_start = "cut" in value.why and self._source.start.startswith(b'{"')
            is_the_whole_file = is_alone and (is_cut_at_the_start or not self._is_a_log)
            yield _Unclaimed(part.name, where, value.why, _is_suspect(value, is_the_whole_file))
            return
        try:
            readings = self._unwrapped(part, where)
            first = next(readings, None)
            is_suspect = first is None and may_hold_a_conversation(value)
        except READ_ERRORS as error:
            yield _Unclaimed(part.name, where, cause(error), is_suspect=True)
            return
        if first and first.trace.format == _UNKNOWN:
            yield _Unclaimed(part.name, where, unknown_format(self._readers), is_suspect=True)
            yield from readings
        elif first:
            yield from chain([first], readings)
        elif not is_suspect and not self._is_a_log and is_a_trial_without_turns(value):
            yield _Unclaimed(part.name, where, "it records a trial, but no conversation", is_suspect=True)
        elif is_suspect or not self._is_a_log:
            yield _Unclaimed(part.name, where, unknown_format(self._readers), is_suspect)

    def _unwrapped(self, part: File, where: str) -> Iterator[TraceRead]:
        """The traces within a list, an object or a string of JSON that is not itself a trace."""
        value = part.document
        if isinstance(value, str):
            value = embedded_json(value)
            if value is not None:
                readings = list(self._within(part, [Record("its text", value)], where))
                yield from _with_pieces(readings, [part.pointer()] if len(readings) == 1 else None)
        elif isinstance(value, list):
            items = [part.first_record.within(f"item {index + 1}", index) for index in range(len(value))]
            yield from self._within(part, items, where)
        elif isinstance(value, dict):
            yield from self._wrapped(part, where)

    def _wrapped(self, part: File, where: str) -> Iterator[TraceRead]:
        wrapper = part.first
        inner = {key: value for key, value in wrapper.items() if self._holds_a_trace(value)}
        readings: list[TraceRead] = []
        for key in inner:
            name = part.name if len(inner) == 1 else f"{part.name}/{key}"
            record = part.first_record.within(key, key)
            readings += self._within(part.part(name, part.records), [record], f"{where}, under {key!r}")
        if len(readings) == 1 and readings[0].trace.was_read:
            messages.describe(readings[0].trace, wrapper, part)
        rest = {key: value for key, value in wrapper.items() if key not in inner}
        if readings and may_hold_a_conversation(rest):
            yield from _with_pieces(readings, None)  # Any of the wrapper's fields may belong to the unread trace.
            yield TraceRead(unreadable(part.name, readings[0].trace.format, where, unknown_format(self._readers)))
        elif len(readings) == 1:
            yield from _with_pieces(readings, [part.pointer()])
        else:
            yield from readings

    def _spans_within(self, part: File, claimants: list[Reader], where: str) -> Iterator[TraceRead]:
        """Traces under a key of another trace. Those that have turns were added to it, but spans show none."""
        names = {reader.name for reader in claimants}
        for key, value in _outside(claimants[0], part.first).items():
            if next(agent_turns(value), None) is None and self._holds_a_trace(value):
                inner = self._within(part, [Record(key, value)], f"{where}, under {key!r}")
                yield from (reading for reading in inner if reading.trace.format not in names)

    def _holds_a_trace(self, value: Any) -> bool:
        """Whether a reader recognises something within a value that may hold a conversation."""
        return may_hold_a_conversation(value) and self._has_a_claim(value)

    def _has_a_claim(self, value: Any) -> bool:
        if isinstance(value, str):
            value = embedded_json(value)
        if not isinstance(value, dict | list):
            return False
        part = self._part("", Record("", value))
        # One message among other data is a piece of a format that no reader knows, and not a trace.
        if self._claimants(part) or self._line_reader(part) not in (None, messages.LINE_READER):
            return True
        return any(map(self._has_a_claim, value.values() if isinstance(value, dict) else value))

    def _within(self, part: File, records: list[Record], where: str) -> Iterator[TraceRead]:
        return iter(Documents(part.part(part.name, lambda: records), self._readers, where, is_a_log=False))


def _with_pieces(readings: Iterable[TraceRead], pieces: list[Pointer] | None) -> Iterator[TraceRead]:
    for reading in readings:
        reading.trace.pieces = pieces
        yield reading


def _recognises(reader: Reader, part: File) -> bool:
    try:
        return isinstance(part.document, dict | list) and reader.recognises(part)
    except READ_ERRORS:
        return False


def _is_plain_text(value: Any, is_a_log: bool) -> bool:
    if not isinstance(value, BadLine) or value.is_binary or text_may_hold_a_turn(value.text):
        return False
    if is_a_log:
        return not value.text.lstrip().startswith(('{"', "[{", "{\n", "[\n"))
    return not any(mark in value.text for mark in '{}"') and value.text.strip(" \r\n[") != ""


def _is_suspect(bad: BadLine, is_the_whole_file: bool) -> bool:
    """A config with comments is not JSON either, but it is whole. What a file that was cut held cannot be known."""
    is_whole = bad.why.startswith("it is not valid JSON") and bad.text.rstrip().endswith(("}", "]"))
    if is_the_whole_file and not is_whole:
        return True
    return text_may_hold_a_turn(bad.text) or may_hold_a_conversation(bad.salvaged())


def _best_reading(claimants: list[Reader], part: File, where: str) -> Iterable[TraceRead]:
    """Where several readers claim a document, the one that loses the fewest turns reads it. The first wins a tie."""

    def turns_lost(reader: Reader) -> float:
        try:
            traces = list(reader.read(part.part(part.name, part.records)))
            merged = Trace("", reader.name, steps=[step for trace in traces for step in trace.steps])
            return len(unread_turns(merged, _outside(reader, part.document)))
        except READ_ERRORS:
            return float("inf")

    reader = claimants[0]
    if len(claimants) > 1:
        reader = min(claimants, key=turns_lost)
    return _checked(reader, part, where)


def _outside(reader: Reader, value: Any) -> Any:
    """The part of a record that the reader does not answer for by itself."""
    if not reader.own_keys:
        return value
    return {key: item for key, item in mapping(value).items() if key not in reader.own_keys}


def _checked(reader: Reader, part: File, where: str) -> Iterator[TraceRead]:
    """The reader's traces, with whatever turns it left out."""
    try:
        readings = readings_of(reader, part)
        opening = list(islice(readings, 2))
        if not opening:
            raise UnreadableError("it holds no trace")
        values = []
        pointers = []
        for record in part.records():
            pointers.append(record.pointer)
            if not isinstance(record.value, BadLine):
                values.append(_outside(reader, record.value))
        values = list(filter(None, values))
        first = opening[0].trace
        if len(opening) == 1 and first.was_read:
            first.pieces = pointers
            add_unread_turns(first, values)
            apply_to_another_format(first, part)
        elif next(agent_turns(values), None):
            stray = Trace(part.name, reader.name)
            add_unread_turns(stray, values)
            if stray.steps:  # Its turns may be anywhere among what the other traces share.
                yield from _with_pieces(chain(opening, [TraceRead(stray)], readings), None)
                return
        yield from chain(opening, readings)
    except READ_ERRORS as error:
        yield TraceRead(unreadable(part.name, reader.name, where, cause(error)))
