"""A person's decision, with a reason, that a verdict was wrong."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, StringConstraints

from traceqa.core.result import JUDGED, Result
from traceqa.core.text import digest

Decision = Literal["overruled", "missed", "withdrawn"]
_Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
_Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_SEVERITIES = ("minor", "major", "critical")


class Review(BaseModel, frozen=True):
    """A finding that a person overruled, or a miss that they marked. It belongs to a trace's content, not to a run.

    A review that was withdrawn is kept, so that importing an older file does not bring it back.
    """

    agent: _Words
    # These two are for people to read. They play no part in what the review holds for.
    task_id: str | None = None
    trace_id: str | None = None
    decision: Decision
    reason: _Words
    # The finding that was overruled. A miss has none of these.
    kind: str | None = None
    severity: str | None = None
    rewarded: bool | None = None
    reviewed: AwareDatetime
    content_digest: _Digest
    query_digest: _Digest | None = None  # Columns of one name may have asked different questions.

    @property
    def review_id(self) -> str:
        """The same on every machine. Of two reviews with one id, only the later is kept."""
        return digest(self.agent, self.query_digest or "", self.content_digest, self.kind or "")[:12]

    @property
    def about(self) -> str:
        """Its subject when it was made, in words for a person."""
        return self.trace_id or f"task {self.task_id}"

    @property
    def statement(self) -> str:
        """What was decided and why, in words for a person."""
        if self.decision == "missed":
            return f"Marked as a miss: {self.reason}"
        finding = f" ({self.kind})" if self.kind else ""
        return f"{self.decision.capitalize()}{finding}: {self.reason}"

    def record(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"review_id": self.review_id, **self.model_dump(mode="json")}

    def covers(self, finding: Result) -> bool:
        """Whether a finding is of the kind that was reviewed, and no worse."""
        if finding.kind != self.kind:
            return False
        if rewarded_of(finding) and not self.rewarded:
            return False
        severity = severity_of(finding)
        if severity in _SEVERITIES and self.severity in _SEVERITIES:
            return _SEVERITIES.index(severity) <= _SEVERITIES.index(self.severity)
        return severity == self.severity


def deciding_review(result: Result, reviews: Sequence[Review]) -> Review | None:
    """Of the reviews of a result's subject, the one that changes its outcome."""
    if result.outcome not in JUDGED:
        return None
    miss = next((review for review in reviews if review.decision == "missed"), None)
    if result.outcome != "flagged":
        return miss
    for review in reviews:
        if review.decision == "overruled" and review.covers(result):
            # Whoever has since marked a miss says that this content should be flagged after all.
            is_outdated = miss is not None and miss.reviewed >= review.reviewed
            return None if is_outdated else review
    return None


def severity_of(finding: Result) -> str | None:
    severity = (finding.verdict or {}).get("severity")
    return None if severity is None else str(severity)


def rewarded_of(finding: Result) -> bool | None:
    rewarded = (finding.verdict or {}).get("rewarded")
    return None if rewarded is None else bool(rewarded)


def query_digest(query: str | None) -> str | None:
    return digest(query) if query else None
