"""Deciding which analyses a run has, and which of them still need a model."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from traceqa.agents.agent import Agent
from traceqa.agents.schema import with_bounds_in_words
from traceqa.analysis.job import Job
from traceqa.analysis.model_choice import falls_back_to_rules, model_for
from traceqa.core.errors import WorkspaceLost
from traceqa.core.records import AgentInfo, Analysis, Purpose, TraceRecord
from traceqa.core.result import Result
from traceqa.core.settings import Settings
from traceqa.core.text import one_line
from traceqa.core.trace import Trace
from traceqa.runs.agent_versions import version_of
from traceqa.runs.eligibility import has_own_analysis, without_judging
from traceqa.runs.executors.executor import Executor
from traceqa.runs.filtering.versions import location_to_record
from traceqa.runs.proving.run_replays import RunReplays
from traceqa.runs.reuse import NOT_STARTED, VerdictLookup, is_by_another_version
from traceqa.runs.stored_traces import hold_the_same_trace, stored_trace
from traceqa.store.store import Store
from traceqa.workspace.group import Member, gather, group_key
from traceqa.workspace.parallel import Preparation, in_parallel
from traceqa.workspace.prepare import preparation_key, prepare_packed, workspace_of
from traceqa.workspace.redaction import with_redacted_ids
from traceqa.workspace.stored import TraceWorkspace

_PROVENANCE = ("source", "evaluated_model", "metadata")


def describe(agent: Agent, settings: Settings, by_name: bool) -> AgentInfo:
    """What a run records about one of its agents."""
    properties = with_bounds_in_words(agent.schema)["properties"]
    fields = {name: field for name, field in properties.items() if name not in ("explanation", "evidence")}
    return AgentInfo(
        name=agent.name,
        description=agent.description,
        query=agent.query,
        model=model_for(agent, settings),
        scope=agent.scope,
        can_flag=agent.flag is not None,
        by_name=by_name,
        fields=fields | {"reasoning": {"type": "string"}},
    )


@dataclass(frozen=True)
class TraceUpdate:
    """What planning a new or changed trace led to."""

    analyses: list[Analysis]
    is_new: bool  # False if only its preparation changed, which must not start any spending.


class Planner:
    """Saves a row for every analysis before it starts. One that still needs a model has the state `idle`.

    A batch plans everything with `plan_all`. A taskset grows, so it uses `update_trace`, `update_tasks` and
    `update_agent`. With no run id, as in a dry run, no row is saved.
    """

    def __init__(
        self,
        store: Store,
        executor: Executor,
        settings: Settings,
        run_id: str = "",
        force: bool = False,
        replays: RunReplays | None = None,
    ) -> None:
        self.redactions = 0  # How many secrets were replaced in the traces that it has added.
        self._store = store
        self._settings = settings
        self._run_id = run_id
        self._force = force
        self._replays = replays
        self._lookup = VerdictLookup(store, executor)
        self._saved_versions: set[tuple[str, str]] = set()  # Each agent's name and version.
        self._last_added: dict[str, TraceWorkspace] = {}  # By its key, so that it is not loaded for each agent.

    def redacted(self, traces: Iterable[Trace]) -> Iterator[Trace]:
        """The traces with the ids under which they are stored, since an id may hold a secret."""
        for trace in traces:
            yield with_redacted_ids(trace, self._settings.redact)

    def plan_all(
        self, traces: Iterable[Trace], agents: Sequence[Agent], is_awaited: Callable[[], bool] = lambda: True
    ) -> Iterator[Analysis]:
        """Plan each trace as it comes. The analyses of tasks come last, when all their traces are known.

        `is_awaited` says whether the analyses have run out of traces, so that more cores should prepare them.
        """
        task_workspaces: dict[tuple[str, str | None], list[str]] = defaultdict(list)  # By agent and task.
        preparations = map(self._preparation, self.redacted(traces))
        for preparation, _ in in_parallel(preparations, self._settings, is_awaited):
            trace = preparation.trace
            workspace = self._add_trace(preparation)
            if self._replays and workspace:
                self._replays.add(trace)
            for agent in agents:
                if has_own_analysis(agent, trace):
                    yield self._plan_trace(agent, trace, workspace)
                else:
                    task_workspaces[agent.name, trace.task_id] += self._workspaces_to_compare(agent, trace, workspace)
        agents_by_name = {agent.name: agent for agent in agents}
        for (agent_name, task_id), workspaces in task_workspaces.items():
            yield self._plan_task(agents_by_name[agent_name], task_id, workspaces)

    def plan_question(self, agent: Agent, row: TraceRecord) -> Analysis:
        """Plan a one-off question about a trace that the run already has. It is no part of the run's results."""
        return self._plan_trace(agent, stored_trace(self._store, row), row.workspace, purpose="question")

    def plan_group(
        self, agent: Agent, members: list[Member], task_id: str | None, purpose: Purpose = "result"
    ) -> Analysis:
        """Plan one analysis of several traces: those of a task, or with no task, those of the whole run."""
        workspace = group_key(members, task_id)
        self._store.prepared(workspace, partial(gather, members=members, task_id=task_id))
        return self._reuse_or_leave_idle(agent, self._new_analysis(agent, task_id, purpose), workspace)

    def update_trace(self, trace: Trace, agents: Sequence[Agent]) -> TraceUpdate | None:
        """Plan a trace from `redacted` that the run may already have. Returns None if it has not changed."""
        before = self._store.trace(self._run_id, trace.id)
        preparation = self._preparation(trace)
        preparation.call()
        workspace = self._add_trace(preparation)
        if before:
            self._update_provenance(before)
        if before and workspace and before.workspace:
            if before.workspace == workspace:
                return None
            if hold_the_same_trace(self._store, before.workspace, workspace):
                # The analyses refer to the earlier workspace, and a task's analysis is keyed by those of its traces.
                self._save_trace(trace, before.workspace, self._metadata(workspace), before.error)
                return None
        after = self._store.trace(self._run_id, trace.id)
        if after:
            self._store.history.keep_before_change(self._run_id, before, after)
        analyses = []
        for agent in agents:
            if has_own_analysis(agent, trace):
                analyses.append(self._plan_trace(agent, trace, workspace))
            elif before:
                self._store.delete_analysis(self._run_id, agent.name, trace.id)
        is_new = not before or _has_progressed(before, trace)
        return TraceUpdate(analyses, is_new)

    def update_tasks(self, agent: Agent, task_ids: Collection[str | None]) -> list[Analysis]:
        """Plan a per-task agent's analyses of these tasks again, from the traces that the run has now."""
        task_workspaces: dict[str, list[str]] = defaultdict(list)
        # A task that has lost all the traces that could be judged must not keep its old verdict.
        for analysis in self._store.analyses(self._run_id, [agent.name]):
            if analysis.trace_id is None and analysis.task_id and analysis.task_id in task_ids:
                task_workspaces[analysis.task_id] = []
        for row in self._store.traces(self._run_id):
            if row.task_id and row.task_id in task_ids:
                trace = stored_trace(self._store, row)
                if not has_own_analysis(agent, trace):
                    task_workspaces[row.task_id] += self._workspaces_to_compare(agent, trace, row.workspace)
        return [self._plan_task(agent, task_id, workspaces) for task_id, workspaces in task_workspaces.items()]

    def update_agent(self, agent: Agent, stop: threading.Event, *, is_edited: bool = False) -> int:
        """Plan the agent's analyses that the run lacks or that are outdated. Returns how many verdicts it set aside."""
        set_aside = 0
        current_traces = set()
        current_tasks = set()
        for analysis in self._store.analyses(self._run_id, [agent.name]):
            if not stop.is_set() and self._is_outdated(agent, analysis, is_edited):
                self._lookup.reserve(analysis)
                if analysis.verdict is not None:
                    set_aside += 1
            elif analysis.trace_id is None:
                current_tasks.add(analysis.task_id)
            else:
                current_traces.add((analysis.task_id, analysis.trace_id))
        rows = self._store.traces(self._run_id)
        for row in rows:
            if stop.is_set():
                return set_aside
            if (row.task_id, row.trace_id) not in current_traces:
                trace = stored_trace(self._store, row)
                if has_own_analysis(agent, trace):
                    self._plan_trace(agent, trace, row.workspace)
        if agent.scope == "task":
            self.update_tasks(agent, {row.task_id for row in rows} - current_tasks)
        return set_aside

    def _is_outdated(self, agent: Agent, analysis: Analysis, is_edited: bool) -> bool:
        if is_edited and analysis.agent_version != agent.version:
            return True
        if falls_back_to_rules(agent, self._settings):
            return False  # Someone who opens the store without a key only wants to read its verdicts.
        if not analysis.model or not analysis.workspace:
            return is_by_another_version(analysis, agent)
        try:
            workspace = self._store.workspace(analysis.workspace)
            workspace.files.check()
        except WorkspaceLost:
            return True  # Planning it again prepares the workspace anew, and finds the verdict in the cache.
        job = Job.of(agent, workspace, self._settings)
        self._lookup.carry_over(job, analysis)
        return self._lookup.is_outdated(job, analysis)

    def _preparation(self, trace: Trace) -> Preparation[None]:
        """What would put the trace's workspace into the store. It uses no database, so any thread may ask."""
        key = preparation_key(trace, self._settings) if trace.was_read else None
        if key is None or self._store.has_intact(key):
            return Preparation(trace, lambda: None, is_costly=False, key=key)
        call = partial(prepare_packed, trace, self._store.packed_file(key), self._settings)
        return Preparation(trace, call, is_costly=True, key=key)

    def _add_trace(self, done: Preparation[None]) -> str | None:
        """Save the row of a prepared trace. Returns the key of its workspace, if it could be read."""
        trace, key = done.trace, done.key
        if key:
            workspace = self._store.trace_workspace(key)
            self._last_added = {key: workspace}
            self.redactions += workspace.redactions
            error = workspace.error  # Unlike the trace's own, it is redacted.
        else:
            error = one_line(trace.error or "", 500)
        if self._run_id:
            self._save_trace(trace, key, self._metadata(key), error)
        return key

    def _save_trace(self, trace: Trace, workspace: str | None, metadata: dict[str, Any], error: str | None) -> None:
        location = location_to_record(trace.location, self._settings.redact)
        self._store.save_trace(self._run_id, trace, workspace, metadata, error, location)

    def _metadata(self, workspace: str | None) -> dict[str, Any]:
        """It comes from the workspace, where it was redacted together with the rest of its trace."""
        if not workspace:
            return {}
        return (self._last_added.get(workspace) or self._store.trace_workspace(workspace)).short_metadata

    def _update_provenance(self, before: TraceRecord) -> None:
        after = self._store.trace(self._run_id, before.trace_id)
        if after and any(getattr(after, name) != getattr(before, name) for name in _PROVENANCE):
            self._store.copy_provenance(self._run_id, after)

    def _plan_trace(self, agent: Agent, trace: Trace, workspace: str | None, purpose: Purpose = "result") -> Analysis:
        analysis = self._new_analysis(agent, trace.task_id, purpose)
        analysis.trace_id = trace.id
        analysis.reward = trace.reward
        analysis.source = trace.source
        analysis.evaluated_model = trace.evaluated_model
        analysis.metadata = self._metadata(workspace)
        result = without_judging(agent, trace)
        if result:
            return self._save(analysis.with_result(result, workspace=workspace))
        assert workspace, "Only a trace that was not read has no workspace."
        return self._reuse_or_leave_idle(agent, analysis, self._workspace_for(agent, trace, workspace))

    def _workspaces_to_compare(self, agent: Agent, trace: Trace, workspace: str | None) -> list[str]:
        """What the trace adds to its task's analysis: its workspace, or nothing if the agent skips it."""
        if not workspace or without_judging(agent, trace):
            return []
        return [self._workspace_for(agent, trace, workspace)]

    def _plan_task(self, agent: Agent, task_id: str | None, workspaces: list[str]) -> Analysis:
        if workspaces:
            return self.plan_group(agent, [Member(self._store.trace_workspace(key)) for key in workspaces], task_id)
        detail = f"{agent.name} applies to none of this task's traces."
        skipped = Result(outcome="skipped", reason="inapplicable", detail=detail)
        return self._save(self._new_analysis(agent, task_id).with_result(skipped))

    def _workspace_for(self, agent: Agent, trace: Trace, workspace: str) -> str:
        """The workspace that this agent sees. It can ask for less data than the run allows, but never for more."""
        data = tuple(name for name in self._settings.data if agent.data is None or name in agent.data)
        if data == self._settings.data:
            return workspace
        return self._prepare(trace, self._settings.model_copy(update={"data": data}))

    def _reuse_or_leave_idle(self, agent: Agent, analysis: Analysis, workspace: str) -> Analysis:
        analysis.workspace = workspace
        if self._replays and self._run_id:  # A verdict can be looked up only once the trace has been replayed.
            return self._save(analysis.with_result(NOT_STARTED, model=model_for(agent, self._settings), state="idle"))
        brief = self._replays.last_brief(analysis) if self._replays else None
        loaded = self._last_added.get(workspace) or self._store.workspace(workspace)
        job = Job.of(agent, loaded, self._settings, brief)
        if not self._force:
            reused = self._lookup.reuse(job, analysis)
            if reused:
                return self._save(reused)
        return self._save(analysis.with_result(NOT_STARTED, model=job.model, state="idle"))

    def _new_analysis(self, agent: Agent, task_id: str | None, purpose: Purpose = "result") -> Analysis:
        if self._run_id and purpose == "result":
            self._save_version(agent)
        return Analysis(
            run_id=self._run_id,
            agent=agent.name,
            agent_version=agent.version,
            query=agent.query,
            task_id=task_id,
            purpose=purpose,
        )

    def _save_version(self, agent: Agent) -> None:
        if (agent.name, agent.version) not in self._saved_versions:
            history = self._store.history
            version = version_of(agent, self._settings.redact)
            history.save_version(history.base_agent(self._run_id, agent.name), version)
            self._saved_versions.add((agent.name, agent.version))

    def _save(self, analysis: Analysis) -> Analysis:
        if self._run_id:
            with self._store.transaction():
                self._store.history.keep_replaced_by(analysis)
                self._store.save(analysis, analysis.reuse_key)
        return analysis

    def _prepare(self, trace: Trace, settings: Settings) -> str:
        key = preparation_key(trace, settings)
        self._store.prepared(key, partial(workspace_of, trace, settings=settings))
        return key


def _has_progressed(before: TraceRecord, trace: Trace) -> bool:
    after = trace.row()
    return any(getattr(before, name) != after[name] for name in ("status", "steps", "reward"))
