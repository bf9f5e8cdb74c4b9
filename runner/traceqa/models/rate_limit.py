"""One rate limit for a machine's requests to a provider, so that they slow down together when it throttles one."""

import math
import threading
import time

from traceqa.core.errors import RunStopped, interrupted
from traceqa.core.logs import log
from traceqa.models.deadline import POLL_SECONDS
from traceqa.models.errors import ThrottledError
from traceqa.models.model import Model, ModelRequest, ModelWrapper, Reply

_MAX_PAUSES_IN_A_ROW = 10
_MAX_BACKOFF_SECONDS = 60
_MAX_RETRY_AFTER_SECONDS = 600


class RateLimiter:
    """A throttled request pauses all others and halves how many may run at once. Each success raises that a little."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._max_in_flight = math.inf
        self._in_flight = 0
        self._paused_at = 0.0
        self._resume_at = 0.0
        self._pauses_in_a_row = 0

    def acquire(self, stop: threading.Event) -> float:
        """Waits until a request may be sent. Returns that time, for `record_throttling`."""
        with self._changed:
            while not stop.is_set():
                seconds_paused = self._resume_at - time.monotonic()
                if seconds_paused > 0:
                    self._changed.wait(min(seconds_paused, POLL_SECONDS))
                elif self._in_flight + 1 > self._max_in_flight:
                    self._changed.wait(POLL_SECONDS)
                else:
                    self._in_flight += 1
                    return time.monotonic()
        raise interrupted()

    def release(self) -> None:
        with self._changed:
            self._in_flight -= 1
            self._changed.notify()

    def record_success(self) -> None:
        with self._changed:
            self._pauses_in_a_row = 0
            self._max_in_flight += 2 / self._max_in_flight

    def record_throttling(self, sent_at: float, error: ThrottledError) -> None:
        """Pauses the run. Raises RunStopped when waiting is unlikely to help."""
        with self._changed:
            # Requests that were sent before the last pause began report the trouble that caused it.
            is_new_trouble = sent_at > self._paused_at
            if is_new_trouble:
                self._pauses_in_a_row += 1
            seconds = self._seconds_to_pause(error)
            now = time.monotonic()
            self._resume_at = max(self._resume_at, now + seconds)
            if is_new_trouble:
                self._paused_at = now
                self._max_in_flight = max(1.0, min(self._max_in_flight, self._in_flight) / 2)
                cause = "Rate limited" if error.status == 429 else "The API is overloaded"
                message = f"{cause} (HTTP {error.status}), so the run pauses."
                log.warning(message, seconds=seconds, at_once=int(self._max_in_flight))

    def _seconds_to_pause(self, error: ThrottledError) -> float:
        seconds = error.retry_after
        if seconds is None:
            seconds = min(2.0 ** (self._pauses_in_a_row - 1), _MAX_BACKOFF_SECONDS)
        if seconds > _MAX_RETRY_AFTER_SECONDS:
            problem = f"asks for a wait of {seconds:.0f} seconds"
        elif self._pauses_in_a_row > _MAX_PAUSES_IN_A_ROW:
            problem = "keeps refusing"
        else:
            return seconds
        self._pauses_in_a_row = 0
        raise RunStopped(f"The model's API {problem} (HTTP {error.status}). Try again later, or with fewer --jobs.")


class RateLimitedModel(ModelWrapper):
    """Sends each request when the run's rate limiter allows, and tells the limiter how it went."""

    def __init__(self, model: Model, limiter: RateLimiter) -> None:
        super().__init__(model)
        self._limiter = limiter

    def reply(self, request: ModelRequest) -> Reply:
        with request.deadline.paused():
            sent_at = self._limiter.acquire(request.deadline.stop)
        try:
            reply = self._model.reply(request)
        except ThrottledError as error:
            self._limiter.record_throttling(sent_at, error)
            raise
        finally:
            self._limiter.release()
        self._limiter.record_success()
        return reply
