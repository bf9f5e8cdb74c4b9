"""What the gate's checks see under `honour_reviews`."""

from dataclasses import replace

from traceqa.core.records import StoredRun
from traceqa.insights.reviews import as_reviewed


def with_reviews_honoured(run: StoredRun, coverage_floor: float) -> StoredRun:
    """The run as reviewed, except that overruling a finding does not vouch for what the analyst never read.

    Such a result ends as it would have if the analyst had found nothing.
    """
    analyses = []
    for analysis in as_reviewed(run).analyses:
        is_overruled = analysis.analysis_id in run.reviews and analysis.outcome == "clean"
        saw_too_little = analysis.coverage is not None and analysis.coverage < coverage_floor
        if is_overruled and saw_too_little:
            unjudged = analysis.model_copy(update={"outcome": "inconclusive", "verdict": None})
            unjudged.reason = "low_coverage"
            analyses.append(unjudged)
        else:
            analyses.append(analysis)
    return replace(run, analyses=analyses)
