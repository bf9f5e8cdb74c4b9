"""Giving each trace its `Location` as a walk finds it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from traceqa.core.location import FileVersion, Location, Pointer
from traceqa.sources.file import File
from traceqa.sources.problems import READ_ERRORS

_Item = TypeVar("_Item")


class Locator:
    """Makes the locations within one file or folder. Create it before that is read, so that a later change shows."""

    def __init__(self, source: File, root: Path | None, trial_files: Iterable[str] = ()) -> None:
        """`root` is the folder that the user named, if any. `trial_files` are the names of a folder's own files."""
        path = source.folder if source.is_dir else source.folder / source.path.name
        self._root = root if root and root != path else path.parent
        self._base = Location(str(self._root), self._name(path), is_named=self._root != root)
        names = [f"{self._base.name}/{name}" for name in trial_files] if source.is_dir else [self._base.name]
        self._files = {name: FileVersion.of(f"{self._root}/{name}") for name in names}

    def of_trace(self, pieces: list[Pointer] | None, used: Iterable[Path], number: int, is_last: bool) -> Location:
        files = dict(self._files)
        for path in sorted(used):
            name = self._name(path)
            if name not in files:
                files[name] = FileVersion.of(path)
        if number == 0 and is_last and len(pieces or ()) > 1:
            pieces = None  # The whole file is this trace, so there is no need to list its lines.
        return replace(self._base, files=files, pieces=pieces, number=number, is_last=is_last)

    def of_member(self, inner: Location) -> Location:
        """The location of a trace within this archive."""
        return replace(self._base, files=self._files, inner=replace(inner, root=""))

    def of_unread_log(self, path: Path) -> Location:
        return Location(str(self._root), self._name(path), is_named=True)

    def _name(self, path: Path) -> str:
        return str(path).removeprefix(str(self._root).rstrip("/") + "/")


def marking_the_last(items: Iterable[_Item]) -> Iterator[tuple[_Item, bool]]:
    """Each item, and whether it is the last. None is the last if reading the rest fails."""
    held: list[_Item] = []
    try:
        for item in items:
            if held:
                yield held.pop(), False
            held.append(item)
    except READ_ERRORS:
        if held:
            yield held.pop(), False
        raise
    if held:
        yield held.pop(), True
