"""A process that prepares traces for another, and both ends of the socket between them.

`multiprocessing` is not used. Its forks are unsafe beside threads, and its other methods run the user's script again.
"""

import gc
import io
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from traceqa.core.errors import RunStopped
from traceqa.workspace.prepare import code_digest

_MOST_WAITING_CALLS = 3
_SECONDS_TO_FINISH = 1  # For the call in hand once the parent has gone, so that it leaves no half-written files.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Preparing makes many objects, and hardly any cycles.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_KNOWN_PACKAGES = {"traceqa", "pydantic", "pydantic_core", *sys.stdlib_module_names}


class Declined(Exception):
    """The process has not run the call, and the parent should."""


class PreparingProcess:
    """The parent's end. The process runs calls in their order, and ends when its socket closes."""

    def __init__(self) -> None:
        """Raises OSError if no process can be started."""
        self.is_ready = False  # It stays false if the process fails to start, and so gets no calls.
        self._has_ended = False
        self._waiting: deque[Future[Any]] = deque()
        self._lock = threading.Lock()
        self._socket, other_end = socket.socketpair()
        self._socket.settimeout(None)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(other_end.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[other_end.fileno()],
                start_new_session=True,  # Ctrl-C then reaches only the parent, which decides what it means.
            )
        except OSError:
            self._socket.close()
            raise
        finally:
            other_end.close()
        threading.Thread(target=self._receive, daemon=True).start()

    @property
    def has_room(self) -> bool:
        return self.is_ready and not self._has_ended and len(self._waiting) < _MOST_WAITING_CALLS

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        """The future has what the call returns or raises, or `Declined`, or `RunStopped` if the process dies."""
        future: Future[Any] = Future()
        try:
            request = pickle.dumps(call)
        except Exception:  # A trace from Python may hold anything.
            future.set_exception(Declined())
            return future
        with self._lock:
            if self._has_ended:
                future.set_exception(Declined())
                return future
            self._waiting.append(future)
        with suppress(OSError):  # The process has died, which `_receive` reports.
            _send(self._socket, request)
        return future

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self.is_ready:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_FINISH)
        self._process.kill()
        self._process.wait()
        self._socket.close()

    def _receive(self) -> None:
        try:
            messages = _messages(self._socket)
            # After an upgrade in the middle of a run, the process would prepare traces in another way.
            self.is_ready = next(messages, b"") == code_digest().encode()
            for message in messages:
                value, error = pickle.loads(message)
                if error:
                    self._waiting.popleft().set_exception(error)
                else:
                    self._waiting.popleft().set_result(value)
        finally:
            with self._lock:
                self._has_ended = True
            why = "A process that was preparing traces died, perhaps for lack of memory. Run the command again."
            for future in self._waiting:
                future.set_exception(RunStopped(why))


def serve(descriptor: int) -> None:
    """The process's end."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    parent = socket.socket(fileno=descriptor)
    parent.settimeout(None)
    requests: SimpleQueue[bytes | None] = SimpleQueue()
    threading.Thread(target=_take_requests, args=(parent, requests), daemon=True).start()
    with suppress(OSError):  # The parent has gone.
        _send(parent, code_digest().encode())
        for request in iter(requests.get, None):
            _send(parent, pickle.dumps(_outcome(request)))
    os._exit(0)  # The parent is waiting, and there is nothing to tidy up.


def _take_requests(parent: socket.socket, requests: SimpleQueue[bytes | None]) -> None:
    """On a thread of its own, so that the parent never waits to send, and its death is noticed during a long call."""
    for message in _messages(parent):
        requests.put(message)
    requests.put(None)
    time.sleep(_SECONDS_TO_FINISH)
    os._exit(1)


def _outcome(request: bytes) -> tuple[Any, Exception | None]:
    try:
        call = _OwnClassesOnly(io.BytesIO(request)).load()
    except Exception:
        return None, Declined()
    try:
        return call(), None
    except Exception as error:
        return None, error


class _OwnClassesOnly(pickle.Unpickler):
    """Refuses a user's classes, since importing their module could start a second run."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in _KNOWN_PACKAGES:
            raise Declined
        return super().find_class(module, name)


def _send(connection: socket.socket, message: bytes) -> None:
    connection.sendall(len(message).to_bytes(8) + message)


def _messages(connection: socket.socket) -> Iterator[bytes]:
    """Each whole message, until the other end closes or dies."""
    with suppress(OSError), connection.makefile("rb") as stream:
        while len(header := stream.read(8)) == 8:
            length = int.from_bytes(header)
            message = stream.read(length)
            if len(message) < length:
                return
            yield message
