"""What the gate's checks see under `honour_reviews`."""

from dataclasses import replace

from traceqa.core.records import Analysis, StoredRun
from traceqa.insights.reviews import as_reviewed
from traceqa.models.properties import properties_of


def with_reviews_honoured(run: StoredRun) -> StoredRun:
    """The run as reviewed, except that overruling a finding never clears a trace that no analyst could clear."""
    by_rules = {agent.name for agent in run.info.agents if not properties_of(agent.model).can_clear}
    analyses = []
    for analysis in as_reviewed(run).analyses:
        is_overruled = analysis.analysis_id in run.reviews and analysis.outcome != "flagged"
        analyses.append(_unjudged(analysis) if is_overruled and analysis.agent in by_rules else analysis)
    return replace(run, analyses=analyses)


def _unjudged(analysis: Analysis) -> Analysis:
    """It ends as it would have if the rules had found nothing."""
    return analysis.model_copy(update={"outcome": "inconclusive", "reason": "gave_up", "verdict": None})
