"""A run as the people who reviewed it have decided."""

from dataclasses import replace

from traceqa.core.records import Analysis, StoredRun
from traceqa.core.review import Review


def as_reviewed(run: StoredRun) -> StoredRun:
    """The run with each overruled finding cleared, and each marked miss flagged. Unjudged results never change."""
    if not run.reviews:
        return run
    analyses = []
    for analysis in run.analyses:
        review = run.reviews.get(analysis.analysis_id)
        analyses.append(_as_decided(analysis, review) if review else analysis)
    return replace(run, analyses=analyses)


def _as_decided(analysis: Analysis, review: Review) -> Analysis:
    """The analyst's fields and evidence argue for the opposite outcome, so the person's reason replaces them."""
    if review.decision == "missed":
        outcome = "flagged"
    elif analysis.agent == "failure_analysis":
        outcome = "answered"  # This agent explains a failure, and never clears a trace.
    else:
        outcome = "clean"
    verdict = {"reasoning": review.reason, "confidence": 1.0}
    changes = {"outcome": outcome, "verdict": verdict, "evidence": [], "proof": None, "verification": None}
    return analysis.model_copy(update=changes)
