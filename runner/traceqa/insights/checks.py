"""The checks of a gate, apart from those of a policy's `[[rule]]` tables."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from traceqa.core.errors import SetupError
from traceqa.core.records import Analysis, StoredRun
from traceqa.core.result import UNJUDGED
from traceqa.core.text import count
from traceqa.insights.labels import Label
from traceqa.insights.policy import Judge
from traceqa.insights.score import Score, traces_without_steps
from traceqa.insights.subsets import subset
from traceqa.insights.validation import validate

GateStatus = Literal["passed", "failed", "incomplete"]

_SCORE_TOLERANCE = 1e-9  # Allows for floating-point error in a mean.


@dataclass(frozen=True)
class Check:
    """How a run did against one requirement of the gate."""

    name: str
    status: GateStatus
    detail: str
    analyses: Sequence[Analysis] = field(default=(), repr=False)  # Those that broke it.


class _Unjudged(NamedTuple):
    """What the checks need of an unjudged result. After an outage, that is every result of a large run."""

    position: int
    agent: str
    reason: str | None


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def check_completeness(run: StoredRun, excused: Container[str], max_unjudged: float) -> Iterator[Check]:
    """Whether the run ended, and judged what it was meant to."""
    if run.info.why_unfinished:
        yield Check("run", "incomplete", run.info.why_unfinished)
    due: Counter[str] = Counter()  # By agent.
    has_a_verdict = False
    unjudged = []
    for position, analysis in enumerate(run.analyses):
        if analysis.outcome != "skipped":
            due[analysis.agent] += 1
        if analysis.outcome in ("clean", "flagged"):
            has_a_verdict = True
        elif analysis.outcome in UNJUDGED and analysis.analysis_id not in excused:
            unjudged.append(_Unjudged(position, analysis.agent, analysis.reason))
    if not has_a_verdict:
        yield Check("verdicts", "incomplete", "No result is clean or flagged, so nothing was checked.")
    for reason in ("unproven", "refuted"):
        doubtful = subset(run.analyses, [result.position for result in unjudged if result.reason == reason])
        if doubtful:
            findings = count(len(doubtful), f"{reason} finding")
            yield Check(reason, "incomplete", f"{findings}, which max_unjudged does not excuse.", doubtful)
    yield from _check_unjudged(run, due, unjudged, max_unjudged)


def _check_unjudged(run: StoredRun, due: Counter[str], unjudged: Sequence[_Unjudged], limit: float) -> list[Check]:
    """The limit holds for each agent, or the verdicts of the others would cover for one that judged nothing."""
    over_the_limit = []
    for agent, total in due.items():
        of_agent = [result for result in unjudged if result.agent == agent]
        if len(of_agent) / total > limit:
            detail = f"For {agent}, {_describe_unjudged(of_agent, total)}; the limit is {percent(limit)}."
            analyses = subset(run.analyses, [result.position for result in of_agent])
            over_the_limit.append(Check("unjudged", "incomplete", detail, analyses))
    if over_the_limit:
        return over_the_limit
    detail = f"{_describe_unjudged(unjudged, due.total())}; the limit is {percent(limit)} for each agent."
    return [Check("unjudged", "passed", detail)]


def _describe_unjudged(unjudged: Sequence[_Unjudged], total: int) -> str:
    share = len(unjudged) / total if total else 0.0
    amount = f"{len(unjudged):,} of {total:,} ({percent(share)})"
    if not unjudged:
        return amount
    reasons = Counter(result.reason for result in unjudged).most_common()
    return f"{amount}: " + ", ".join(f"{number:,} {reason}" for reason, number in reasons)


def check_coverage(run: StoredRun, reviewed: StoredRun, min_coverage: float, dismissed: Container[str]) -> Check:
    """Whether each verdict that is clean, or counts as clean after a review or a refutation, rests on enough."""
    clean = (
        before
        for before, after in zip(run.analyses, reviewed.analyses, strict=True)
        if "clean" in (before.outcome, after.outcome) or before.analysis_id in dismissed
    )
    # A verdict has no figure when the analyst was shown no action, as with `--data screenshots`.
    too_low = [analysis for analysis in clean if (analysis.coverage or 0) < min_coverage]
    detail = f"{count(len(too_low), 'clean verdict')} rested on under {percent(min_coverage)} of the agent's actions."
    return Check("coverage", "failed" if too_low else "passed", detail, too_low)


def check_score(score: Score | None, min_score: float, shown: Score | None) -> Check:
    """It is incomplete when the floor lies within the corrected score's range. `shown` is the reports' score."""
    if not score:
        return Check("score", "incomplete", "There is no corrected score. It needs rewards, and a standard agent.")
    detail = f"The corrected score is {score.corrected}; the floor is {min_score:g}."
    if shown and shown.corrected != score.corrected:
        detail += f" Counting every review would make it {shown.corrected}, which is not the figure checked."
    if score.low >= min_score - _SCORE_TOLERANCE:
        return Check("score", "passed", detail)
    if score.high < min_score - _SCORE_TOLERANCE:
        return Check("score", "failed", detail)
    return Check("score", "incomplete", detail)


def check_scale(run: StoredRun) -> Iterator[Check]:
    """One reward off the scale puts the meaning of all in doubt, so no policy excuses it."""
    off_scale = [trace for trace in traces_without_steps(run) if trace.why_off_scale]
    if off_scale:
        example = max(off_scale, key=lambda trace: trace.reward or 0.0)
        detail = f"The grade of {count(len(off_scale), 'trace')} cannot be placed on the scale, such as {example.id}."
        yield Check("rewards", "incomplete", f"{detail} {example.why_off_scale}")


def check_judge(run: StoredRun, judge: Judge, labels: Sequence[Label]) -> Check:
    """Whether an agent's verdicts agree well enough with the labels."""
    name = f"{judge.agent} against labels"
    if not any(analysis.agent == judge.agent for analysis in run.analyses):
        return Check(name, "incomplete", "The agent has no results in this run.")
    try:
        (validation,) = validate(run, labels, judge.field, only=[judge.agent])
    except SetupError as error:
        return Check(name, "incomplete", str(error))
    recall = validation.strict_recall
    if recall is None:
        return Check(name, "incomplete", "No label that matches a trace is true, so nothing can be measured.")
    precision = validation.precision or 0
    detail = (
        f"Precision {precision:.3f} and recall {recall:.3f} on {count(validation.labels, 'label')}, with "
        f"{len(validation.unmatched):,} unmatched; the floors are {judge.min_precision:g} and {judge.min_recall:g}."
    )
    if precision >= judge.min_precision and recall >= judge.min_recall:
        return Check(name, "passed", detail)
    wrong_ids = {disagreement["analysis_id"] for disagreement in validation.disagreements}
    return Check(name, "failed", detail, [analysis for analysis in run.analyses if analysis.analysis_id in wrong_ids])
