"""A TOML file of `[agents.NAME]` tables, as the web app exports it and `-a FILE.toml` reads it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from traceqa.core.errors import SetupError
from traceqa.core.settings import read_toml

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_ESCAPED_ON_ONE_LINE = re.compile(r'["\\\x00-\x1f\x7f]')
# Among several lines, a quote is escaped only where it could help to end the string.
_ESCAPED_ON_SEVERAL_LINES = re.compile(r'"(?="|\Z)|[\\\x00-\x08\x0b-\x1f\x7f]')


def read_agent_tables(path: Path) -> dict[str, Any]:
    """The file's tables, by the agent's name."""
    content = read_toml(path)
    tables = content.get("agents")
    if not tables or not isinstance(tables, dict):
        raise SetupError(f"{path} defines no agent. It needs a table such as [agents.NAME], with a prompt.")
    for key in content:
        if key != "agents":
            raise SetupError(f"{path} sets {key!r} outside any [agents.NAME] table. Move it there, or remove it.")
    return tables


def agent_file(name: str, table: Mapping[str, Any]) -> str:
    """The text of a file that defines this one agent."""
    lines = ["# Run it with `traceqa run SOURCE -a FILE.toml`, or copy it into traceqa.toml.", ""]
    lines.append(f"[agents.{_key(name)}]")
    lines += [f"{key} = {_value(value)}" for key, value in table.items() if key != "fields"]
    if table.get("fields"):
        lines += ["", f"[agents.{_key(name)}.fields]"]
        lines += [f"{_key(field)} = {_value(kind)}" for field, kind in table["fields"].items()]
    return "\n".join(lines) + "\n"


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else _value(name)


def _value(value: Any) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_value, value))}]"
    if "\n" in value:
        return f'"""\n{_ESCAPED_ON_SEVERAL_LINES.sub(_escape, value)}"""'
    return f'"{_ESCAPED_ON_ONE_LINE.sub(_escape, value)}"'


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character in '"\\':
        return f"\\{character}"
    return f"\\u{ord(character):04X}"
