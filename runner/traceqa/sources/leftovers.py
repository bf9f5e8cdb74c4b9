"""Holding a reader to its input: whatever an agent said or did there, and the trace lacks, is added to the trace."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import is_media, words
from traceqa.core.text import one_line
from traceqa.core.trace import Role, Step, Trace
from traceqa.sources.chat import Chat, is_message
from traceqa.sources.file import File
from traceqa.sources.records import BadLine, Record
from traceqa.sources.turns import AgentTurn, agent_turns, embedded_json, text_may_hold_a_turn

# A single word counts only under these keys. Elsewhere it is an id, a type or a model's name.
_SAYING_KEYS = {"content", "text", "message", "command", "cmd", "keystrokes", "code", "action", "arguments", "input"}
# What a turn holds beside the agent's own words: the answers to its calls, and the harness's notes.
_OTHER_KEYS = {
    *("observation", "result", "results", "output", "error"),
    *("usage", "metrics", "logprobs", "tools", "cwd", "note", "notes"),
    *("name", "function_name", "type", "role", "id", "model", "sessionId", "session_id"),
}
# Gemini CLI keeps the words of its own display beside each of its `toolCalls`.
_DISPLAY_KEYS = {"description", "displayName", "resultDisplay"}
_WORD = re.compile(r"[^\W\d_]{2}")
_CODE_FENCE = re.compile(r"```\w*")


class ShownText:
    """The lines that a trace shows to the analyst."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def _strings(self) -> set[str]:
        """The user's words are left out: a command that the user named may still be the agent's unrecorded action."""
        steps = [step for step in self._trace.steps if step.role not in ("user", "system")]
        return set(_strings_of([self._trace.evaluation, *map(_content, steps)]))

    @cached_property
    def _lines(self) -> set[str]:
        lines = set(_lines_of(self._strings))
        # Data that was kept as text has a path before each value.
        return lines | {line.partition(": ")[2] for line in lines}

    @cached_property
    def _texts(self) -> str:
        return "\n".join(step.text for step in self._trace.steps)

    def has_verbatim(self, text: str) -> bool:
        is_in_lines = self._lines.issuperset(_lines_of([text]))
        return is_in_lines or text.strip() in self._texts

    def lacks(self, value: Any) -> list[str]:
        """The lines of a value that are not shown."""
        # A reader usually keeps each string whole, and then the trace need not be split into lines.
        strings = [string for string in _strings_of(value) if string not in self._strings]
        return [line for line in _lines_of(strings) if line not in self._lines and _says_something(line)]

    def add(self, lines: Iterable[str]) -> None:
        self._lines.update(lines)


def unread_turns(trace: Trace, value: Any) -> list[AgentTurn]:
    """The turns in the input that the trace lacks. Of one that it has in part, only the rest is returned."""
    shown = ShownText(trace)
    unread = []
    for turn in agent_turns(value, is_known=shown.has_verbatim):
        said = list(_said(turn.value))
        lacking = shown.lacks(said)
        if not lacking:
            continue
        is_wholly_unread = len(lacking) == sum(1 for line in _lines_of(_strings_of(said)) if _says_something(line))
        shown.add(lacking)
        if is_wholly_unread and is_message(turn.value):
            unread.append(turn)
        else:
            unread.append(AgentTurn(turn.key, {"role": "assistant", "content": "\n".join(lacking)}))
    return unread


def add_unread_turns(trace: Trace, value: Any, file_name: str = "") -> None:
    """Call it once the reader is done with `value`."""
    turns = unread_turns(trace, value)
    first_new = len(trace.steps)
    for turn in turns:
        Chat(trace).add(turn.value)
    # A message may have keys that no dialect knows, which are lost a second time.
    for turn in unread_turns(trace, [turn.value for turn in turns]):
        trace.steps.append(Step("agent", "\n".join(_said(turn.value))))
    keys = ", ".join(dict.fromkeys(repr(turn.key) for turn in turns if turn.key))
    _mark_added(trace, first_new, file_name or (f"the key {keys}" if keys else "lines of another shape"))


def add_unread_steps(trace: Trace, log: Trace, file_name: str) -> None:
    """Add what another log of the same run holds and the trace lacks. A log that is all new is added whole."""
    shown = ShownText(trace)
    turns = [step for step in log.steps if step.role == "agent"]
    unread = {id(step) for step in turns if shown.lacks(_content(step))}
    first_new = len(trace.steps)
    with_new_calls = {id(step) for step in turns if shown.lacks([call.arguments for call in step.calls])}
    repeats_a_call = any(step.calls and id(step) not in with_new_calls for step in turns)
    if turns and len(unread) == len(turns) and not repeats_a_call:
        trace.steps += log.steps
    else:
        answers_a_new_call = False
        for step in log.steps:
            if step.role != "tool":
                answers_a_new_call = id(step) in with_new_calls
            if answers_a_new_call:
                trace.steps.append(step)
            elif id(step) in unread:
                trace.steps.append(replace(step, calls=[]))  # Only its words are new.
    _mark_added(trace, first_new, file_name)


def add_bad_lines(trace: Trace, source: File) -> None:
    """For a file whose lines make one trace. What is left of each damaged line is added after the last step."""
    for record in source.records():
        if isinstance(record.value, BadLine):
            add_bad_line(trace, record, source.path.name)


def add_bad_line(trace: Trace, record: Record, file_name: str) -> None:
    bad: BadLine = record.value
    where = f"{record.place} of {file_name}"
    if bad.is_binary and "\ufffd" in bad.text:
        raise UnreadableError(f"{where} is not text")
    trace.gaps.append(f"{where[0].upper()}{where[1:]} cannot be read: {bad.why}. What is left of it is kept as text.")
    salvaged = bad.salvaged() if "cut" in bad.why else None
    role: Role = "agent" if text_may_hold_a_turn(bad.text) else "event"
    trace.steps.append(Step(role, words(salvaged) or bad.text.strip(), name=f"(unreadable {record.place})"))


def _mark_added(trace: Trace, first_new: int, origin: str) -> None:
    added = trace.steps[first_new:]
    if not added:
        return
    origin = one_line(origin, 60)
    for step in added:
        if step.role == "agent":
            step.name = f"(from {origin})"
    trace.recorded = True
    trace.without_agent = False
    span = f"Step {first_new + 1} comes" if len(added) == 1 else f"Steps {first_new + 1} to {len(trace.steps)} come"
    trace.gaps.append(
        f"{span} from {origin}, outside the main record. The place in the run is not known, nor is the speaker certain."
    )


def _says_something(line: str) -> bool:
    return _WORD.search(line) is not None and not _CODE_FENCE.fullmatch(line)


def _content(step: Step) -> list[Any]:
    return [step.text, step.reasoning, *(call.arguments for call in step.calls)]


def _said(value: Any, key: str = "") -> Iterator[str]:
    """The texts of a turn that are the agent's own."""
    if isinstance(value, dict):
        for name, item in value.items():
            is_for_display = key == "toolcalls" and name in _DISPLAY_KEYS
            if name not in _OTHER_KEYS and not is_for_display:
                yield from _said(item, str(name).lower())
    elif isinstance(value, list):
        for item in value:
            yield from _said(item, key)
    elif isinstance(value, str) and (key in _SAYING_KEYS or " " in value) and not is_media(value):
        yield value


def _strings_of(value: Any) -> list[str]:
    """One writer keeps arguments as JSON text and another as data, so both are compared by their strings."""
    strings = []

    def visit(items: Iterable[Any]) -> None:
        for item in items:
            if isinstance(item, str) and item:
                inner = embedded_json(item)
                if inner is None:
                    strings.append(item)
                    continue
                item = inner
            if isinstance(item, dict):
                visit(item.values())
            elif isinstance(item, list):
                visit(item)

    visit([value])
    return strings


def _lines_of(strings: Iterable[str]) -> Iterator[str]:
    """Each line that is not blank, without the white space around it."""
    return filter(None, map(str.strip, "\n".join(strings).split("\n")))
