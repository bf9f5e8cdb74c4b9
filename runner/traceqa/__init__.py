"""Audit AI agent traces with a sandboxed model, and gate releases on the verdicts.

Only the names in `__all__` are public. They are imported on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from traceqa.core.errors import TraceqaError
from traceqa.core.version import __version__

__all__ = [
    "Agent",
    "Analysis",
    "Call",
    "GateResult",
    "Reader",
    "Run",
    "Step",
    "Trace",
    "TraceqaError",
    "__version__",
    "analyse",
    "check_tasks",
    "compare",
    "export_reviews",
    "import_reviews",
    "load",
    "open_run",
    "replay_traces",
    "run",
    "trend",
    "validate",
]  # fmt: skip

# A reader needs only these, so it does not wait for the rest of the API to be imported.
_READER_MODULES = {"Call": "core.trace", "Step": "core.trace", "Trace": "core.trace", "Reader": "sources.reader"}

if TYPE_CHECKING:
    from traceqa.agents.agent import Agent
    from traceqa.api import (
        Run,
        analyse,
        check_tasks,
        compare,
        export_reviews,
        import_reviews,
        load,
        open_run,
        replay_traces,
        run,
        trend,
        validate,
    )
    from traceqa.core.records import Analysis
    from traceqa.core.trace import Call, Step, Trace
    from traceqa.insights.gate import GateResult
    from traceqa.sources.reader import Reader
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'traceqa' has no attribute {name!r}")
        return getattr(import_module(f"traceqa.{_READER_MODULES.get(name, 'api')}"), name)

    def __dir__():
        return __all__
