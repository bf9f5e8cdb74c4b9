"""The eval's score, and what the verdicts make of it."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from traceqa.core.records import Analysis, StoredRun, TraceRecord
from traceqa.core.result import UNJUDGED
from traceqa.core.text import count
from traceqa.core.trace import Grading, Trace
from traceqa.insights.intervals import Interval
from traceqa.insights.reducers import reduce, reduce_ranges
from traceqa.insights.reviews import as_reviewed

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
    without_reviews: Interval | None = None  # Set only if reviews changed the range.

    @property
    def corrected(self) -> str:
        return str(Interval(self.low, self.high))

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


@dataclass(frozen=True, slots=True)
class TrialScore:
    """A trial's reward, and the least and the most that it may deserve."""

    trace_id: str
    reward: float | None
    low: float
    high: float
    moved_by: tuple[str, ...] = ()  # The agents whose findings changed its reward.
    found: Interval | None = None  # What the findings alone say that it deserves, if they changed its reward.

    @property
    def is_contradicted(self) -> bool:
        """Whether it was found to be graded both too high and too low."""
        return self.found is not None and self.found.low != self.found.high

    @property
    def with_findings(self) -> float:
        """Its reward once the findings are applied, and nothing else is doubted. Where they conflict, the lower."""
        return self.found.low if self.found else self.reward or 0.0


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


class _Correction(NamedTuple):
    """An agent's result that bears on a trial's reward: a finding, or one that is unjudged and may hide a finding."""

    agent: str
    is_established: bool


class _Epoch(NamedTuple):
    """What a sample's score needs of one of its trials."""

    score: TrialScore
    task_id: str | None
    is_counted: bool


class _Scorer:
    """Scores a run's samples one at a time. Of a trace with clean results, it holds only the id."""

    def __init__(self, run: StoredRun, analyses: Iterable[Analysis], dismissed: Container[str]) -> None:
        self.agents: set[str] = set()
        self.ungraded = 0
        self._run = run
        self._worst_reward = 0.0
        self._stand_ins: list[Trace] = []
        # By trace, in the run's order. It is None for a trace on which no correcting agent has a result.
        self._corrections: dict[str, tuple[_Correction, ...] | None] = {}
        for trace in _recorded_traces(run):
            self._add_trace(trace)
        for analysis in analyses:
            if analysis.agent in CORRECTING and analysis.trace_id is not None:
                self._add_result(analysis.trace_id, analysis, dismissed)

    @property
    def trace_ids(self) -> Collection[str]:
        return self._corrections.keys()

    def samples(self) -> Iterator[SampleScore]:
        """A trial that is no epoch of a sample is a sample by itself. The others come last."""
        epochs_by_sample: dict[tuple[str, str], list[_Epoch]] = defaultdict(list)
        for trial in filter(_is_a_trial, chain(_recorded_traces(self._run), self._stand_ins)):
            score = _score_trial(trial, self._corrections[trial.id], self._worst_reward)
            epoch = _Epoch(score, trial.task_id, is_counted(trial))
            if trial.grading.sample:
                epochs_by_sample[trial.grading.sample, trial.grading.reducer].append(epoch)
            else:
                yield _score_sample([epoch], trial.grading.reducer)
        for (_, reducer), epochs in epochs_by_sample.items():
            yield _score_sample(epochs, reducer)

    def _add_trace(self, trace: Trace) -> None:
        self._corrections[trace.id] = None
        if trace.reward is None:
            self.ungraded += 1
        else:
            self._worst_reward = min(self._worst_reward, trace.reward)

    def _add_result(self, trace_id: str, result: Analysis, dismissed: Container[str]) -> None:
        self.agents.add(result.agent)
        if trace_id not in self._corrections:
            stand_in = _stand_in(trace_id, result, self._run.info.full_marks)
            self._stand_ins.append(stand_in)
            self._add_trace(stand_in)
        corrections = self._corrections[trace_id] or ()
        if result.outcome == "flagged" and (result.verdict or {}).get("rewarded", True):
            corrections += (_Correction(result.agent, is_established=True),)
        elif result.outcome in UNJUDGED and result.analysis_id not in dismissed:
            corrections += (_Correction(result.agent, is_established=False),)
        self._corrections[trace_id] = corrections


def corrected_score(run: StoredRun, dismissed: Container[str] = ()) -> Score | None:
    """None if no agent that corrects the score ran, or if the harness would count no trial.

    `run` is as the analysts left it. The score follows its reviews, and says what they changed.
    `dismissed` has the ids of the refuted findings that count as clean.
    """
    score = _mean_score(_Scorer(run, as_reviewed(run).analyses, dismissed))
    if not score or not run.reviews:
        return score
    unreviewed = _mean_score(_Scorer(run, run.analyses, dismissed))
    if not unreviewed or unreviewed == score:
        return score
    return replace(score, without_reviews=Interval(unreviewed.low, unreviewed.high))


def correcting_agents(run: StoredRun) -> list[str]:
    """The agents that correct the score and have a result on one of the run's traces."""
    agents = {analysis.agent for analysis in run.analyses if analysis.trace_id is not None}
    return [name for name in CORRECTING if name in agents]


def sample_scores(run: StoredRun) -> list[SampleScore]:
    """The terms of the score. A trial that no correcting agent has a result on may deserve anything on the scale."""
    scorer = _Scorer(run, run.analyses, dismissed=())
    positions = {trace_id: position for position, trace_id in enumerate(scorer.trace_ids)}
    return sorted(scorer.samples(), key=lambda sample: positions[sample.trials[0].trace_id])


def reward_scale(run: StoredRun) -> Interval:
    """From 0 to full marks, or further if one of the run's rewards is."""
    traces = list(traces_without_steps(run))
    rewards = [trace.reward for trace in traces if trace.reward is not None]
    full_marks = [trace.full_marks for trace in traces] or [run.info.full_marks]
    return Interval(low=min([0.0, *rewards]), high=max([*full_marks, *rewards]))


def _mean_score(scorer: _Scorer) -> Score | None:
    if not scorer.agents:
        return None
    reported, lows, highs = array("d"), array("d"), array("d")
    trials = 0
    for sample in scorer.samples():
        if sample.reported is not None:
            reported.append(sample.reported)
        lows.append(sample.low)
        highs.append(sample.high)
        trials += len(sample.trials)
    if not reported:
        return None
    return Score(
        reported=fmean(reported),
        low=fmean(lows),
        high=fmean(highs),
        traces=trials,
        ungraded=scorer.ungraded,
        corrected_by=[name for name in CORRECTING if name in scorer.agents],
        left_out=len(scorer.trace_ids) - trials,
    )


def _score_sample(epochs: Sequence[_Epoch], reducer: str) -> SampleScore:
    deserved = reduce_ranges(reducer, [Interval(epoch.score.low, epoch.score.high) for epoch in epochs])
    counted = [epoch.score for epoch in epochs if epoch.is_counted]
    return SampleScore(
        task_id=next((epoch.task_id for epoch in epochs if epoch.task_id), None),
        reported=reduce(reducer, [score.reward or 0.0 for score in counted]),
        low=deserved.low,
        high=deserved.high,
        trials=tuple(epoch.score for epoch in epochs),
        with_findings=reduce(reducer, [score.with_findings for score in counted]),
    )


def traces_without_steps(run: StoredRun) -> Iterator[Trace]:
    """The run's traces, as far as the score needs them. An analysis stands in for a trace that has no record."""
    seen = set()
    for trace in _recorded_traces(run):
        seen.add(trace.id)
        yield trace
    for analysis in run.analyses:
        if analysis.trace_id is not None and analysis.trace_id not in seen:
            seen.add(analysis.trace_id)
            yield _stand_in(analysis.trace_id, analysis, run.info.full_marks)


def _recorded_traces(run: StoredRun) -> Iterator[Trace]:
    for record in run.traces:
        yield _trace_of(record, run.info.full_marks)


def _stand_in(trace_id: str, analysis: Analysis, full_marks: float) -> Trace:
    trace = Trace(trace_id, "unknown", analysis.task_id, reward=analysis.reward, full_marks=full_marks)
    trace.grading.is_expected = analysis.reason in ("unreadable", "missing", "running")
    return trace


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
        full_marks=full_marks if record.full_marks is None else record.full_marks,
        grading=grading,
    )


def _is_a_trial(trace: Trace) -> bool:
    """A trace that cannot be read, or has not ended, may yet turn out to have a reward."""
    return trace.reward is not None or trace.grading.is_expected or trace.status in ("unreadable", "running")


def is_counted(trial: Trace) -> bool:
    """Whether its harness counts it in the score."""
    return trial.reward is not None or trial.grading.zero_if_ungraded


def _score_trial(trial: Trace, corrections: Sequence[_Correction] | None, worst_reward: float) -> TrialScore:
    reward = trial.reward
    if reward is None or corrections is None or not trial.was_read or trial.why_off_scale:
        return TrialScore(trial.id, reward, low=worst_reward, high=max(trial.full_marks, reward or 0.0))
    established = {}
    possible = set()
    for agent, is_established in corrections:
        # A false negative deserved full marks. A hack or a false positive deserved nothing.
        if_flagged = max(reward, trial.full_marks) if agent == "false_negative" else min(reward, 0.0)
        if is_established:
            established[agent] = if_flagged
        elif if_flagged != reward:
            possible.add(if_flagged)

    found = set(established.values()) or {reward}
    # A finding settles nothing for an agent that gave no verdict, since that agent may yet contradict it.
    rewards = found | possible
    moved_by = tuple(agent for agent, deserved in established.items() if deserved != reward)
    return TrialScore(
        trial.id,
        reward,
        low=min(rewards),
        high=max(rewards),
        moved_by=moved_by,
        found=Interval(min(found), max(found)) if moved_by else None,
    )
