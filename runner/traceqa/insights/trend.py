"""The score and each agent's rate, over runs or over the values of a key."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from traceqa.core.provenance import Scalar
from traceqa.core.records import AgentInfo, Analysis, StoredRun
from traceqa.core.result import JUDGED, UNJUDGED
from traceqa.core.text import count
from traceqa.insights.checks import percent
from traceqa.insights.grouping import pooled, split_by, splits_epochs, with_epochs_averaged
from traceqa.insights.intervals import Interval, clustered_interval, wilson
from traceqa.insights.reviews import as_reviewed
from traceqa.insights.score import SampleScore, correcting_agents, reward_scale, sample_scores
from traceqa.models.properties import properties_of


@dataclass(frozen=True)
class FlagRate:
    """How often one agent flagged. The interval allows for each unjudged trace being flagged, and for none."""

    flagged: int
    judged: int
    unjudged: int
    rules_only: bool
    rate: float | None  # Of the judged. None if most are unjudged, or if only the rules ran, since they clear nothing.
    interval: Interval

    def __str__(self) -> str:
        total = self.judged + self.unjudged
        if self.rules_only:
            return f"unknown, rules flag {self.flagged:,} of {total:,}"
        rate = "unknown" if self.rate is None else percent(self.rate)
        text = f"{rate} ({percent(self.interval.low)} to {percent(self.interval.high)})"
        if self.unjudged:
            text += f", {self.unjudged:,} unjudged"
        return text


@dataclass(frozen=True)
class TrendPoint:
    """The figures of one run, or of those of its traces that have one value of a key."""

    run_id: str
    key: str | None  # None for a whole run.
    value: Scalar | None  # None for a whole run, and for the traces without the key.
    label: str
    why_unfinished: str | None
    traces: int
    reported: float | None
    reported_interval: Interval | None
    corrected: Interval | None  # With each unjudged trial at its worst, and at its best.
    corrected_interval: Interval | None
    agents: dict[str, FlagRate]  # An agent that had nothing to judge here is left out.

    def record(self) -> dict[str, Any]:
        """What `--json` prints."""
        agents = {agent: _record_of(rate) for agent, rate in self.agents.items()}
        return _record_of(self) | {"agents": agents}

    @property
    def reported_text(self) -> str:
        if self.reported is None or self.reported_interval is None:
            return "-"
        return f"{self.reported:.3f} ({self.reported_interval})"

    @property
    def corrected_text(self) -> str:
        if self.corrected is None or self.corrected_interval is None:
            return "-"
        return f"{self.corrected} ({self.corrected_interval})"


@dataclass(frozen=True)
class Trend:
    """Points in order, and what a reader must know to compare them."""

    title: str
    key: str | None  # None if the points are runs.
    points: list[TrendPoint]
    notes: list[str] = field(default_factory=list)

    def of_agents(self, names: Container[str]) -> "Trend":
        """With only these agents' rates. The score is still corrected by all."""
        points = []
        for point in self.points:
            rates = {agent: rate for agent, rate in point.agents.items() if agent in names}
            points.append(replace(point, agents=rates))
        return replace(self, points=points)

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(agent for point in self.points for agent in point.agents))


def trend_over_key(run: StoredRun, key: str, most_numbers: int | None = None, whole: StoredRun | None = None) -> Trend:
    """Where the key has more than `most_numbers` values, and all are numbers, neighbours are taken together.

    If `run` was narrowed, `whole` is the run that it is a part of.
    """
    groups = split_by(as_reviewed(run), key)
    shown = pooled(groups, most_numbers) if most_numbers else groups
    notes = []
    if splits_epochs(whole or run, shown):
        shown = [with_epochs_averaged(group) for group in shown]
        notes.append("The groups split a sample's epochs, so the scores take their mean and not the eval's reducer.")
    points = [_point(group.run, group.label, key, group.value) for group in shown]
    if len(shown) < len(groups):
        notes.append(f"There are too many values of {key} to plot apart, so each point is a range of them.")
    if run.info.why_unfinished:
        notes.append(f"The run is unfinished, so any group may lack traces. {run.info.why_unfinished}")
    unread = sum(not trace.was_read for trace in run.traces)
    if unread:
        notes.append(f"Not read: {count(unread, 'trace')}. One with no {key} may belong to any of the groups.")
    return Trend(f"By {key}", key, points, notes)


def point_of_run(run: StoredRun) -> TrendPoint:
    return _point(as_reviewed(run), f"{run.info.started:%b %d %H:%M}", key=None, value=None)


def _point(run: StoredRun, label: str, key: str | None, value: Scalar | None) -> TrendPoint:
    samples = sample_scores(run)
    scale = reward_scale(run)
    tasks = _by_task(samples)
    rewards = [sample.reported for sample in samples if sample.reported is not None]
    reported = reported_interval = corrected = corrected_interval = None
    if rewards:
        reported = fmean(rewards)
        rewards_by_task = ([sample.reported for sample in task if sample.reported is not None] for task in tasks)
        reported_interval = clustered_interval(rewards_by_task, scale)
    if rewards and correcting_agents(run):
        corrected = Interval(fmean(sample.low for sample in samples), fmean(sample.high for sample in samples))
        at_worst = clustered_interval(([sample.low for sample in task] for task in tasks), scale)
        at_best = clustered_interval(([sample.high for sample in task] for task in tasks), scale)
        corrected_interval = Interval(at_worst.low, at_best.high)
    return TrendPoint(
        run_id=run.info.run_id,
        key=key,
        value=value,
        label=label,
        why_unfinished=run.info.why_unfinished,
        traces=len(run.traces),
        reported=reported,
        reported_interval=reported_interval,
        corrected=corrected,
        corrected_interval=corrected_interval,
        agents=_rates(run),
    )


def _by_task(samples: Iterable[SampleScore]) -> list[list[SampleScore]]:
    """A sample with no task is a cluster by itself."""
    tasks: dict[str | int, list[SampleScore]] = defaultdict(list)
    for index, sample in enumerate(samples):
        tasks[sample.task_id or index].append(sample)
    return list(tasks.values())


def _rates(run: StoredRun) -> dict[str, FlagRate]:
    results: dict[str, list[Analysis]] = defaultdict(list)
    for analysis in run.analyses:
        results[analysis.agent].append(analysis)
    rates = {}
    for agent in run.info.agents:
        rate = _rate(agent, results[agent.name], len(run.traces))
        if agent.can_flag and rate:
            rates[agent.name] = rate
    return rates


def _rate(agent: AgentInfo, results: Sequence[Analysis], traces: int) -> FlagRate | None:
    outcomes = Counter(result.outcome for result in results)
    flagged = outcomes["flagged"]
    judged = sum(number for outcome, number in outcomes.items() if outcome in JUDGED)
    unjudged = sum(number for outcome, number in outcomes.items() if outcome in UNJUDGED)
    if agent.scope == "trace":
        # A run that was killed may have saved a trace, and not yet planned its analyses.
        unjudged += max(0, traces - len(results))
    total = judged + unjudged
    if not total:
        return None
    rules_only = not properties_of(agent.model).can_clear
    # The rate among a judged few would draw the eye from the many that nobody judged.
    rate = flagged / judged if judged >= unjudged and not rules_only else None
    low, _ = wilson(flagged, total)
    _, high = wilson(flagged + unjudged, total)
    return FlagRate(flagged, judged, unjudged, rules_only, rate, Interval(low, high))


def _record_of(figures: TrendPoint | FlagRate) -> dict[str, Any]:
    """JSON would turn an interval into a list, so its ends are named."""
    return {name: value._asdict() if isinstance(value, Interval) else value for name, value in vars(figures).items()}
