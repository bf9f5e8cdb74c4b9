"""Where checks and replays get their task containers."""

import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Self

from traceqa.core.settings import Settings
from traceqa.core.text import digest
from traceqa.replay.container import TaskContainer, engine_failures
from traceqa.replay.images import TaskImage, TaskImages
from traceqa.replay.options import TaskOptions
from traceqa.replay.readiness import make_ready
from traceqa.replay.task import Environment, Task
from traceqa.replay.timeouts import MAX_SECONDS, Timeouts, timeouts_of
from traceqa.sandbox import owner
from traceqa.sandbox.engine import Engine

_SPARE_SECONDS = 600  # For starting up and copying files.
_GRADING_VERSION = "1"  # Raise it when a change can alter a reward, so that cached checks and replays are redone.


class TaskContainers:
    """Builds tasks and starts their containers. Threads may share it, and setting `stop` interrupts them.

    Making one raises SetupError if no engine answers, and removes the containers that dead runs left behind.
    """

    def __init__(
        self,
        settings: Settings,
        options: TaskOptions,
        run_id: str = "tasks",
        stop: threading.Event | None = None,
    ) -> None:
        self.settings = settings
        self.options = options
        self.run_id = run_id
        self.stop = stop or threading.Event()
        self.engine = Engine(settings)
        self.engine.check_capabilities()
        self.engine.sweep()
        owner.own_id()  # Take the process's lock now, before several threads ask for it at once.
        self._images = TaskImages(self.engine, options, self.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.remove_leftovers()

    @property
    def unenforced_limits(self) -> list[str]:
        """The limits that the builds and containers so far have run without."""
        return self.engine.support.unenforced

    def interrupted_by(self, stop: threading.Event) -> Self:
        """The same images, for containers that another event interrupts."""
        other = copy.copy(self)
        other.stop = stop
        return other

    def without_network(self) -> Self:
        """The same images, even if they were built with a network, for containers that have none."""
        other = copy.copy(self)
        other.options = replace(self.options, network=False)
        return other

    def cache_key(self, task: Task) -> str:
        """A hash of all that decides how the task is graded here. It builds the task, or raises CannotRun."""
        task.require_runnable()
        environments = filter(None, [task.environment, task.verifier_environment])
        images = [self._image_of(task, environment).key for environment in environments]
        return digest(_GRADING_VERSION, task.content_key, str(self.options.network), self.settings.score or "", *images)

    def images_built_for(self, task: Task) -> set[str]:
        return self._images.built_for(task)

    def start(self, task: Task, timeouts: Timeouts | None = None) -> AbstractContextManager[TaskContainer]:
        """A fresh container as the agent would find it, which lasts for the `with` block. Raises CannotRun."""
        task.require_runnable()
        timeouts = timeouts or timeouts_of(task)
        hooks = sum(hook.timeout_sec for hook in task.config.verifier.collect)
        return self._running(task, task.environment, timeouts, timeouts.agent + min(hooks, MAX_SECONDS))

    def start_verifier(self, task: Task, timeouts: Timeouts) -> AbstractContextManager[TaskContainer]:
        """A fresh container for grading: the separate verifier's, or else one like the agent's."""
        task.require_runnable()
        return self._running(task, task.verifier_environment or task.environment, timeouts, agent_seconds=0)

    @contextmanager
    def _running(
        self, task: Task, environment: Environment, timeouts: Timeouts, agent_seconds: float
    ) -> Iterator[TaskContainer]:
        image = self._image_of(task, environment)
        container = TaskContainer(self, task, environment, image, timeouts)
        try:
            network = self.options.network and task.wants_network(environment)
            container.launch(network, lifetime_seconds=agent_seconds + timeouts.verifier + _SPARE_SECONDS)
            container.read_limits()
            make_ready(container)
            yield container
        finally:
            container.remove()

    def _image_of(self, task: Task, environment: Environment) -> TaskImage:
        with engine_failures():
            return self._images.image_of(task, environment)
