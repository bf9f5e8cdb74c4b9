"""A taskset: a stored, named list of sources, which owns its columns and follows its sources."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from traceqa.agents.agent import Agent
from traceqa.analysis.job import model_for
from traceqa.batch.forecast import Forecast, forecast
from traceqa.batch.plan import describe
from traceqa.errors import SetupError
from traceqa.sources.scan import Scan, is_hud, locate
from traceqa.sources.watch import Watch
from traceqa.store.records import Analysis, RunInfo
from traceqa.store.store import Store
from traceqa.text import visible
from traceqa.trace import Trace
from traceqa.web.desk import Desk
from traceqa.web.library import Column, Library
from traceqa.workspace.files import read_trace

# Not started, or ended in a way that another try, or another model, may better.
RUNNABLE = """(state = 'idle' OR (state = 'done' AND outcome IN ('inconclusive', 'error')
    AND json_extract(record, '$.model') IS NOT NULL AND (reuse_key IS NULL OR json_extract(record, '$.model') != ?)))"""
_PENDING = ("running", "unreadable")


def define(store: Store, name: str | None, sources: Sequence[str], full_marks: float) -> RunInfo:
    """Sources come from the command line alone. With no name, the same sources are the same taskset."""
    places = [source if is_hud(source) else str(locate(source).resolve()) for source in sources]
    stored = {run.taskset: run for run in store.runs() if run.taskset}
    if not name:
        stem = visible(places[0].rstrip("/").rpartition("/")[2]) or "traces"
        free = (name for n in range(1, len(stored) + 2) if (name := stem if n == 1 else f"{stem}-{n}") not in stored)
        name = next((run.taskset for run in stored.values() if run.sources == places), None) or next(free)
    run = stored.get(name) or RunInfo(taskset=name)
    run.sources, run.full_marks = places, full_marks
    store.save_run(run)
    return run


def stored_trace(store: Store, row: sqlite3.Row) -> Trace:
    if not row["workspace"]:
        return Trace(row["trace_id"], row["format"], status="unreadable", error=row["error"])
    trace = read_trace(store.files(row["workspace"]))
    trace.id, trace.task_id = row["trace_id"], row["task_id"]
    return trace


class Taskset:
    """One thread does all of its planning, so that a new trace and a new column never miss each other."""

    def __init__(self, desk: Desk, library: Library, run: RunInfo) -> None:
        self.run, self._desk, self._library, self._store = run, desk, library, desk.store
        rows = self._store.db.query("SELECT spec FROM columns WHERE run_id = ? ORDER BY rowid", run.run_id)
        self.columns = {column.name: column for column in (Column.model_validate_json(row[0]) for row in rows)}
        self._planner, self._planning = desk.planner(run.run_id), ThreadPoolExecutor(1)
        self._lock, self._busy = threading.RLock(), 0
        self._held = {row["trace_id"]: "" for row in self._store.traces(run.run_id) if row["status"] in _PENDING}
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._be_busy(1)
        self._follower.start()

    def close(self) -> None:
        self._follower.join(timeout=2)
        self._planning.shutdown(cancel_futures=True)

    def add_column(self, column: Column) -> None:
        agent = self._library.of(column)
        with self._lock:
            if column.name in self.columns or column.name.startswith("_"):
                raise SetupError(f"The name {column.name!r} is taken. Give this column another.")
            self.columns = self.columns | {column.name: column}
            row = {"run_id": self.run.run_id, "name": column.name, "spec": column.model_dump_json()}
            self._store.db.put("columns", "run_id, name", row)
            self.run.agents = [*self.run.agents, describe(agent, self._desk.settings, by_name=False)]
        self._later(lambda: self._fill(agent))

    def remove_column(self, name: str) -> None:
        def remove() -> None:
            with self._lock, self._store.db.transaction():
                self.columns = {key: column for key, column in self.columns.items() if key != name}
                self.run.agents = [agent for agent in self.run.agents if agent.name != name]
                self._store.db.query("DELETE FROM columns WHERE run_id = ? AND name = ?", self.run.run_id, name)
                self._store.db.query("DELETE FROM analyses WHERE run_id = ? AND agent = ?", self.run.run_id, name)
                self._store.save_run(self.run)

        self._desk.cancel(self.run.run_id, name)
        self._later(remove)

    def estimate(self, column: str | None, task: str | None, trace: str | None) -> list[Forecast]:
        chosen = self._planning.submit(self._runnable, column, task, trace).result()
        planned = (analysis.model_copy(update={"state": "idle"}) for _, found in chosen for analysis in found)
        return forecast(planned, {agent.name: agent for agent, _ in chosen}, self._store, self._desk.settings)

    def start(self, column: str | None, task: str | None, trace: str | None) -> None:
        def start() -> None:
            for agent, found in self._runnable(column, task, trace):
                self._desk.start(self.run.run_id, agent, [analysis.analysis_id for analysis in found])

        self._planning.submit(start).result()

    def _runnable(self, name: str | None, task: str | None, trace: str | None) -> list[tuple[Agent, list[Analysis]]]:
        where = f"run_id = ? AND agent = ? AND {RUNNABLE} AND ? IN ('', task_id) AND ? IN ('', trace_id)"
        agents = [self._library.of(column) for column in self.columns.values() if name in (None, column.name)]
        settings, run_id = self._desk.settings, self.run.run_id
        return [
            (a, [*self._store.select(where, run_id, a.name, model_for(a, settings), task or "", trace or "")])
            for a in agents
        ]

    def _later(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            with self._desk.reporting(self.run.run_id):
                work()
            self._be_busy(-1)

        self._be_busy(1)
        self._planning.submit(guarded)

    def _be_busy(self, change: int) -> None:
        """While rows are still to be planned, no gate may take the taskset for finished."""
        with self._lock:
            self._busy += change
            self.run.state = "running" if self._busy else "aborted" if self.run.why_aborted else "finished"
            self._store.save_run(self.run)

    def _agents(self) -> list[Agent]:
        return [self._library.of(column) for column in self.columns.values() if column.agent in self._library.agents]

    def _fill(self, agent: Agent) -> None:
        """Plan the cells that a column lacks."""
        planned = self._store.db.query(
            "SELECT subject FROM analyses WHERE run_id = ? AND agent = ?", self.run.run_id, agent.name
        )
        rows, subjects = self._store.traces(self.run.run_id), {subject for (subject,) in planned}
        for row in rows if agent.scope == "trace" else []:
            if f"trace {row['trace_id']}" not in subjects and not self._desk.stop.is_set():
                self._planner.plan(agent, stored_trace(self._store, row), row["workspace"])
        if agent.scope == "task":
            self._plan_tasks(agent, {row["task_id"] for row in rows if f"task {row['task_id']}" not in subjects})

    def _plan_tasks(self, agent: Agent, tasks: set[str | None]) -> None:
        members: dict[str, list[str]] = defaultdict(list)
        for row in self._store.traces(self.run.run_id):
            if row["task_id"] and row["task_id"] in tasks:
                members[row["task_id"]] += self._planner.members(
                    agent, stored_trace(self._store, row), row["workspace"]
                )
        for task, workspaces in members.items():
            self._planner.plan_task(agent, task, workspaces)

    def _follow(self) -> None:
        desk, self.run.why_aborted = self._desk, None
        with closing(Scan(self.run.sources, desk.settings)) as scan:
            watch = Watch(scan, desk.stop, trusts_what_is_there=True)
            try:
                self._take(watch)
                for agent in self._agents():
                    self._planning.submit(self._fill, agent).result()
            except Exception as error:
                self.run.why_aborted = desk.problems[self.run.run_id] = visible(str(error))
            if desk.stop.is_set():
                return
            self.run.passed_over = [visible(str(path)) for path in scan.passed_over][:1000]
            self.run.passed_over_count = len(scan.passed_over)
            self._be_busy(-1)
            while not self.run.why_aborted and watch.rest():
                with desk.reporting(self.run.run_id):
                    self._take(watch)

    def _take(self, watch: Watch) -> None:
        changed: set[str | None] = set()
        for trace in watch.poll():
            if self._desk.stop.is_set():
                return
            self._held.pop(trace.id, None)
            changed |= {trace.task_id} if self._planning.submit(self._add, trace).result() else set()
        self._planning.submit(self._hold, watch.left_over()).result()
        for agent in self._agents() if changed else []:
            if agent.scope == "task":
                self._planning.submit(self._plan_tasks, agent, changed).result()

    def _add(self, trace: Trace) -> bool:
        """Whether it is news. Only a trace that has newly completed is analysed by itself."""
        before = self._store.trace(self.run.run_id, trace.id)
        key = self._planner.add(trace)
        if before and key and before["workspace"] == key:
            return False
        for agent in self._agents():
            if agent.scope == "trace":
                analysis, is_new = self._planner.plan(agent, trace, key), not before or before["status"] in _PENDING
                if analysis.state == "idle" and is_new and self.columns[agent.name].automatic:
                    with self._desk.reporting(self.run.run_id):
                        self._desk.start(self.run.run_id, agent, [analysis.analysis_id], unattended=True)
        return True

    def _hold(self, pending: Iterable[Trace]) -> None:
        """List what is unreadable or still being written. A whole trace that is being added to keeps its row."""
        held = {}
        for trace in pending:
            if trace.id in self._held or not self._store.trace(self.run.run_id, trace.id):
                held[trace.id] = trace.fingerprint()
                if self._held.get(trace.id) != held[trace.id]:
                    self._add(trace)
        for trace_id in self._held.keys() - held.keys():
            for table in ("traces", "analyses"):
                self._store.db.query(
                    f"DELETE FROM {table} WHERE run_id = ? AND trace_id = ?", self.run.run_id, trace_id
                )
        self._held = held
