"""Reaching an engine at ssh://, as Docker's own command does: `ssh HOST docker system dial-stdio`.

docker-py's two ways both need paramiko, and neither gives a socket that can time out or be shut down.
"""

import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.parse import unquote, urlsplit

from docker.transport import UnixHTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

_LOGINS_AT_ONCE = threading.Semaphore(4)  # By default, sshd starts to drop connections when ten are logging in.
_EXIT_SECONDS = 1


class SshError(OSError):
    """The engine could not be reached through ssh. Its text says why."""


class SshAdapter(UnixHTTPAdapter):
    """Sends a client's requests through the user's `ssh`, with its keys, its agent and its configuration."""

    def __init__(self, url: str, timeout: int) -> None:
        super().__init__("", timeout)
        self._pool = _Pool("localhost", timeout=timeout, command=ssh_command(url), login_seconds=timeout)

    def get_connection(self, url: str | bytes, proxies: Any = None) -> Any:
        return self._pool

    def close(self) -> None:
        self._pool.close()


def ssh_command(url: str) -> list[str]:
    try:
        address = urlsplit(url)
        port = address.port
    except ValueError:
        address = None
    if not address or not address.hostname or address.password or not _is_plain_path(address.path):
        raise SshError("the address must be like ssh://USER@HOST:PORT, with no password")
    # Many connections are made, on many threads, so none of them may ask a question on the terminal.
    command = ["ssh", "-T", "-o", "BatchMode=yes"]
    if address.username:
        command += ["-l", unquote(address.username)]
    if port:
        command += ["-p", str(port)]
    command += ["--", address.hostname, "docker"]
    if address.path.strip("/"):
        command.append(f"--host=unix://{address.path}")
    return [*command, "system", "dial-stdio"]


def _is_plain_path(path: str) -> bool:
    """The path of the engine's socket is read by a shell on the other machine."""
    return all(character.isalnum() or character in "/._-" for character in path)


class _Connection(HTTPConnection):
    """One `ssh` process, whose standard input and output are the other end of this connection's socket."""

    def __init__(self, *arguments: Any, command: list[str], login_seconds: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._command = command
        self._login_seconds = login_seconds

    def connect(self) -> None:
        with _LOGINS_AT_ONCE:
            self.sock = _log_in(self._command, self._login_seconds)


class _Pool(HTTPConnectionPool):
    """Keeps a connection for a client's next request, since each new one is a login."""

    ConnectionCls = _Connection


def _log_in(command: list[str], seconds: int) -> socket.socket:
    """A socket on which the engine has answered. The process ends when the socket is closed."""
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryFile() as complaints:
        try:
            with theirs:
                # In a session of its own it outlives Ctrl-C, after which the containers must still be removed.
                process = subprocess.Popen(
                    command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=complaints, start_new_session=True
                )
        except FileNotFoundError:
            ours.close()
            raise SshError("the program ssh is not installed") from None
        threading.Thread(target=process.wait, daemon=True).start()  # It leaves no zombie behind.
        ours.settimeout(seconds)
        if _engine_answers(ours):
            return ours
        ours.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
        process.kill()
        complaints.seek(0)
        complaint = complaints.read().decode(errors="replace").strip()
    raise SshError(f"ssh: {complaint.removeprefix('ssh: ') or 'no answer from `docker system dial-stdio`'}")


def _engine_answers(connection: socket.socket) -> bool:
    try:
        connection.sendall(b"GET /_ping HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with HTTPResponse(connection) as response:
            response.begin()
            response.read()
    except (OSError, HTTPException):
        return False
    return True
