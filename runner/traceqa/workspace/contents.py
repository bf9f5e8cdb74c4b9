"""A workspace's files, wherever they are kept."""

import io
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from traceqa.core.errors import WorkspaceLost


class Contents(Mapping[str, bytes]):
    """Each file's bytes, by its path in the workspace. Reading raises WorkspaceLost if they are not as prepared."""

    @property
    @abstractmethod
    def sizes(self) -> Mapping[str, int]:
        """Each file's size in bytes."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __contains__(self, name: object) -> bool:
        return name in self.sizes

    def text(self, name: str) -> str:
        """The file with every kind of line end as a line feed. A file that would be empty is never written."""
        return self.get(name, b"").decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")

    def lines(self, name: str, start: int = 0) -> Iterator[bytes]:
        """The file's lines with their ends, without the first `start` of them."""
        return islice(io.BytesIO(self[name]), start, None)

    def check(self) -> None:
        """Raises WorkspaceLost unless every file can be read."""

    def unpacked(self) -> AbstractContextManager[Path]:
        """The files in a folder, for a container. It may be gone after the block."""
        return self._written_under(None)

    @contextmanager
    def _written_under(self, parent: Path | None) -> Iterator[Path]:
        # The files must be readable by the sandbox's user, so it is the folder above them that keeps others out.
        with TemporaryDirectory(prefix="traceqa-", dir=parent) as private:
            write_files(Path(private, "files"), self)
            yield Path(private, "files")


class MemoryContents(Contents):
    """Files that are held in memory."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._sizes = {name: len(content) for name, content in files.items()}

    @property
    def sizes(self) -> Mapping[str, int]:
        return self._sizes

    def __getitem__(self, name: str) -> bytes:
        return self._files[name]


class FolderContents(Contents):
    """The plain files in a folder. Links are left out, because a folder from a store may have come from anywhere."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def sizes(self) -> Mapping[str, int]:
        return dict(sorted(_sizes_under(self.folder, prefix="")))

    def __getitem__(self, name: str) -> bytes:
        if not is_plain_path(name) or not os.path.isfile(self.folder / name):
            raise KeyError(name)
        return (self.folder / name).read_bytes()

    def unpacked(self) -> AbstractContextManager[Path]:
        return nullcontext(self.folder)


def _sizes_under(folder: Path, prefix: str) -> Iterator[tuple[str, int]]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from _sizes_under(Path(entry.path), f"{prefix}{entry.name}/")
        elif entry.is_file(follow_symlinks=False):
            yield prefix + entry.name, entry.stat().st_size


def is_plain_path(name: str) -> bool:
    """Whether the path stays within any folder that it is joined to."""
    parts = name.split("/")
    return parts[0] != "" and ".." not in parts and "\0" not in name


def lost(place: Path, problem: str) -> WorkspaceLost:
    return WorkspaceLost(f"The workspace {place} {problem}. A new run of its source prepares it again.")


def write_files(root: Path, files: Mapping[str, bytes]) -> None:
    """Sets every mode outright, because the sandbox's user must be able to read the files whatever the umask."""
    folders = {Path(folder) for folder in {os.path.dirname(name) for name in files}}
    ancestors = {ancestor for folder in folders for ancestor in folder.parents}
    for folder in sorted(folders | ancestors):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder).chmod(0o755)
    for name, content in files.items():
        with open(f"{root}/{name}", "wb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(content)
