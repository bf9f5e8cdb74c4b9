"""What the logs of coding agents share: sessions joined in one file, lines written twice, and unknown records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from traceqa.core.jsonutil import Json, words
from traceqa.core.location import Pointer
from traceqa.core.text import one_line
from traceqa.core.trace import Trace, outermost_steps
from traceqa.sources.chat import Chat
from traceqa.sources.file import File
from traceqa.sources.leftovers import add_bad_line
from traceqa.sources.records import BadLine, Record
from traceqa.sources.turns import agent_turns


@dataclass
class SessionLog:
    """The lines of one session."""

    file_name: str
    id: str | None = None
    lines: list[Json] = field(default_factory=list)
    damaged: list[Record] = field(default_factory=list)
    pointers: list[Pointer] = field(default_factory=list)  # Of the lines that are not damaged.

    def add_damage_to(self, trace: Trace) -> None:
        for record in self.damaged:
            add_bad_line(trace, record, self.file_name)


def session_logs(source: File, id_in_header: Callable[[Json], str | None] = lambda _: None) -> list[SessionLog]:
    """A header begins another session, unless it follows one: a fork's log starts with a copy of its parent's."""
    current = SessionLog(source.path.name)
    logs = {current.id: current}
    follows_a_header = False
    for record in source.records():
        if isinstance(record.value, BadLine):
            current.damaged.append(record)
        elif isinstance(record.value, dict):
            session_id = id_in_header(record.value)
            if session_id and not current.id:
                current.id = session_id
                logs = {session_id: current}
            elif session_id and not follows_a_header:
                current = logs.setdefault(session_id, SessionLog(source.path.name, session_id))
            follows_a_header = bool(session_id) and "messages" not in record.value
            current.lines.append(record.value)
            current.pointers.append(record.pointer)
        else:
            current.lines.append({"value": record.value})  # No reader knows this shape, so it is kept as text.
            current.pointers.append(record.pointer)
    return list(logs.values())


def without_repeats(lines: Iterable[Json]) -> list[Json]:
    """Two equal lines are one event if they have an id or a time. Otherwise it may really have happened twice."""
    distinct: dict[object, Json] = {}
    for position, line in enumerate(lines):
        is_identified = line.get("id") is not None or line.get("timestamp")
        distinct.setdefault(repr(line) if is_identified else position, line)
    return list(distinct.values())


def ends_on_an_open_call(trace: Trace) -> bool:
    """Whether a call of the last turn has no result. These programs record one even if the call is interrupted."""
    results = 0
    for step in reversed(outermost_steps(trace)):
        if step.branch or step.role == "event":
            continue
        if step.role != "tool":
            return len(step.calls) > results
        results += 1
    return False


def mark_as_running(trace: Trace) -> None:
    trace.status = "running"
    trace.gaps.append("The last call has no result: the session is still running, or was killed.")


def keep_unplaced(chat: Chat, record: Any, kind: Any = None) -> None:
    """Keep a record that its reader does not know as text, and say so."""
    name = one_line(words(kind), 60) or "unknown"
    chat.step("agent" if next(agent_turns(record), None) else "event", words(record), name=name)
    chat.trace.gaps.append(f"Records of the kind {name!r} could not be placed, and are kept as text.")
