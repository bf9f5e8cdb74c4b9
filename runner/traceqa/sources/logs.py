"""A run's further logs. Most repeat the main record, but one may hold steps that no other has."""

from pathlib import Path

from traceqa.core.errors import UnreadableError
from traceqa.core.trace import Step, Trace
from traceqa.sources import archives, triage
from traceqa.sources.documents import Documents
from traceqa.sources.file import File
from traceqa.sources.leftovers import ShownText, add_unread_steps, add_unread_turns
from traceqa.sources.records import BadLine
from traceqa.sources.registry import readers_for
from traceqa.sources.turns import text_may_hold_a_turn


def add_log(trace: Trace, log: File, is_taken_in: bool, allowance: archives.Allowance | None = None) -> None:
    """Add to the trace what only this log holds. `is_taken_in` says that the trace's reader has read it already."""
    if triage.is_packed_data(log.path):
        _add_packed_logs(trace, log.path, allowance or archives.Allowance.for_file(log.path))
    elif triage.holds_json(log, is_expected=False):
        _add_plain_log(trace, log, is_taken_in)


def _add_packed_logs(trace: Trace, path: Path, allowance: archives.Allowance) -> None:
    with archives.unpacked(path, allowance) as content:
        for name, why in content.refused.items():
            raise UnreadableError(f"of its member {name}, {why}")
        for member in [content.path, *sorted(content.path.glob("**/*"))]:
            if member.is_file():
                add_log(trace, File(member), is_taken_in=False, allowance=allowance)


def _add_plain_log(trace: Trace, log: File, is_taken_in: bool) -> None:
    name = log.path.name
    readers = [reader for reader in readers_for(None) if reader.unit in ("document", "line")]
    is_all_placed = False
    if not is_taken_in:
        logged = [reading.trace for reading in Documents(log, readers, name, is_a_log=True)]
        for other in logged:
            add_unread_steps(trace, other, name)
        is_all_placed = bool(logged) and all(other.was_read for other in logged)
    if is_all_placed:
        return
    values = []
    texts = []
    for record in log.records():
        if not isinstance(record.value, BadLine):
            values.append(record.value)
            continue
        salvaged = record.value.salvaged() if "cut" in record.value.why else None
        if salvaged:
            values.append(salvaged)
        elif record.value.is_binary:
            raise UnreadableError(f"{record.place} is not UTF-8 text, so save the file as plain UTF-8")
        else:
            texts.append(record.value.text)
    add_unread_turns(trace, values, name)
    _add_unread_text(trace, "".join(texts), name)


def _add_unread_text(trace: Trace, text: str, name: str) -> None:
    if text_may_hold_a_turn(text):
        lines = ShownText(trace).lacks(text)
        if lines:
            trace.steps.append(Step("event", "\n".join(lines), name=name))
            trace.gaps.append(f"Step {len(trace.steps)} holds the lines of {name} that no reader could place.")
