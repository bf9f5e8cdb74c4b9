"""What took the score from the eval's own figure to the corrected one."""

from dataclasses import dataclass, replace
from statistics import fmean

from traceqa.core.records import StoredRun
from traceqa.insights.reviews import as_reviewed
from traceqa.insights.score import CORRECTING, TrialScore, sample_scores

REVIEWS = "reviews"


@dataclass(frozen=True)
class ScoreChange:
    """One agent's findings, or the reviews, applied on top of the changes before it."""

    cause: str
    trials: int  # Those whose reward it changed.
    score: float  # The score after it, with whatever was not judged left as the eval graded it.


def reported_score(run: StoredRun) -> float | None:
    """The eval's own figure, whichever agents ran."""
    values = [sample.reported for sample in sample_scores(run) if sample.reported is not None]
    return fmean(values) if values else None


def score_changes(run: StoredRun, reported: float) -> list[ScoreChange]:
    """The causes are applied one after another, and a hack that is also a false positive counts only as a hack."""
    corrected = _corrected_trials(run)
    rewards_after: dict[str, dict[str, float]] = {}
    for number, agent in enumerate(CORRECTING, start=1):
        so_far = CORRECTING[:number]
        rewards_after[agent] = {
            trial.trace_id: trial.low for trial in corrected if any(cause in so_far for cause in trial.moved_by)
        }
    if run.reviews:
        rewards_after[REVIEWS] = {trial.trace_id: trial.low for trial in _corrected_trials(as_reviewed(run))}

    changes = []
    score = reported
    before: dict[str, float] = {}
    for cause, after in rewards_after.items():
        changed = sum(before.get(trace_id) != after.get(trace_id) for trace_id in before.keys() | after.keys())
        regraded = reported_score(_with_rewards(run, after)) if changed else None
        # Inspect's majority vote leaves a tie unscored, so new rewards may also leave no score.
        if regraded is not None:
            score = regraded
        changes.append(ScoreChange(cause, changed, score))
        before = after
    return changes


def contradicted_trials(run: StoredRun) -> int:
    """How many trials were found to be graded both too high and too low. They stay in doubt."""
    return sum(trial.low != trial.high for trial in _moved_trials(as_reviewed(run)))


def _corrected_trials(run: StoredRun) -> list[TrialScore]:
    return [trial for trial in _moved_trials(run) if trial.low == trial.high]


def _moved_trials(run: StoredRun) -> list[TrialScore]:
    return [trial for sample in sample_scores(run) for trial in sample.trials if trial.moved_by]


def _with_rewards(run: StoredRun, rewards: dict[str, float]) -> StoredRun:
    traces = [replace(trace, reward=rewards.get(trace.trace_id, trace.reward)) for trace in run.traces]
    # The score takes the reward from an analysis where a trace has no record.
    analyses = []
    for analysis in run.analyses:
        if analysis.trace_id in rewards:
            analyses.append(analysis.model_copy(update={"reward": rewards[analysis.trace_id]}))
        else:
            analyses.append(analysis)
    return replace(run, analyses=analyses, traces=traces)
