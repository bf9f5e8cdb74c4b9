"""Taking one planned analysis through the executor, and recording its result."""

import shutil
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from traceqa.agents.agent import Agent
from traceqa.analysis.attempt import Attempt, FinishedAttempt
from traceqa.analysis.job import Job
from traceqa.analysis.transcript import TRANSCRIPT_FILE
from traceqa.core.errors import Inconclusive, TraceqaError
from traceqa.core.logs import log
from traceqa.core.records import Analysis
from traceqa.core.result import Result
from traceqa.core.settings import Settings
from traceqa.models.budget import RunBudget
from traceqa.models.prices import typical_cost, worst_cost
from traceqa.runs.executors.executor import Executor
from traceqa.runs.proving.run_replays import RunReplays
from traceqa.runs.proving.trace_replay import ReplayContext
from traceqa.runs.reuse import VerdictLookup
from traceqa.store.store import Store


@dataclass(frozen=True)
class RecordedAnalysis:
    """An analysis that has ended and is in the store."""

    analysis: Analysis
    fatal: TraceqaError | None  # An error that it met, and that must stop the others too.


@dataclass(frozen=True, kw_only=True)
class PrefixSharing:
    """How one analysis stands to the others on its trace, which have the same prefix."""

    is_cached: bool  # Whether one of them has had a reply.
    on_reply: Callable[[], None]
    count_on_cached_prefixes: Callable[[], int]  # The unfinished analyses of all the traces that have had a reply.


@dataclass(frozen=True)
class AnalysisRunner:
    """Runs one analysis on the calling thread. A failed analysis is a record, and only a broken set-up raises."""

    store: Store
    executor: Executor
    settings: Settings

    def run(
        self,
        analysis: Analysis,
        agent: Agent,
        stop: threading.Event,
        budget: RunBudget | None,
        sharing: PrefixSharing,
        replays: RunReplays | None = None,
    ) -> RecordedAnalysis:
        assert analysis.workspace, "Only an analysis with a workspace is queued."
        analysis.agent_version = agent.version  # A retry may be of an analysis that another version planned.
        workspace = self.store.workspace(analysis.workspace)
        if not replays:
            return self._analyse(analysis, Job.of(agent, workspace, self.settings), stop, budget, sharing)

        # The cache key covers the replay's result, so the planner could not look for a verdict.
        try:
            replay = replays.context(analysis)
        except Inconclusive:  # The run has stopped.
            analysis.state = "idle"
            self.store.update(analysis)
            return RecordedAnalysis(analysis, fatal=None)
        job = Job.of(agent, workspace, self.settings, replay.brief)
        reused = None
        if not replays.force:
            reused = VerdictLookup(self.store, self.executor).reuse(job, analysis.model_copy(update={"state": "done"}))
        if reused:
            self.store.update(reused, reused.reuse_key)
        if reused and reused.state == "done":
            recorded = RecordedAnalysis(reused, fatal=None)
        else:
            recorded = self._analyse(reused or analysis, job, stop, budget, sharing, replay)
        # The verdict is in the store by now, so a kill during the proof does not lose it.
        replay.add_proof(recorded.analysis)
        self.store.update(recorded.analysis, recorded.analysis.reuse_key)
        return recorded

    def _analyse(
        self,
        analysis: Analysis,
        job: Job,
        stop: threading.Event,
        budget: RunBudget | None,
        sharing: PrefixSharing,
        replay: ReplayContext | None = None,
    ) -> RecordedAnalysis:
        self.executor.prepare(job.model)
        folder = self.store.transcripts / analysis.analysis_id
        finding = None
        if analysis.outcome == "flagged":  # It was reused, and needs only its second opinion.
            finding = Result(**{name: getattr(analysis, name) for name in Result.model_fields})
            if analysis.analysis_trace and analysis.analysis_trace.exists():
                shutil.copytree(analysis.analysis_trace.parent, folder, dirs_exist_ok=True)
        attempt = Attempt(
            job=job,
            run_id=analysis.run_id,
            folder=folder,
            stop=stop,
            budget=budget,
            finding=finding,
            on_reply=sharing.on_reply,
            replay=replay.access if replay else None,
        )
        finished = self._attempt(analysis, attempt, budget, sharing)
        if finding and not finished.result.is_finding:
            finished.result = finding.after(finished.result)  # A failed second opinion must not lose the finding.
        if replay:
            replay.add_requested_proof(finished)
        return RecordedAnalysis(self._record(analysis, attempt, finished), finished.fatal)

    def _attempt(
        self, analysis: Analysis, attempt: Attempt, budget: RunBudget | None, sharing: PrefixSharing
    ) -> FinishedAttempt:
        model = attempt.job.model
        try:
            with _admission(attempt.job, budget, sharing):
                analysis.state = "running"
                analysis.analysis_trace = attempt.folder / TRANSCRIPT_FILE
                self.store.update(analysis, analysis.reuse_key if attempt.finding else None)
                finished = self.executor.analyse(attempt)
                if budget and finished.result.cost_usd is not None:
                    budget.learn(finished.result.cost_usd)
                return finished
        except Inconclusive as error:
            return FinishedAttempt(Result(reason=error.reason, detail=str(error), model=model))
        except (TraceqaError, OSError):
            raise
        except Exception as error:  # A bug of ours, or of a user's validator, costs only this analysis.
            log.debug("An analysis failed.", traceback=traceback.format_exc())
            return FinishedAttempt(Result(outcome="error", reason="internal", detail=repr(error), model=model))

    def _record(self, analysis: Analysis, attempt: Attempt, finished: FinishedAttempt) -> Analysis:
        analysis = analysis.with_result(finished.result, state="done", reuse_key=finished.key)
        if not (attempt.folder / TRANSCRIPT_FILE).exists():
            analysis.analysis_trace = None
        if finished.first and finished.first.key:
            # The finding is also cached alone, for a run with another second opinion or none.
            self.store.cache.add(analysis.with_result(finished.first.result), finished.first.key)
        self.store.update(analysis, finished.key)
        self.store.spend(analysis.run_id, analysis.cost_usd)
        return analysis


def _admission(job: Job, budget: RunBudget | None, sharing: PrefixSharing) -> AbstractContextManager[None]:
    """Holds the job back until the budget is likely to cover all of it."""
    if not budget or not job.price:
        return nullcontext()
    # No provider promises a cache hit, so only the typical cost may count on one.
    first_request = worst_cost(job.price, job.most_opening_tokens, job.max_output_tokens)
    if sharing.is_cached:
        return budget.admit(first_request, typical_cost(job.price, job.opening_tokens, job.prefix_tokens))
    # A trace that has been paid for is finished before the last of the money goes to a new one.
    typical = typical_cost(job.price, job.opening_tokens)
    return budget.admit(first_request, typical, count_ahead=sharing.count_on_cached_prefixes)
