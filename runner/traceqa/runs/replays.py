"""Replaying every trace of some sources, several at a time."""

from collections import deque
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial

from traceqa.core.errors import SetupError
from traceqa.core.replay import Replay
from traceqa.core.settings import Settings
from traceqa.core.text import one_line
from traceqa.core.trace import Trace
from traceqa.replay.containers import TaskContainers
from traceqa.replay.matching import NoSuchTask, TaskIndex
from traceqa.replay.options import TaskOptions
from traceqa.replay.plan import plan_replay
from traceqa.replay.replayer import Replayer
from traceqa.sources.scan import Scan
from traceqa.sources.trace_filter import TraceFilter
from traceqa.store.store import Store
from traceqa.workspace.redaction import redact_text

_READ_AHEAD = 4  # Traces for each thread, so that one slow replay does not leave the others idle.


class ReplayBatch:
    """Iterate to get one record for each trace, in the sources' order. Closing the iterator stops the replays."""

    def __init__(
        self,
        sources: Sequence[str | Trace],
        settings: Settings,
        options: TaskOptions,
        trace_filter: TraceFilter,
        without: Collection[int] = (),
    ) -> None:
        if not settings.tasks:
            raise SetupError("A replay needs the trials' tasks. Give their folder with --tasks.")
        if not all(isinstance(step, int) and step >= 1 for step in without):
            raise SetupError("The steps to leave out are given by their numbers, which start at 1.")
        self._settings = settings
        self._options = options
        self._without = without
        self._tasks = TaskIndex(settings.tasks)
        self._redact = partial(redact_text, settings=settings.redact)
        # With `tasks`, a scan would copy the task's files into each trace for an analyst.
        self.scan = Scan(sources, settings.model_copy(update={"tasks": None}), trace_filter, self._redact)

    def __iter__(self) -> Generator[Replay, None, None]:
        jobs = self._settings.jobs
        pending: deque[Future[Replay]] = deque()
        with (
            TaskContainers(self._settings, self._options) as containers,
            Store(self._settings.store, create=True) as store,
            closing(iter(self.scan)) as traces,
        ):
            pool = ThreadPoolExecutor(jobs, "replay")
            try:
                for trace in traces:
                    pending.append(pool.submit(self._replay, containers, store, trace))
                    while pending and (pending[0].done() or len(pending) >= jobs * _READ_AHEAD):
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                containers.stop.set()
                pool.shutdown(cancel_futures=True)

    def _replay(self, containers: TaskContainers, store: Store, trace: Trace) -> Replay:
        if not trace.was_read:
            return self._error(trace, trace.error or f"The trace is {trace.status}.")
        try:
            task = self._tasks.task_of(trace)
        except NoSuchTask as error:
            return self._error(trace, str(error))
        replay = Replayer(containers, store.replays).replay(plan_replay(trace), task, self._without)
        store.replays.note_images(containers.images_built_for(task))
        return replay

    def _error(self, trace: Trace, why: str) -> Replay:
        return Replay(
            trace_id=self._redact(trace.id),
            task_id=trace.task_id and self._redact(trace.task_id),
            state="error",
            reward=trace.reward,
            detail=one_line(self._redact(why), 2000),
        )
