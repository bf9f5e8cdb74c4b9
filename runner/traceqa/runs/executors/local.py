"""The executor that runs analyses on this machine. It owns the sandbox provider and the models' clients."""

import threading
from contextlib import AbstractContextManager

from traceqa.analysis.attempt import Attempt, FinishedAttempt, run_attempt
from traceqa.analysis.job import Job
from traceqa.analysis.replay_tools import EndState, ReplayAccess
from traceqa.analysis.rules import RulesModel
from traceqa.core.errors import SetupError
from traceqa.core.logs import log
from traceqa.core.settings import Settings
from traceqa.models import providers
from traceqa.models.clients import ModelClients
from traceqa.models.metering import Meter
from traceqa.models.model import Model
from traceqa.models.properties import properties_of
from traceqa.replay.containers import TaskContainers
from traceqa.replay.options import TaskOptions
from traceqa.runs.executors import local_tasks
from traceqa.runs.executors.executor import TaskRunner
from traceqa.sandbox.engine import NoImageError
from traceqa.sandbox.provider import connect_provider
from traceqa.sandbox.sandbox import SandboxProvider
from traceqa.store.store import Store


class LocalExecutor:
    """Runs each attempt on the thread that calls it. With `needs_engine`, even the rules must have a sandbox."""

    def __init__(self, settings: Settings, needs_engine: bool = False) -> None:
        self.slots = settings.jobs
        self.engine: SandboxProvider | None = None
        self._settings = settings
        self._needs_engine = needs_engine
        self._clients = ModelClients(settings)
        self._lock = threading.Lock()
        self._task_containers: TaskContainers | None = None
        self._why_no_engine = ""
        self._is_sandbox_unavailable = False  # Set once the user has been warned.
        self._connect_engine()
        if needs_engine and not self.engine:
            raise SetupError(self._why_no_engine)

    def endpoints(self, model: str) -> list[str]:
        # Planning asks this for each analysis, so it pauses here rather than delay the first request.
        self._clients.wait_while_connecting()
        return [self.endpoint(model)]

    def prepare(self, model: str) -> None:
        """Raises SetupError unless this model can run here. A rerun that needs no model never gets this far."""
        with self._lock:
            if properties_of(model).needs_sandbox:
                self._prepare_with_sandbox(model)
            else:
                self._prepare_optional_sandbox()

    def analyse(self, attempt: Attempt) -> FinishedAttempt:
        self.prepare(attempt.job.model)
        if attempt.job.second_model:
            self.prepare(attempt.job.second_model)
        return run_attempt(attempt, resources=self)

    def open_tasks(self, store: Store, options: TaskOptions, run_id: str, stop: threading.Event) -> TaskRunner:
        self.allow_tasks(options, run_id, stop)
        return local_tasks.LocalTaskRunner(store, self.task_containers(stop))

    def allow_tasks(self, options: TaskOptions, run_id: str, stop: threading.Event) -> None:
        self._task_containers = TaskContainers(self._settings, options, run_id, stop)

    def task_containers(self, stop: threading.Event) -> TaskContainers:
        assert self._task_containers, "Only a run with --replay may run tasks."
        return self._task_containers.interrupted_by(stop)

    def end_state(self, access: ReplayAccess, stop: threading.Event) -> AbstractContextManager[EndState]:
        return local_tasks.end_state(self.task_containers(stop), access)

    def close(self) -> None:
        if self._task_containers:
            self._task_containers.close()
        self._clients.close()
        if self.engine:
            self.engine.close()

    def model(self, job: Job, meter: Meter) -> Model:
        if properties_of(job.model).is_local:
            return RulesModel(job, has_sandbox=self.sandbox_provider(job.model) is not None)
        return self._clients.model(job.model, meter)

    def sandbox_provider(self, model: str) -> SandboxProvider | None:
        if self._is_sandbox_unavailable and not properties_of(model).needs_sandbox:
            return None
        return self.engine

    def endpoint(self, model: str) -> str:
        if not properties_of(model).is_local:
            return providers.endpoint(model, self._settings)
        # A verdict that was reached without a sandbox says so, and is therefore cached apart.
        if self.sandbox_provider(model) is None:
            return f"{model}, no engine"
        return model

    def _connect_engine(self) -> None:
        try:
            self.engine = connect_provider(self._settings)
        except SetupError as error:
            self._why_no_engine = str(error)
        else:
            self.engine.sweep()

    def _prepare_with_sandbox(self, model: str) -> None:
        if not self.engine:
            self._connect_engine()  # It may have been started since, while the web app was running.
        if not self.engine:
            raise SetupError(f"{self._why_no_engine} A model never runs without one, but `-m rules` can.")
        self._clients.connect(model)
        self.engine.prepare()
        self._is_sandbox_unavailable = False

    def _prepare_optional_sandbox(self) -> None:
        if self._is_sandbox_unavailable:
            return
        problem = self._why_no_engine
        if self.engine:
            try:
                self.engine.prepare()
                return
            except NoImageError as error:
                if self._needs_engine:
                    raise
                problem = str(error)
        self._is_sandbox_unavailable = True
        log.warning(f"The rules go on without a sandbox, which a model would need. {problem}")
