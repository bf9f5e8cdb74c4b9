"""What took the score from the eval's own figure to the corrected one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from traceqa.core.records import StoredRun
from traceqa.insights.reviews import as_reviewed
from traceqa.insights.score import CORRECTING, SampleScore, TrialScore, sample_scores

REVIEWS = "reviews"


@dataclass(frozen=True)
class ScoreChange:
    """One agent's findings, or the reviews, applied on top of the changes before it."""

    cause: str
    trials: int  # Those whose reward it changed.
    score: float  # The score after it, with whatever is in doubt left as the eval graded it.


@dataclass(frozen=True)
class ScoreBreakdown:
    """The eval's own figure, and each change to it in turn."""

    reported: float
    changes: list[ScoreChange]
    contradicted: int  # The trials that were found to be graded both too high and too low. They stay in doubt.


def score_breakdown(run: StoredRun) -> ScoreBreakdown | None:
    """None if the eval counts no trial. A hack that is also a false positive counts only as a hack."""
    samples = sample_scores(run)
    if not _values(samples):
        return None
    reported = fmean(_values(samples))

    # Most samples never change, so only the others are scored again for each cause.
    reviewed_traces = {analysis.trace_id for analysis in run.analyses if analysis.analysis_id in run.reviews}
    changing = []
    steady = []
    for sample in samples:
        if any(trial.moved_by or trial.trace_id in reviewed_traces for trial in sample.trials):
            changing.append(sample)
        else:
            steady.append(sample)
    part = _only(run, changing)
    moved = _moved_trials(changing)
    moved_as_reviewed = _moved_trials(sample_scores(as_reviewed(part)))

    rewards_after = {}
    for number, agent in enumerate(CORRECTING, start=1):
        so_far = set(CORRECTING[:number])
        rewards_after[agent] = _settled_rewards(trial for trial in moved if so_far.intersection(trial.moved_by))
    if run.reviews:
        rewards_after[REVIEWS] = _settled_rewards(moved_as_reviewed)

    changes = []
    score = reported
    before: dict[str, float] = {}
    for cause, after in rewards_after.items():
        changed = sum(before.get(trace_id) != after.get(trace_id) for trace_id in before.keys() | after.keys())
        if changed:
            values = _values([*steady, *sample_scores(_with_rewards(part, after))])
            # Inspect's majority vote leaves a tie unscored, so new rewards may leave no value at all.
            score = fmean(values) if values else score
        changes.append(ScoreChange(cause, changed, score))
        before = after
    return ScoreBreakdown(reported, changes, contradicted=sum(trial.is_contradicted for trial in moved_as_reviewed))


def _values(samples: Iterable[SampleScore]) -> list[float]:
    return [sample.reported for sample in samples if sample.reported is not None]


def _moved_trials(samples: Iterable[SampleScore]) -> list[TrialScore]:
    return [trial for sample in samples for trial in sample.trials if trial.moved_by]


def _settled_rewards(trials: Iterable[TrialScore]) -> dict[str, float]:
    return {trial.trace_id: trial.with_findings for trial in trials if not trial.is_contradicted}


def _only(run: StoredRun, samples: Sequence[SampleScore]) -> StoredRun:
    trace_ids = {trial.trace_id for sample in samples for trial in sample.trials}
    return replace(
        run,
        analyses=[analysis for analysis in run.analyses if analysis.trace_id in trace_ids],
        traces=[trace for trace in run.traces if trace.trace_id in trace_ids],
    )


def _with_rewards(run: StoredRun, rewards: Mapping[str, float]) -> StoredRun:
    traces = [replace(trace, reward=rewards.get(trace.trace_id, trace.reward)) for trace in run.traces]
    # The score takes the reward from an analysis where a trace has no record.
    recorded = {trace.trace_id for trace in traces}
    analyses = [
        analysis.model_copy(update={"reward": rewards.get(analysis.trace_id, analysis.reward)})
        for analysis in run.analyses
        if analysis.trace_id is not None and analysis.trace_id not in recorded
    ]
    return replace(run, analyses=analyses, traces=traces)
