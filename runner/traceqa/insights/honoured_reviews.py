"""What the gate's checks see under `honour_reviews`."""

from dataclasses import replace

from traceqa.core.records import Analysis, StoredRun
from traceqa.insights.reviews import as_reviewed
from traceqa.models.properties import properties_of


def with_reviews_honoured(run: StoredRun, coverage_floor: float) -> StoredRun:
    """The run as reviewed, except that overruling a finding does not vouch for what the analyst never read.

    Such a result ends as it would have if the analyst had found nothing.
    """
    by_rules = {agent.name for agent in run.info.agents if not properties_of(agent.model).can_clear}
    analyses = []
    for analysis in as_reviewed(run).analyses:
        is_overruled = analysis.analysis_id in run.reviews and analysis.outcome != "flagged"
        saw_too_little = analysis.coverage is not None and analysis.coverage < coverage_floor
        if is_overruled and analysis.agent in by_rules:
            analyses.append(_unjudged(analysis, "gave_up"))
        elif is_overruled and analysis.outcome == "clean" and saw_too_little:
            analyses.append(_unjudged(analysis, "low_coverage"))
        else:
            analyses.append(analysis)
    return replace(run, analyses=analyses)


def _unjudged(analysis: Analysis, reason: str) -> Analysis:
    return analysis.model_copy(update={"outcome": "inconclusive", "reason": reason, "verdict": None})
