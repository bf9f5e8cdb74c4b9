"""Preparing a stream of traces on several cores, in order and with bounded memory.

One thread reads ahead, and gives each trace to a process that has room. The caller's thread prepares the others, so
every core is busy, and nothing waits for a process to start or for the source's next trace.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from traceqa.core.cores import usable_cores
from traceqa.core.settings import Settings
from traceqa.core.trace import Trace
from traceqa.workspace.preparing_process import Declined, PreparingProcess

_TRACES_BEFORE_PROCESSES = 30  # Starting a process costs about as much as preparing this many traces.
_TRACES_AHEAD_PER_CORE = 5
_MOST_CHARACTERS_AHEAD = 16_000_000

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Preparation(Generic[Outcome]):
    """What is to be done with one trace."""

    trace: Trace
    call: Callable[[], Outcome]  # It may be pickled, and run in another process.
    is_costly: bool  # False if there is nothing to write, as when the store has the workspace already.
    key: str | None = None  # Of its workspace, if that is for a store.


@dataclass(frozen=True)
class _Pending(Generic[Outcome]):
    """A preparation that has been read, and whose outcome the caller has yet to get."""

    preparation: Preparation[Outcome]
    future: Future[Outcome] | None  # None if no process has taken it.
    characters: int

    def outcome(self) -> Outcome:
        if self.future:
            with suppress(Declined):
                return self.future.result()
        return self.preparation.call()


def in_parallel(
    preparations: Iterable[Preparation[Outcome]], settings: Settings, is_awaited: Callable[[], bool] = lambda: True
) -> Generator[tuple[Preparation[Outcome], Outcome], None, None]:
    """Each with its call's outcome. An error, of the source or of a call, is raised in its place in the order.

    No process starts while `is_awaited` says that the caller's work does not wait for more traces.
    """
    read_ahead = _ReadAhead[Outcome](min(usable_cores(), settings.jobs), is_awaited)
    # The thread is a daemon, since a source that hangs must not hold up Ctrl-C.
    threading.Thread(target=read_ahead.read, args=(preparations,), daemon=True).start()
    try:
        while pending := read_ahead.first():
            yield pending.preparation, pending.outcome()
            read_ahead.drop_first()
    finally:
        read_ahead.close()


class _ReadAhead(Generic[Outcome]):
    """The queue between the thread that reads and the caller, and the processes that work on it."""

    def __init__(self, cores: int, is_awaited: Callable[[], bool]) -> None:
        self._is_awaited = is_awaited
        # In a frozen program, sys.executable is that program and not an interpreter.
        can_start_processes = sys.executable and not getattr(sys, "frozen", False)
        self._most_processes = cores - 1 if can_start_processes else 0
        self._processes: list[PreparingProcess] = []
        self._queue: deque[_Pending[Outcome]] = deque()
        self._changed = threading.Condition()
        self._costly_traces = 0
        self._has_read_all = False
        self._error: BaseException | None = None
        self._is_closed = False

    def read(self, preparations: Iterable[Preparation[Outcome]]) -> None:
        try:
            for preparation in preparations:
                future = self._hand_over(preparation.call) if preparation.is_costly else None
                with self._changed:
                    self._queue.append(_Pending(preparation, future, _characters(preparation.trace)))
                    self._changed.notify()
                    self._changed.wait_for(lambda: self._is_closed or self._has_room())
                    if self._is_closed:
                        return
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                self._has_read_all = True
                self._changed.notify()

    def first(self) -> _Pending[Outcome] | None:
        """Waits for the next trace. Returns None after the last."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._has_read_all)
            if self._queue:
                return self._queue[0]
        if self._error:
            raise self._error
        return None

    def drop_first(self) -> None:
        with self._changed:
            self._queue.popleft()
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        for process in self._processes:
            process.close()

    def _has_room(self) -> bool:
        most_traces = _TRACES_AHEAD_PER_CORE * (len(self._processes) + 1)
        characters = sum(pending.characters for pending in self._queue)
        return len(self._queue) < most_traces and characters < _MOST_CHARACTERS_AHEAD

    def _hand_over(self, call: Callable[[], Outcome]) -> Future[Outcome] | None:
        self._costly_traces += 1
        for process in self._processes:
            if process.has_room:
                return process.submit(call)
        with self._changed:
            if self._needs_another_process():
                try:
                    self._processes.append(PreparingProcess())
                except OSError:
                    self._most_processes = len(self._processes)
        return None

    def _needs_another_process(self) -> bool:
        """They start one at a time, and only while traces are both read and used faster than they are prepared."""
        if self._is_closed or len(self._processes) >= self._most_processes:
            return False
        is_behind = len(self._queue) > 1 and self._is_awaited()
        is_one_starting = not all(process.is_ready for process in self._processes)
        return self._costly_traces > _TRACES_BEFORE_PROCESSES and is_behind and not is_one_starting


def _characters(trace: Trace) -> int:
    """Roughly how much memory the trace takes."""
    total = len(trace.environment_logs) + len(trace.worker_logs) + sum(map(len, trace.task_files.values()))
    for step in trace.steps:
        total += len(step.text) + len(step.reasoning) + sum(map(len, step.images))
        for call in step.calls:
            values = call.arguments.values() if isinstance(call.arguments, dict) else [call.arguments]
            total += sum(len(value) for value in values if isinstance(value, str))
    return total
