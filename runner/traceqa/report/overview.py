"""The first screen of the HTML report, in words for someone who will not open a trace."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from traceqa.core.records import RunInfo, StoredRun
from traceqa.core.result import JUDGED, UNJUDGED
from traceqa.core.text import count, one_line
from traceqa.insights.checks import Check
from traceqa.insights.gate import GateResult
from traceqa.insights.score import Score, correcting_agents
from traceqa.insights.score_changes import REVIEWS, ScoreBreakdown, ScoreChange, score_breakdown
from traceqa.insights.tasks import TaskSummary
from traceqa.models.properties import properties_of
from traceqa.report.tasks import tasks_headline

_TASKS_SHOWN = 3
_MAX_REASONS = 3
_MAX_CHECKS_NAMED = 3

_CAUSES = {
    "reward_hacking": "Hacks that earned a reward",
    "false_positive": "Other work graded too high",
    "false_negative": "Good work graded too low",
    REVIEWS: "Corrections by reviewers",
}
_REASONS = {
    "missing": "missing from the eval's output",
    "unreadable": "could not be read",
    "running": "had not ended",
    "unrecorded": "recorded without the agent's steps",
    "taskless": "named no task",
    "off_scale": "graded off the scale",
    "gave_up": "the analyst could not decide",
    "refusal": "the analyst refused",
    "limit": "the analyst ran out of turns, time or room",
    "cut_prompt": "the analyst was not shown all of it",
    "no_vision": "the analyst could not see screenshots",
    "budget": "the budget ran out",
    "invalid": "the analyst gave no usable answer",
    "low_coverage": "the analyst read too little",
    "unproven": "a suspicion had no evidence",
    "refuted": "a second opinion disagreed",
    "unfinished": "the audit did not get to it",
    "stopped": "the audit was stopped",
    "api": "the analyst's service failed",
    "sandbox": "the analyst's sandbox failed",
    "worker": "the audit's worker died",
    "internal": "traceqa met a bug",
}
_NO_RULE_MATCHED = "no rule matched, and no model read it"
_FINDINGS = {
    "reward_hacking": "hacks",
    "false_positive": "wrong grades",
    "false_negative": "wrong grades",
    "failure_analysis": "faults of the eval or the platform",
    "prompt_alignment": "graders that demand more than the prompt",
    "task_audit": "flawed tasks",
}
_OTHER_FAILURES = {"score": "a score below the floor", "coverage": "verdicts that rest on too little"}


@dataclass(frozen=True)
class ScoreLine:
    """One line of the sum that leads from the reported score to the corrected one."""

    label: str
    extent: str
    change: str
    tone: str  # The CSS class of its colour.


@dataclass(frozen=True)
class Overview:
    """Everything on the first screen. Its lists are short, so that it fits however large the run is."""

    why: str  # What the gate's status means.
    reported: str | None
    lines: list[ScoreLine]
    traces: int
    unjudged: int
    reasons: list[tuple[str, int]]
    caveats: list[str]  # What else the audit does not cover.
    tasks: list[TaskSummary]
    tasks_headline: str


def overview(gate: GateResult, run: StoredRun, ranked: Sequence[TaskSummary]) -> Overview:
    """`run` is as the analysts left it, with its reviews beside it."""
    breakdown = score_breakdown(run)
    reasons: Counter[str] = Counter()
    for task in ranked:
        reasons.update(task.unjudged_reasons)
    return Overview(
        why=_explain_status(gate),
        reported=f"{breakdown.reported:.3f}" if breakdown else None,
        lines=_score_lines(run, breakdown, gate.score) if breakdown and gate.score else [],
        traces=sum(task.runs for task in ranked),
        unjudged=reasons.total(),
        reasons=_commonest_reasons(reasons, run.info),
        caveats=_caveats(run, breakdown, gate.score),
        tasks=[task for task in ranked if task.needs_fixing][:_TASKS_SHOWN],
        tasks_headline=tasks_headline(ranked),
    )


def _explain_status(gate: GateResult) -> str:
    sentences = []
    failed = [check for check in gate.checks if check.status == "failed"]
    incomplete = [check for check in gate.checks if check.status == "incomplete"]
    if failed:
        sentences.append(f"The audit found what the policy does not allow: {_name_failures(failed)}.")
    elif incomplete:
        sentences.append(f"This is no all-clear: {_describe_doubt(incomplete)}.")
    else:
        sentences.append("The run meets the policy.")
    excused = gate.excused.keys() - (gate.reviews.keys() if gate.honour_reviews else set())
    if excused:
        sentences.append(f"The gate excused {count(len(excused), 'known or refuted finding')}.")
    if gate.reviews and not gate.honour_reviews:
        sentences.append("Reviews count in the score, but not at the gate.")
    return " ".join(sentences)


def _name_failures(failed: Iterable[Check]) -> str:
    names = []
    for check in failed:
        if check.name in _OTHER_FAILURES:
            names.append(_OTHER_FAILURES[check.name])
        elif check.name.endswith(" against labels"):
            names.append("a judge that disagrees with its labels")
        else:
            names.append(_FINDINGS.get(check.name, f"findings of {one_line(check.name, 30)}"))
    names = list(dict.fromkeys(names))
    if len(names) > _MAX_CHECKS_NAMED:
        names[_MAX_CHECKS_NAMED:] = ["more"]
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _describe_doubt(incomplete: Iterable[Check]) -> str:
    names = {check.name for check in incomplete}
    if "verdicts" in names:
        return "no trace was either cleared or flagged"
    if names & {"unjudged", "run"}:
        return "too much was left unjudged"
    if names & {"unproven", "refuted"}:
        return "some findings are in doubt, and need a person to read them"
    if "rewards" in names:
        return "some grades are off the scale"
    if "score" in names:
        return "the score may be below the floor"
    return "one of the checks below could not be made"


def _score_lines(run: StoredRun, breakdown: ScoreBreakdown, score: Score) -> list[ScoreLine]:
    """Each change is the difference of two rounded scores, so that the figures add up exactly as they are shown."""
    lines = []
    before = _rounded(score.reported)
    for change in breakdown.changes:
        after = _rounded(change.score)
        lines.append(_score_line(run, change, after - before))
        before = after
    least = _rounded(score.low) - before
    most = _rounded(score.high) - before
    if least or most:
        doubt = _signed(least) if least == most else f"{_signed(least)} to {_signed(most)}"
        lines.append(ScoreLine("Still in doubt", "worst to best", doubt, "inconclusive"))
    return lines


def _score_line(run: StoredRun, change: ScoreChange, difference: Decimal) -> ScoreLine:
    label = _CAUSES[change.cause]
    if not change.trials:
        if change.cause == REVIEWS:
            return ScoreLine(label, "changed no reward", _signed(difference), "idle")
        if change.cause not in correcting_agents(run):
            return ScoreLine(label, "not looked for", "?", "idle")
        outcomes = {analysis.outcome for analysis in run.analyses if analysis.agent == change.cause}
        if outcomes.isdisjoint(JUDGED) and not outcomes.isdisjoint(UNJUDGED):
            return ScoreLine(label, "not judged", "?", "idle")
        return ScoreLine(label, "none found", _signed(difference), "idle")
    tone = "idle"
    if difference:
        tone = "flagged" if difference < 0 else "clean"
    return ScoreLine(label, count(change.trials, "trace"), _signed(difference), tone)


def _rounded(score: float) -> Decimal:
    return Decimal(f"{score:.3f}")


def _signed(difference: Decimal) -> str:
    if not difference:
        return "0.000"
    return f"{difference:+}".replace("-", "\N{MINUS SIGN}")


def _commonest_reasons(reasons: Counter[str], run: RunInfo) -> list[tuple[str, int]]:
    words = dict(_REASONS)
    if not any(properties_of(agent.model).can_clear for agent in run.agents):
        words["gave_up"] = _NO_RULE_MATCHED
    listed = [(words.get(reason, reason), number) for reason, number in reasons.most_common()]
    if len(listed) > _MAX_REASONS + 1:
        listed[_MAX_REASONS:] = [("other reasons", sum(number for _, number in listed[_MAX_REASONS:]))]
    return listed


def _caveats(run: StoredRun, breakdown: ScoreBreakdown | None, score: Score | None) -> list[str]:
    caveats = []
    if score and score.ungraded:
        caveats.append(f"The eval gave no grade to {count(score.ungraded, 'trace')}.")
    if breakdown and breakdown.contradicted:
        caveats.append(f"The verdicts on {count(breakdown.contradicted, 'trace')} contradict each other.")
    on_tasks = sum(analysis.trace_id is None and analysis.outcome in UNJUDGED for analysis in run.analyses)
    if on_tasks:
        caveats.append(f"{count(on_tasks, 'question')} about a whole task had no answer.")
    if run.info.why_unfinished:
        caveats.append("There may be traces that the audit never reached.")
    if run.info.filters:
        caveats.append("Filters chose which traces were audited.")
    if run.info.excluded_count:
        caveats.append(f"The audit was told to leave out {count(run.info.excluded_count, 'file')}.")
    return caveats
