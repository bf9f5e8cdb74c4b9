"""A run as the people who reviewed it have decided."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from traceqa.core.records import Analysis, StoredRun
from traceqa.core.review import Review
from traceqa.models.properties import properties_of


@dataclass(frozen=True)
class _Reviewed(Sequence[Analysis]):
    """A run's results, each changed by its review as it is read, so that they need not all be in memory."""

    run: StoredRun
    decide: Callable[[Analysis, Review], Analysis]

    def __len__(self) -> int:
        return len(self.run.analyses)

    def __iter__(self) -> Iterator[Analysis]:
        return map(self._reviewed, self.run.analyses)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self._reviewed(analysis) for analysis in self.run.analyses[index]]
        return self._reviewed(self.run.analyses[index])

    def _reviewed(self, analysis: Analysis) -> Analysis:
        review = self.run.reviews.get(analysis.analysis_id)
        return self.decide(analysis, review) if review else analysis


def as_reviewed(run: StoredRun) -> StoredRun:
    """The run without its overruled findings, and with each marked miss flagged. Unjudged results never change."""
    return with_decisions(run, as_decided)


def with_decisions(run: StoredRun, decide: Callable[[Analysis, Review], Analysis]) -> StoredRun:
    """The run with each result that has a review replaced by what `decide` makes of the two."""
    if not run.reviews:
        return run
    return replace(run, analyses=_Reviewed(run, decide))


def as_decided(analysis: Analysis, review: Review) -> Analysis:
    """The analyst's fields and evidence argue for the opposite outcome, so the person's reason replaces them."""
    changes: dict[str, Any] = {"evidence": [], "proof": None, "verification": None}
    changes["verdict"] = {"reasoning": review.reason, "confidence": 1.0}
    if review.decision == "missed":
        changes["outcome"] = "flagged"
    elif not properties_of(analysis.model).can_clear:
        # The rules never clear a trace, so it ends as it would have if they had found nothing.
        changes |= {"outcome": "inconclusive", "reason": "gave_up", "verdict": None, "detail": review.statement}
    elif analysis.agent == "failure_analysis":
        changes["outcome"] = "answered"  # This agent explains a failure, and never clears a trace.
    else:
        changes["outcome"] = "clean"
    return analysis.model_copy(update=changes)
