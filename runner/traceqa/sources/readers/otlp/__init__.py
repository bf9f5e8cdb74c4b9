"""OpenTelemetry's OTLP JSON. One trace id is one trace."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json
from traceqa.core.location import Pointer
from traceqa.core.trace import Trace
from traceqa.sources.file import File
from traceqa.sources.leftovers import add_bad_line, add_unread_turns
from traceqa.sources.problems import read_or_error_row, unreadable
from traceqa.sources.reader import Reader
from traceqa.sources.readers.otlp.conventions import follows_a_convention
from traceqa.sources.readers.otlp.conversation import SpanConversation
from traceqa.sources.readers.otlp.spans import (
    LOG_HOLDERS,
    SPAN_HOLDERS,
    as_hex,
    entries_in,
    located_entries_in,
    spans_of,
    trace_id_of,
)
from traceqa.sources.records import BadLine, Record
from traceqa.sources.turns import may_hold_a_conversation

NAME = "otlp"
_TRACE_ID = re.compile(r'"trace_?[iI]d"\s*:\s*"([^"]+)"')
_NO_CONVENTION = "none of its spans follows the GenAI or the OpenInference convention"
_DAMAGED_LINES_TO_NAME = 5


def recognises(source: File) -> bool:
    return next(entries_in(source.document), None) is not None


def read(source: File) -> Iterator[Trace]:
    damaged = [record for record in source.records() if isinstance(record.value, BadLine)]
    # A damaged line that names one trace alone is added to it. Any other may have held spans of any trace.
    damage_by_trace: dict[frozenset[str], list[Record]] = defaultdict(list)
    for record in damaged:
        damage_by_trace[frozenset(map(as_hex, _TRACE_ID.findall(record.value.text)))].append(record)
    has_rows = False
    for trace_id, entries, pieces in _entries_by_trace(source):
        name = trace_id or source.name
        trace = read_or_error_row(partial(trace_of, name, entries), name, NAME, f"{source.path}, trace {name}")
        if trace.was_read and trace.raw is None:
            continue
        has_rows = True
        trace.pieces = pieces
        own = damage_by_trace.pop(frozenset([name]), [])
        for record in own:
            add_bad_line(trace, record, source.path.name)
        for record in damaged[:_DAMAGED_LINES_TO_NAME]:
            if record not in own:
                trace.gaps.append(f"Spans on {record.place} may be missing: {record.value.why}.")
        yield trace
    for names, records in damage_by_trace.items():
        for record in records:
            for name in sorted(names) or [f"{source.name}/{record.place}"]:
                yield unreadable(name, NAME, f"{source.path}, {record.place}", record.value.why)
    if not has_rows:
        raise UnreadableError(_NO_CONVENTION)


READER = Reader(NAME, "line", recognises, read, own_keys=(*SPAN_HOLDERS, *LOG_HOLDERS))


def trace_of(name: str, entries: list[Json]) -> Trace:
    """The trace in these OTLP spans. Its `raw` is None if they are ordinary traffic, such as HTTP requests."""
    trace = Trace(name, NAME)
    spans = spans_of(entries)
    content = [{"attributes": span.attributes, "events": span.events} for span in spans]
    if any(map(follows_a_convention, spans)):
        SpanConversation(trace, spans).fill()
        add_unread_turns(trace, content)
    elif may_hold_a_conversation(content):
        raise UnreadableError(_NO_CONVENTION)
    return trace


def _entries_by_trace(source: File) -> Iterator[tuple[str, list[Json], list[Pointer]]]:
    """A trace's spans may be on any lines. A first pass finds each one's last, so that few are held at a time."""
    last_lines: dict[str, int] = {}
    for line, record in enumerate(source.records()):
        for entry in entries_in(record.value):
            last_lines[trace_id_of(entry)] = line
    held: dict[str, list[Json]] = defaultdict(list)
    pieces: dict[str, list[Pointer]] = defaultdict(list)
    for line, record in enumerate(source.records()):
        on_this_line: dict[str, list[Pointer]] = defaultdict(list)
        for keys, entry in located_entries_in(record.value):
            name = trace_id_of(entry)
            held[name].append(entry)
            on_this_line[name].append((*record.pointer, *keys))
        # Log records that are not about a model are no entries, and may be those of another trace.
        is_one_traces_line = len(on_this_line) == 1 and not any(key in record.value for key in LOG_HOLDERS)
        for name, pointers in on_this_line.items():
            pieces[name] += [record.pointer] if is_one_traces_line else pointers
            if last_lines.get(name, line) <= line:
                yield name, held.pop(name), pieces.pop(name)
