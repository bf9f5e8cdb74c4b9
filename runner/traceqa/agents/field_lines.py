"""A verdict's fields as the web app's form holds them, one on each line."""

import re
from collections.abc import Mapping

from traceqa.core.errors import SetupError


def parse_field_lines(text: str) -> dict[str, str | list[str]]:
    """Each line is `name: type`, or `name: one | two` for a choice. With no type, the field is text."""
    fields: dict[str, str | list[str]] = {}
    for line in text.splitlines():
        if not line.strip():
            continue
        name, _, kind = line.partition(":")
        name = name.strip()
        if name in fields:
            raise SetupError(f"The field {name!r} is there twice.")
        choices = [choice.strip() for choice in re.split("[|,]", kind)]
        if len(choices) > 1:
            fields[name] = choices
        else:
            fields[name] = kind.strip() or "str"
    return fields


def field_lines(fields: Mapping[str, str | list[str]]) -> str:
    lines = []
    for name, kind in fields.items():
        written = kind if isinstance(kind, str) else " | ".join(kind)
        lines.append(f"{name}: {written}")
    return "\n".join(lines)
