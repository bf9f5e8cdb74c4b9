"""OpenTelemetry's OTLP JSON. One trace id is one trace."""

import base64
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from traceqa.errors import UnreadableError
from traceqa.sources.files import BadLine, Input, attempt, unreadable
from traceqa.sources.loose import Json, decoded, dig, mapping, mappings, pick, words
from traceqa.sources.otlp.conventions import is_agents, trace_of
from traceqa.trace import Trace

NAME = "otlp"
_HOLDERS = ("resourceSpans", "resource_spans", "batches")
_TRACE_ID = re.compile(r'"trace_?[iI]d"\s*:\s*"([^"]+)"')


def recognises(source: Input) -> bool:
    return any(next(_spans(record), None) for record in source.head)


def read(source: Input) -> Iterator[Trace]:
    """A trace's spans may be on any lines. A first pass finds each one's last, so that few are held at a time."""
    last_lines: dict[str, int] = {}
    damaged: list[tuple[BadLine, set[str]]] = []
    for line, record in source.records():
        if isinstance(record, BadLine):
            damaged.append((record, {*map(_hex, _TRACE_ID.findall(record.text))}))
        last_lines |= {_trace_id(span): line for span in _spans(record)}
    held: dict[str, list[Json]] = {}
    found = False
    for line, record in source.records():
        for span in _spans(record):
            attributes = _value({"kvlistValue": {"values": span.get("attributes")}})
            held.setdefault(_trace_id(span), []).append(span | {"attributes": attributes})
        for name in [name for name in held if last_lines.get(name, line) <= line]:
            if any(map(is_agents, spans := held.pop(name))):
                found = True
                trace = attempt(partial(trace_of, Trace(name, NAME), spans), name, NAME, f"{source.path}, trace {name}")
                trace.gaps += [f"Spans on line {bad.number} may be missing: {bad.why}." for bad, _ in damaged[:5]]
                yield trace
    for bad, names in damaged:
        for name in sorted(names - last_lines.keys()):
            yield unreadable(name, NAME, f"{source.path}, line {bad.number}", bad.why)
    if not found:
        raise UnreadableError("none of its spans follows the GenAI or the OpenInference convention")


def _spans(record: Any) -> Iterator[Json]:
    for resource in mappings(pick(mapping(record), *_HOLDERS)):
        for scope in mappings(pick(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans")):
            yield from mappings(scope.get("spans"))


def _trace_id(span: Json) -> str:
    return _hex(words(pick(span, "traceId", "trace_id")))


def _hex(name: str) -> str:
    """Protobuf's own JSON writes ids in base64."""
    return base64.b64decode(name).hex() if re.fullmatch(r"[A-Za-z0-9+/]{22}==", name) else name.lower()


def _value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    if "kvlistValue" in typed:
        return {
            words(pair.get("key")): _value(pair.get("value")) for pair in mappings(dig(typed, "kvlistValue", "values"))
        }
    if "arrayValue" in typed:
        return [_value(item) for item in mappings(dig(typed, "arrayValue", "values"))]
    return decoded(typed["intValue"]) if "intValue" in typed else next(iter(typed.values()), None)
