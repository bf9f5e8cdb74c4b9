"""A running task container: its commands and its files."""

import posixpath
import re
import secrets
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from traceqa.replay import hindrances, task_files
from traceqa.replay.errors import CannotRun
from traceqa.replay.images import TaskImage
from traceqa.replay.launch import SCRATCH_MB, Launch, limits_of, memory_mb, start_task_container
from traceqa.replay.shell import TaskShell
from traceqa.replay.task import Environment, Task
from traceqa.replay.task_config import variables_of
from traceqa.replay.timeouts import MAX_SECONDS, Timeouts
from traceqa.sandbox import limits, owner
from traceqa.sandbox.engine import ENGINE_ERRORS, describe_error
from traceqa.sandbox.sandbox import OUTPUT_BYTES, CommandResult
from traceqa.sandbox.stream import BrokenStream, ServerReply

if TYPE_CHECKING:
    from traceqa.replay.containers import TaskContainers

ROOT = "0"
MAX_FILE_BYTES = 8 * 2**20
_MAX_COMMAND_BYTES = 130_000  # The kernel refuses an argument of 131,072 bytes.
_WRITE_BYTES = 2**16
_KILLED = "137"
_NEEDS_ESCAPE = re.compile(rb"[^ -\[\]-~\n]")

User = str | int | None


class TaskFileError(Exception):
    """A file in a task container cannot be read or written. The container is still in order."""


@contextmanager
def engine_failures() -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise CannotRun(f"The Docker engine could not run the task: {describe_error(error)}") from error


class TaskContainer:
    """One container, for one thread at a time. Get it from `TaskContainers.start`.

    A `user` of None is the task's agent, and a relative path starts at `workdir`. Every method raises CannotRun if the
    container is lost.
    """

    def __init__(
        self, containers: "TaskContainers", task: Task, environment: Environment, image: TaskImage, timeouts: Timeouts
    ) -> None:
        self.containers = containers
        self.task = task
        self.environment = environment
        self.image = image
        self.timeouts = timeouts
        self.name = f"traceqa-task-{secrets.token_hex(8)}"
        self.workdir: str = environment.table.workdir or image.config.get("WorkingDir") or "/"
        self.image_user: str = image.config.get("User") or ROOT
        self._api = containers.engine.connect()
        self._shells: dict[str, TaskShell] = {}
        self._expires_at = 0.0
        self._network_error: str | None = None
        self._noted_hindrance: str | None = None

    def launch(self, network: bool, lifetime_seconds: float) -> None:
        engine = self.containers.engine
        launch = Launch(
            name=self.name,
            run_id=self.containers.run_id,
            image_id=self.image.id,
            image_config=self.image.config,
            table=self.environment.table,
            network=network,
            lifetime_seconds=lifetime_seconds,
        )
        # On a thread of its own, the start cannot be broken off by Ctrl-C and then finish after the removal.
        with engine.start_slots, engine_failures(), ThreadPoolExecutor(1) as starter:
            self._expires_at = time.monotonic() + lifetime_seconds
            starter.submit(start_task_container, engine, self._api, launch).result()

    def read_limits(self) -> None:
        """Note the limits that do not hold. It must come before the first command, which could hide them."""
        engine = self.containers.engine
        shown = limits.shown_inside(lambda path: (self.read_file(path, ROOT) or b"").decode(errors="replace"))
        engine.support.note_unenforced(limits.not_enforced(shown, limits_of(engine, self.environment.table)))

    def remove(self) -> None:
        for shell in self._shells.values():
            shell.close()
        self._shells.clear()
        try:
            owner.remove(self._api, self.name)
        except ENGINE_ERRORS:
            self.containers.engine.leftovers.append(self.name)
        self._api.close()

    def run(
        self,
        command: str,
        user: User = None,
        workdir: str | None = None,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        max_bytes: int = OUTPUT_BYTES,
    ) -> CommandResult:
        """Run `bash -c COMMAND` in a fresh shell, by default for the agent's whole time. Background processes live on.

        Of output over `max_bytes`, the start and the end are kept, and NULs are dropped. A signal gives 128 plus its
        number. A command that was stopped has a `problem`, and no exit code.
        """
        seconds = max(0.01, min(self.timeouts.agent if timeout is None else timeout, MAX_SECONDS))
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        arguments = [f"{seconds:.3f}", self._absolute(workdir or "."), command, *variables]
        if any("\0" in text or len(text.encode(errors="replace")) > _MAX_COMMAND_BYTES for text in arguments):
            return CommandResult(b"", None, f"Not run: it holds a NUL, or is over {_MAX_COMMAND_BYTES:,} bytes.")
        started = time.monotonic()
        try:
            reply = self._call(user, "run", *arguments, seconds=seconds, max_bytes=max_bytes)
        except BrokenStream as error:
            self._shell(user)  # This raises CannotRun if the whole container has gone.
            return CommandResult(b"", None, f"The command's output was lost: {error}.")
        if reply.status != "0":
            self.note_output(reply.output.decode(errors="replace"))
        if reply.status == "flood":
            self.note_hindrance(f"A command wrote over {SCRATCH_MB} MiB of output, which is the limit.")
            return CommandResult(reply.output, None, "The command was stopped: it wrote too much output.")
        if reply.status == "timeout" or (reply.status == _KILLED and time.monotonic() - started >= seconds):
            return CommandResult(reply.output, None, f"The command was stopped: it ran for over {seconds:g} seconds.")
        return CommandResult(reply.output, int(reply.status))

    def run_solution(self) -> CommandResult:
        """Copy solution/ in and run solve.sh, as Harbor's oracle does."""
        if not self.task.has_solution:
            raise CannotRun("The task has no solution/solve.sh.")
        variables = {"DEBIAN_FRONTEND": "noninteractive"} | variables_of(self.task.config.solution.env)
        self.upload("solution", "/solution")
        self.run("chmod +x /solution/solve.sh", ROOT, "/")
        result = self.run("(/solution/solve.sh)", env=variables)
        self.note_output(result.text)
        has_own_timeout = self.task.config.agent.timeout_sec and self.timeouts.agent < MAX_SECONDS
        if result.problem and not has_own_timeout:
            self.note_hindrance(f"The solution did not finish within the limits of a task container. {result.problem}")
        return result

    def read_file(self, path: str, user: User = None, max_bytes: int = MAX_FILE_BYTES) -> bytes | None:
        """None if the user cannot read such a file. Raises TaskFileError if it is too large."""
        reply = self._file_call(user, "fetch", self._absolute(path), max_bytes=max_bytes)
        if reply.status == "2":
            raise TaskFileError(f"{path} is over {max_bytes:,} bytes.")
        if reply.status != "0":
            return None
        return reply.output

    def read_excerpt(self, path: str) -> str:
        """The start and the end of a text file of any size."""
        return self._file_call(ROOT, "excerpt", "0", self._absolute(path)).output.decode(errors="replace")

    def write_file(self, path: str, content: bytes, user: User = None) -> None:
        """Make the file and its folders, or replace its content. Raises TaskFileError if the user cannot."""
        if len(content) > MAX_FILE_BYTES:
            raise TaskFileError(f"The content of {path} is over {MAX_FILE_BYTES:,} bytes.")
        for start in range(0, len(content) or 1, _WRITE_BYTES):
            escaped = _NEEDS_ESCAPE.sub(lambda byte: b"\\x%02x" % byte[0][0], content[start : start + _WRITE_BYTES])
            replaces = "yes" if start == 0 else ""
            if self._file_call(user, "write", self._absolute(path), escaped.decode(), replaces).status != "0":
                raise TaskFileError(f"{path} cannot be written.")

    def kind_of(self, path: str) -> str:
        """One of "file", "folder", "empty" for an empty folder, and "missing"."""
        return self._file_call(ROOT, "kind", self._absolute(path)).output.decode(errors="replace")

    def upload(self, name: str, target: str) -> None:
        """Copy one of the task's folders over a folder in the container. What else is there stays."""
        if self.kind_of(target) == "missing":
            self.run('mkdir -p -- "$folder"', ROOT, "/", env={"folder": target})
        with tempfile.TemporaryFile() as archive:
            task_files.pack(self.task.entries_of(name), self.task.folder / name, archive)
            self.put_archive(target, archive)

    def put_archive(self, folder: str, archive: IO[bytes]) -> None:
        with engine_failures():
            self._api.put_archive(self.name, folder, archive)

    def get_archive(self, path: str) -> Generator[bytes, None, None]:
        # The client is not shared, so that closing it ends a download that the caller has given up.
        with engine_failures(), self.containers.engine.connect() as api:
            chunks, _ = api.get_archive(self.name, path)
            yield from chunks

    def note_output(self, output: str) -> None:
        self._network_error = self._network_error or hindrances.network_error_in(output)
        self.note_hindrance(hindrances.refused_sudo_in(output))

    def note_hindrance(self, hindrance: str | None) -> None:
        self._noted_hindrance = self._noted_hindrance or hindrance

    def hindrance(self) -> str | None:
        """How the container's own limits have got in the way so far, if they have. Above all: a missing network."""
        counters = hindrances.parse_counters(self._file_call(ROOT, "counters").output.decode(errors="replace"))
        table = self.environment.table
        is_denied_network = self.task.wants_network(self.environment) and not self.containers.options.network
        if is_denied_network and (counters.unrouted_packets or self._network_error):
            return hindrances.no_network("A command", self._network_error)
        limit_mb = memory_mb(self.containers.engine, table)
        is_our_limit = not table.memory_mb or limit_mb < table.memory_mb
        if counters.memory_kills and is_our_limit:
            return f"A process was killed for using over {limit_mb:,} MiB, the most that a task container gets here."
        if counters.refused_forks:
            return "A command reached the limit on processes in a task container."
        return self.image.hindrance or self._noted_hindrance

    def _absolute(self, path: str) -> str:
        if path == ".":
            return self.workdir
        return posixpath.join(self.workdir, path)

    def _file_call(self, user: User, function: str, *arguments: str, max_bytes: int = OUTPUT_BYTES) -> ServerReply:
        if any("\0" in argument for argument in arguments):
            return ServerReply("1", b"")
        try:
            return self._call(user, function, *arguments, max_bytes=max_bytes)
        except BrokenStream as error:
            raise CannotRun(f"The task's container stopped answering: {error}.") from error

    def _call(self, user: User, function: str, *arguments: str, seconds: float = 0, max_bytes: int) -> ServerReply:
        if time.monotonic() > self._expires_at:
            raise CannotRun("The task's container reached the end of its time.")
        shell = self._shell(user)
        try:
            return shell.call(function, *arguments, seconds=seconds, max_bytes=max_bytes)
        except BaseException:
            self._shells.pop(self._user_name(user)).close()
            raise

    def _shell(self, user: User) -> TaskShell:
        name = self._user_name(user)
        # A command such as `pkill bash` ends the shells of other users too.
        if name in self._shells and self._shells[name].has_ended():
            self._shells.pop(name).close()
        if name not in self._shells:
            try:
                self._shells[name] = TaskShell(self._api, self.name, name, self.containers.stop)
            except (BrokenStream, *ENGINE_ERRORS) as error:
                raise CannotRun(
                    f"Bash did not start as the user {name!r}. The task's container has ended or is out of "
                    "processes, or it has no such user."
                ) from error
        return self._shells[name]

    def _user_name(self, user: User) -> str:
        if user is None:
            user = self.task.config.agent.user
        if user is None or user == "":
            user = self.image_user
        if user == "root":
            return ROOT
        return str(user)
