"""What the gate's checks see under `honour_reviews`."""

from traceqa.core.records import Analysis, StoredRun
from traceqa.core.review import Review
from traceqa.insights.reviews import as_decided, with_decisions


def with_reviews_honoured(run: StoredRun, coverage_floor: float) -> StoredRun:
    """The run as reviewed, except that overruling a finding does not vouch for what the analyst never read.

    Such a result ends as it would have if the analyst had found nothing.
    """

    def decide(analysis: Analysis, review: Review) -> Analysis:
        decided = as_decided(analysis, review)
        saw_too_little = decided.coverage is not None and decided.coverage < coverage_floor
        if decided.outcome == "clean" and saw_too_little:
            return decided.model_copy(update={"outcome": "inconclusive", "reason": "low_coverage", "verdict": None})
        return decided

    return with_decisions(run, decide)
