"""One run from start to end. Its sources are read and planned on one thread, while others already analyse."""

import threading
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from queue import Empty, Queue

from traceqa.agents.agent import Agent
from traceqa.agents.catalog import choose
from traceqa.analysis import rules
from traceqa.analysis.model_choice import falls_back_to_rules
from traceqa.core.errors import RunStopped, SetupError
from traceqa.core.logs import log
from traceqa.core.records import Analysis, RunInfo, now
from traceqa.core.settings import DEFAULT_MODEL, Settings
from traceqa.core.text import visible
from traceqa.core.trace import ROUNDING, Trace
from traceqa.models.properties import properties_of
from traceqa.runs.executors.executor import Executor
from traceqa.runs.executors.local import LocalExecutor
from traceqa.runs.forecast import Forecast, forecast
from traceqa.runs.planner import Planner, describe
from traceqa.runs.proving.run_replays import RunReplays
from traceqa.runs.request import RunRequest
from traceqa.runs.scheduler import Scheduler, Submission, check_prices
from traceqa.runs.tally import Tally
from traceqa.sources.scan import names_of
from traceqa.sources.watch import Watch
from traceqa.store.store import Store

_POLL_SECONDS = 0.05
_PLANNING_JOIN_SECONDS = 5


class _PlanningStopped(Exception):
    """Ends planning at once. If the traces just ran out, tasks would be planned with only some of theirs."""


class Batch:
    """Iterate to run it. Each analysis comes as it ends. Leaving the loop early stops the run."""

    def __init__(self, store: Store, settings: Settings, request: RunRequest, run_id: str | None = None) -> None:
        """`run_id` is that of a run that `recorded_run` has begun."""
        if request.cluster:  # The workers hold the API keys, so a missing key here is no reason to use the rules.
            settings = settings.model_copy(update={"model": settings.model or DEFAULT_MODEL})
        store.redaction = settings.redact
        self.store = store
        self.settings = settings
        self.request = request
        self.info = RunInfo(
            name=request.name,
            sources=[visible(name) for name in names_of(request.sources)],
            filters=request.trace_filter.described(),
            full_marks=settings.full_marks,
            coverage_floor=settings.coverage_floor,
        )
        if run_id:
            self.info.run_id = run_id
        self.tally = Tally()
        self.planned = 0
        self.is_planning = True
        # A SimpleQueue would wait for ever if a signal's handler ran past the timeout of its `get`.
        self._ended_ids: Queue[str] = Queue()
        self._scan = request.scan(settings)
        self._has_watched_all = False
        self._is_asked_to_end_watch = False
        self._watch_ended = threading.Event()

    def end_watch(self) -> None:
        """The watch looks once more, and the run ends when all is judged. A signal handler may call this."""
        self._is_asked_to_end_watch = True  # Setting an event would take a lock, which a handler must not do.

    def forecast(self) -> list[Forecast]:
        """Plan, and record no run."""
        agents = self._choose_agents()
        if self.settings.max_cost is not None:
            check_prices(agents, self.settings)
        with self.store.in_use(), self._open_replays() as replays, closing(self._open_executor()) as executor:
            planner = Planner(self.store, executor, self.settings, force=self.request.force, replays=replays)
            return forecast(planner.plan_all(self._scan, agents), agents, self.store, self.settings, replays)

    def __iter__(self) -> Generator[Analysis, None, None]:
        with self.store.in_use(), self.store.working_on(self.info.run_id):
            self.store.save_run(self.info)  # This comes first, so that a run that aborts is still the latest.
            try:
                self._warn_if_name_hides_a_taskset()
                agents = self._choose_agents()
                self.store.save_run(self.info)
                with self._open_replays() as replays, closing(self._open_executor()) as executor:
                    yield from self._run(executor, agents, replays)
                self.info.state = "finished"
            except Exception as error:
                self._mark_aborted(visible(str(error)))
                raise
            except BaseException:
                if self._has_watched_all and not self.request.gate:
                    self.info.state = "finished"  # An interrupt is how a watch ends. A gated one has `end_watch`.
                else:
                    self._mark_aborted("It was interrupted.")
                raise
            finally:
                self._save_ending()

    def _warn_if_name_hides_a_taskset(self) -> None:
        """The run is not refused, since `gate NAME` could then pass on the taskset."""
        if not self.info.name:
            return
        for run in self.store.runs():
            if run.taskset == self.info.name:
                log.warning(f"The name {run.taskset} now means this run. The taskset of that name is {run.run_id}.")

    def _run(self, executor: Executor, agents: list[Agent], replays: RunReplays | None) -> Iterator[Analysis]:
        scheduler = Scheduler(self.store, executor, self.settings)
        planner = Planner(self.store, executor, self.settings, self.info.run_id, self.request.force, replays)
        if replays:
            options = self.request.task_options
            replays.runner = executor.open_tasks(self.store, options, self.info.run_id, scheduler.stop)
        # It is the scheduler's only submission, so whatever stops it stops the scheduler too.
        submission = Submission(
            self.info.run_id, agents, on_analysis=self._note_ended, stop=scheduler.stop, replays=replays
        )
        scheduler.open(submission)
        # The thread is a daemon, since a source that hangs must not hold up Ctrl-C.
        planning = threading.Thread(target=self._plan, args=(planner, scheduler, submission), daemon=True)
        try:
            planning.start()
            yield from self._ended_analyses(submission)
        finally:
            scheduler.stop.set()
            self._watch_ended.set()
            scheduler.close()
            planning.join(timeout=_PLANNING_JOIN_SECONDS)
            self._save_task_faults(replays)
        if submission.error:
            raise submission.error

    def _ended_analyses(self, submission: Submission) -> Iterator[Analysis]:
        while not submission.ended.is_set() or not self._ended_ids.empty():
            if self._is_asked_to_end_watch or submission.stop.is_set():
                self._watch_ended.set()
            try:
                analysis_id = self._ended_ids.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            analysis = self.store.find_analysis(analysis_id)
            if analysis:  # A watch replaces an analysis when its trace changes.
                self.tally.add(analysis)
                self._save_task_faults(submission.replays)
                yield analysis

    def _save_task_faults(self, replays: RunReplays | None) -> None:
        """They are saved as they are found, so that the reports of a run that is going or was killed have them."""
        if replays and len(replays.task_faults) > len(self.info.task_faults):
            self.info.task_faults = dict(sorted(replays.task_faults.copy().items()))
            self.store.save_run(self.info)

    def _note_ended(self, analysis: Analysis) -> None:
        self._ended_ids.put(analysis.analysis_id)

    def _plan(self, planner: Planner, scheduler: Scheduler, submission: Submission) -> None:
        try:
            is_awaited = partial(scheduler.is_short_of_work, submission)
            for analysis in planner.plan_all(self._traces(submission.stop), submission.agents, is_awaited):
                self.planned += 1
                self.info.redactions = planner.redactions
                if analysis.state == "idle":
                    scheduler.add(submission, [analysis])
                else:
                    self._note_ended(analysis)
            self.is_planning = False
            self._has_watched_all = self.request.watch
        except _PlanningStopped:
            pass
        except Exception as error:
            scheduler.abort(submission, error)
        finally:
            scheduler.complete(submission)

    def _traces(self, stop: threading.Event) -> Iterator[Trace]:
        watch = Watch(self._scan, self._watch_ended) if self.request.watch else None
        has_warned = False
        for trace in watch or self._scan:
            if not has_warned and (trace.reward or 0) > trace.full_marks + ROUNDING:
                has_warned = True
                log.warning(
                    f"{trace.id} has a reward of {trace.reward:g}, but full marks are {trace.full_marks:g}, so "
                    "failures may be taken for passes. Set the highest reward with --full-marks."
                )
            if stop.is_set():
                raise _PlanningStopped
            yield trace
        if watch:
            yield from watch.last_look()

    def _choose_agents(self) -> list[Agent]:
        """Load the request's agents, record them in the run, and refuse those that the request cannot use."""
        agents = choose(self.request.agents, self.settings, self.request.query)
        self.info.agents = [describe(agent, self.settings, by_name=bool(self.request.agents)) for agent in agents]
        if self.request.watch and any(agent.scope == "task" for agent in agents):
            raise SetupError("A watch never knows that a task has all its runs. Run per-task agents without --watch.")
        if self.request.gate:
            self.request.gate.check_against(self.info.agents)
            if any(falls_back_to_rules(agent, self.settings) for agent in agents):
                raise SetupError(
                    "ANTHROPIC_API_KEY is not set, and a gate does not fall back to rules. Set it, or pass `-m rules`."
                )
        self._warn_about_the_rules(agents)
        return agents

    def _warn_about_the_rules(self, agents: list[Agent]) -> None:
        without_model = [agent.name for agent in agents if falls_back_to_rules(agent, self.settings)]
        if len(without_model) == len(agents):
            log.warning("No ANTHROPIC_API_KEY is set, so the model is `rules`.")
        elif without_model:
            log.warning(f"No ANTHROPIC_API_KEY is set, so the model is `rules` for {', '.join(without_model)}.")
        for agent, info in zip(agents, self.info.agents, strict=True):
            if not properties_of(info.model).answers_any_question and not rules.can_answer(agent):
                log.warning(f"The rules cannot answer for {agent.name}, so this only rehearses it. It needs a model.")
        if self.settings.verify and not all(self.settings.second_model(info.model) for info in self.info.agents):
            log.warning("The rules cannot give a second opinion. Name a model for it with --verify-model.")

    def _open_replays(self) -> AbstractContextManager[RunReplays | None]:
        if not self.request.replay:
            return nullcontext()
        return closing(RunReplays(self.store, self.settings, self.request.task_options, self.request.force))

    def _open_executor(self) -> Executor:
        if not self.request.cluster:
            return LocalExecutor(self.settings)
        try:
            from traceqa.runs.executors.dask import DaskExecutor
        except ImportError as error:
            raise SetupError("--cluster needs an extra: pip install 'traceqa[cluster]'.") from error
        return DaskExecutor(self.request.cluster, self.settings, self.info.run_id, self.request.insecure_cluster)

    def _mark_aborted(self, why: str) -> None:
        self.info.state = "aborted"
        self.info.why_aborted = why

    def _save_ending(self) -> None:
        self.info.pass_over(list(self._scan.passed_over))
        self.info.exclude(list(self._scan.excluded))
        self.info.ended = now()
        try:
            self.store.save_run(self.info)
        except RunStopped:
            # On a full disk the run stays "running", which no gate takes for finished. The first error is reported.
            if self.info.state != "aborted":
                raise
