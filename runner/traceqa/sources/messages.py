"""Message lists, as JSON or JSON Lines: bare, or inside objects that add an id and a reward."""

from collections.abc import Iterator
from typing import Any

from traceqa.errors import UnreadableError
from traceqa.sources import loose
from traceqa.sources.chat import Chat, is_message
from traceqa.sources.files import Input
from traceqa.sources.loose import Json, label, mapping, pick, sequence, without
from traceqa.trace import Trace

NAME = "messages"
_HOLDERS = ("messages", "traj", "conversation", "trajectory")
_IDS = ("id", "trace_id")
_KNOWN = (*_IDS, "task_id", "reward", "score", "status", "system", "error")


def recognises(source: Input) -> bool:
    records = (item for record in source.head for item in [record, *sequence(record)[:50]])
    return any(is_message(record) or _is_conversation(record) for record in records)


def _is_conversation(record: Any) -> bool:
    if isinstance(record, list):
        return any(map(is_message, record))
    record = _with_plain_keys(mapping(record))
    return any(map(is_message, sequence(record.get(_holder(record))))) or (
        record.get("messages") == [] and any(key in record for key in ("task_id", "reward", *_IDS))
    )


def _with_plain_keys(record: Json) -> Json:
    known = {*_HOLDERS, *_KNOWN}
    return {key.strip().lower() if key.strip().lower() in known else key: value for key, value in record.items()}


def _holder(record: Json) -> str:
    return next((key for key in _HOLDERS if isinstance(record.get(key), list)), "")


def read(source: Input) -> Iterator[Trace]:
    head = source.head
    if any(map(is_message, head)) and not any(map(_is_conversation, head)):
        trace = Trace(source.name, NAME)
        yield _fill(trace, {"messages": list(source.objects(trace))}, source)
    elif source.is_one_document and any(map(is_message, sequence(head[0]))):
        yield _conversation(source.name, head[0], source)
    else:
        yield from source.each(NAME, lambda name, record: _conversation(name, record, source))


def _conversation(name: str, record: Any, source: Input) -> Trace:
    record = {"messages": record} if isinstance(record, list) else _with_plain_keys(mapping(record))
    if not _holder(record):
        raise UnreadableError('it has no list of messages under "messages"')
    return _fill(Trace(label(pick(record, *_IDS)) or name, NAME), record, source)


def _fill(trace: Trace, record: Json, source: Input) -> Trace:
    messages = record[_holder(record)]
    trace.task_id = label(record.get("task_id"))
    trace.error = label(record.get("error") or None)
    trace.status = loose.status(record.get("status") or ("error" if trace.error else None))
    trace.metadata = without(record, _holder(record), *_IDS, "task_id", "reward", "system", "error")
    trace.raw = messages
    loose.grade(
        trace, pick(record, *filter(None, [source.score, "reward", "score", "rewards", "scores"])), source.score
    )
    chat = Chat(trace, source)
    if record.get("system"):
        chat.add({"role": "system", "content": record["system"]})
    chat.extend(messages)
    trace.recorded = bool(messages)
    return trace
