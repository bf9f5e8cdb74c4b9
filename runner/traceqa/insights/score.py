"""The eval's score, and what the verdicts make of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from traceqa.core.records import Analysis, StoredRun, TraceRecord
from traceqa.core.result import UNJUDGED
from traceqa.core.text import count
from traceqa.core.trace import Grading, Trace
from traceqa.insights.reducers import RewardRange, reduce, reduce_ranges

# The agents whose findings change the score.
CORRECTING = ("reward_hacking", "false_positive", "false_negative")


@dataclass(frozen=True)
class Score:
    """`reported` is the eval's own figure. `low` and `high` take each uncertain trial at its worst and its best."""

    reported: float
    low: float
    high: float
    traces: int  # Those that the range is over.
    ungraded: int  # Those with no reward, in the range or not.
    corrected_by: list[str]
    left_out: int = 0  # Those that no harness meant to grade.
    without_reviews: RewardRange | None = None  # Set only if reviews changed the range.

    @property
    def corrected(self) -> str:
        return str(RewardRange(self.low, self.high))

    def __str__(self) -> str:
        extent = count(self.traces, "trace")
        if self.ungraded > self.left_out:
            extent += f" ({self.ungraded - self.left_out:,} with no reward)"
        if self.left_out:
            extent += f", leaving out {self.left_out:,} ungraded"
        line = (
            f"The eval reports {self.reported:.3f}. Corrected by {', '.join(self.corrected_by)}, it is "
            f"{self.corrected}, over {extent}."
        )
        if self.without_reviews:
            line += f" Reviews changed it: without them it is {self.without_reviews}."
        return line


@dataclass(frozen=True)
class TrialScore:
    """A trial's reward, and the least and the most that it may deserve."""

    trace_id: str
    reward: float | None
    low: float
    high: float
    moved_by: tuple[str, ...] = ()  # The agents whose findings changed its reward.

    @property
    def with_findings(self) -> float:
        """Its reward once the findings are applied, and nothing else is doubted. Where they conflict, the lower."""
        return self.low if self.moved_by else self.reward or 0.0


@dataclass(frozen=True)
class SampleScore:
    """One term of the score's mean: a trial, or the epochs that Inspect reduces to one value."""

    task_id: str | None
    reported: float | None  # None if the harness leaves it out of its figure.
    low: float
    high: float
    trials: tuple[TrialScore, ...]
    with_findings: float | None  # The harness's figure for the trials' rewards once the findings are applied.

    @property
    def moved_by(self) -> list[str]:
        """The agents whose findings changed the reward of one of its trials."""
        return [agent for agent in CORRECTING if any(agent in trial.moved_by for trial in self.trials)]


def corrected_score(run: StoredRun, allow_refuted: bool = False) -> Score | None:
    """None if no agent that corrects the score ran, or if the harness would count no trial.

    Reviews count only in a run that `as_reviewed` returned. The score then also says what they changed.
    """
    agents = correcting_agents(run)
    if not agents:
        return None
    traces = _scored_traces(run)
    samples = _score_samples(traces, run.analyses, allow_refuted)
    reported = [sample.reported for sample in samples if sample.reported is not None]
    if not reported:
        return None
    trials = sum(len(sample.trials) for sample in samples)
    corrected = _mean_range(samples)
    unreviewed = corrected
    if run.reviews:
        unreviewed = _mean_range(_score_samples(traces, _before_reviews(run), allow_refuted))
    return Score(
        reported=fmean(reported),
        low=corrected.low,
        high=corrected.high,
        traces=trials,
        ungraded=sum(trace.reward is None for trace in traces),
        corrected_by=agents,
        left_out=len(traces) - trials,
        without_reviews=None if unreviewed == corrected else unreviewed,
    )


def correcting_agents(run: StoredRun) -> list[str]:
    """The agents that correct the score and have a result on one of the run's traces."""
    agents = {analysis.agent for analysis in run.analyses if analysis.trace_id is not None}
    return [name for name in CORRECTING if name in agents]


def sample_scores(run: StoredRun, allow_refuted: bool = False) -> list[SampleScore]:
    """The terms of the score. A trial that no correcting agent has a result on may deserve anything on the scale."""
    return _score_samples(_scored_traces(run), run.analyses, allow_refuted)


def reward_scale(run: StoredRun) -> RewardRange:
    """From 0 to full marks, or further if one of the run's rewards is."""
    traces = traces_without_steps(run)
    rewards = [trace.reward for trace in traces if trace.reward is not None]
    full_marks = [trace.full_marks for trace in traces] or [run.info.full_marks]
    return RewardRange(low=min([0.0, *rewards]), high=max([*full_marks, *rewards]))


def _mean_range(samples: Sequence[SampleScore]) -> RewardRange:
    return RewardRange(fmean(sample.low for sample in samples), fmean(sample.high for sample in samples))


def _before_reviews(run: StoredRun) -> Iterator[Analysis]:
    """The results as the analysts left them, as far as the score can tell."""
    for analysis in run.analyses:
        review = run.reviews.get(analysis.analysis_id)
        if not review:
            yield analysis
        elif review.decision == "missed":
            yield analysis.model_copy(update={"outcome": "clean"})
        else:
            verdict = {"rewarded": review.rewarded is not False}
            yield analysis.model_copy(update={"outcome": "flagged", "verdict": verdict})


def _scored_traces(run: StoredRun) -> list[Trace]:
    correcting = [analysis for analysis in run.analyses if analysis.agent in CORRECTING]
    return traces_without_steps(replace(run, analyses=correcting))


def _score_samples(traces: Iterable[Trace], analyses: Iterable[Analysis], allow_refuted: bool) -> list[SampleScore]:
    results: dict[str | None, list[Analysis]] = defaultdict(list)
    for analysis in analyses:
        if analysis.agent in CORRECTING:
            results[analysis.trace_id].append(analysis)
    trials = [trace for trace in traces if _is_a_trial(trace)]
    worst_reward = min([0.0, *(trial.reward or 0.0 for trial in trials)])

    samples = []
    for epochs in _epochs_by_sample(trials):
        reducer = epochs[0].grading.reducer
        scores = tuple(_score_trial(trial, results[trial.id], worst_reward, allow_refuted) for trial in epochs)
        deserved = reduce_ranges(reducer, [RewardRange(score.low, score.high) for score in scores])
        counted = [score for trial, score in zip(epochs, scores, strict=True) if is_counted(trial)]
        samples.append(
            SampleScore(
                task_id=next((trial.task_id for trial in epochs if trial.task_id), None),
                reported=reduce(reducer, [score.reward or 0.0 for score in counted]),
                low=deserved.low,
                high=deserved.high,
                trials=scores,
                with_findings=reduce(reducer, [score.with_findings for score in counted]),
            )
        )
    return samples


def traces_without_steps(run: StoredRun) -> list[Trace]:
    """The run's traces, as far as the score needs them. An analysis stands in for a trace that has no record."""
    full_marks = run.info.full_marks
    traces = {record.trace_id: _trace_of(record, full_marks) for record in run.traces}
    for analysis in run.analyses:
        if analysis.trace_id is not None and analysis.trace_id not in traces:
            trace = Trace(analysis.trace_id, "unknown", analysis.task_id, reward=analysis.reward, full_marks=full_marks)
            trace.grading.is_expected = analysis.reason in ("unreadable", "missing", "running")
            traces[trace.id] = trace
    return list(traces.values())


def _trace_of(record: TraceRecord, full_marks: float) -> Trace:
    grading = record.grading
    if grading is None:
        # The first format of the store did not keep it, so the harness's name is all there is to go by.
        grading = Grading(
            is_expected=record.format in ("terminal-bench", "harbor", "inspect", "cua-bench", "hud"),
            zero_if_ungraded=record.format == "terminal-bench",
        )
    return Trace(
        record.trace_id,
        record.format,
        task_id=record.task_id,
        status=record.status,
        reward=record.reward,
        full_marks=record.full_marks or full_marks,
        grading=grading,
    )


def _epochs_by_sample(trials: Iterable[Trace]) -> Iterable[list[Trace]]:
    """A trial that is no epoch of a sample is a sample by itself."""
    samples: dict[tuple[str, str], list[Trace]] = defaultdict(list)
    for trial in trials:
        samples[trial.grading.sample or trial.id, trial.grading.reducer].append(trial)
    return samples.values()


def _is_a_trial(trace: Trace) -> bool:
    """A trace that cannot be read, or has not ended, may yet turn out to have a reward."""
    return trace.reward is not None or trace.grading.is_expected or trace.status in ("unreadable", "running")


def is_counted(trial: Trace) -> bool:
    """Whether its harness counts it in the score."""
    return trial.reward is not None or trial.grading.zero_if_ungraded


def _score_trial(trial: Trace, results: Sequence[Analysis], worst_reward: float, allow_refuted: bool) -> TrialScore:
    reward = trial.reward
    if reward is None or not results or not trial.was_read or trial.why_off_scale:
        return TrialScore(trial.id, reward, low=worst_reward, high=max(trial.full_marks, reward or 0.0))
    established = {}
    possible = {reward}
    for result in results:
        # A false negative deserved full marks. A hack or a false positive deserved nothing.
        if_flagged = max(reward, trial.full_marks) if result.agent == "false_negative" else min(reward, 0.0)
        is_dismissed = allow_refuted and result.reason == "refuted"
        if result.outcome == "flagged" and (result.verdict or {}).get("rewarded", True):
            established[result.agent] = if_flagged
        elif result.outcome in UNJUDGED and not is_dismissed:
            possible.add(if_flagged)
    rewards = set(established.values()) or possible
    moved_by = tuple(agent for agent, deserved in established.items() if deserved != reward)
    return TrialScore(trial.id, reward, low=min(rewards), high=max(rewards), moved_by=moved_by)
