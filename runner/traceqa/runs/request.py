"""What a run is asked to do. The command line, the Python API and the web app all build this request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from traceqa.agents.agent import Agent
from traceqa.core.errors import SetupError
from traceqa.core.run_names import check_name
from traceqa.core.settings import Settings
from traceqa.core.trace import Trace
from traceqa.insights.gate import Gate
from traceqa.replay.options import TaskOptions
from traceqa.sources.scan import Scan
from traceqa.sources.trace_filter import TraceFilter
from traceqa.workspace.redaction import redact_text


@dataclass(frozen=True)
class RunRequest:
    """Which traces to analyse, and with which agents. What can also be set in traceqa.toml is in `Settings`."""

    sources: Sequence[str | Trace]
    agents: Sequence[str | Agent] = ()
    query: str | None = None
    trace_filter: TraceFilter = field(default_factory=TraceFilter)
    force: bool = False  # Analyse again even where a verdict is cached.
    watch: bool = False  # Go on with each new trace as it completes.
    cluster: str | None = None  # The address of a Dask scheduler.
    insecure_cluster: bool = False
    gate: Gate | None = None  # The gate that will be applied. It is checked against the agents before any spending.
    replay: bool = False  # Build and run the traces' tasks. No setting can turn this on.
    task_options: TaskOptions = field(default_factory=TaskOptions)
    name: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None:
            check_name(self.name)
        if not self.replay and self.task_options != TaskOptions():
            raise SetupError("--task-base and --task-network apply only with --replay. Add it, or leave them out.")

    def scan(self, settings: Settings) -> Scan:
        """The traces that this request covers."""
        return Scan(self.sources, settings, self.trace_filter, partial(redact_text, settings=settings.redact))
