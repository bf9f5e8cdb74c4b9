"""HUD's files: the SDK's local spans, and saved API replies of both generations. `services.hud` calls the API."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from traceqa.core.jsonutil import Json, dig, label, mapping, mappings, pick, status_after
from traceqa.core.trace import Trace
from traceqa.sources.chat import Chat
from traceqa.sources.file import File
from traceqa.sources.leftovers import add_bad_lines, add_unread_turns
from traceqa.sources.problems import read_or_error_row
from traceqa.sources.reader import Reader
from traceqa.sources.readers.hud.records import NAME, add_events, choose_score, dashed, describe
from traceqa.sources.readers.hud.spans import add_spans
from traceqa.sources.records import BadLine, Record, objects_among, pointers_of

__all__ = ["NAME", "REPLY_READER", "SPAN_READER"]
_WRITTEN_ID = re.compile(r'"trace_id":\s*"([\w-]+)"')


def _is_span(record: Json) -> bool:
    return "span_id" in record and any(key.startswith("hud.") for key in mapping(record.get("attributes")))


def _is_reply(record: Json) -> bool:
    return (
        ("events" in record and ("latest_seq" in record or any("seq" in event for event in mappings(record["events"]))))
        or ("trace_id" in record and bool({"spans_count", "trajectory_length", "scenario_args"} & record.keys()))
        or {"trace_id", "job_id", "trajectory"} <= record.keys()
        or {"id", "job_id", "task_version_id", "status"} <= record.keys()
    )


def _read_spans(source: File) -> Iterator[Trace]:
    for trace_id, records in _by_trace(source).items():
        read_one = partial(_trace_of_spans, trace_id, records, source)
        yield read_or_error_row(read_one, trace_id, NAME, source.path)


def _by_trace(source: File) -> dict[str, list[Record]]:
    """The SDK writes a file for each trace, but users join them. A line with no id goes with the one before it."""
    groups: dict[str, list[Record]] = defaultdict(list)
    ids = (_trace_id(record) for record in source.records() if isinstance(record.value, dict))
    current = next(filter(None, ids), source.name)
    for record in source.records():
        current = _trace_id(record) or current
        groups[current].append(record)
    return groups


def _trace_id(record: Record) -> str:
    if isinstance(record.value, BadLine):
        written = _WRITTEN_ID.search(record.value.text)
        return dashed(written[1]) if written else ""
    span = mapping(record.value)
    return dashed(label(span.get("trace_id") or dig(span, "attributes", "hud.task_run_id")) or "")


def _trace_of_spans(trace_id: str, records: list[Record], source: File) -> Trace:
    trace = Trace(trace_id, NAME, status="running", pieces=pointers_of(records))
    spans = objects_among(records)
    add_spans(Chat(trace, source), spans)
    add_bad_lines(trace, source.part(source.name, lambda: records))
    add_unread_turns(trace, [span.get("attributes") for span in spans])
    # The file has no status. A task's run is over once it was graded, and a bare run once the agent is done.
    done = any(dig(span, "attributes", "hud.payload", "done") for span in spans)
    if trace.error:
        trace.status = status_after(trace.error)
    elif trace.evaluation is not None or (done and not trace.scenario):
        trace.status = "completed"
    trace.task_id = trace.scenario
    choose_score(trace, source.score)
    return trace


def _read_reply(source: File) -> Iterator[Trace]:
    reply = source.first
    row = mapping(reply.get("trace")) | reply
    trace = Trace(dashed(label(pick(row, "trace_id", "id")) or source.name), NAME)
    chat = Chat(trace, source)
    spans = pick(reply, "spans", "trajectory")
    if "events" in reply:
        add_events(chat, mappings(reply["events"]), download=lambda link: link)
    elif spans is not None:
        add_spans(chat, mappings(spans))
    else:
        trace.recorded = False
        trace.gaps.append("This saved reply describes the trace but holds none of its steps.")
    if reply.get("has_more") or min((event.get("seq") or 0 for event in mappings(reply.get("events"))), default=0):
        trace.gaps.append("This saved reply is one page of several, so the other steps are missing.")
    describe(trace, row)
    choose_score(trace, source.score)
    yield trace


REPLY_READER = Reader(NAME, "document", lambda source: _is_reply(source.first), _read_reply)
SPAN_READER = Reader(NAME, "line", lambda source: _is_span(source.first), _read_spans, own_keys=("attributes",))
