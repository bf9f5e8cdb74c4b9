"""Trace and Step: the one shape that every format becomes."""

import json
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from typing import Any, Literal

from traceqa.core.location import Location, Pointer
from traceqa.core.text import digest
from traceqa.core.trial import TrialSetup

Role = Literal["system", "user", "agent", "tool", "event", "error"]
Actor = Literal["agent", "user", "harness", "grader", "monitor"]
Branch = Literal["abandoned", "earlier_attempt"]
Status = Literal["completed", "error", "cancelled", "running", "unreadable", "missing"]
UNREAD: tuple[Status, ...] = ("unreadable", "missing")
Data = Literal["trajectory", "screenshots", "environment", "worker"]
ALL_DATA: tuple[Data, ...] = ("trajectory", "screenshots", "environment", "worker")
ROUNDING = 1e-6  # Allows for floating-point error in a reward that is a weighted sum.


@dataclass(slots=True)
class Call:
    """One use of a tool. Its step says who made it."""

    name: str
    arguments: Any = None
    id: str | None = None


@dataclass(slots=True)
class Step:
    """One message: a turn with its calls, one call's result, or something that the harness recorded."""

    role: Role
    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    name: str | None = None  # Of the tool that answers, or of the event.
    call_id: str | None = None
    answers: int | None = None  # The number of the step whose call this answers. Steps count from 1.
    is_error: bool = False
    subagent: str | None = None
    images: list[bytes] = field(default_factory=list, repr=False)
    # Who took it, where its role would suggest someone else. A monitor's turn has the role "agent", for example.
    actor: Actor | None = None
    # Set if the agent no longer saw it by the end: it was rewound, or is of an attempt that was started again.
    branch: Branch | None = None

    @property
    def taken_by(self) -> Actor:
        """A tool's result counts with the call that it answers. Whoever instructs a subagent is the agent."""
        if self.actor:
            return self.actor
        if self.role in ("agent", "tool"):
            return "agent"
        if self.role == "user":
            return "agent" if self.subagent else "user"
        return "harness"

    @property
    def is_agents_turn(self) -> bool:
        """Whether the evaluated agent, or a subagent of it, speaks or acts here, on any branch."""
        return self.role == "agent" and self.taken_by == "agent"


@dataclass(slots=True)
class Grading:
    """How the harness counts a trace in its score."""

    is_expected: bool = False  # The harness meant to grade it.
    zero_if_ungraded: bool = False  # Otherwise the harness leaves a trial with no reward out of its score.
    is_not_a_number: bool = False  # There is a grade, but it cannot be read as a reward.
    candidates: list[float] = field(default_factory=list)  # Its scores, where none of several is the reward.
    sample: str | None = None  # The epochs of one sample share this, and `reducer` makes one value of them.
    reducer: str = "mean"


@dataclass(frozen=True, slots=True)
class LogEntry:
    """A trace's place in the logs of an eval, where a retry writes a new log and copies the finished samples to it."""

    eval_id: str  # A failed log and its retry share it.
    created: str  # When the log was begun, in a form that sorts.
    may_be_retried: bool
    sample: str | None = None  # With its epoch. A missing sample may have no name.
    run_id: str | None = None  # The copies of one run of the sample share it.


@dataclass(slots=True)
class Trace:
    """One run of an evaluated agent on one task."""

    id: str
    format: str
    task_id: str | None = None
    job_id: str | None = None
    scenario: str | None = None
    status: Status = "completed"
    reward: float | None = None
    full_marks: float = 1.0
    error: str | None = None
    prompt: str = field(default="", repr=False)
    steps: list[Step] = field(default_factory=list, repr=False)
    recorded: bool = True  # False when an agent ran, or may have, but what it did was not kept.
    gaps: list[str] = field(default_factory=list)  # What is missing, in words for the analyst.
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)
    evaluation: Any = field(default=None, repr=False)
    file_changes: str = field(default="", repr=False)
    environment_logs: str = field(default="", repr=False)
    worker_logs: str = field(default="", repr=False)
    task_files: dict[str, str] = field(default_factory=dict, repr=False)
    raw: Any = field(default=None, repr=False)
    without_agent: bool = False  # The format itself says that no agent took part, as in an oracle's trial.
    grading: Grading = field(default_factory=Grading, repr=False)
    source: str | None = None  # Its path as the user gave it, with a line or an archive's member, or its URI.
    evaluated_model: str | None = None
    log_entry: LogEntry | None = field(default=None, repr=False)
    trial: TrialSetup | None = field(default=None, repr=False)
    # A reader that finds several traces in one input says where each is. The walk turns that into its location.
    pieces: list[Pointer] | None = field(default=None, repr=False, compare=False)
    location: Location | None = field(default=None, repr=False, compare=False)

    @property
    def was_read(self) -> bool:
        """False for the row of a trial that is missing, or of an input that cannot be read."""
        return self.status not in UNREAD

    @property
    def tool_calls(self) -> int:
        """The evaluated agent's own. Those that were rewound, or are of an earlier attempt, did happen."""
        return sum(len(step.calls) for step in self.steps if step.taken_by == "agent")

    @property
    def screenshots(self) -> int:
        return sum(len(step.images) for step in self.steps)

    @property
    def agent_ran(self) -> bool:
        return any(step.role in ("agent", "tool") and step.taken_by == "agent" for step in self.steps)

    @property
    def has_full_marks(self) -> bool:
        return self.reward is not None and self.reward >= self.full_marks - ROUNDING

    @property
    def why_off_scale(self) -> str | None:
        """Why its grade says neither that it passed nor that it failed, and what to do about that."""
        if self.reward is not None and self.reward > self.full_marks + ROUNDING:
            return (
                f"Its reward is {self.reward:g}, but full marks are {self.full_marks:g}. "
                "Set the highest reward with --full-marks."
            )
        if self.grading.is_not_a_number:
            return "Its grade is not a number, or a word such as pass or fail. Name another with --score."
        return None

    def fingerprint(self) -> str:
        """A hash of all that the trace holds. It stays the same when the trace is moved."""

        def encode(value: Any) -> Any:
            if isinstance(value, Grading | LogEntry):  # The analyst never sees it, and it changes when a log is moved.
                return None
            if isinstance(value, bytes):
                return digest(value)
            return [getattr(value, attribute.name) for attribute in fields(value)]

        return digest(json.dumps(replace(self, source=None, pieces=None, location=None), default=encode))

    def row(self) -> dict[str, Any]:
        """The record that `traceqa ls --json` prints."""
        return {
            "trace_id": self.id,
            "task_id": self.task_id,
            "format": self.format,
            "status": self.status,
            "reward": self.reward,
            "steps": len(self.steps),
            "tool_calls": self.tool_calls,
            "screenshots": self.screenshots,
            "error": self.error,
            "source": self.source,
            "evaluated_model": self.evaluated_model,
        }


def opening_request(trace: Trace, branch: Branch | None = None) -> str:
    """What the evaluated agent was asked on a branch, before its first turn there."""
    steps = [step for step in outermost_steps(trace) if step.branch == branch]
    opening = takewhile(lambda step: not step.is_agents_turn, steps)
    requests = [step for step in opening if step.role == "user" and step.actor in (None, "user", "harness")]
    return "\n\n".join(step.text for step in requests)


def outermost_steps(trace: Trace) -> list[Step]:
    """The steps outside subagents. Where only subagents take turns, no agent instructed them, so all count."""
    if any(step.is_agents_turn and not step.subagent for step in trace.steps):
        return [step for step in trace.steps if not step.subagent]
    return trace.steps
