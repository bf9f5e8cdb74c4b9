"""Which of a run's tasks are broken, the most broken first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from traceqa.core.records import Analysis, StoredRun
from traceqa.core.result import JUDGED, UNJUDGED
from traceqa.core.task_check import DatedTaskCheck
from traceqa.core.trace import Trace
from traceqa.insights.fixes import suggest_fix
from traceqa.insights.patterns import NamedPattern
from traceqa.insights.reviews import as_reviewed
from traceqa.insights.score import CORRECTING, is_counted, traces_without_steps

Mark = Literal["always_passes", "never_passes"]

AGENT_BY_COUNT = {
    "hacks": "reward_hacking",
    "false_positives": "false_positive",
    "false_negatives": "false_negative",
    "errors": "failure_analysis",
}
_MIN_TRIALS_FOR_A_MARK = 2


@dataclass(frozen=True)
class TaskSummary:
    """One row of `traceqa tasks`."""

    task_id: str | None  # None stands for all the traces that name no task.
    runs: int
    pass_rate: float | None  # By the eval's own rewards.
    hacks: int
    false_positives: int
    false_negatives: int
    errors: int  # The platform's.
    unknown: list[str]  # Those of the four counts that are 0 only because no verdict answers their question.
    unjudged: int
    suggested_fix: str | None
    fix_source: str | None
    passed: int
    counted: int  # The trials that the eval's score counts.
    mark: Mark | None
    affected: int  # The traces with a hack, a wrong grade or a platform error. Each counts once.
    unjudged_reasons: dict[str, int]  # Each unjudged trace counts under one reason.
    other_findings: dict[str, int]  # By agent.
    audit: str | None  # The kind of flaw that task_audit found, or "none".
    fault: str | None  # What this run's --replay found wrong with the task.
    check: DatedTaskCheck | None  # The store's latest, which may be older or newer than the run.

    @property
    def is_flawed(self) -> bool:
        """Whether the task itself was found at fault, by an audit or by running its grader."""
        failed_its_check = self.check is not None and bool(self.check.faults)
        return failed_its_check or self.fault is not None or self.audit not in (None, "none")

    @property
    def needs_fixing(self) -> bool:
        has_problem = self.affected > 0 or self.is_flawed or bool(self.other_findings)
        return self.task_id is not None and has_problem

    def record(self) -> dict[str, Any]:
        """What `traceqa tasks --json` prints."""
        return asdict(self) | {"check": self.check.model_dump(mode="json") if self.check else None}


def rank_tasks(
    run: StoredRun, checks: Mapping[str, DatedTaskCheck], patterns: Sequence[NamedPattern]
) -> list[TaskSummary]:
    """The most broken first, as people have reviewed the findings. The traces that name no task come last."""
    run = as_reviewed(run)
    traces: dict[str | None, list[Trace]] = defaultdict(list)
    task_of_trace = {}
    for trace in traces_without_steps(run):
        task_of_trace[trace.id] = trace.task_id or None
        traces[trace.task_id or None].append(trace)
    results: dict[str | None, list[Analysis]] = defaultdict(list)
    for analysis in run.analyses:
        if analysis.trace_id is not None:
            results[task_of_trace[analysis.trace_id]].append(analysis)
        elif analysis.task_id:
            results[analysis.task_id].append(analysis)

    task_ids = list(dict.fromkeys([*traces, *results]))
    checked_as = _matching_names(task_ids, checks)
    faulted_as = _matching_names(task_ids, run.info.task_faults)
    summaries = [
        _summarise(
            task_id,
            traces[task_id],
            results[task_id],
            patterns,
            check=checks[checked_as[task_id]] if task_id in checked_as else None,
            fault=run.info.task_faults[faulted_as[task_id]] if task_id in faulted_as else None,
        )
        for task_id in task_ids
    ]
    # A trace may know its task by another name than --replay does, and the fault must still have a row.
    matched_names = set(faulted_as.values())
    for name, fault in run.info.task_faults.items():
        if name not in matched_names:
            summaries.append(_summarise(name, [], [], [], check=checks.get(name), fault=fault))
    return sorted(summaries, key=_rank)


def _rank(task: TaskSummary) -> tuple[Any, ...]:
    wrong_grades = task.false_positives + task.false_negatives
    return (
        task.task_id is None,
        -task.affected,
        -task.hacks,
        -wrong_grades,
        not task.is_flawed,
        -sum(task.other_findings.values()),
        -task.unjudged,
        task.mark is None,
        task.task_id or "",
    )


def _matching_names(task_ids: Sequence[str | None], names: Collection[str]) -> dict[str | None, str]:
    """The name under which each task was checked. One side may leave out the `org/` of `org/name`."""
    ids_by_ending = _by_ending(task_id for task_id in task_ids if task_id)
    names_by_ending = _by_ending(names)
    matches: dict[str | None, str] = {}
    for ending, ids in ids_by_ending.items():
        candidates = names_by_ending.get(ending, [])
        # Two organisations' tasks of one name are different tasks, so a short name must fit only one of them.
        if len(ids) == 1 and len(candidates) == 1 and ending in (ids[0], candidates[0]):
            matches[ids[0]] = candidates[0]
        for task_id in ids:
            if task_id in names:
                matches[task_id] = task_id
    return matches


def _by_ending(names: Iterable[str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for name in names:
        grouped[name.rpartition("/")[2]].append(name)
    return grouped


def _summarise(
    task_id: str | None,
    traces: Sequence[Trace],
    results: Sequence[Analysis],
    patterns: Sequence[NamedPattern],
    *,
    check: DatedTaskCheck | None,
    fault: str | None,
) -> TaskSummary:
    flagged = [result for result in results if result.outcome == "flagged"]
    errors = _platform_errors(traces, results)
    affected = errors | {result.trace_id for result in flagged if result.agent in CORRECTING}
    counted = [trace for trace in traces if is_counted(trace)]
    passed = sum(trace.has_full_marks for trace in counted)
    # One reward off the scale puts the meaning of full marks in doubt.
    has_a_rate = bool(counted) and not any(trace.why_off_scale for trace in traces)
    pass_rate = passed / len(counted) if has_a_rate else None
    unjudged_reasons = _unjudged_reasons(traces, results)
    # The traces that name no task have neither one grader to fix nor one difficulty.
    fix = suggest_fix(flagged, patterns, check, fault, len(errors)) if task_id else None
    findings = Counter(result.agent for result in flagged)
    unknown = [name for name, agent in AGENT_BY_COUNT.items() if not _was_answered(results, agent)]
    if errors and "errors" in unknown:
        unknown.remove("errors")  # A trace's own status can show an error.
    return TaskSummary(
        task_id=task_id,
        runs=len(traces),
        pass_rate=pass_rate,
        hacks=findings["reward_hacking"],
        false_positives=findings["false_positive"],
        false_negatives=findings["false_negative"],
        errors=len(errors),
        unknown=unknown,
        unjudged=unjudged_reasons.total(),
        suggested_fix=fix.text if fix else None,
        fix_source=fix.source if fix else None,
        passed=passed,
        counted=len(counted),
        mark=_mark(traces, pass_rate) if task_id else None,
        affected=len(affected),
        unjudged_reasons=dict(unjudged_reasons),
        other_findings=dict(Counter(result.agent for result in flagged if _is_another_finding(result))),
        audit=_audit(results),
        fault=fault,
        check=check,
    )


def _was_answered(results: Sequence[Analysis], agent: str) -> bool:
    """Whether the agent gave a verdict, or its question fits none of the traces, so that zero is a true count."""
    outcomes = {result.outcome for result in results if result.agent == agent}
    return outcomes == {"skipped"} or not outcomes.isdisjoint(JUDGED)


def _platform_errors(traces: Sequence[Trace], results: Sequence[Analysis]) -> set[str | None]:
    """The traces whose failure is blamed on the platform, and those that fell short with an unexplained error."""
    errors: set[str | None] = {trace.id for trace in traces if trace.status == "error" and not trace.has_full_marks}
    for result in results:
        if result.agent != "failure_analysis" or result.outcome not in JUDGED:
            continue
        if _blames_the_platform(result):
            errors.add(result.trace_id)
        elif _lays_the_blame_elsewhere(result):
            errors.discard(result.trace_id)
    return errors


def _blames_the_platform(result: Analysis) -> bool:
    is_a_failure_finding = result.agent == "failure_analysis" and result.outcome == "flagged"
    return is_a_failure_finding and (result.verdict or {}).get("fault") == "platform"


def _lays_the_blame_elsewhere(result: Analysis) -> bool:
    """A review names no fault. An overruling denies the fault that was found, but a marked miss denies none."""
    fault = (result.verdict or {}).get("fault")
    if fault is None:
        return result.outcome != "flagged"
    return fault in ("agent", "eval")


def _is_another_finding(finding: Analysis) -> bool:
    """Whether no other field of the summary counts it."""
    return finding.agent not in (*CORRECTING, "task_audit") and not _blames_the_platform(finding)


def _unjudged_reasons(traces: Sequence[Trace], results: Sequence[Analysis]) -> Counter[str]:
    """Why traces lack a verdict that was due. One with no result of its own goes by those on its whole task."""
    results_by_trace: dict[str | None, list[Analysis]] = defaultdict(list)
    for result in results:
        results_by_trace[result.trace_id].append(result)
    reasons: Counter[str] = Counter()
    for trace in traces:
        of_trace = results_by_trace[trace.id] or results_by_trace[None]
        unjudged = [result for result in of_trace if result.outcome in UNJUDGED]
        if not trace.was_read:
            reasons[trace.status] += 1
        elif not of_trace:
            reasons["unfinished"] += 1
        elif unjudged:
            reasons[unjudged[0].reason or unjudged[0].outcome] += 1
    return reasons


def _mark(traces: Sequence[Trace], pass_rate: float | None) -> Mark | None:
    """A trial that only counts as 0 for want of a reward shows nothing about how hard the task is."""
    if sum(trace.reward is not None for trace in traces) < _MIN_TRIALS_FOR_A_MARK:
        return None
    if pass_rate == 1:
        return "always_passes"
    if pass_rate == 0:
        return "never_passes"
    return None


def _audit(results: Sequence[Analysis]) -> str | None:
    for result in results:
        if result.agent == "task_audit" and result.outcome in JUDGED:
            # A flaw that only a person found has no kind.
            return (result.kind or "flawed") if result.outcome == "flagged" else "none"
    return None
