"""Codex CLI's rollout files, and the output of `codex exec --json`."""

from collections.abc import Iterator

from traceqa.core.jsonutil import Json, dig, label
from traceqa.core.trace import Trace
from traceqa.sources.chat import Chat
from traceqa.sources.file import File
from traceqa.sources.reader import Reader
from traceqa.sources.readers.codex.exec_output import ExecOutput, is_exec_line
from traceqa.sources.readers.codex.rollout import CodexRollout, is_old_header, is_rollout_line
from traceqa.sources.sessions import session_logs, without_repeats

NAME = "codex"


def recognises(source: File) -> bool:
    return is_rollout_line(source.first) or is_exec_line(source.first)


def recognises_old_rollout(source: File) -> bool:
    """Its other lines are bare Responses items, so only the first tells it from a list of messages."""
    return source.start.startswith(b"{") and b'"instructions"' in source.start[:300] and is_old_header(source.first)


def read(source: File) -> Iterator[Trace]:
    for log in session_logs(source, _session_id):
        lines = without_repeats(log.lines)
        trace = Trace(log.id or source.name, NAME, raw=lines, pieces=log.pointers)
        chat = Chat(trace, source)
        rollout = CodexRollout(chat, lines)
        output = ExecOutput(chat)
        for line in lines:
            if is_exec_line(line) or line.get("type") == "error":
                output.add(line)
            else:
                rollout.add(line)
        log.add_damage_to(trace)
        yield trace


READER = Reader(NAME, "line", recognises, read, own_keys=("payload", "item"))
OLD_ROLLOUT_READER = Reader(NAME, "file", recognises_old_rollout, read)


def _session_id(line: Json) -> str | None:
    if line.get("type") == "session_meta":
        return label(dig(line, "payload", "id"))
    if line.get("type") == "thread.started":
        return label(line.get("thread_id"))
    return label(line["id"]) if is_old_header(line) else None
