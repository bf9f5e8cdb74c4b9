"""A run as the people who reviewed it have decided."""

from dataclasses import replace
from typing import Any

from traceqa.core.records import Analysis, StoredRun
from traceqa.core.review import Review
from traceqa.models.properties import properties_of


def as_reviewed(run: StoredRun) -> StoredRun:
    """The run without its overruled findings, and with each marked miss flagged. Unjudged results never change."""
    if not run.reviews:
        return run
    analyses = []
    for analysis in run.analyses:
        review = run.reviews.get(analysis.analysis_id)
        analyses.append(_as_decided(analysis, review) if review else analysis)
    return replace(run, analyses=analyses)


def _as_decided(analysis: Analysis, review: Review) -> Analysis:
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
