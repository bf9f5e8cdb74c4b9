"""The formats, in the order in which they are tried."""

from collections.abc import Iterator
from typing import Protocol

from traceqa.sources import (
    atif,
    claude_code,
    cua,
    harbor,
    hud,
    inspect_ai,
    messages,
    mini_swe_agent,
    otlp,
    swe_agent,
    terminal_bench,
)
from traceqa.sources.files import Input
from traceqa.trace import Trace


class Format(Protocol):
    """A module that reads one format."""

    NAME: str

    def recognises(self, source: Input) -> bool: ...

    def read(self, source: Input) -> Iterator[Trace]: ...


# The order matters. A cua-bench variant also looks like a Harbor trial, and most formats hold a message list.
FORMATS: tuple[Format, ...] = (
    cua,
    harbor,
    terminal_bench,
    inspect_ai,
    hud,
    atif,
    mini_swe_agent,
    swe_agent,
    otlp,
    claude_code,
    messages,
)
