"""How long an analysis may go on, and a way to wait for a request no longer than that."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from traceqa.core.errors import interrupted

T = TypeVar("T")
POLL_SECONDS = 0.25  # A thread that waits for something else looks this often to see whether the run has stopped.


class Deadline:
    """The time that an analysis has left, and the event that stops its whole run."""

    def __init__(self, seconds: float, stop: threading.Event) -> None:
        self.stop = stop
        self._ends_at = time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return self._ends_at - time.monotonic()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the clock during a wait that the analyst did not cause, such as for a rate limit."""
        paused_at = time.monotonic()
        try:
            yield
        finally:
            self._ends_at += time.monotonic() - paused_at


def run_in_background(call: Callable[[], T], seconds: float, stop: threading.Event) -> Future[T]:
    """Waits for the call to end, for at most `seconds`. The future is not done if the time ran out.

    A blocking HTTP request cannot be interrupted, and its own timeout starts again with each byte received.
    So it runs on a daemon thread, which can be abandoned without keeping the process alive.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    give_up_at = time.monotonic() + seconds  # The call may be well under way by the time that `start` returns.
    threading.Thread(target=run, daemon=True).start()
    while not wait([future], timeout=POLL_SECONDS).done:
        if stop.is_set():
            raise interrupted()
        if time.monotonic() > give_up_at:
            break
    return future
