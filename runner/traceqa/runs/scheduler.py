"""Running planned analyses side by side, within one limit on how many run at a time and one budget."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from traceqa.agents.agent import Agent
from traceqa.analysis.model_choice import model_for
from traceqa.core.errors import RunStopped, SetupError
from traceqa.core.records import Analysis
from traceqa.core.settings import Settings
from traceqa.models.budget import RunBudget
from traceqa.models.prices import price_of
from traceqa.runs.analysis_queue import AnalysisQueue, Prefix, StartedAnalysis, prefix_of
from traceqa.runs.analysis_runner import AnalysisRunner, PrefixSharing
from traceqa.runs.executors.executor import Executor
from traceqa.runs.proving.run_replays import RunReplays
from traceqa.store.store import Store

_UNATTENDED_CAP_USD = 10.0  # The cap on what nobody asked for by hand, unless --max-cost sets one.
_MOST_ERRORS_IN_A_ROW = 10


def check_prices(agents: Iterable[Agent], settings: Settings) -> None:
    """A cap cannot be kept for a model whose price is unknown."""
    for agent in agents:
        first_model = model_for(agent, settings)
        for model in (first_model, settings.second_model(first_model)):
            if model and not price_of(model, settings):
                raise SetupError(f'A cap on cost needs the price of {model}. Add [prices."{model}"] to traceqa.toml.')


@dataclass(eq=False)
class Submission:
    """Analyses that are stopped together: those of a batch, or those that one click in the web app asked for."""

    run_id: str
    agents: Sequence[Agent]
    is_unattended: bool = False  # Whether it started by itself. It is then capped even without --max-cost.
    on_analysis: Callable[[Analysis], None] | None = None  # Called as each analysis ends.
    on_error: Callable[[Exception], None] | None = None  # Called with the error that stops it.
    stop: threading.Event = field(default_factory=threading.Event)
    replays: RunReplays | None = None  # Only a batch with --replay has them.

    # The scheduler fills in the rest.
    ended: threading.Event = field(default_factory=threading.Event, init=False)
    error: Exception | None = field(default=None, init=False)
    waiting: int = field(default=0, init=False)
    running: int = field(default=0, init=False)
    errors_in_a_row: int = field(default=0, init=False)
    is_complete: bool = field(default=False, init=False)  # Whether all its analyses have been added.

    def agent(self, name: str) -> Agent:
        return next(agent for agent in self.agents if agent.name == name)


class Scheduler:
    """Runs the analyses of its submissions, in the order of `AnalysisQueue`. One that is held takes no slot.

    Call `open`, then `add` as analyses are planned, and then `complete`. `submit` does all three.
    """

    def __init__(self, store: Store, executor: Executor, settings: Settings) -> None:
        self.stop = threading.Event()
        cap = _UNATTENDED_CAP_USD if settings.max_cost is None else settings.max_cost
        self.budget = RunBudget(cap, self.stop)
        self._store = store
        self._settings = settings
        self._slots = executor.slots
        self._runner = AnalysisRunner(store, executor, settings)
        self._pool = ThreadPoolExecutor(executor.slots, "analysis")
        self._lock = threading.RLock()
        self._submissions: list[Submission] = []
        self._queue: AnalysisQueue[Submission] = AnalysisQueue()
        self._workers = 0

    def submit(self, submission: Submission, analyses: Sequence[Analysis]) -> None:
        """Start these analyses in the background. The submission's `ended` is set when they are over."""
        self.open(submission)
        try:
            self.add(submission, analyses)
        finally:
            self.complete(submission)

    def open(self, submission: Submission) -> None:
        if self._is_capped(submission):
            check_prices(submission.agents, self._settings)
        with self._lock:
            self._submissions.append(submission)

    def add(self, submission: Submission, analyses: Sequence[Analysis]) -> None:
        with self._lock:
            if self.stop.is_set() or submission.stop.is_set():
                return
            analysis_ids = [analysis.analysis_id for analysis in analyses]
            self._store.change_states(analysis_ids, "queued", only_from=("idle", "done"))
            for analysis in analyses:
                prefix = prefix_of(analysis, submission.agent(analysis.agent), self._settings)
                self._queue.add(submission, analysis.analysis_id, prefix)
            submission.waiting += len(analyses)
            self._start_workers(len(analyses))

    def is_short_of_work(self, submission: Submission) -> bool:
        """Whether a slot that came free now would find none of its analyses waiting."""
        return not submission.waiting

    def complete(self, submission: Submission) -> None:
        """Nothing more will be added to the submission."""
        with self._lock:
            submission.is_complete = True
            self._end_if_over(submission)

    def abort(self, submission: Submission, error: Exception) -> None:
        """Stop the submission because of an error. The first error is the one that is reported."""
        with self._lock:
            self._record_error(submission, error)
            self._stop(submission)

    def cancel(self, run_id: str, agent_name: str) -> None:
        """Stop what this agent is doing in this run."""
        with self._lock:
            for submission in list(self._submissions):
                if submission.run_id == run_id and any(agent.name == agent_name for agent in submission.agents):
                    self._stop(submission)

    def close(self) -> None:
        """Stop everything, and wait until the analyses under way have been recorded."""
        with self._lock:
            self.stop.set()
            for submission in list(self._submissions):
                self._stop(submission)
        self._pool.shutdown()

    def _is_capped(self, submission: Submission) -> bool:
        return submission.is_unattended or self._settings.max_cost is not None

    def _start_workers(self, wanted: int) -> None:
        for _ in range(min(wanted, self._slots - self._workers)):
            self._pool.submit(self._work)
            self._workers += 1

    def _work(self) -> None:
        """Run analyses until none can start. No thread is left to wait, so none can keep the process from exiting."""
        while True:
            with self._lock:
                started = self._queue.take()
                if not started:
                    self._workers -= 1
                    return
                submission = started.owner
                submission.waiting -= 1
                submission.running += 1
            try:
                if submission.stop.is_set():
                    self._make_idle(submission, [started.analysis_id])
                else:
                    self._run(started)
            except Exception as error:
                self.abort(submission, error)
                self._make_idle(submission, [started.analysis_id])
            finally:
                with self._lock:
                    self._queue.finish(started)
                    submission.running -= 1
                    self._end_if_over(submission)

    def _release_held(self, prefix: Prefix) -> None:
        with self._lock:
            released = self._queue.mark_cached(prefix)
            if not self.stop.is_set():
                self._start_workers(released)

    def _count_on_cached_prefixes(self) -> int:
        with self._lock:
            return self._queue.count_on_cached_prefixes()

    def _run(self, started: StartedAnalysis[Submission]) -> None:
        submission = started.owner
        analysis = self._store.find_analysis(started.analysis_id)
        if not analysis or analysis.state != "queued":
            return  # Its trace has changed since it was queued, or its column was removed.
        budget = self.budget if self._is_capped(submission) else None
        sharing = PrefixSharing(
            is_cached=started.is_prefix_cached,
            on_reply=partial(self._release_held, started.prefix),
            count_on_cached_prefixes=self._count_on_cached_prefixes,
        )
        agent = submission.agent(analysis.agent)
        finished = self._runner.run(analysis, agent, submission.stop, budget, sharing, submission.replays)
        if finished.fatal:
            self.abort(submission, finished.fatal)
        if submission.on_analysis:
            submission.on_analysis(finished.analysis)
        self._count_errors(submission, finished.analysis)

    def _count_errors(self, submission: Submission, analysis: Analysis) -> None:
        """When every analysis fails, something is broken, and going on would only waste time and money."""
        if analysis.outcome != "error":
            submission.errors_in_a_row = 0
            return
        submission.errors_in_a_row += 1
        if submission.errors_in_a_row > max(_MOST_ERRORS_IN_A_ROW, 2 * self._slots):
            raise RunStopped(f"{submission.errors_in_a_row} analyses in a row failed. The last: {analysis.detail}")

    def _stop(self, submission: Submission) -> None:
        submission.stop.set()
        self._end_if_over(submission)

    def _record_error(self, submission: Submission, error: Exception) -> None:
        if submission.error:
            return
        if isinstance(error, OSError):
            error = RunStopped(f"Cannot write {error.filename or 'to the store'}: {error.strerror}.")
        submission.error = error
        if submission.on_error:
            submission.on_error(error)

    def _end_if_over(self, submission: Submission) -> None:
        if submission not in self._submissions:
            return
        is_stopped = submission.stop.is_set()
        if is_stopped and submission.waiting:
            submission.waiting = 0
            self._make_idle(submission, self._queue.remove(submission))
        may_get_more = not submission.is_complete and not is_stopped
        if submission.running or submission.waiting or may_get_more:
            return
        self._submissions.remove(submission)
        submission.ended.set()

    def _make_idle(self, submission: Submission, analysis_ids: Sequence[str]) -> None:
        with self._lock:
            try:
                self._store.change_states(analysis_ids, "idle", only_from=("queued", "running"))
            except Exception as error:
                self._record_error(submission, error)
