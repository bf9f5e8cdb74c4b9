"""Where a trace's bytes are. A run records this, so that `filter` can copy them without reading the trace again."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

# A record's first byte and the byte after its last, and then the keys and indexes that lead to a value within it.
# In a table the first two count rows instead, and in an Inspect archive they count members.
Pointer = tuple[int | str, ...]


class FileVersion(NamedTuple):
    """A file as it was when it was read."""

    size: int
    stamp: str  # Its inode and its times. Any write changes them, but so do copying and touching.
    digest: str | None = None  # A run adds it, unless the file has changed again by then.

    @classmethod
    def of(cls, path: str | Path) -> "FileVersion":
        try:
            status = os.stat(path)
        except OSError:
            return cls(-1, "")
        return cls(status.st_size, f"{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}")


@dataclass(frozen=True)
class Location:
    """The file or folder that holds a trace, and which part of it the trace is."""

    root: str  # The absolute path of the folder in which the names below start.
    name: str
    is_named: bool = False  # Whether the user's source is this file or folder. Otherwise it is the root.
    files: dict[str, FileVersion] = field(default_factory=dict)  # All that it needs, such as its subagents' files.
    pieces: list[Pointer] | None = None  # None if it cannot be separated from any other traces there.
    number: int = 0  # How many traces come before it there.
    is_last: bool = False
    inner: "Location | None" = None  # If the file is an archive, the location among what it unpacks to.

    @property
    def path(self) -> str:
        return self.path_of(self.name)

    def path_of(self, name: str) -> str:
        return os.path.join(self.root, name)

    @property
    def texts(self) -> list[str]:
        """The paths and keys in it, any of which may hold a secret."""
        keys = {key for piece in self.pieces or () for key in piece if isinstance(key, str)}
        return [self.path, *self.files, *keys, *(self.inner.texts if self.inner else ())]

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Location":
        files = {name: FileVersion(*version) for name, version in fields["files"].items()}
        pieces = fields["pieces"] and [tuple(piece) for piece in fields["pieces"]]
        inner = fields["inner"] and cls.from_fields(fields["inner"])
        return cls(
            fields["root"],
            fields["name"],
            fields["is_named"],
            files,
            pieces,
            fields["number"],
            fields["is_last"],
            inner,
        )
