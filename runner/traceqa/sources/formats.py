"""The formats, in the order in which they are tried."""

from collections.abc import Iterator
from typing import Protocol

from traceqa.sources import cua, hud, messages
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
    hud,
    messages,
)
