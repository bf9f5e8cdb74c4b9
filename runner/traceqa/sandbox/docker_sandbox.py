"""One analysis's container, from its start to its removal."""

import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from docker.errors import APIError

from traceqa.core.errors import RunStopped, SandboxError, interrupted
from traceqa.core.mount import MOUNT
from traceqa.sandbox import delivery, limits, owner
from traceqa.sandbox.container import ContainerSpec, start_container
from traceqa.sandbox.engine import ENGINE_ERRORS, Engine, describe_error
from traceqa.sandbox.image import image_tag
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
        self._expires_at = 0.0
        self.name = ""
        self.unenforced_limits: list[str] = []

    def __enter__(self) -> Self:
        self.api = self._engine.connect()
        return self

    def __exit__(self, *_: object) -> None:
        with self._unpacked, self.api:
            if self._started:
                self._started.exception()  # Wait for the start to end, or the container could appear after its removal.
            self._remove()

    def wait_until_ready(self) -> None:
        if not self._started:
            # On a thread of its own, the start cannot be broken off halfway by Ctrl-C.
            starter = ThreadPoolExecutor(1)
            self._started = starter.submit(self._start)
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
            self._reopen_stream()
            problem = f"The command's output was lost: {error}. The sandbox works again."
            return CommandResult(b"", exit_code=None, problem=problem)
        if reply.status == "timeout":
            problem = f"The command was stopped: it ran for over {seconds:g} seconds."
        elif reply.status == "flood":
            problem = "The command was stopped: it wrote too much output."
        else:
            return CommandResult(reply.output, exit_code=int(reply.status))
        return CommandResult(reply.output, exit_code=None, problem=problem)

    def _start(self) -> None:
        try:
            self._start_when_engine_answers()
        except SandboxError as error:
            self._engine.count_failed_start(error)
            raise
        self._engine.count_start()
        self.unenforced_limits = self._engine.support.unenforced

    def _start_when_engine_answers(self) -> None:
        """Waits for an engine that is restarting. Failing at once would fail every analysis in the queue."""
        deadline = time.monotonic() + _ENGINE_RESTART_SECONDS
        survey = self._survey_of_host()
        while True:
            try:
                self._engine.support.start_within(lambda: self._start_with_files(survey), self.api, image_tag())
                self._read_limits()
                return
            except APIError as error:
                raise SandboxError(f"The sandbox did not start: {describe_error(error)}") from error
            except BrokenStream as error:
                raise SandboxError(f"The sandbox died: {error}") from error
            except ENGINE_ERRORS as error:
                if time.monotonic() > deadline:
                    raise RunStopped(f"The Docker engine stopped answering: {describe_error(error)}.") from error
                self._stop.wait(1)

    def _survey_of_host(self) -> bytes:
        workspace = self._workspace
        try:
            sizes = workspace.files.sizes
            if len(sizes) >= workspace.file_count and sum(sizes.values()) >= workspace.byte_count:
                return delivery.survey(workspace.files)
        except OSError as error:
            raise SandboxError(f"The workspace's files cannot be read: {describe_error(error)}.") from error
        raise SandboxError("The workspace has lost files since it was prepared.")

    def _start_with_files(self, survey: bytes) -> None:
        """Mount the files, or else copy them. An empty or wrong mount would look like a trace with nothing wrong."""
        engine = self._engine
        if engine.shares_files is not False and self._starts_with_mount(survey):
            engine.shares_files = True
            return
        self._remove()
        name = f"traceqa-files-{secrets.token_hex(8)}"
        labels = owner.labels(self._run_id, self._lifetime_seconds)
        with self._start_slot(), delivery.copied(self.api, self._workspace.files, name, labels) as mount:
            self._start_container(mount)
        if self._open_stream() != survey:
            raise SandboxError("The sandbox does not show the files that were prepared for it. Try `traceqa doctor`.")
        if engine.shares_files is None:  # Once a mount has worked, the fault was this workspace's alone.
            engine.shares_files = False

    def _starts_with_mount(self, survey: bytes) -> bool:
        """An engine may refuse the folder or show another, and a disk that folds case may have merged two files."""
        self._remove()
        try:
            folder = self._unpacked.enter_context(self._workspace.files.unpacked())
        except (OSError, UnicodeError):
            return False
        with suppress(APIError, BrokenStream):
            with self._start_slot():
                self._start_container(delivery.mounted(folder.resolve(), self._engine.info))
            return self._open_stream() == survey
        return False

    @contextmanager
    def _start_slot(self) -> Iterator[None]:
        with self._engine.start_slots:
            if self._stop.is_set():
                raise interrupted()
            yield

    def _start_container(self, mount: delivery.MountOptions) -> None:
        self.name = f"traceqa-{secrets.token_hex(8)}"
        self._expires_at = time.monotonic() + self._lifetime_seconds
        start_container(self._engine, self.api, ContainerSpec(self.name, mount, self._run_id, self._lifetime_seconds))

    def _open_stream(self) -> bytes:
        """Returns the survey of the files that the container sees."""
        self._close_stream()
        self._stream = Stream(self.api, self.name, self._stop)
        return self._stream.request(["survey", MOUNT], _OPENING_SECONDS, max_bytes=100).output

    def _reopen_stream(self) -> None:
        try:
            survey = self._open_stream()
        except (BrokenStream, *ENGINE_ERRORS) as error:
            raise SandboxError(f"The sandbox died: {describe_error(error)}") from error
        if survey != self._survey_of_host():
            raise SandboxError("The sandbox no longer shows the files that were prepared for it.")

    def _read_limits(self) -> None:
        engine = self._engine
        if not engine.has_read_limits:
            shown = limits.shown_inside(self._read_text)
            engine.support.note_unenforced(limits.not_enforced(shown, engine.sandbox_limits))
            engine.has_read_limits = True

    def _read_text(self, path: str) -> str:
        assert self._stream
        reply = self._stream.request(["fetch", path], _OPENING_SECONDS, OUTPUT_BYTES)
        return reply.output.decode(errors="replace") if reply.status == "0" else ""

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
        self._unpacked.close()


def _is_valid_argument(argument: str) -> bool:
    return "\0" not in argument and len(argument.encode(errors="replace")) <= _MAX_ARGUMENT_BYTES
