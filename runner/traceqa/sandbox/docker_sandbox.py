"""One analysis's container, from its start to its removal."""

import secrets
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from docker.errors import APIError

from traceqa.core.errors import RunStopped, SandboxError, interrupted
from traceqa.core.mount import MOUNT
from traceqa.sandbox import owner
from traceqa.sandbox.container import ContainerSpec, start_container
from traceqa.sandbox.engine import ENGINE_ERRORS, Engine, describe_error
from traceqa.sandbox.sandbox import OUTPUT_BYTES, CommandResult
from traceqa.sandbox.stream import BrokenStream, Stream
from traceqa.workspace.workspace import Workspace

_MAX_ARGUMENT_BYTES = 100_000  # The kernel refuses an argument of 131,072 bytes.
_ENGINE_RESTART_SECONDS = 60
_OPENING_SECONDS = 60  # A busy engine is slow to start the server.


class DockerSandbox:
    """A Sandbox in a locked-down container.

    The container starts when the sandbox is first used, since many verdicts need no tool.
    """

    def __init__(
        self,
        engine: Engine,
        workspace: Workspace,
        run_id: str,
        lifetime_seconds: float,
        stop: threading.Event | None = None,
    ) -> None:
        self._engine = engine
        self._workspace = workspace
        self._run_id = run_id
        # A command that starts at the last moment still gets its full time.
        self._lifetime_seconds = lifetime_seconds + engine.limits.command_seconds
        self._stop = stop or threading.Event()
        self._started: Future[None] | None = None
        self._stream: Stream | None = None
        self._unpacked = ExitStack()
        self._folder = Path()
        self._expires_at = 0.0
        self.name = ""

    def __enter__(self) -> Self:
        self.api = self._engine.connect()
        return self

    def __exit__(self, *_: object) -> None:
        with self._unpacked:
            if self._started:
                self._started.exception()  # Wait for the start to end, or the container could appear after its removal.
            self._remove()
            self.api.close()

    def wait_until_ready(self) -> None:
        if not self._started:
            # On a thread of its own, the start cannot be broken off halfway by Ctrl-C.
            starter = ThreadPoolExecutor(1)
            self._started = starter.submit(self._unpack_and_start)
            starter.shutdown(wait=False)
        self._started.result()

    def run(self, *argv: str, max_bytes: int = OUTPUT_BYTES) -> CommandResult:
        return self._request("run", *argv, max_bytes=max_bytes)

    def read_lines(self, path: str, first_line: int, line_count: int, first_column: int) -> CommandResult:
        return self._request("read", path, str(first_line), str(line_count), str(first_column))

    def read_bytes(self, path: str, max_bytes: int) -> CommandResult:
        return self._request("fetch", path, max_bytes=max_bytes)

    def list_folder(self, path: str) -> CommandResult:
        return self._request("list", path)

    def _request(self, operation: str, *arguments: str, max_bytes: int = OUTPUT_BYTES) -> CommandResult:
        """Perform one of the operations in sandbox_image/serve.py."""
        if not all(_is_valid_argument(argument) for argument in arguments):
            problem = f"Not run: an argument holds a NUL, or is over {_MAX_ARGUMENT_BYTES:,} bytes."
            return CommandResult(b"", exit_code=None, problem=problem)
        self.wait_until_ready()
        seconds = self._engine.limits.command_seconds
        if time.monotonic() + seconds > self._expires_at:
            # Waiting for a rate limit can take longer than a container lives.
            self._remove()
            self._start()
        assert self._stream
        try:
            reply = self._stream.request([operation, *arguments], seconds, max_bytes)
        except BrokenStream as error:
            self._open_stream()
            problem = f"The command's output was lost: {error}. The sandbox works again."
            return CommandResult(b"", exit_code=None, problem=problem)
        if reply.status == "timeout":
            problem = f"The command was stopped: it ran for over {seconds:g} seconds."
        elif reply.status == "flood":
            problem = "The command was stopped: it wrote too much output."
        else:
            return CommandResult(reply.output, exit_code=int(reply.status))
        return CommandResult(reply.output, exit_code=None, problem=problem)

    def _unpack_and_start(self) -> None:
        self._folder = self._unpacked.enter_context(self._workspace.files.unpacked())
        self._start()

    def _start(self) -> None:
        try:
            self._start_when_engine_answers()
            self._open_stream()
        except SandboxError as error:
            self._engine.count_failed_start(error)
            raise
        self._engine.count_start()

    def _start_when_engine_answers(self) -> None:
        """Waits for an engine that is restarting. Failing at once would fail every analysis in the queue."""
        deadline = time.monotonic() + _ENGINE_RESTART_SECONDS
        while True:
            try:
                self._start_container()
                return
            except APIError as error:
                raise SandboxError(f"The sandbox did not start: {describe_error(error)}") from error
            except ENGINE_ERRORS as error:
                if time.monotonic() > deadline:
                    raise RunStopped(f"The Docker engine stopped answering: {describe_error(error)}.") from error
                self._stop.wait(1)
                self._remove()

    def _start_container(self) -> None:
        with self._engine.start_slots:
            if self._stop.is_set():
                raise interrupted()
            self.name = f"traceqa-{secrets.token_hex(8)}"
            self._expires_at = time.monotonic() + self._lifetime_seconds
            spec = ContainerSpec(self.name, self._folder, self._run_id, self._lifetime_seconds)
            start_container(self._engine, self.api, spec)

    def _open_stream(self) -> None:
        """Open the stream, or open it again, and check the mount through it."""
        self._close_stream()
        try:
            self._stream = Stream(self.api, self.name, self._stop)
            is_mounted = self._shows_workspace(self._stream)
        except (BrokenStream, *ENGINE_ERRORS) as error:
            raise SandboxError(f"The sandbox died: {describe_error(error)}") from error
        if not is_mounted:
            raise SandboxError("The sandbox does not show the files that were prepared for it. Try `traceqa doctor`.")

    def _shows_workspace(self, stream: Stream) -> bool:
        """An empty or wrong mount would look like a trace with nothing wrong in it."""
        totals = b"%d %d" % (self._workspace.file_count, self._workspace.byte_count)
        totals_inside = stream.request(["survey", MOUNT], _OPENING_SECONDS, max_bytes=100).output
        metadata = self._workspace.files["metadata.json"]
        metadata_inside = stream.request(["fetch", "metadata.json"], _OPENING_SECONDS, len(metadata)).output
        return totals_inside == totals and metadata_inside == metadata

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None

    def _remove(self) -> None:
        self._close_stream()
        if not self.name:
            return
        try:
            owner.remove(self.api, self.name)
        except ENGINE_ERRORS:
            self._engine.leftovers.append(self.name)


def _is_valid_argument(argument: str) -> bool:
    return "\0" not in argument and len(argument.encode(errors="replace")) <= _MAX_ARGUMENT_BYTES
