"""Harbor tasks on disk. Reading one runs nothing."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from traceqa.core.text import digest
from traceqa.replay import task_files
from traceqa.replay.errors import CannotRun
from traceqa.replay.task_config import EnvironmentTable, TaskConfig, parse_config, require_supported

_SINGLE_FILES = ("task.toml", "instruction.md", "README.md", "trajectory.json")
_FOLDERS = ("environment", "tests", "solution", "steps")
_DEFAULT_IGNORES = ("__pycache__/", "*.pyc", ".DS_Store", "*.swp", "*.swo", "*~")
_COMPOSE_FILE = "docker-compose.yaml"


@dataclass(frozen=True)
class Environment:
    """What a container is made from: a table of task.toml, and the folder that may hold its Dockerfile."""

    table: EnvironmentTable
    folder: Path
    docker_image: str | None

    @property
    def has_dockerfile(self) -> bool:
        return os.path.lexists(self.folder / "Dockerfile")


@dataclass(frozen=True)
class Task:
    """A task's folder, which may be broken: all but `folder`, `name` and `names` can raise CannotRun."""

    folder: Path
    is_outside: bool = False  # It is a link that is broken or leads out of the folder of tasks, so it is not read.

    @cached_property
    def name(self) -> str:
        """The `task_name` of its trials: `org/name` if task.toml has one, or else the folder's name."""
        try:
            package = self.config.task
        except CannotRun:
            return self.folder.name
        if package:
            return package.name
        return self.folder.name

    @property
    def names(self) -> set[str]:
        """Each name by which a trial may know it."""
        return {self.name, self.name.rpartition("/")[2], self.folder.name}

    @cached_property
    def config(self) -> TaskConfig:
        content = task_files.read_small_file(self._path("task.toml"), self.folder)
        if content is None:
            raise CannotRun("The task has no task.toml.")
        return parse_config(content)

    @property
    def instruction(self) -> str:
        return self.read_text("instruction.md")

    def read_text(self, name: str) -> str:
        """One of the task's files, by its path in the task. It is empty if there is no such file."""
        content = task_files.read_small_file(self._path(name), self.folder) or b""
        return content.decode(errors="replace")

    @property
    def has_solution(self) -> bool:
        return os.path.isfile(self._path("solution/solve.sh"))

    @cached_property
    def digest(self) -> str:
        """`sha256:HEX`, as in a trial's lock.json. It leaves out ignored files and modes, so it is no cache key."""
        ignored: tuple[str, ...] = _DEFAULT_IGNORES
        if os.path.exists(self._path(".gitignore")):
            ignored = tuple(task_files.read_patterns(self.folder / ".gitignore", self.folder))
        rules = task_files.ignore_rules(ignored, ".gitignore")
        total = hashlib.sha256()
        for name in sorted(path.relative_to(self.folder).as_posix() for path in self.entries()):
            path = self.folder / name
            is_readable = task_files.is_inside(path, self.folder) and os.path.isfile(path)
            if is_readable and path.name != ".harborignore" and not rules.match_file(name):
                total.update(os.fsencode(f"{name}\0{task_files.file_hash(path)}\n"))
        return f"sha256:{total.hexdigest()}"

    @cached_property
    def content_key(self) -> str:
        """A hash of everything in the task that can reach a container."""
        return digest(self.config.model_dump_json(), task_files.content_key(self.entries(), self.folder))

    def entries_of(self, name: str) -> list[Path]:
        """What Harbor copies from one of the task's folders, such as `tests`."""
        folder = self._path(name)
        if name in ("tests", "solution"):
            return task_files.list_entries(folder, task_files.HarborIgnore(folder, self.folder))
        return task_files.list_entries(folder)

    @property
    def environment(self) -> Environment:
        """The agent's environment."""
        table = self.config.environment
        return Environment(table, self._path("environment"), table.docker_image)

    @property
    def verifier_environment(self) -> Environment | None:
        """A separate verifier's environment. If its folder is tests/, then its image holds the tests already."""
        verifier = self.config.verifier
        if not verifier.is_separate:
            return None
        table = verifier.environment or self.config.environment
        if verifier.environment and table.docker_image:
            return Environment(table, self._path("tests"), table.docker_image)
        own = Environment(table, self._path("tests"), docker_image=None)
        if own.has_dockerfile:
            return own
        return Environment(table, self._path("environment"), self.config.environment.docker_image)

    def wants_network(self, environment: Environment) -> bool:
        """Whether the task gives its agent or its verifier a network in this environment."""
        modes = [self.config.agent.network_mode, self.config.verifier.network_mode]
        return any((mode or environment.table.network_mode) != "no-network" for mode in modes)

    def require_runnable(self) -> None:
        """Raises CannotRun with whatever can be told against the task without building it."""
        require_supported(self.config)
        folders = ["environment"]
        if self.config.verifier.is_separate:
            folders.append("tests")
        for name in folders:
            if os.path.lexists(self._path(name) / _COMPOSE_FILE):
                raise CannotRun(f"The task has {name}/{_COMPOSE_FILE}, and traceqa starts no Compose services.")
        if not self.environment.docker_image and not self.environment.has_dockerfile:
            raise CannotRun("The task has neither environment/Dockerfile nor a docker_image.")
        verifier = self.verifier_environment
        image_holds_tests = verifier is not None and verifier.folder.name == "tests"
        if not image_holds_tests and not os.path.isfile(self._path("tests/test.sh")):
            raise CannotRun("The task has no tests/test.sh.")

    def entries(self) -> list[Path]:
        """All of its files, folders and links that can reach a container."""
        entries = [self._path(name) for name in _SINGLE_FILES if os.path.lexists(self.folder / name)]
        for name in _FOLDERS:
            entries += self.entries_of(name)
        return entries

    def _path(self, name: str) -> Path:
        if self.is_outside:
            raise CannotRun("It is a link that is broken or leads out of the folder of tasks. Give its target instead.")
        task_files.require_inside(self.folder / name, self.folder)
        return self.folder / name
