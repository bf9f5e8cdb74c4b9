"""What the store keeps about runs, traces and analyses."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from traceqa.core.result import UNJUDGED, Result
from traceqa.core.review import Review
from traceqa.core.run_names import new_run_id
from traceqa.core.text import visible
from traceqa.core.trace import UNREAD, Grading, Status

State = Literal["idle", "queued", "running", "done"]
# Why an analysis was made. Only those for a "result" are listed, counted and gated.
Purpose = Literal["result", "patterns", "question"]

_MAX_LISTED_PATHS = 1000


def new_id() -> str:
    return secrets.token_hex(6)


def now() -> datetime:
    return datetime.now(UTC)


class Subject(BaseModel):
    """What an analysis is of: a trace, or with no trace id, a whole task."""

    trace_id: str | None = None
    task_id: str | None = None
    reward: float | None = None
    # A task has none of these, and nor has a result that the first release stored.
    source: str | None = None
    evaluated_model: str | None = None
    metadata: dict[str, Any] = {}  # The trace's short scalar values, redacted.


class _Identity(BaseModel):
    """The fields that name an analysis. They have their own base class so that they come first in its JSON."""

    analysis_id: str = Field(default_factory=new_id)
    run_id: str
    agent: str


class Analysis(Result, Subject, _Identity):
    """One agent's result on one trace or task."""

    agent_version: str | None = None  # The first release did not record it.
    query: str | None = None
    cached: bool = False
    analysis_trace: Path | None = None  # The transcript's file.
    # The store keeps these in columns of their own, and they are left out of the JSON.
    purpose: Purpose = Field("result", exclude=True)
    state: State = Field("done", exclude=True)
    workspace: str | None = Field(None, exclude=True)
    reuse_key: str | None = Field(None, exclude=True)

    @property
    def about(self) -> str:
        """Its subject, in words for a person."""
        if self.trace_id:
            return self.trace_id
        if self.task_id:
            return f"task {self.task_id}"
        return "the run"

    @property
    def is_runnable(self) -> bool:
        """Whether it has not started, or ended in a way that another attempt may improve on."""
        if self.state != "done":
            return self.state == "idle"
        return self.outcome in UNJUDGED and self.model is not None and not self.reuse_key

    def with_result(self, result: Result, **changes: Any) -> "Analysis":
        result_fields = {name: getattr(result, name) for name in Result.model_fields}
        return self.model_copy(update=result_fields | changes)


class CachedVerdict(Result):
    """The result of an earlier analysis, which a later one with the same key can reuse."""

    reuse_key: str = ""
    agent_version: str | None = None
    analysis_trace: Path | None = None  # The transcript's file.


@dataclass(slots=True)
class TraceRecord:
    """What a run keeps about one of its traces. The trace's content is in its workspace."""

    trace_id: str
    task_id: str | None
    format: str
    status: Status
    reward: float | None
    steps: int
    tool_calls: int
    screenshots: int
    error: str | None
    workspace: str | None  # Its key. A trace that was not read has none.
    # The first format of the store did not keep these two.
    full_marks: float | None
    grading: Grading | None
    source: str | None = None
    evaluated_model: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)  # Its short scalar values, redacted.
    content_digest: str | None = None  # None if it was not read, or was stored before digests were kept.

    @property
    def was_read(self) -> bool:
        return self.status not in UNREAD


@dataclass(frozen=True)
class LabelRecord:
    """A person's label for one agent's verdict on one trace or task."""

    agent: str
    subject_id: str
    should_flag: bool
    run_id: str


class AgentInfo(BaseModel):
    """Enough about an agent to gate and show its results without its code."""

    name: str
    description: str = ""
    query: str | None = None
    model: str
    scope: str = "trace"
    can_flag: bool = True
    by_name: bool = False  # Whether the user asked for it, rather than getting it by default.
    fields: dict[str, Any] = {}  # The schema of each field of its verdict.


class RunInfo(BaseModel):
    """What a run was asked to do, what it left out, and how it ended."""

    run_id: str = Field(default_factory=new_run_id)
    name: str | None = None  # Many runs may share one. It then means the latest of them.
    taskset: str | None = None  # A taskset is a run that the web app keeps adding to.
    started: datetime = Field(default_factory=now)
    ended: datetime | None = None
    # A run that was killed stays "running" for ever, so only "finished" says that every source was read.
    state: Literal["running", "finished", "aborted"] = "running"
    why_aborted: str | None = None
    sources: list[str] = []
    filters: dict[str, Any] = {}
    agents: list[AgentInfo] = []
    full_marks: float = 1.0
    coverage_floor: float | None = None  # The first release did not record it.
    passed_over: list[str] = []  # The first 1,000 files that hold no trace.
    passed_over_count: int = 0
    excluded: list[str] = []  # The first 1,000 files and folders that `exclude` left out.
    excluded_count: int = 0
    redactions: int = 0
    task_faults: dict[str, str] = {}  # What --replay found wrong with each task that is itself at fault.

    @property
    def why_unfinished(self) -> str | None:
        if self.state == "finished":
            return None
        if self.state == "aborted":
            return f"It aborted: {self.why_aborted}"
        return "It was killed, or is still going."

    def can_flag(self, name: str) -> bool:
        return any(agent.name == name and agent.can_flag for agent in self.agents)

    def exclude(self, paths: list[Path]) -> None:
        self.excluded = _listed(paths)
        self.excluded_count = len(paths)

    def pass_over(self, paths: list[Path]) -> None:
        self.passed_over = _listed(paths)
        self.passed_over_count = len(paths)


@dataclass(frozen=True)
class StoredRun:
    """A run with its results and traces, in memory. The gate, the score and the other insights are functions of it."""

    info: RunInfo
    analyses: Sequence[Analysis]
    traces: Sequence[TraceRecord] = ()
    # The reviews that change a result, by the id of its analysis. The analyses are as the analyst left them.
    reviews: Mapping[str, Review] = field(default_factory=dict)
    # The misses that were marked on content whose result here is a finding, or is unjudged.
    standing_misses: Mapping[str, Review] = field(default_factory=dict)


def _listed(paths: list[Path]) -> list[str]:
    return [visible(str(path)) for path in paths[:_MAX_LISTED_PATHS]]
