"""How a request to a model fails. A provider raises these, so that the wrappers need not know its library.

A `Model` may also raise `SetupError` or `RunStopped`, which stop the run, or `Inconclusive`, which ends one analysis.
"""

from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from time import time

from traceqa.core.errors import Inconclusive, ModelError, RunStopped, SetupError, TraceqaError
from traceqa.core.jsonutil import number


class RequestError(ModelError):
    """A request got no usable reply. Only a transient or a throttled one is worth another try."""

    def __init__(self, message: str, *, may_be_billed: bool = True, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.may_be_billed = may_be_billed
        self.retry_after = retry_after


class TransientError(RequestError):
    """The request failed in a way that may not happen again."""


class ThrottledError(RequestError):
    """The provider is rate limited or overloaded. All requests to it wait, and then this one is sent again."""

    def __init__(self, message: str, *, status: int, retry_after: float | None = None) -> None:
        super().__init__(message, may_be_billed=False, retry_after=retry_after)
        self.status = status


class NoImagesError(RequestError):
    """The request holds an image, and the model takes none."""


def may_be_billed(error: TraceqaError) -> bool:
    """Whether the provider may charge for a request that ended in this error."""
    if isinstance(error, RequestError):
        return error.may_be_billed
    if isinstance(error, Inconclusive):
        return error.reason == "unfinished"  # The request was abandoned while the model worked on it.
    return not isinstance(error, SetupError | RunStopped)


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """The wait that an HTTP response asks for, given in milliseconds, in seconds or as a date."""
    milliseconds = number(headers.get("retry-after-ms"))
    if milliseconds is not None:
        return milliseconds / 1000
    seconds = number(headers.get("retry-after"))
    if seconds is not None:
        return seconds
    try:
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time())
    except (KeyError, ValueError):
        return None
