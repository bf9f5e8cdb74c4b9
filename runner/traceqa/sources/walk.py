"""Finding the traces under a path."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from traceqa.errors import SetupError, UnreadableError
from traceqa.settings import Settings
from traceqa.sources import atif, cua
from traceqa.sources.files import READ_ERRORS, Input, attempt, cause, unreadable
from traceqa.sources.finish import finish
from traceqa.sources.formats import FORMATS, Format
from traceqa.sources.loose import Json, mappings, pick
from traceqa.trace import Trace

STORE_MARKER = "traceqa.sqlite"
_STORE_PARTS = re.compile(r"workspaces|analyses|traceqa\.(sqlite.*|lock|setup)|.*\.live")
_ARCHIVE_SUFFIXES = {".gz", ".zst", ".bz2", ".xz", ".zip", ".tar", ".tgz"}
_TRACE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".traj", ".eval"}
_TOOLING = {".git", ".venv", "node_modules", "__pycache__", "__MACOSX", ".vscode", ".devcontainer"}
_TRACE_KEYS = ("messages", "traj", "trajectory", "tool_calls", "spans")


@dataclass
class Walk:
    """One pass over files and folders."""

    settings: Settings
    pass_over: Callable[[Path], None]
    is_due: Callable[[Path], bool] = lambda _: True  # A watch puts off what is unchanged, or still being written.
    parts: dict[Path, set[Path]] = field(default_factory=dict)  # The other files that each file's traces took in.

    def __post_init__(self) -> None:
        self._used = {part for parts in self.parts.values() for part in parts}
        wanted = self.settings.input_format
        self._forced = next((format for format in FORMATS if wanted and wanted.lower() == format.NAME), None)
        if wanted and not self._forced:
            names = ", ".join(format.NAME for format in FORMATS)
            raise SetupError(f"There is no format named {wanted!r}. The formats are: {names}.")

    def traces(self, path: Path, root: Path | None = None) -> Iterator[tuple[Path, Trace]]:
        """Each trace with the file or folder that holds it. `root` is the folder being scanned, if any."""
        name = "unknown"
        source = Input(path, self.settings.score)
        try:
            if not self._may_open(path, root) or (not source.is_dir and not self.is_due(path)):
                return
            format = self._recognise(source, named=root is None)
            if format is cua:
                yield from self._children(source, root or source.folder, cua.PARTS)
            if format and (not source.is_dir or self.is_due(path)):
                name = format.NAME
                for trace in format.read(source):
                    yield path, attempt(lambda: finish(trace), trace.id, name, path)  # noqa: B023
                if source.used and not source.is_dir:
                    self.parts[path] = source.used
                    self._used |= source.used
            elif not format and source.is_dir:
                yield from self._children(source, root or source.folder)
            elif not format:
                self.pass_over(path)
        except READ_ERRORS as error:
            yield path, unreadable(path.name, name, path, cause(error))

    def _may_open(self, path: Path, root: Path | None) -> bool:
        real = Path(os.path.realpath(path))
        if real in self._used:
            return False
        if root and not real.is_relative_to(root) and (path.suffix.lower() in _TRACE_SUFFIXES or real.is_dir()):
            raise UnreadableError("it is a link that leads out of the folder, so name its target as a source")
        if root and (not real.is_relative_to(root) or not (real.is_file() or real.is_dir())):
            self.pass_over(path)
            return False
        if not (real.is_file() or real.is_dir()):
            raise UnreadableError("it is not a regular file, so save it as one first")
        self._used.add(real)
        return True

    def _children(
        self, source: Input, root: Path, taken: re.Pattern[str] | None = None
    ) -> Iterator[tuple[Path, Trace]]:
        children = sorted(path for path in source.path.iterdir() if path.name not in _TOOLING)
        if taken:
            children = [path for path in children if not taken.fullmatch(path.name)]
        if (source.path / STORE_MARKER).exists():  # A store may have been put among the traces.
            children = [path for path in children if not _STORE_PARTS.fullmatch(path.name)]
        # A trace's own file comes before the folders and files that it may claim as its parts.
        parts = atif.parts_among(children)
        for child in sorted(children, key=lambda path: (path.is_dir(), path in parts)):
            yield from self.traces(child, root)

    def _recognise(self, source: Input, named: bool) -> Format | None:
        if source.is_dir:
            return next((format for format in self._candidates() if format.recognises(source)), None)
        suffix, inner = source.path.suffix.lower(), Path(source.path.stem).suffix.lower()
        if suffix in _ARCHIVE_SUFFIXES and (named or inner in _TRACE_SUFFIXES):
            raise UnreadableError("it is compressed, so unpack it first")
        if named and suffix in (".csv", ".tsv", ".xlsx", ".parquet"):
            raise UnreadableError("it is a table, so save it as JSON Lines with a trace on each line")
        expected = named or (suffix in _TRACE_SUFFIXES and not source.path.name.startswith("._"))
        if not expected and not source.start.startswith((b"{", b"[")):
            return None
        try:
            if source.start.startswith(b"version https://git-lfs"):
                raise UnreadableError("it is a Git LFS pointer, so run `git lfs pull`")
            if not source.start and source.path.stat().st_size < 4096:
                raise UnreadableError("it is empty")
            format = next((format for format in self._candidates() if format.recognises(source)), None)
            if format or (expected and self._forced):
                return format or self._forced
            if damage := source.damage:
                raise UnreadableError(damage)
        except READ_ERRORS:
            if expected:
                raise
            return None
        if named or (expected and _looks_like_a_trace(source.first)):
            names = ", ".join(format.NAME for format in FORMATS)
            raise UnreadableError(f"it is in none of the formats that traceqa reads ({names})")
        return None

    def _candidates(self) -> tuple[Format, ...]:
        return (self._forced,) if self._forced else FORMATS


def _looks_like_a_trace(record: Json) -> bool:
    """A translation file has "messages" too, but neither an id nor a reward. A task has no reply in it."""
    has_id = any(key in record for key in ("id", "trace_id", "task_id", "reward", "score"))
    speakers = (pick(item, "role", "from", "speaker") for value in record.values() for item in mappings(value))
    return (has_id and any(map(record.get, _TRACE_KEYS))) or any(name in ("assistant", "gpt") for name in speakers)
