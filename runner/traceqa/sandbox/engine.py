"""The Docker engine: connecting to it, getting it ready, and describing its errors."""

import resource
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import docker
from docker.errors import APIError, DockerException

from traceqa.core.errors import RunStopped, SandboxError, SetupError
from traceqa.core.logs import log
from traceqa.core.settings import Settings
from traceqa.core.text import one_line
from traceqa.sandbox import image, owner
from traceqa.sandbox.client import EngineAddress
from traceqa.sandbox.limits import ContainerLimits, LimitSupport
from traceqa.sandbox.ssh import SshError

# Time-outs arrive as errors of `requests`, which are OSErrors.
ENGINE_ERRORS = (DockerException, OSError)
_STARTS_AT_ONCE = 8  # The engine stalls, and can hang, when it is asked for many containers at a time.
_MAX_FAILED_STARTS = 3
_OPEN_FILES = 10_240  # The most that macOS is sure to allow.


class NoImageError(SetupError):
    """The engine answers, but the sandbox's image could be neither found nor made."""


def describe_error(error: BaseException) -> str:
    """The engine's own explanation, or else the innermost cause, which docker-py wraps several times."""
    if isinstance(error, APIError):
        return one_line(str(error.explanation or error), 400)
    while not isinstance(error, SshError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return one_line(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def added_proxy(api: docker.APIClient, container: str, expected: Collection[str]) -> str | None:
    """The name of a proxy variable that the engine itself gave the container. Its value may hold a password."""
    for variable in api.inspect_container(container)["Config"]["Env"] or []:
        name = str(variable).partition("=")[0]
        if name.lower().endswith("_proxy") and variable not in expected:
            return name
    return None


class Engine:
    """A Docker engine, and the state that all its sandboxes share. Making one raises SetupError if none answers."""

    def __init__(self, settings: Settings) -> None:
        self.limits = settings.sandbox
        self.start_slots = threading.Semaphore(_STARTS_AT_ONCE)
        self.shares_files: bool | None = None  # Whether it can mount this machine's folders, once that is known.
        self.support = LimitSupport()
        self.has_read_limits = False  # All its sandboxes ask for the same, so only the first are looked at.
        self.leftovers: list[str] = []  # Containers that could not be removed because the engine was not answering.
        self._api_version: str | None = None
        self._is_ready = False
        self._failed_starts = 0  # Since the last sandbox that started.
        self._lock = threading.Lock()
        _allow_more_open_files()
        where = ""
        try:
            self._address = EngineAddress(settings.docker_host)
            self.endpoint = str(self._address)
            if settings.docker_host or self._address.is_ssh:
                where = f" at {self.endpoint}"
            with self.connect(timeout=15) as api:
                self._api_version = api.api_version  # Later clients need not ask for it again.
                self.info: dict[str, Any] = api.info()
                components = api.version().get("Components") or []
        except ENGINE_ERRORS as error:
            raise SetupError(
                f"No Docker engine answers{where} ({describe_error(error)}). "
                "Start Docker, installing it first if need be, or set DOCKER_HOST. `traceqa doctor` checks the set-up."
            ) from error
        self.is_podman = any("Podman" in component.get("Name", "") for component in components)
        cpus = min(self.limits.cpus, self.info.get("NCPU") or 1)  # An engine refuses more CPUs than it has.
        self.sandbox_limits = ContainerLimits(self.limits.memory_mb, cpus, self.limits.pids)

    @property
    def description(self) -> str:
        name = "Podman" if self.is_podman else "Docker"
        if any("rootless" in option for option in self.info.get("SecurityOptions") or []):
            name = f"Rootless {name}"
        return f"{name} {self.info.get('ServerVersion')} at {self.endpoint}"

    def connect(self, timeout: int = 60) -> docker.APIClient:
        """A new client. Each thread needs its own, since docker-py does not promise that one is safe to share."""
        return self._address.connect(self._api_version, timeout)

    def prepare(self) -> None:
        """Make the engine ready to start sandboxes. Only the first successful call does anything."""
        with self._lock:
            if self._is_ready:
                return
            self.check_capabilities()
            try:
                with self._setup_client(timeout=900) as api:
                    image.ensure_image(api, self.limits.base_image)
            except SetupError as error:
                raise NoImageError(str(error)) from error
            owner.own_id()  # Take the process's lock now, before several threads ask for it at once.
            self._is_ready = True

    def count_start(self) -> None:
        with self._lock:
            self._failed_starts = 0

    def count_failed_start(self, error: SandboxError) -> None:
        """Raises RunStopped after several in a row, because each analysis pays for a request before it finds out."""
        with self._lock:
            self._failed_starts += 1
            if self._failed_starts >= _MAX_FAILED_STARTS:
                raise RunStopped(
                    f"{self._failed_starts} sandboxes in a row did not start. Run `traceqa doctor`. The last: {error}"
                ) from error

    def sweep(self) -> None:
        """Remove the containers that dead runs left behind."""
        with self._setup_client() as api:
            removed = owner.sweep(api)
        if removed:
            log.info("Removed containers that an earlier run left behind.", count=removed)

    def remove_leftovers(self) -> None:
        try:
            while self.leftovers:
                with self.connect(timeout=10) as api:
                    owner.remove(api, self.leftovers.pop())
        except ENGINE_ERRORS as error:
            log.warning("Some containers could not be removed. They will expire.", cause=describe_error(error))

    def check_capabilities(self) -> None:
        runtimes = self.info.get("Runtimes") or {}
        if self.limits.runtime and self.limits.runtime not in runtimes:
            raise SetupError(f"The engine has no runtime {self.limits.runtime!r}, only {', '.join(runtimes)}.")

    @contextmanager
    def _setup_client(self, timeout: int = 60) -> Iterator[docker.APIClient]:
        """A client whose failures are SetupErrors, which stop the run."""
        try:
            with self.connect(timeout) as api:
                yield api
        except ENGINE_ERRORS as error:
            raise SetupError(f"The Docker engine failed: {describe_error(error)}. Try `traceqa doctor`.") from error


def _allow_more_open_files() -> None:
    """Each running analysis holds a few, and a process on macOS starts with a limit of 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
