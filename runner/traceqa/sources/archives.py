"""Unpacking an archive or a compressed file into a temporary folder, within limits, and packing one again.

Archives are hostile data.
"""

import bz2
import gzip
import lzma
import re
import shutil
import stat
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from traceqa.core.errors import UnreadableError

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import zipfile

__all__ = ["Allowance", "OverLimit", "Unpacked", "is_archive", "pack", "unpacked", "write_zip", "zipfile", "zstd"]

MAX_RATIO = 500
ANY_RATIO_BYTES = 64 << 20  # A small file may pack as well as it likes.
MAX_BYTES = 64 << 30
MAX_MEMBERS = 200_000
MAX_LAYERS = 6  # A .tar.gz is two.

_CHUNK_BYTES = 1 << 16
_ZIP = re.compile(rb"PK(?:\x03\x04|\x05\x06)")
_TAR = re.compile(rb".{257}ustar", re.S)
_COMPRESSIONS: dict[re.Pattern[bytes], Callable[..., Any]] = {
    re.compile(rb"\x1f\x8b"): gzip.open,
    re.compile(rb"\x28\xb5\x2f\xfd"): zstd.open,
    re.compile(rb"BZh[1-9]"): bz2.open,
    re.compile(rb"\xfd7zXZ"): lzma.open,
}
_SUFFIXES = re.compile(r"\.(zip|tar|gz|zstd?|bz2|xz|tgz|tbz2?|txz|tzst)$", re.I)
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError, EOFError, RuntimeError)
_TOO_LARGE = (
    f"it unpacks to more than the limit of {MAX_RATIO} times its size, or of {MAX_BYTES >> 30} GiB, so unpack it first"
)


class OverLimit(UnreadableError):
    """The archive may be a bomb. It is refused whole, with any archive that holds it."""


@dataclass
class Allowance:
    """What an archive, together with the archives within it, may still unpack to."""

    bytes_left: int
    members_left: int
    layers: int = 0

    @classmethod
    def for_file(cls, path: Path) -> "Allowance":
        return cls(min(MAX_BYTES, _most_bytes(path.stat().st_size)), MAX_MEMBERS)

    def take_bytes(self, size: int) -> None:
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise OverLimit(_TOO_LARGE)

    def take_member(self) -> None:
        self.members_left -= 1
        if self.members_left < 0:
            raise OverLimit(f"it holds more than the limit of {MAX_MEMBERS:,} files, so unpack it first")


@dataclass
class Unpacked:
    """The folder or the file that an archive holds."""

    path: Path
    refused: dict[str, str] = field(default_factory=dict)  # The members that were not written, and why.


@dataclass(frozen=True)
class _ArchiveMember:
    """One entry of a zip or tar file."""

    name: str
    size: int
    is_file: bool
    open: Callable[[], IO[bytes] | None]


def is_archive(path: Path) -> bool:
    start = _start(path)
    return any(signature.match(start) for signature in (_ZIP, _TAR, *_COMPRESSIONS))


@contextmanager
def unpacked(path: Path, allowance: Allowance) -> Iterator[Unpacked]:
    """One layer is taken off. The result and its folder are named like the original's, since ids come from names."""
    if allowance.layers >= MAX_LAYERS:
        raise OverLimit(f"it is packed more than the limit of {MAX_LAYERS} layers deep")
    allowance.layers += 1
    try:
        with tempfile.TemporaryDirectory(prefix="traceqa-") as temporary:
            folder = Path(temporary).resolve() / (path.resolve().parent.name or "archive")
            folder.mkdir()
            yield _unpack(path, folder / (_SUFFIXES.sub("", path.name).strip(".") or "archive"), allowance)
    finally:
        allowance.layers -= 1


def pack(content: Path, target: Path, like: Path) -> None:
    """The reverse of `unpacked`: put one layer on a folder or a file, of the same kind as another archive's."""
    start = _start(like)
    if _TAR.match(start):
        with tarfile.open(target, "w") as tar:
            for name, path in _files_in(content):
                tar.add(path, name)
    elif _ZIP.match(start):
        write_zip(content, target)
    else:
        with content.open("rb") as file, _opener(start)(target, "wb") as output:
            shutil.copyfileobj(file, output, _CHUNK_BYTES)


def write_zip(folder: Path, target: Path) -> None:
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, path in _files_in(folder):
            archive.write(path, name)


def _files_in(folder: Path) -> list[tuple[str, Path]]:
    return [(path.relative_to(folder).as_posix(), path) for path in sorted(folder.rglob("*")) if path.is_file()]


def _opener(start: bytes) -> Callable[..., Any]:
    return next(opener for signature, opener in _COMPRESSIONS.items() if signature.match(start))


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _most_bytes(packed_bytes: int) -> int:
    return max(ANY_RATIO_BYTES, MAX_RATIO * packed_bytes)


def _unpack(path: Path, target: Path, allowance: Allowance) -> Unpacked:
    start = _start(path)
    try:
        with path.open("rb") as file:
            if _TAR.match(start):
                with tarfile.open(fileobj=file, mode="r:") as tar:
                    return _extract(_tar_members(tar, file, allowance), target, allowance)
            if _ZIP.match(start):
                with zipfile.ZipFile(file) as archive:
                    return _extract(_zip_members(archive, file, allowance), target, allowance)
            _decompress(file, target, allowance)
            return Unpacked(target)
    except _DAMAGE as error:
        raise UnreadableError(f"it is damaged, cut short or locked with a password ({error})") from error


def _decompress(file: IO[bytes], target: Path, allowance: Allowance) -> None:
    start = file.read(8)
    file.seek(0)
    with _opener(start)(file) as stream, target.open("wb") as output:
        while chunk := stream.read(_CHUNK_BYTES):
            allowance.take_bytes(len(chunk))
            # Checking the ratio so far stops a large bomb at its start.
            if output.tell() > _most_bytes(file.tell()):
                raise OverLimit(_TOO_LARGE)
            output.write(chunk)


def _tar_members(tar: tarfile.TarFile, file: IO[bytes], allowance: Allowance) -> list[_ArchiveMember]:
    members = []
    for info in tar:
        allowance.take_member()
        if not info.isdir():
            members.append(_ArchiveMember(info.name, info.size, info.isfile(), partial(tar.extractfile, info)))
    # The library stops without a word at a damaged header, and at the end of the first of two joined archives.
    file.seek(tar.offset)
    rest = file.read(_CHUNK_BYTES)
    if not rest or rest.strip(b"\0") or file.read(_CHUNK_BYTES).strip(b"\0"):
        raise UnreadableError("it is cut short, or has other data after its last file")
    return members


def _zip_members(archive: zipfile.ZipFile, file: IO[bytes], allowance: Allowance) -> list[_ArchiveMember]:
    members = []
    for info in archive.infolist():
        allowance.take_member()
        if not info.is_dir():
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            members.append(_ArchiveMember(info.filename, info.file_size, not is_link, partial(archive.open, info)))
    # The library reads only the last of two joined archives, and ignores what follows it.
    starts_at_the_top = min((info.header_offset for info in archive.infolist()), default=0) == 0
    file.seek(-22 - len(archive.comment), 2)
    if not starts_at_the_top or file.read(4) != b"PK\x05\x06":
        raise UnreadableError("it has other data before or after its files")
    return members


def _extract(members: list[_ArchiveMember], folder: Path, allowance: Allowance) -> Unpacked:
    """Only regular files are written, so that no path can lead through a link."""
    allowance.take_bytes(sum(member.size for member in members))
    result = Unpacked(folder)
    folder.mkdir()
    for number, member in enumerate(members, 1):
        name = PurePosixPath(member.name.replace("\\", "/"))  # Some Windows programs write backslashes.
        if name.is_absolute() or ".." in name.parts or not name.parts:
            result.refused[member.name] = "its name leads out of the archive"
        elif not member.is_file:
            result.refused[member.name] = "it is a link or a device, and only the regular files of an archive are read"
        elif (folder / name).exists():  # An archive may hold a name twice, and neither copy may be lost.
            _write(member, _numbered(folder / name, number))
        else:
            _write(member, folder / name)
    return result


def _numbered(path: Path, number: int) -> Path:
    return path.with_stem(f"{path.stem}~{number}")


def _write(member: _ArchiveMember, path: Path) -> None:
    """Both libraries stop at the size that a member declares."""
    content = member.open()
    assert content is not None  # Only members that are no files have none.
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, path.open("xb") as output:
        shutil.copyfileobj(content, output, _CHUNK_BYTES)
