"""Runs inside the sandbox, and answers the host's requests on standard input and output.

A request is a line with a byte count, then that many bytes: a token, a deadline in seconds, the most bytes to
return, an operation and its arguments, separated by NUL. A reply is the line `TOKEN STATUS LENGTH`, then the output.

It starts once for every analysis, so it imports only modules that are written in C.
"""

import posix
import select
import sys
import time
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SIGKILL, SIGPIPE, SIGXFSZ = 9, 13, 25
FLOOD_BYTES = 64 << 20
MAX_ENTRIES = 500


class Output:
    """The head and the tail of a stream, with a count of what fell between."""

    def __init__(self, limit: int) -> None:
        self.head_limit, self.tail_limit = limit * 2 // 3, limit // 3
        self.head, self.tail = bytearray(), bytearray()
        self.total = 0

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        room = self.head_limit - len(self.head)
        self.head += chunk[:room]
        self.tail += chunk[room:]
        del self.tail[: -self.tail_limit]

    def value(self) -> bytes:
        cut = self.total - len(self.head) - len(self.tail)
        return bytes(self.head) + (b"\n[... %d bytes of output cut ...]\n" % cut if cut else b"") + self.tail


def kill_others() -> None:
    """Every other process of this user, in one call that neither setsid nor a fork bomb escapes."""
    try:  # noqa: SIM105 (contextlib is slow to import)
        posix.kill(-1, SIGKILL)
    except OSError:
        pass


def run(seconds: float, limit: int, *argv: str) -> tuple[str, bytes]:
    deadline, output, status = time.monotonic() + seconds, Output(limit), ""
    reader, writer = posix.pipe()
    streams = [(posix.POSIX_SPAWN_OPEN, 0, "/dev/null", posix.O_RDONLY, 0)]
    try:
        child = posix.posix_spawnp(
            argv[0],
            argv,
            posix.environ,
            file_actions=[*streams, (posix.POSIX_SPAWN_DUP2, writer, 1), (posix.POSIX_SPAWN_DUP2, writer, 2)],
            setsid=True,
            setsigdef=(SIGPIPE, SIGXFSZ),  # Python ignores these, and `yes | head` relies on the default.
        )
        posix.close(writer)
        writer, watched, pause = -1, [reader], 0.05
        # A background child may hold the pipe open, so the end of the output cannot be what we wait for.
        while not status:
            if select.select(watched, [], [], pause)[0]:
                output.add(chunk := posix.read(reader, 1 << 16))
                watched, pause = (watched, pause) if chunk else ([], 0.0005)
            elif not watched:
                pause = min(pause * 2, 0.05)
            ended, code = posix.waitpid(child, posix.WNOHANG)
            if ended:
                status = str(posix.waitstatus_to_exitcode(code))
            elif time.monotonic() > deadline or output.total > FLOOD_BYTES:
                status = "flood" if output.total > FLOOD_BYTES else "timeout"
                kill_others()
                posix.waitpid(child, 0)
        kill_others()
        while chunk := posix.read(reader, 1 << 16):
            output.add(chunk)
        return status, output.value()
    finally:
        for descriptor in {reader, writer} - {-1}:
            posix.close(descriptor)


def is_kind(path: str, kind: int) -> bool:
    return posix.stat(path).st_mode >> 12 == kind


def regular(path: str) -> str:
    if not is_kind(path, 0o10):  # Opening a pipe or a device could block for ever.
        raise OSError(0, "Is a directory" if is_kind(path, 0o04) else "Not a regular file")
    return path


def read(seconds: float, limit: int, path: str, offset: str, count: str, column: str) -> tuple[str, bytes]:
    """Numbered lines, and where to go on if there are more."""
    first, skip, shown = int(offset), int(column) - 1, bytearray()
    number = 0
    with open(regular(path), "rb") as file:
        for number, line in enumerate(file, 1):
            if number < first:
                continue
            line = line.rstrip(b"\n")[skip:]
            if number >= first + int(count) or (shown and len(shown) + len(line) > limit):
                last = number + sum(1 for _ in file)
                return "0", bytes(shown) + b"[... cut: the file has %d lines, go on with offset=%d ...]" % (
                    last,
                    number,
                )
            if len(line) > limit:
                notice = b"\n[... cut: this line has %d more bytes, go on with offset=%d and column=%d ...]"
                return "0", b"%d\t" % number + line[:limit] + notice % (len(line) - limit, number, skip + limit + 1)
            shown += b"%d\t%s\n" % (number, line)
            skip = 0
    return "0", bytes(shown) or b"(nothing there: the file has %d lines)" % number


def fetch(seconds: float, limit: int, path: str) -> tuple[str, bytes]:
    with open(regular(path), "rb") as file:
        content = file.read(limit + 1)
    return ("0", content) if len(content) <= limit else ("1", b"The file is over %d bytes." % limit)


def listing(seconds: float, limit: int, path: str) -> tuple[str, bytes]:
    entries = sorted(posix.scandir(path), key=lambda entry: entry.name)
    lines = [
        f"{entry.name}/" if entry.is_dir() else f"{entry.name}  ({entry.stat(follow_symlinks=False).st_size} bytes)"
        for entry in entries[:MAX_ENTRIES]
    ]
    if len(entries) > MAX_ENTRIES:
        lines.append(f"[... cut: {len(entries) - MAX_ENTRIES} more entries, up to {entries[-1].name} ...]")
    output = Output(limit)
    output.add("\n".join(lines).encode(errors="replace"))
    return "0", output.value()


def survey(seconds: float, limit: int, path: str) -> tuple[str, bytes]:
    """How many files a tree has, how many bytes, and a checksum of their names and contents."""
    root = path.encode() + b"/"
    files, size, checksum, folders = 0, 0, 0, [root]
    while folders:
        for entry in posix.scandir(folders.pop()):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
                continue
            files += 1
            if entry.is_file(follow_symlinks=False):
                of_file = zlib.crc32(entry.path.removeprefix(root))
                with open(entry.path, "rb", buffering=0) as file:
                    while chunk := file.read(1 << 16):
                        size += len(chunk)
                        of_file = zlib.crc32(chunk, of_file)
                checksum += of_file
    return "0", b"%d %d %d" % (files, size, checksum)


def main() -> None:
    kill_others()  # Whatever a broken stream left behind.
    operations: dict[str, Callable[..., tuple[str, bytes]]]
    operations = {"run": run, "read": read, "fetch": fetch, "list": listing, "survey": survey}
    while length := sys.stdin.buffer.readline():
        token, seconds, limit, name, *arguments = sys.stdin.buffer.read(int(length)).decode().split("\0")
        try:
            status, output = operations[name](float(seconds), int(limit), *arguments)
        except OSError as error:
            status, output = "1", f"{arguments[0]}: {error.strerror}".encode()
        sys.stdout.buffer.write(f"{token} {status} {len(output)}\n".encode() + output)
        sys.stdout.buffer.flush()
