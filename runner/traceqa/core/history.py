"""What the store knows of one agent across its runs: its versions, their verdicts, and people's labels."""

from dataclasses import dataclass
from typing import Any

from traceqa.core.result import Outcome


@dataclass(frozen=True)
class AgentVersion:
    """One definition of an agent."""

    version: str
    definition: dict[str, Any]
    spec: dict[str, Any] | None  # What the web app's form held, if it was made there.


@dataclass(frozen=True, slots=True)
class Place:
    """Where a trace, or with no trace id a task, can be opened."""

    run_id: str | None  # None if no run holds this content any longer.
    trace_id: str | None
    task_id: str | None

    @property
    def id(self) -> str:
        return self.trace_id or self.task_id or ""


@dataclass(frozen=True, slots=True)
class PastResult:
    """How one analysis ended, which may since have been replaced."""

    analysis_id: str
    agent_version: str | None
    model: str
    content: str  # It is the same wherever the trace or task holds the same.
    place: Place
    outcome: Outcome
    reason: str | None
    confidence: float | None


@dataclass(frozen=True)
class ContentLabel:
    """Whether a person holds that this content should be flagged."""

    content: str
    place: Place
    should_flag: bool


@dataclass(frozen=True)
class AgentHistory:
    """Each list has the oldest first."""

    agent: str
    versions: list[AgentVersion]
    results: list[PastResult]
    labels: list[ContentLabel]
