"""One build or pull of a task's image, within limits."""

import io
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import docker
from docker.types import CancellableStream

from traceqa.core.errors import interrupted
from traceqa.core.text import one_line
from traceqa.replay import hindrances, task_files
from traceqa.replay.errors import CannotRun
from traceqa.sandbox.engine import ENGINE_ERRORS, describe_error

_DOCKERFILE = ".traceqa.Dockerfile"
_MAX_OUTPUT_CHARACTERS = 32 * 2**20
_TAIL_CHARACTERS = 4000
_PULL_SECONDS = 1800

Events = Iterator[dict[str, Any]]


@dataclass(frozen=True)
class Build:
    """All that goes into an image."""

    dockerfile: str
    folder: Path
    entries: list[Path]
    network: bool
    seconds: float
    memory_mb: int | None  # None on an engine that cannot limit it.


@dataclass
class BuildLog:
    """What is kept of a build's output."""

    image_id: str | None = None
    error: str | None = None
    network_error: str | None = None
    tail: str = ""
    characters: int = 0

    def add(self, event: dict[str, Any]) -> None:
        text = str(event.get("stream", ""))
        self.characters += len(text)
        self.network_error = self.network_error or hindrances.network_error_in(self.tail[-200:] + text)
        if not text.startswith((" ---> ", "Removing intermediate container")):
            self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]
        self.image_id = event.get("aux", {}).get("ID", self.image_id)
        self.error = event.get("error", self.error)


def run_build(api: docker.APIClient, build: Build, stop: threading.Event) -> BuildLog:
    """Returns the log of a build that gave an image. The client must be one that nothing else uses."""
    log = BuildLog()
    deadline = time.monotonic() + build.seconds
    with tempfile.TemporaryFile() as context:
        _write_context(build, context)
        try:
            with _until(deadline, stop, api, lambda: _request_build(api, build, context)) as events:
                for event in events:
                    log.add(event)
                    if log.characters > _MAX_OUTPUT_CHARACTERS:
                        raise CannotRun("The build was stopped: it wrote too much output.")
        except ENGINE_ERRORS:
            if time.monotonic() < deadline and not stop.is_set():
                raise
    if stop.is_set():
        raise interrupted()
    if time.monotonic() >= deadline or log.error or not log.image_id:
        raise CannotRun(_why_failed(build, log, timed_out=time.monotonic() >= deadline))
    return log


def _write_context(build: Build, file: IO[bytes]) -> None:
    # The engine removes the two files that .dockerignore names once it has read them, so COPY does not see them.
    own_files = {_DOCKERFILE: build.dockerfile, ".dockerignore": f"{_DOCKERFILE}\n.dockerignore\n"}
    with tarfile.open(fileobj=file, mode="w") as archive:
        for path in build.entries:
            relative = path.relative_to(build.folder)
            if relative.parts[0] not in own_files:
                task_files.add_entry(archive, path, relative.as_posix())
        for name, text in own_files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    file.seek(0)


def _request_build(api: docker.APIClient, build: Build, context: IO[bytes]) -> Events:
    limits: Any = {}
    if build.memory_mb:
        limits = dict.fromkeys(["memory", "memswap"], build.memory_mb * 2**20)
    return api.build(
        fileobj=context,
        custom_context=True,
        dockerfile=_DOCKERFILE,
        network_mode="default" if build.network else "none",
        container_limits=limits,
        # The engine would reuse a command's layer whether or not it had a network, and not show its errors again.
        nocache="\nRUN " in build.dockerfile,
        use_config_proxy=False,  # The proxies in the user's Docker config may hold passwords.
        rm=True,
        forcerm=True,
        decode=True,
        timeout=int(build.seconds) + 60,
    )


def run_pull(api: docker.APIClient, name: str, stop: threading.Event) -> str:
    """Returns what went wrong, if anything did. The client must be one that nothing else uses."""
    deadline = time.monotonic() + _PULL_SECONDS
    problem = ""
    try:
        with _until(deadline, stop, api, lambda: api.pull(name, stream=True, decode=True)) as events:
            for event in events:
                problem = event.get("error", problem)
    except ENGINE_ERRORS as error:
        problem = describe_error(error)
    if stop.is_set():
        raise interrupted()
    if time.monotonic() >= deadline:
        return f"it ran for over {_PULL_SECONDS} seconds"
    return one_line(problem, 300)


@contextmanager
def _until(
    deadline: float, stop: threading.Event, api: docker.APIClient, request: Callable[[], Events]
) -> Iterator[Events]:
    """The events of a request. Its connection is closed at the deadline, and the engine then cancels the work."""
    responses = []
    api.hooks["response"].append(lambda response, **_: responses.append(response))
    events = request()
    stream: Any = CancellableStream(events, responses[-1])
    finished = threading.Event()

    def close_when_due() -> None:
        while time.monotonic() < deadline and not stop.is_set() and not finished.is_set():
            finished.wait(0.1)
        with suppress(AttributeError, *ENGINE_ERRORS):  # The connection may have closed by itself.
            stream.close()

    watchdog = threading.Thread(target=close_when_due, daemon=True)
    watchdog.start()
    try:
        yield stream
    finally:
        finished.set()
        watchdog.join()
        responses[-1].close()


def _why_failed(build: Build, log: BuildLog, timed_out: bool) -> str:
    if log.network_error and not build.network:
        return hindrances.no_network("The image did not build. The build", log.network_error)
    if timed_out:
        cause = f"The build was stopped: it ran for over {build.seconds:g} seconds."
    else:
        cause = f"The image did not build: {one_line(log.error or 'the engine gave no image', 300)}."
    if not build.network and hindrances.runs_a_downloader(log.error or log.tail):
        cause += " It may need the network, and a build has none without --task-network."
    return f"{cause} Its output ends: {one_line(log.tail[-400:], 400)}"
