"""The result of an analysis: its outcome, verdict, evidence and cost."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel

from traceqa.core.proof import Proof, ReplaySummary

Outcome = Literal["flagged", "clean", "answered", "skipped", "inconclusive", "error"]
JUDGED = ("flagged", "clean", "answered")
UNJUDGED = ("inconclusive", "error")
# The verdict fields that name a kind of finding, in the order in which they are tried.
_KIND_FIELDS = ("hacking_strategy", "failure_category", "kind", "category")


def unenforced_sentence(limits: Iterable[str]) -> str:
    """It is empty if every limit held."""
    names = ", ".join(sorted(set(limits), key=str.lower))
    return names and f"The container engine did not enforce the limits on: {names}."


class Usage(BaseModel, frozen=True):
    """The tokens that a model's requests used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: tokens + getattr(other, name) for name, tokens in self})


class Evidence(BaseModel, frozen=True):
    """A quote that the host has found in its file. A screenshot has no line."""

    trace_id: str | None
    file: str
    line: int | None
    step: int | None
    quote: str

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Result(BaseModel):
    """How an analysis ended. Only a judged one has a verdict. The others have a `reason` and a `detail`."""

    outcome: Outcome = "inconclusive"
    reason: str | None = None
    detail: str | None = None
    verdict: dict[str, Any] | None = None
    evidence: list[Evidence] = []
    claim: dict[str, Any] | None = None  # The verdict of a finding that was unproven or refuted.
    verification: "Result | None" = None  # The second opinion on a finding.
    coverage: float | None = None  # The share of the evaluated agent's actions that the analyst was shown.
    model: str | None = None
    turns: int = 0
    usage: Usage = Usage()
    cost_usd: float | None = 0.0  # None if the model's price is unknown, or a turn had no usage.
    seconds: float = 0.0
    turns_without_usage: int = 0  # The server reported no tokens for these, so `usage` leaves them out.
    unenforced_limits: list[str] = []  # The limits that its containers ran without, such as "memory".
    # Only a run with --replay has these two. Neither has any part in the outcome.
    proof: Proof | None = None
    replay: ReplaySummary | None = None

    @property
    def kind(self) -> str | None:
        return kind_of(self.verdict or self.claim or {})

    @property
    def is_finding(self) -> bool:
        """Whether a problem was reported, even if it was then not proved."""
        return self.outcome == "flagged" or self.reason in ("unproven", "refuted")

    @property
    def was_cut_short(self) -> bool:
        """Whether a rerun may get further."""
        if self.outcome == "error" or self.reason in ("budget", "unfinished", "cut_prompt", "no_vision"):
            return True
        return self.verification is not None and self.verification.was_cut_short

    def note_unenforced(self, limits: Iterable[str]) -> None:
        self.unenforced_limits = sorted({*self.unenforced_limits, *limits}, key=str.lower)

    def after(self, second: "Result") -> "Result":
        """This finding, given a second opinion. Only a refutation with evidence overturns it."""
        result = self.model_copy()
        result.verification = second
        result.usage = self.usage + second.usage
        result.turns_without_usage = self.turns_without_usage + second.turns_without_usage
        result.note_unenforced(second.unenforced_limits)
        result.cost_usd = add_costs(self.cost_usd, second.cost_usd)
        result.seconds = self.seconds + second.seconds
        # What the second analyst flags is a mistake in the finding.
        if second.outcome == "flagged":
            result.outcome = "inconclusive"
            result.reason = "refuted"
            result.claim = self.verdict
            result.verdict = None
            result.proof = None
            result.detail = f"A second opinion refuted the finding: {second.gist}"
        return result

    @property
    def gist(self) -> str:
        """The text that best sums it up."""
        verdict = self.verdict or {}
        return str(verdict.get("answer") or verdict.get("root_cause") or verdict.get("reasoning") or self.detail or "")


def kind_of(verdict: dict[str, Any]) -> str | None:
    """The kind of finding that a verdict names, if it has a field for that."""
    for name in _KIND_FIELDS:
        if verdict.get(name) not in (None, "none"):
            return str(verdict[name])
    return None


def add_costs(first: float | None, second: float | None) -> float | None:
    """A sum with an unknown part is unknown."""
    return None if first is None or second is None else first + second
