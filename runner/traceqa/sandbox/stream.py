"""The connection to the server in a container: one `docker exec` that stays open for all commands.

Everything that comes back is untrusted, including its framing. sandbox_image/serve.py describes the format.
"""

import re
import secrets
import selectors
import struct
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import docker

from traceqa.core.errors import interrupted
from traceqa.sandbox.container import COMMAND_USER

_SERVER = ["python3", "-IS", "-c", "import sys; sys.path.append('/opt/traceqa'); import serve; serve.main()"]
_GRACE_SECONDS = 5  # The server enforces a command's time limit. The host waits this much longer.
_POLL_SECONDS = 0.25  # How often a wait looks whether the run was stopped.
_NOTICE_BYTES = 4096  # Room beyond the limit, for the server's notices of what it cut.
_MAX_HEADER_BYTES = 100
_REPLY_HEADER = re.compile(rb"(?P<token>[0-9a-f]+) (?P<status>-?\d{1,3}|timeout|flood) (?P<length>\d{1,9})\n")
_FRAME_HEADER = struct.Struct(">4xI")  # The engine's framing: a stream number, three bytes of padding and a length.


class BrokenStream(Exception):
    """The stream cannot be used again. The container may still be running."""


@dataclass(frozen=True)
class ServerReply:
    """The server's answer to one request."""

    status: str  # An exit code, "timeout" or "flood".
    output: bytes


class Stream:
    """Sends requests to a container's server, one at a time."""

    def __init__(
        self,
        api: docker.APIClient,
        container: str,
        stop: threading.Event,
        server: list[str] = _SERVER,
        user: str = COMMAND_USER,
    ) -> None:
        created = api.exec_create(container, server, stdin=True, stderr=False, user=user)
        # The server says nothing until it is asked, so docker-py cannot lose early output with the HTTP headers.
        self._connection: Any = api.exec_start(created["Id"], socket=True)
        self._socket = socket_of(self._connection)
        self._stop = stop
        self._frames = bytearray()  # Received, and still in the engine's framing.
        self._output = bytearray()  # What the server wrote, and no reply has used yet.

    def close(self) -> None:
        self._connection._response.close()
        self._socket.close()

    def has_ended(self) -> bool:
        """Between requests a server says nothing, so a socket that can be read has been closed."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return bool(selector.select(timeout=0))

    def request(self, words: Sequence[str], seconds: float, max_bytes: int) -> ServerReply:
        """`words` are an operation and its arguments."""
        token = secrets.token_hex(8)  # The reply repeats it, so a command's output cannot pass for a reply.
        message = "\0".join([token, str(seconds), str(max_bytes), *words]).encode(errors="replace")
        deadline = time.monotonic() + seconds + _GRACE_SECONDS
        try:
            self._socket.settimeout(_GRACE_SECONDS)
            self._socket.sendall(b"%d\n%s" % (len(message), message))
            self._socket.settimeout(_POLL_SECONDS)
            return self._read_reply(token, max_bytes, deadline)
        except OSError as error:
            raise BrokenStream("the connection was lost") from error

    def _read_reply(self, token: str, max_bytes: int, deadline: float) -> ServerReply:
        while b"\n" not in self._output and len(self._output) < _MAX_HEADER_BYTES:
            self._receive(deadline)
        header = _REPLY_HEADER.match(bytes(self._output[:_MAX_HEADER_BYTES]))
        if not header or header["token"] != token.encode() or int(header["length"]) > max_bytes + _NOTICE_BYTES:
            raise BrokenStream("its reply was garbled")
        end = header.end() + int(header["length"])
        while len(self._output) < end:
            self._receive(deadline)
        output = bytes(self._output[header.end() : end])
        del self._output[:end]
        return ServerReply(header["status"].decode(), output)

    def _receive(self, deadline: float) -> None:
        if self._stop.is_set():
            raise interrupted()
        if time.monotonic() > deadline:
            raise BrokenStream("it did not answer in time")
        try:
            chunk = self._socket.recv(1 << 16)
        except TimeoutError:
            return
        if not chunk:
            raise BrokenStream("the command's supervisor was killed")
        self._frames += chunk
        self._unpack_whole_frames()

    def _unpack_whole_frames(self) -> None:
        while len(self._frames) >= _FRAME_HEADER.size:
            (length,) = _FRAME_HEADER.unpack_from(self._frames)
            end = _FRAME_HEADER.size + length
            if len(self._frames) < end:
                return
            self._output += self._frames[_FRAME_HEADER.size : end]
            del self._frames[:end]


def socket_of(connection: Any) -> Any:
    """docker-py returns a socket for some transports, and a file object around one for others."""
    return getattr(connection, "_sock", connection)
