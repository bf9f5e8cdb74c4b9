"""Whether one run scores better than another. They are paired by task, and each task counts once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from traceqa.core.errors import SetupError
from traceqa.core.text import count
from traceqa.core.trace import ROUNDING
from traceqa.insights.compare_findings import NewFinding, agents_with_findings_only_in_b, new_findings
from traceqa.insights.compare_side import Side, some_of
from traceqa.insights.intervals import FEWEST_MOVES_TO_TELL, Interval, paired_interval


@dataclass(frozen=True)
class Difference:
    """Two scores, B less A, and the 95% interval of that."""

    a: float
    b: float
    difference: float
    low: float
    high: float

    @property
    def is_beyond_noise(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class TaskPair:
    """A task's score on each side. It is None on a side that lacks the task, or counts none of its trials."""

    task_id: str
    a: float | None
    b: float | None
    corrected_a: float | None
    corrected_b: float | None

    @property
    def is_paired(self) -> bool:
        return self.a is not None and self.b is not None

    @property
    def change(self) -> float:
        """B less A, as reported. It is 0 for a task that is not paired."""
        if self.a is None or self.b is None or abs(self.b - self.a) < ROUNDING:
            return 0.0
        return self.b - self.a


@dataclass(frozen=True)
class RunComparison(Difference):
    """How B differs from A. Its own figures are those that the eval reported."""

    corrected: Difference | None  # None unless an agent corrects the score on both sides.
    conclusion: str
    notes: list[str]
    is_complete: bool  # Whether both sides finished, and had every trial read.
    only_a: list[str]
    only_b: list[str]
    new_findings: list[NewFinding] = field(repr=False)
    pairs: list[TaskPair] = field(repr=False)  # One for each task of either side.
    sides: tuple[str, str] = field(repr=False)  # What A and B are, in words.

    @property
    def tasks(self) -> int:
        return sum(pair.is_paired for pair in self.pairs)

    @property
    def up(self) -> int:
        return len(self.went_up)

    @property
    def down(self) -> int:
        return len(self.went_down)

    @property
    def went_up(self) -> list[TaskPair]:
        """The largest rise first."""
        return sorted((pair for pair in self.pairs if pair.change > 0), key=lambda pair: -pair.change)

    @property
    def went_down(self) -> list[TaskPair]:
        """The largest fall first."""
        return sorted((pair for pair in self.pairs if pair.change < 0), key=lambda pair: pair.change)

    def rows(self) -> list[dict[str, Any]]:
        """What `traceqa compare --json` prints."""
        summary = {
            "kind": "summary",
            "a": self.a,
            "b": self.b,
            "difference": self.difference,
            "low": self.low,
            "high": self.high,
            "tasks": self.tasks,
            "up": self.up,
            "down": self.down,
            "corrected": asdict(self.corrected) if self.corrected else None,
            "only_a": self.only_a,
            "only_b": self.only_b,
            "new_findings": [asdict(finding) for finding in self.new_findings],
            "notes": self.notes,
        }
        return [summary, *({"kind": "task", "task_id": pair.task_id, "a": pair.a, "b": pair.b} for pair in self.pairs)]


def compare_sides(a: Side, b: Side, notes: Sequence[str] = ()) -> RunComparison:
    """`notes` are what the caller has to say about how the sides were chosen."""
    pairs = [_pair(task_id, a, b) for task_id in sorted(a.task_ids | b.task_ids)]
    if not any(pair.is_paired for pair in pairs):
        raise SetupError(_why_nothing_pairs(a, b))
    scale = Interval(b.scale.low - a.scale.high, b.scale.high - a.scale.low)
    reported = _paired_difference(((pair.a, pair.b) for pair in pairs), scale)
    sentences = [_conclusion("As reported", reported, "noise")]
    all_notes = [*notes, *a.notes(), *b.notes(), *_notes_on_pairing(a, b, pairs, reported), *_notes_on_agents(a, b)]

    corrected = None
    if a.corrected_by and b.corrected_by:
        with_findings = _paired_difference(((pair.corrected_a, pair.corrected_b) for pair in pairs), scale)
        corrected = _widened_for_doubt(with_findings, a, b, scale)
        sentences.append(_conclusion("As corrected", corrected, _source_of_doubt(with_findings, corrected)))
        all_notes += _notes_on_doubt(a, b)

    paired = sum(pair.is_paired for pair in pairs)
    if paired < FEWEST_MOVES_TO_TELL:
        sentences.append(f"With only {count(paired, 'task')} in common, no difference can be told from noise.")
    return RunComparison(
        **asdict(reported),
        corrected=corrected,
        conclusion=" ".join(sentences),
        notes=all_notes,
        is_complete=a.is_complete and b.is_complete,
        only_a=sorted(a.task_ids - b.task_ids),
        only_b=sorted(b.task_ids - a.task_ids),
        new_findings=new_findings(a.run, b.run),
        pairs=pairs,
        sides=(str(a), str(b)),
    )


def _pair(task_id: str, a: Side, b: Side) -> TaskPair:
    in_a = a.tasks.get(task_id)
    in_b = b.tasks.get(task_id)
    return TaskPair(
        task_id,
        a=in_a.reported if in_a else None,
        b=in_b.reported if in_b else None,
        corrected_a=in_a.corrected if in_a and a.corrected_by else None,
        corrected_b=in_b.corrected if in_b and b.corrected_by else None,
    )


def _paired_difference(scores: Iterable[tuple[float | None, float | None]], scale: Interval) -> Difference:
    paired = [(a, b) for a, b in scores if a is not None and b is not None]
    mean_a = fmean(a for a, _ in paired)
    mean_b = fmean(b for _, b in paired)
    interval = paired_interval([b - a for a, b in paired], scale)
    return Difference(mean_a, mean_b, mean_b - mean_a, interval.low, interval.high)


def _widened_for_doubt(known: Difference, a: Side, b: Side, scale: Interval) -> Difference:
    """Widen the interval to hold both extremes: each doubtful trial going against B, and each going for it."""
    shared = sorted(a.tasks.keys() & b.tasks.keys())
    worst = paired_interval([b.tasks[task].low - a.tasks[task].high for task in shared], scale)
    best = paired_interval([b.tasks[task].high - a.tasks[task].low for task in shared], scale)
    unplaced = _reach_of_unplaced_trials(a, shared) + _reach_of_unplaced_trials(b, shared)
    low = min(known.low, worst.low) - unplaced
    high = max(known.high, best.high) + unplaced
    return Difference(known.a, known.b, known.difference, max(low, scale.low), min(high, scale.high))


def _reach_of_unplaced_trials(side: Side, shared: Sequence[str]) -> float:
    """How far the unread trials with no task could move a score. One weighs most in the task with the fewest."""
    fewest = min(side.tasks[task].samples for task in shared)
    return side.unplaced_trials * (side.scale.high - side.scale.low) / (fewest + 1) / len(shared)


def _source_of_doubt(known: Difference, widened: Difference) -> str:
    if known.is_beyond_noise:
        return "unjudged trials"
    return "noise" if widened == known else "noise or unjudged trials"


def _conclusion(basis: str, found: Difference, doubt: str) -> str:
    if abs(found.difference) < ROUNDING:
        return f"{basis}, B scores the same, but {doubt} can hide a difference."
    direction = "higher" if found.difference > 0 else "lower"
    statement = f"{basis}, B is {abs(found.difference):.3f} {direction}"
    if found.is_beyond_noise:
        return f"{statement}, which is unlikely to be chance."
    return f"{statement}, but {doubt} can explain that."


def _notes_on_pairing(a: Side, b: Side, pairs: Sequence[TaskPair], reported: Difference) -> Iterator[str]:
    for side, other in ((a, b), (b, a)):
        only = sorted(side.task_ids - other.task_ids)
        if only:
            yield f"Only {side.letter} has {count(len(only), 'task')}, left out of the comparison: {some_of(only)}."
    shared = a.task_ids & b.task_ids
    unscored = [pair.task_id for pair in pairs if pair.task_id in shared and not pair.is_paired]
    if unscored:
        tasks = count(len(unscored), "task")
        yield f"A or B has no score for {tasks} that both have, left out of the comparison: {some_of(unscored)}."
    for side, paired_score in ((a, reported.a), (b, reported.b)):
        if side.reported is not None and f"{side.reported:.3f}" != f"{paired_score:.3f}":
            yield (
                f"Over all its trials, {side.letter} reports {side.reported:.3f}. "
                "Here only the paired tasks count, and each counts once."
            )
    if a.scale.high != b.scale.high:
        yield f"The scales differ: rewards go up to {a.scale.high:g} in A, and up to {b.scale.high:g} in B."


def _notes_on_agents(a: Side, b: Side) -> Iterator[str]:
    if a.corrected_by and b.corrected_by:
        if a.judges != b.judges:
            yield (
                f"A was corrected by {', '.join(a.judges)}, and B by {', '.join(b.judges)}. "
                "The corrected difference may come from the judges."
            )
        for agent in a.corrected_by:
            if len(a.versions_of(agent) | b.versions_of(agent)) > 1:
                yield f"A and B were judged by different versions of {agent}."
    elif a.is_stored or b.is_stored:
        uncorrected = " or ".join(side.letter for side in (a, b) if not side.corrected_by)
        yield f"There is no corrected difference, because no agent that corrects the score ran on {uncorrected}."
    agents = agents_with_findings_only_in_b(a.run, b.run)
    if agents:
        yield f"B has findings of {some_of(agents)}, which did not run on A. They may or may not be new."


def _notes_on_doubt(a: Side, b: Side) -> Iterator[str]:
    shared = sorted(a.tasks.keys() & b.tasks.keys())
    ranges = []
    for side in (a, b):
        reach = _reach_of_unplaced_trials(side, shared)
        low = max(side.scale.low, fmean(side.tasks[task].low for task in shared) - reach)
        high = min(side.scale.high, fmean(side.tasks[task].high for task in shared) + reach)
        if high - low > ROUNDING:
            ranges.append(f"{low:.3f} to {high:.3f} in {side.letter}")
    if ranges:
        yield (
            f"With unjudged or missing trials, the corrected score could be {', and '.join(ranges)}. "
            "The corrected interval allows for that."
        )


def _why_nothing_pairs(a: Side, b: Side) -> str:
    for side in (a, b):
        named = f"{side.letter} ({side})"
        if not any(trace.was_read for trace in side.traces):
            advice = side.run.info.why_unfinished or "`traceqa ls SOURCE` says why."
            return f"{named} has no trace that could be read. {advice}"
        if not side.task_ids:
            return f"No trace of {named} names its task, so none can be paired. Name it with --column task=NAME."
        if side.reported is None:
            return f"No trace of {named} has a reward. Name it with --score NAME or --column reward=NAME."
    if a.task_ids & b.task_ids:
        return "No task has a reward in both A and B, so there is nothing to compare."
    return (
        f"A and B have no task in common. A has {some_of(sorted(a.task_ids))}. B has {some_of(sorted(b.task_ids))}. "
        "Compare two runs of the same eval."
    )
