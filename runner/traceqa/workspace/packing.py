"""The packed file, in which a store keeps a workspace.

The workspace's record and its files are joined into one stream, so that a text that several files hold is stored once.
The stream is cut into blocks, so that a file can be read without the rest. The packed file holds each block as a
Zstandard frame with a checksum, then the index as one more frame, and then a footer with the size of that frame.
"""

import fcntl
import io
import os
import secrets
import shutil
import struct
import sys
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydantic import BaseModel, NonNegativeInt

from traceqa.workspace.contents import Contents, is_plain_path, lost

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_BLOCK_BYTES = 1 << 20
_MOST_INDEX_BYTES = 1 << 28
_FOOTER = struct.Struct("<Q8s")
_FORMAT = b"traceqa1"
_SCRATCH_FOLDER = ".scratch"
# A long search finds the earlier copy of a text. The plain levels that do as well take twice as long.
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.strategy: zstd.Strategy.lazy,
    zstd.CompressionParameter.search_log: 6,
    zstd.CompressionParameter.hash_log: 17,
    zstd.CompressionParameter.min_match: 6,
    zstd.CompressionParameter.checksum_flag: 1,
}
_MARK = b"\xff"  # No UTF-8 text holds this byte.
_BACKSLASH = ord("\\")
_AS_IT_IS = b"="
_UNESCAPED = b"n"


class _Extent(NamedTuple):
    """Where a file is in the stream, or where a block's frame is in the packed file."""

    start: NonNegativeInt
    size: NonNegativeInt
    lines_before: NonNegativeInt  # The line feeds in the stream up to here, by which a line's block is found.


class _PackedVersion(NamedTuple):
    """Changes when a packed file does."""

    inode: int
    size: int
    changed_ns: int


class _Index(BaseModel):
    """What a packed file holds. The stream starts with the record."""

    record_size: NonNegativeInt
    files: dict[str, _Extent]
    blocks: list[_Extent]


def pack(record: bytes, files: Mapping[str, bytes], output: BinaryIO) -> None:
    """Write a packed file, with only one of the files in memory at a time."""
    writer = _BlockWriter(output)
    writer.add(record)
    extents = {name: writer.add(content) for name, content in files.items()}
    writer.write_block()
    index = _Index.model_construct(record_size=len(record), files=extents, blocks=writer.blocks)
    frame = zstd.compress(index.model_dump_json().encode(), options=_COMPRESSION)
    output.write(frame + _FOOTER.pack(len(frame), _FORMAT))


class _BlockWriter:
    """Cuts the stream into blocks, and writes each as it fills."""

    def __init__(self, output: BinaryIO) -> None:
        self.blocks: list[_Extent] = []
        self._output = output
        self._pending = bytearray()
        self._stream_bytes = 0
        self._stream_lines = 0
        self._written_bytes = 0
        self._written_lines = 0

    def add(self, content: bytes) -> _Extent:
        extent = _Extent(self._stream_bytes, len(content), self._stream_lines)
        self._stream_bytes += len(content)
        self._stream_lines += content.count(b"\n")
        self._pending += content
        while len(self._pending) > _BLOCK_BYTES:
            self.write_block()
        return extent

    def write_block(self) -> None:
        block = bytes(self._pending[:_BLOCK_BYTES])
        del self._pending[:_BLOCK_BYTES]
        frame = zstd.compress(_unescaped(block), options=_COMPRESSION)
        self._output.write(frame)
        self.blocks.append(_Extent(self._written_bytes, len(frame), self._written_lines))
        self._written_bytes += len(frame)
        self._written_lines += block.count(b"\n")


def _unescaped(block: bytes) -> bytes:
    """The block with JSON's `\\n` as a line feed, between two marks for each line that had one.

    A text in trajectory.json then matches its copy under steps/, which makes the packed file a third smaller.
    """
    if _MARK in block:
        return _AS_IT_IS + block
    lines = block.split(b"\n")
    for number, line in enumerate(lines):
        if _BACKSLASH in line:
            lines[number] = _MARK + line.replace(b"\\n", b"\n") + _MARK
    return _UNESCAPED + b"\n".join(lines)


def _escaped_again(content: bytes) -> bytes:
    """The block that `_unescaped` was given."""
    if content.startswith(_AS_IT_IS):
        return content[1:]
    parts = content[1:].split(_MARK)
    parts[1::2] = [marked.replace(b"\n", b"\\n") for marked in parts[1::2]]
    return b"".join(parts)


class PackedContents(Contents):
    """The files in a packed file. A store may have come from anywhere, so nothing in that file is trusted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._version = _version_of(path)
        self._index = _cached_index(path, self._version)
        self._sizes = {name: extent.size for name, extent in self._index.files.items()}

    @property
    def sizes(self) -> Mapping[str, int]:
        return self._sizes

    def __getitem__(self, name: str) -> bytes:
        extent = self._index.files[name]
        return b"".join(self._pieces(extent.start, extent.start + extent.size))

    def record(self) -> bytes:
        """What the host knows about the workspace. The sandbox does not see it."""
        return b"".join(self._pieces(0, self._index.record_size))

    def lines(self, name: str, start: int = 0) -> Iterator[bytes]:
        """Only the blocks that hold the wanted lines are read."""
        extent = self._index.files[name]
        wanted = extent.lines_before + start
        block = bisect_left(self._index.blocks, wanted, key=lambda block: block.lines_before) - 1
        position = extent.start
        if block * _BLOCK_BYTES > position:
            position = block * _BLOCK_BYTES
            start = wanted - self._index.blocks[block].lines_before
        return islice(_lines_of(self._pieces(position, extent.start + extent.size)), start, None)

    def check(self) -> None:
        for block in self._index.blocks:
            _read_block(self.path, block)

    @contextmanager
    def unpacked(self) -> Iterator[Path]:
        """The folder is beside the packed file, so an engine that can mount the store can mount it too."""
        with _scratch(self.path.parent) as scratch, self._written_under(scratch) as folder:
            yield folder

    def _pieces(self, start: int, stop: int) -> Iterator[bytes]:
        """That part of the stream, a block at a time."""
        while start < stop:
            number, offset = divmod(start, _BLOCK_BYTES)
            piece = _cached_block(self.path, self._index.blocks[number], self._version)[offset : offset + stop - start]
            if not piece:
                raise lost(self.path, "is damaged")
            yield piece
            start += len(piece)


def _lines_of(pieces: Iterator[bytes]) -> Iterator[bytes]:
    parts = []
    for piece in pieces:
        for part in io.BytesIO(piece):
            parts.append(part)
            if part.endswith(b"\n"):
                yield b"".join(parts)
                parts = []
    if parts:
        yield b"".join(parts)


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    if not path.is_file():
        raise lost(path, "is missing")
    try:
        with path.open("rb") as file:
            yield file
    except (FileNotFoundError, PermissionError) as error:
        raise lost(path, f"cannot be read: {error.strerror}") from error
    except (ValueError, zstd.ZstdError) as error:
        raise lost(path, "is damaged") from error


def _version_of(path: Path) -> _PackedVersion:
    with _reading(path) as file:
        status = os.fstat(file.fileno())
    return _PackedVersion(status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(8)
def _cached_index(path: Path, version: _PackedVersion) -> _Index:
    """A workspace is opened several times in a row, as for each picture on a page."""
    with _reading(path) as file:
        index_end = version.size - _FOOTER.size
        if index_end < 0:
            raise ValueError("It has no footer.")
        file.seek(index_end)
        index_size, file_format = _FOOTER.unpack(file.read(_FOOTER.size))
        if file_format != _FORMAT or index_size > index_end:
            raise ValueError("Its footer is wrong.")
        file.seek(index_end - index_size)
        index = _Index.model_validate_json(_decompressed(file.read(index_size), _MOST_INDEX_BYTES))
        _check_index(index, blocks_end=index_end - index_size)
        return index


def _check_index(index: _Index, blocks_end: int) -> None:
    if any(block.start + block.size > blocks_end for block in index.blocks):
        raise ValueError("A block is outside the packed file.")
    position = index.record_size
    for name, extent in index.files.items():
        if not is_plain_path(name) or extent.start != position:
            raise ValueError("A file is out of place.")
        position += extent.size
    if position > len(index.blocks) * _BLOCK_BYTES:
        raise ValueError("A file is outside the stream.")


def _read_block(path: Path, block: _Extent) -> bytes:
    with _reading(path) as file:
        file.seek(block.start)
        return _decompressed(file.read(block.size), 3 * _BLOCK_BYTES)  # The marks make it longer.


@lru_cache(8)
def _cached_block(path: Path, block: _Extent, version: _PackedVersion) -> bytes:
    """Most reads are of a small file beside the last one. One cache serves all workspaces, so memory stays flat."""
    return _escaped_again(_read_block(path, block))[:_BLOCK_BYTES]


def _decompressed(frame: bytes, most_bytes: int) -> bytes:
    decompressor = zstd.ZstdDecompressor()
    content = decompressor.decompress(frame, most_bytes + 1)
    if not decompressor.eof or len(content) > most_bytes:
        raise ValueError("A frame is cut short or too large.")
    return content


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write. It takes the place of `path` when the block ends, so that no reader sees a part of it."""
    with _scratch(path.parent) as scratch:
        draft = scratch / secrets.token_hex(8)
        try:
            with draft.open("wb") as output:
                yield output
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """The folder for drafts and unpacked files. Its users share a lock, which ends with their processes."""
    parent.mkdir(mode=0o700, exist_ok=True)
    with _locked(parent, fcntl.LOCK_SH):
        scratch = parent / _SCRATCH_FOLDER
        if scratch.is_symlink():
            scratch.unlink(missing_ok=True)
        scratch.mkdir(exist_ok=True)
        yield scratch


def remove_scratch(parent: Path) -> None:
    """Remove what killed processes left beside the packed files in this folder, unless a live one is at work there."""
    with suppress(OSError), _locked(parent, fcntl.LOCK_EX | fcntl.LOCK_NB):
        shutil.rmtree(parent / _SCRATCH_FOLDER)


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)
