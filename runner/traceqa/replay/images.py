"""The images of tasks, built on first use and tagged by their content."""

import re
import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import docker
from docker.errors import NotFound
from docker.utils.build import PatternMatcher
from docker.utils.fnmatch import fnmatchcase

from traceqa.core.errors import SetupError
from traceqa.core.logs import log
from traceqa.core.text import digest, one_line
from traceqa.replay import dockerfile, hindrances, task_files
from traceqa.replay.build import Build, run_build, run_pull
from traceqa.replay.dockerfile import BaseImage
from traceqa.replay.errors import CannotRun
from traceqa.replay.launch import most_memory_mb
from traceqa.replay.options import TaskOptions
from traceqa.replay.task import Environment, Task
from traceqa.replay.timeouts import MAX_SECONDS
from traceqa.sandbox import image as sandbox_image
from traceqa.sandbox.engine import Engine
from traceqa.sandbox.limits import BUILD_MEMORY

_REPOSITORY = "traceqa-task"
_OFFLINE = "-offline"  # Ends the tag of an image whose build went on after it had failed to reach the network.
_IMAGE_NAME = re.compile(r"\w[\w.:/@-]{0,400}", re.ASCII)


@dataclass(frozen=True)
class TaskImage:
    """An image that the engine has."""

    id: str
    key: str  # The same for the same content, even after the image was pruned and built again.
    config: dict[str, Any]  # The engine's record of its user, entrypoint and so on.
    hindrance: str | None = None
    is_built: bool = True  # Otherwise the task's docker_image, or the stand-in for it, is used as it is.


class TaskImages:
    """Gives the image of each environment, and tries to build it only once. Threads may share it."""

    def __init__(self, engine: Engine, options: TaskOptions, stop: threading.Event) -> None:
        if options.base and not _is_image_name(options.base):
            raise SetupError(f"--task-base takes the name of an image, not {options.base!r}.")
        self._engine = engine
        self._options = options
        self._stop = stop
        self._outcomes: dict[tuple[str, str, str | None], TaskImage | CannotRun] = {}
        self._locks: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)
        self._built_names: defaultdict[Path, set[str]] = defaultdict(set)  # By the folder of each task.

    def built_for(self, task: Task) -> set[str]:
        """The names of the images of our own that the task has needed so far."""
        return self._built_names[task.folder].copy()

    def image_of(self, task: Task, environment: Environment) -> TaskImage:
        key = (task.content_key, environment.folder.name, environment.docker_image)
        with self._locks[key]:
            if key not in self._outcomes:
                try:
                    with self._engine.connect() as api:
                        self._outcomes[key] = self._make(api, task, environment)
                except CannotRun as error:
                    self._outcomes[key] = error
        outcome = self._outcomes[key]
        if isinstance(outcome, CannotRun):
            raise CannotRun(str(outcome))
        return outcome

    def _make(self, api: docker.APIClient, task: Task, environment: Environment) -> TaskImage:
        # A docker_image is built from the Dockerfile beside it, so a stand-in needs that Dockerfile's steps.
        is_built = not environment.docker_image or bool(self._options.base and environment.has_dockerfile)
        if is_built:
            source = task.read_text(f"{environment.folder.name}/Dockerfile").removeprefix("\ufeff")
            entries = _context_entries(task, environment.folder)
        else:
            base = self._base(api, environment.docker_image or "")
            if not base.preamble:
                return TaskImage(base.id, base.id, _record(api, base.id)["Config"] or {}, is_built=False)
            source = f"FROM {environment.docker_image}"
            entries = []
        text = dockerfile.rewrite(source, partial(self._base, api), partial(self._id_of, api), self._options.network)
        seconds = min(environment.table.build_timeout_sec, MAX_SECONDS)
        build = Build(text, environment.folder, entries, self._options.network, seconds, self._build_memory_mb())
        key = digest(text, task_files.content_key(entries, environment.folder), str(build.network))
        with self._locks[key]:
            tag = _existing_tag(api, key) or self._build(task, build, key)
        name = f"{_REPOSITORY}:{tag}"
        self._built_names[task.folder].add(name)
        found = _record(api, name)
        hindrance = None
        if tag.endswith(_OFFLINE):
            hindrance = hindrances.no_network("The image's build", None)
        return TaskImage(found["Id"], key, found["Config"], hindrance, is_built)

    def _build_memory_mb(self) -> int | None:
        """Nothing can look inside a build, so here the engine's own word is taken."""
        return most_memory_mb(self._engine) if self._engine.info.get("MemoryLimit") else None

    def _build(self, task: Task, build: Build, key: str) -> str:
        log.info(f"Building an image for the task {one_line(task.name, 80)}.")
        if not build.memory_mb:
            self._engine.support.note_unenforced([BUILD_MEMORY])
        with self._engine.connect() as api:
            built = run_build(api, build, self._stop)
        tag = key
        if built.network_error and not build.network:
            tag += _OFFLINE
        assert built.image_id
        with self._engine.connect() as api:
            api.tag(built.image_id, _REPOSITORY, tag)
        return tag

    def _base(self, api: docker.APIClient, name: str) -> BaseImage:
        """The image to use where a task names this base."""
        stand_in = self._options.base
        if not stand_in and name != sandbox_image.BOOTSTRAPPED:
            return BaseImage(self._id_of(api, name))
        found = self._stand_in(api, stand_in or name)
        # The usual bases start as root at /, which a Dockerfile relies on.
        preamble = []
        if (found["Config"] or {}).get("User", "") not in ("", "root", "0"):
            preamble.append("USER root")
        if any(tag.rpartition("/")[2].startswith("traceqa-sandbox:") for tag in found["RepoTags"]):
            preamble += ["WORKDIR /", 'ENV HOME=""']
        return BaseImage(found["Id"], tuple(preamble))

    def _stand_in(self, api: docker.APIClient, name: str) -> dict[str, Any]:
        """The user named this image, so it may be pulled without --task-network."""
        found = _inspect(api, name)
        if not found and name == sandbox_image.BOOTSTRAPPED:
            # That base exists only where no registry gave one. The sandbox's image has the same programs.
            self._engine.prepare()
            found = _inspect(api, name) or _inspect(api, sandbox_image.image_tag())
        if not found:
            problem = self._pull(name)
            found = _inspect(api, name)
            if not found:
                raise SetupError(f"--task-base names {name}, which the engine neither has nor can pull: {problem}")
        return found

    def _id_of(self, api: docker.APIClient, name: str) -> str:
        """The id of an image that a task names. A pull contacts whichever registry the task chose."""
        found = _inspect(api, name)
        missing = f"The task needs the image {one_line(name, 120)}, which the engine does not have."
        if not found and not self._options.network:
            raise CannotRun(f"{missing} Pull it, let --task-network pull it, or name another base with --task-base.")
        if not found:
            problem = self._pull(name)
            found = _inspect(api, name)
            if not found:
                raise CannotRun(f"{missing} --task-base can name another base. The pull failed: {problem}")
        if (found["Config"] or {}).get("OnBuild"):
            raise CannotRun(f"The image {one_line(name, 120)} has ONBUILD instructions, which traceqa does not run.")
        return str(found["Id"])

    def _pull(self, name: str) -> str:
        log.info(f"Pulling {name}.")
        with self._engine.connect() as api:
            return run_pull(api, name, self._stop)


def is_task_image(name: str) -> bool:
    return re.fullmatch(f"{_REPOSITORY}:[0-9a-f]+({_OFFLINE})?", name) is not None


def _is_image_name(name: str) -> bool:
    """The name becomes part of a request's path."""
    return _IMAGE_NAME.fullmatch(name) is not None and ".." not in name


def _record(api: docker.APIClient, name: str) -> dict[str, Any]:
    return dict(api.inspect_image(name))  # type: ignore[no-untyped-call]


def _inspect(api: docker.APIClient, name: str) -> dict[str, Any] | None:
    if not _is_image_name(name):
        raise CannotRun(f"{one_line(name, 120)!r} is not the name of an image.")
    try:
        return _record(api, name)
    except NotFound:
        return None


def _existing_tag(api: docker.APIClient, key: str) -> str | None:
    for tag in (key, key + _OFFLINE):
        if _inspect(api, f"{_REPOSITORY}:{tag}"):
            return tag
    return None


def _context_entries(task: Task, folder: Path) -> list[Path]:
    """The files that a build can copy. Applying .dockerignore is the client's job."""
    lines = [line.strip() for line in task_files.read_patterns(folder / ".dockerignore", task.folder)]
    matcher: Any = PatternMatcher([line for line in lines if line])
    try:
        return [path for path in task_files.list_entries(folder) if not _is_ignored(path.relative_to(folder), matcher)]
    except re.error as error:
        raise CannotRun(f".dockerignore is not valid: {one_line(str(error))}.") from None


def _is_ignored(path: Path, matcher: Any) -> bool:
    """The last pattern that matches the path or one of its folders decides.

    `matcher.matches` differs from Docker: it ignores case, and keeps the files in a folder that `**/name` matches.
    """
    names = [part.as_posix() for part in (path, *path.parents[:-1])]
    for pattern in reversed(matcher.patterns):
        if any(fnmatchcase(name, pattern.cleaned_pattern) for name in names):
            return not pattern.exclusion
    return False
