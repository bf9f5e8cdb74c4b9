"""Writes docs/commands.md from the command line's own help.

Run `python scripts/command_reference.py` after changing a command. A test fails while the page is out of date.
"""

from pathlib import Path

import typer.main
from typer.core import TyperGroup

from traceqa.cli.commands import app

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
# A fixed width keeps the page the same whatever terminal it is generated in.
WIDTH = 120
INTRODUCTION = """# Commands

This page is what `--help` prints. `python scripts/command_reference.py` generates it, so do not edit it.
[Settings](settings.md) explains how to give an option in the environment or in traceqa.toml.
"""


def render() -> str:
    """The whole page, in Markdown."""
    root = typer.main.get_command(app)
    assert isinstance(root, TyperGroup)
    root_context = root.make_context("traceqa", [], resilient_parsing=True, terminal_width=WIDTH)
    sections = [INTRODUCTION, _fenced(root.get_help(root_context))]
    for name, command in root.commands.items():
        context = command.make_context(name, [], parent=root_context, resilient_parsing=True)
        sections.append(f"## traceqa {name}\n")
        sections.append(_fenced(command.get_help(context)))
    return "\n".join(sections)


def _fenced(text: str) -> str:
    return f"```text\n{text}\n```\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
