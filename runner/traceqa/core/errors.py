"""The errors of traceqa. Each message says what failed, on what, and what to do next."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class TraceqaError(Exception):
    """The root of every error that traceqa raises on purpose."""


class SetupError(TraceqaError):
    """Wrong usage or set-up. It stops a run: exit code 2."""


class RunStopped(TraceqaError):
    """A run that was set up well cannot go on: exit code 3."""


class UnreadableError(TraceqaError):
    """One input cannot be read. The others go on."""


class SandboxError(TraceqaError):
    """One analysis lost its container."""


class WorkspaceLost(SandboxError):
    """A workspace in the store is missing or damaged."""


class ModelError(TraceqaError):
    """One analysis got no usable reply from the model's API."""


class Inconclusive(TraceqaError):
    """One analysis ends without a verdict, although nothing broke."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def interrupted() -> Inconclusive:
    return Inconclusive("unfinished", "The run stopped before this analysis finished.")


def explain(error: "ValidationError") -> str:
    """Pydantic's messages on one line, without the values, which may be secret."""
    problems = []
    for problem in error.errors():
        message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        place = ".".join(map(str, problem["loc"]))
        message = message.replace("Value error, ", "")
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)


def why_failed(error: BaseException) -> str:
    """What a run or a report records about the error that ended it."""
    if not isinstance(error, Exception):
        return "It was interrupted."
    if isinstance(error, TraceqaError | OSError):
        return str(error)
    return repr(error)
