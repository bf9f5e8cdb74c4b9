"""A taskset is a named run that follows its sources. Its agents are columns, which can be added and removed."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from traceqa.agents.agent import Agent
from traceqa.core.errors import SetupError
from traceqa.core.records import Analysis, RunInfo
from traceqa.core.settings import Settings
from traceqa.core.text import visible
from traceqa.core.trace import Trace
from traceqa.runs.background import BackgroundWork
from traceqa.runs.forecast import Forecast, forecast
from traceqa.runs.library import AgentLibrary, Column
from traceqa.runs.planner import TraceUpdate, describe
from traceqa.runs.request import RunRequest
from traceqa.sources.local import locate
from traceqa.sources.scan import Scan, names_of
from traceqa.sources.services import is_service
from traceqa.sources.watch import Watch
from traceqa.store.store import Store

_P = ParamSpec("_P")
_T = TypeVar("_T")
_PENDING_STATUSES = ("running", "unreadable", "missing")


@dataclass(frozen=True)
class CellSelection:
    """Some of a taskset's analyses. A field that is None selects all."""

    column: str | None = None
    task: str | None = None
    trace: str | None = None


def define_taskset(store: Store, name: str | None, request: RunRequest, settings: Settings) -> RunInfo:
    """Create a taskset of the request's sources, or give these sources to the taskset of this name."""
    sources = [source if is_service(source) else str(locate(source).resolve()) for source in names_of(request.sources)]
    tasksets = {run.taskset: run for run in store.runs() if run.taskset}
    run_names = {run.name for run in store.runs() if run.name}
    if name in run_names and name not in tasksets:
        raise SetupError(f"{name!r} is the name of a run. Give the taskset another --name.")
    name = name or _default_name(sources, tasksets, run_names)
    run = tasksets.get(name) or RunInfo(taskset=name)
    run.sources = sources
    run.full_marks = settings.full_marks
    run.coverage_floor = settings.coverage_floor
    store.save_run(run)
    return run


def _default_name(sources: list[str], tasksets: Mapping[str, RunInfo], run_names: set[str]) -> str:
    """The same sources are the same taskset. A new one is named after its first source."""
    for name, run in tasksets.items():
        if run.sources == sources:
            return name
    stem = visible(sources[0].rstrip("/").rpartition("/")[2]) or "traces"
    name = stem
    number = 1
    while name in tasksets or name in run_names:
        number += 1
        name = f"{stem}-{number}"
    return name


class Taskset:
    """An open taskset. One thread does all its planning, so that a new trace and a new column never miss each other."""

    def __init__(self, work: BackgroundWork, library: AgentLibrary, run: RunInfo) -> None:
        self.run = run
        self.outdated = 0  # How many verdicts were set aside when the server started.
        self._work = work
        self._library = library
        self._store = work.store
        self._stop = work.scheduler.stop
        columns = [Column.model_validate_json(spec) for spec in self._store.columns.specs(run.run_id)]
        self.columns = {column.name: column for column in columns}
        self._planner = work.planner(run.run_id)
        self._planning = ThreadPoolExecutor(1)
        self._lock = threading.RLock()
        self._unplanned_changes = 0
        # The fingerprint of each trace that is listed, but cannot be judged yet. It is unknown after a restart.
        self._pending = {row.trace_id: "" for row in self._store.traces(run.run_id) if row.status in _PENDING_STATUSES}
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._update_state(unplanned_changes=+1)
        self._follower.start()

    def close(self) -> None:
        self._follower.join(timeout=2)
        self._planning.shutdown(cancel_futures=True)

    def add_column(self, column: Column) -> None:
        agent = self._library.agent_for(column)
        with self._lock:
            if column.name in self.columns or column.name.startswith("_"):
                raise SetupError(f"The name {column.name!r} is taken. Give this column another.")
            # Both are replaced, not changed, since other threads may be reading them.
            self.columns = self.columns | {column.name: column}
            self.run.agents = [*self.run.agents, describe(agent, self._work.settings, by_name=False)]
            self._store.columns.save(self.run.run_id, column.name, column.model_dump_json())
        self._plan_later(lambda: self._fill_column(agent))

    def remove_column(self, name: str) -> None:
        self._work.scheduler.cancel(self.run.run_id, name)
        self._plan_later(lambda: self._remove_column(name))

    def plan_edited_agent(self, name: str) -> Future[None]:
        """Make the verdicts of this agent's columns due again, or restore those that its new definition has."""
        return self._plan_later(lambda: self._refill_columns(name))

    def estimate(self, cells: CellSelection) -> list[Forecast]:
        """What `start` would run and cost."""
        agents = self._selected_agents(cells)
        runnable = [analysis for agent in agents for analysis in self._plan_now(self._runnable, agent, cells)]
        for analysis in runnable:
            analysis.state = "idle"  # A retry costs as much as a first try.
        return forecast(runnable, agents, self._store, self._work.settings)

    def start(self, cells: CellSelection) -> None:
        """Run the selected analyses that have not started, or that are worth another try."""
        self._plan_now(self._start, cells)

    def _start(self, cells: CellSelection) -> None:
        for agent in self._selected_agents(cells):
            self._work.start(self.run.run_id, agent, self._runnable(agent, cells), on_analysis=self._restore_if_late)

    def _selected_agents(self, cells: CellSelection) -> list[Agent]:
        columns = [column for column in self.columns.values() if cells.column in (None, column.name)]
        return [self._library.agent_for(column) for column in columns]

    def _runnable(self, agent: Agent, cells: CellSelection) -> list[Analysis]:
        return self._store.runnable(self.run.run_id, agent.name, cells.task, cells.trace)

    def _fill_column(self, agent: Agent) -> None:
        self.outdated += self._planner.update_agent(agent, self._stop)

    def _refill_columns(self, agent_name: str) -> None:
        for column in self.columns.values():
            if column.agent != agent_name:
                continue
            agent = self._library.agent_for(column)
            edited = describe(agent, self._work.settings, by_name=False)
            with self._lock:
                self.run.agents = [edited if info.name == column.name else info for info in self.run.agents]
            self._planner.update_agent(agent, self._stop, is_edited=True)

    def _restore_if_late(self, analysis: Analysis) -> None:
        """An agent may be edited and changed back while an analysis runs. Its verdict then belongs in the new cell."""
        column = self.columns.get(analysis.agent)
        if self._stop.is_set() or not column or self._store.find_analysis(analysis.analysis_id):
            return
        if self._library.agent_for(column).version == analysis.agent_version:
            self.plan_edited_agent(column.agent)

    def _remove_column(self, name: str) -> None:
        with self._lock, self._store.transaction():
            self._store.history.keep_column(self.run.run_id, name)
            self.columns = {key: column for key, column in self.columns.items() if key != name}
            self.run.agents = [agent for agent in self.run.agents if agent.name != name]
            self._store.columns.delete(self.run.run_id, name)
            self._store.save_run(self.run)

    def _plan_now(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Call the function on the planning thread, and wait for it."""
        return self._planning.submit(function, *args, **kwargs).result()

    def _plan_later(self, function: Callable[[], None]) -> Future[None]:
        """Call the function on the planning thread. Until it has ended, the taskset counts as running."""

        def call() -> None:
            with self._aborting_on_error():
                function()
            self._update_state(unplanned_changes=-1)

        self._update_state(unplanned_changes=+1)
        return self._planning.submit(call)

    @contextmanager
    def _aborting_on_error(self) -> Iterator[None]:
        """After an error analyses may be missing, which no gate could see. So the run stays aborted until a restart."""
        try:
            yield
        except Exception as error:
            if not self._stop.is_set():
                self.run.why_aborted = visible(str(error))
                self._work.problems[self.run.run_id] = self.run.why_aborted
                self._update_state()

    def _update_state(self, unplanned_changes: int = 0) -> None:
        """While analyses are still to be planned, no gate may take the taskset for finished."""
        with self._lock:
            self._unplanned_changes += unplanned_changes
            if self._unplanned_changes:
                self.run.state = "running"
            elif self.run.why_aborted:
                self.run.state = "aborted"
            else:
                self.run.state = "finished"
            self._store.save_run(self.run)

    def _agents(self) -> list[Agent]:
        """The agents of the columns. One that cannot be loaded aborts the run, and the others go on."""
        agents = []
        for column in self.columns.values():
            with self._aborting_on_error():
                agents.append(self._library.agent_for(column))
        return agents

    def _follow(self) -> None:
        """Bring the taskset up to date, and then poll its sources until the server stops."""
        self.run.why_aborted = None
        with closing(RunRequest(self.run.sources).scan(self._work.settings)) as scan:
            watch = Watch(scan, self._stop, trusts_what_is_there=True)
            with self._aborting_on_error():
                self._poll(watch)
            for agent in self._agents():
                with self._aborting_on_error():
                    self._plan_now(self._fill_column, agent)
            if not self._stop.is_set():
                self._record_left_out(scan)
                self._update_state(unplanned_changes=-1)
            while watch.rest():
                with self._aborting_on_error():
                    self._poll(watch)
                    self._record_left_out(scan)

    def _record_left_out(self, scan: Scan) -> None:
        with self._lock:
            before = self.run.model_copy()
            self.run.pass_over(list(scan.passed_over))
            self.run.exclude(list(scan.excluded))
            if self.run != before:
                self._store.save_run(self.run)

    def _poll(self, watch: Watch) -> None:
        """Plan the traces that are new or have changed, and start the automatic columns on the new ones."""
        new_analyses: list[Analysis] = []
        changed_tasks: set[str | None] = set()
        tasks_with_new_traces: set[str | None] = set()
        for trace in self._planner.redacted(watch.poll()):
            if self._stop.is_set():
                return
            self._pending.pop(trace.id, None)
            update = self._plan_now(self._update_trace, trace)
            if update:
                changed_tasks.add(trace.task_id)
            if update and update.is_new:
                tasks_with_new_traces.add(trace.task_id)
                new_analyses += update.analyses
        self._plan_now(self._list_pending, watch.left_over())
        if not changed_tasks:
            return
        for agent in self._agents():
            if agent.scope == "task":
                planned = self._plan_now(self._planner.update_tasks, agent, changed_tasks)
                new_analyses += [analysis for analysis in planned if analysis.task_id in tasks_with_new_traces]
            self._start_if_automatic(agent, new_analyses)

    def _start_if_automatic(self, agent: Agent, analyses: list[Analysis]) -> None:
        column = self.columns.get(agent.name)
        if not column or not column.automatic:
            return
        idle = [analysis for analysis in analyses if analysis.agent == agent.name and analysis.state == "idle"]
        try:
            self._work.start(self.run.run_id, agent, idle, is_unattended=True, on_analysis=self._restore_if_late)
        except Exception as error:  # The analyses are planned and stay idle, so the run need not abort.
            self._work.report(self.run.run_id, error)

    def _update_trace(self, trace: Trace) -> TraceUpdate | None:
        return self._planner.update_trace(trace, self._agents())

    def _list_pending(self, traces: Iterable[Trace]) -> None:
        """List what is unreadable, missing or still being written. A complete trace that grows keeps its row."""
        pending = {}
        for trace in self._planner.redacted(traces):
            if trace.id in self._pending or not self._store.trace(self.run.run_id, trace.id):
                pending[trace.id] = trace.fingerprint()
                if self._pending.get(trace.id) != pending[trace.id]:
                    self._update_trace(trace)
        for trace_id in self._pending.keys() - pending.keys():
            self._store.delete_trace(self.run.run_id, trace_id)
        self._pending = pending
