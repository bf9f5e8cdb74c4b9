"""Spans and log records, from each spelling of OTLP JSON: the collector's, protobuf's own, Phoenix's and MLflow's."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from traceqa.core.jsonutil import Json, decoded, dig, label, mapping, mappings, number, pick, words
from traceqa.core.location import Pointer

SPAN_HOLDERS = ("resourceSpans", "resource_spans", "batches")
LOG_HOLDERS = ("resourceLogs", "resource_logs")
_SPAN_LEVELS = (SPAN_HOLDERS, ("scopeSpans", "scope_spans", "instrumentationLibrarySpans"), ("spans",))
_LOG_LEVELS = (LOG_HOLDERS, ("scopeLogs", "scope_logs"), ("logRecords", "log_records"))
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{22}==|[A-Za-z0-9+/]{11}=")
_DROPPED = ("droppedAttributesCount", "dropped_attributes_count", "droppedEventsCount", "dropped_events_count")


@dataclass
class Span:
    """One operation. Each of its events is a table of attributes, with its name under `event.name`."""

    id: str
    parent_id: str
    name: str
    start: int
    end: int
    attributes: Json = field(default_factory=dict)
    events: list[Json] = field(default_factory=list)
    error: str | None = None
    dropped: int = 0  # How many attributes and events the SDK left out.


def entries_in(record: Any) -> Iterator[Json]:
    """The spans of one export, and those of its log records that are about a model."""
    return (entry for _, entry in located_entries_in(record))


def located_entries_in(record: Any) -> Iterator[tuple[Pointer, Json]]:
    """The same, each with the keys that lead to it."""
    yield from _nested(mapping(record), _SPAN_LEVELS)
    for keys, log in _nested(mapping(record), _LOG_LEVELS):
        if words(_event(log)["event.name"]).startswith("gen_ai."):
            yield keys, log | {"is_log": True}


def _nested(holder: Json, levels: tuple[tuple[str, ...], ...], keys: Pointer = ()) -> Iterator[tuple[Pointer, Json]]:
    """The objects in lists within lists. Each level gives the spellings of its list's key."""
    if not levels:
        yield keys, holder
        return
    items = pick(holder, *levels[0])
    if isinstance(items, list):
        key = next(key for key in levels[0] if holder.get(key) is items)
        for index, item in enumerate(items):
            if isinstance(item, dict):
                yield from _nested(item, levels[1:], (*keys, key, index))


def trace_id_of(entry: Json) -> str:
    return as_hex(pick(entry, "traceId", "trace_id"))


def as_hex(value: Any) -> str:
    """Protobuf's own JSON writes ids in base64."""
    name = words(value)
    return base64.b64decode(name).hex() if _BASE64_ID.fullmatch(name) else name.lower()


def spans_of(entries: list[Json]) -> list[Span]:
    """One trace's spans in order of time, with their log records. What an exporter sent again counts once."""
    spans: dict[tuple[str, int], Span] = {}
    logs: dict[str, Json] = {}
    for position, entry in enumerate(entries):
        if entry.get("is_log"):
            logs[repr(entry)] = entry
            continue
        span = _span(entry)
        key = (span.id, span.start if span.id else position)
        if key in spans:
            span.attributes = spans[key].attributes | span.attributes
            span.events = max(span.events, spans[key].events, key=len)
        spans[key] = span
    ordered = list(spans.values())
    by_id = {span.id: span for span in ordered}
    for log in sorted(logs.values(), key=_log_time):
        span_id = as_hex(pick(log, "spanId", "span_id"))
        if span_id not in by_id:
            by_id[span_id] = Span(span_id, "", "log records", _log_time(log), _log_time(log))
            ordered.append(by_id[span_id])
        by_id[span_id].events.append(_event(log))
    for span in ordered:
        for event in span.events:
            # The conventions allow content on an event in place of its span.
            content = {key: value for key, value in event.items() if key.startswith(("gen_ai.", "llm."))}
            span.attributes = content | span.attributes
    return sorted(ordered, key=lambda span: (span.start, span.end))


def _span(entry: Json) -> Span:
    start = _time(pick(entry, "startTimeUnixNano", "start_time_unix_nano"))
    parent_id = as_hex(pick(entry, "parentSpanId", "parent_span_id"))
    span = Span(
        id=as_hex(pick(entry, "spanId", "span_id")),
        parent_id=parent_id if parent_id.strip("0") else "",
        name=words(entry.get("name")),
        start=start,
        end=max(start, _time(pick(entry, "endTimeUnixNano", "end_time_unix_nano"))),
        attributes=_table(entry.get("attributes")),
        events=[_event(event) for event in mappings(entry.get("events"))],
    )
    parts = [entry, *mappings(entry.get("events"))]
    span.dropped = sum(int(number(part.get(key)) or 0) for part in parts for key in _DROPPED)
    if dig(entry, "status", "code") in (2, "2", "STATUS_CODE_ERROR", "ERROR"):
        span.error = label(dig(entry, "status", "message")) or f"{span.name} failed"
    return span


def _time(value: Any) -> int:
    return int(words(value) or 0)


def _log_time(log: Json) -> int:
    recorded = _time(pick(log, "timeUnixNano", "time_unix_nano"))
    return recorded or _time(pick(log, "observedTimeUnixNano", "observed_time_unix_nano"))


def _event(entry: Json) -> Json:
    event = _table(entry.get("attributes"))
    event |= mapping(decoded(_value(entry.get("body")) or event.pop("gen_ai.event.content", None)))
    event["event.name"] = pick(entry, "name", "eventName", "event_name") or event.get("event.name")
    return event


def _table(pairs: Any) -> Json:
    if isinstance(pairs, dict):
        return dict(pairs)
    return {words(pair.get("key")): _value(pair.get("value")) for pair in mappings(pairs)}


def _value(typed: Any) -> Any:
    """Phoenix writes the key of every type, and sets those that it does not use to null."""
    if not isinstance(typed, dict):
        return typed
    for kind, value in typed.items():
        if value is None:
            continue
        if kind in ("kvlistValue", "kvlist_value"):
            return _table(dig(value, "values"))
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in mappings(dig(value, "values"))]
        return decoded(value) if kind in ("intValue", "int_value") else value
    return None
