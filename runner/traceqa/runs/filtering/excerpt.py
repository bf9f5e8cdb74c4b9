"""Cutting a JSON document down to some of its values. Those, and the layout around them, stay as they were written."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from traceqa.core.location import Pointer
from traceqa.runs.filtering.shared_fields import WHOLE, NewValue, Selection, with_shared_fields

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")


@dataclass(frozen=True)
class _JsonMember:
    """An item of a list, or a key with its value, and where it stands in the text."""

    key: int | str
    value: Any  # Only an object's values are held.
    start: int
    value_start: int
    end: int


def selection_of(paths: Iterable[Pointer]) -> Selection:
    selection: Selection = {}
    for *holders, last in paths:
        inner = selection
        for key in holders:
            below = inner.setdefault(key, {})
            inner = below if isinstance(below, dict) else {}
        inner[last] = WHOLE
    return selection


def excerpt(text: str, selection: Selection, formats: Collection[str]) -> str:
    """`formats` are those of the selected traces, and decide which other fields they need."""
    start = len(text) - len(text.lstrip())
    end = len(text.rstrip())
    return text[:start] + _cut(text, start, end, selection, formats) + text[end:]


def _cut(text: str, start: int, end: int, selection: Selection, formats: Collection[str]) -> str:
    members = list(_members(text, start))
    # Of a key that is there twice, only the last was read.
    by_key = {member.key: member for member in members}
    if text[start] == "{":
        selection = with_shared_fields({key: member.value for key, member in by_key.items()}, selection, formats)
    parts = []
    for key, member in by_key.items():
        wanted = selection.get(key)
        label = text[member.start : member.value_start]
        if isinstance(wanted, dict):
            parts.append(label + _cut(text, member.value_start, member.end, wanted, formats))
        elif isinstance(wanted, NewValue):
            parts.append(label + json.dumps(wanted.value))
        elif wanted is WHOLE:
            parts.append(text[member.start : member.end])
    for key, wanted in selection.items():
        if isinstance(wanted, NewValue) and key not in by_key:
            parts.append(f"{json.dumps(key)}: {json.dumps(wanted.value)}")
    separator = text[members[0].end : members[1].start] if members[1:] else ", "
    return text[start : members[0].start] + separator.join(parts) + text[members[-1].end : end]


def _members(text: str, opening: int) -> Iterator[_JsonMember]:
    """Those of a valid list or object that is not empty."""
    is_object = text[opening] == "{"
    index = 0
    position = opening
    while text[position] not in "]}":
        start = _after_space(text, position + 1)
        if is_object:
            key, key_end = _DECODER.raw_decode(text, start)
            value_start = _after_space(text, _after_space(text, key_end) + 1)
            value, end = _DECODER.raw_decode(text, value_start)
            yield _JsonMember(key, value, start, value_start, end)
        else:
            _, end = _DECODER.raw_decode(text, start)
            yield _JsonMember(index, None, start, start, end)
        index += 1
        position = _after_space(text, end)


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position
