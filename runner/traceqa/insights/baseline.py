"""Which of a run's findings a baseline excuses."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from traceqa.core.records import Analysis, RunInfo, StoredRun
from traceqa.core.text import count
from traceqa.insights.finding_limits import severities
from traceqa.insights.finding_rates import Finding, FindingRates, TaskResults
from traceqa.insights.noise import NoiseTest
from traceqa.insights.policy import Policy
from traceqa.insights.significance import Counts

_NOT_RISEN = "No more frequent than in the baseline."
_WITHIN_NOISE = "More frequent than in the baseline, but within noise."
_MAX_TASKS_NAMED = 5


@dataclass(frozen=True)
class Baseline:
    """The results that a run is compared with, and where they came from."""

    description: str
    rates: FindingRates
    file: Path | None = None
    run: RunInfo | None = None
    # A baseline that was chosen by name moves on with each run. It comes with the run of that name before it.
    name: str | None = None
    earlier: "Baseline | None" = None

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        return cls(f"the file {path}", FindingRates.read(path), file=path)


@dataclass(frozen=True)
class BaselineResult:
    """Which baseline a gate used, and what came of it."""

    description: str
    file: str | None
    run_id: str | None
    within_noise: int  # The findings that were excused although they have become more frequent.
    rises: list[str]  # Under `allow_noise`, each change that noise does not explain.
    warnings: list[str]


@dataclass
class _Comparison:
    """The findings that one set of old results excuses."""

    reasons: dict[str, str] = field(default_factory=dict)  # By the id of each analysis.
    rises: list[str] = field(default_factory=list)


def apply_baseline(
    baseline: Baseline, run: StoredRun, policy: Policy, leave_out: Container[str]
) -> tuple[dict[str, str], BaselineResult]:
    """The reason for each analysis that is excused, by its id, and the account of it for the reports.

    The analyses in `leave_out` count in the run's rates, but are not for the baseline to excuse.
    """
    findings = [
        analysis
        for analysis in run.analyses
        if analysis.outcome == "flagged" and analysis.verdict and analysis.analysis_id not in leave_out
    ]
    current = FindingRates.of(run.analyses)
    old = baseline.rates
    warnings = []
    # Without the trials that had no finding, every task's rate would be 100%, and could never rise.
    if baseline.file and old.holds_only_findings:
        old = old.with_trials_of(current)
        warnings.append("The baseline holds only findings, so it is taken to have had as many trials as this run.")
    comparison = _compare(old, current, findings, run.info, policy)
    excused = [finding for finding in findings if finding.analysis_id in comparison.reasons]
    if baseline.file and run.info.run_id in baseline.rates.run_ids:
        warnings.append("The baseline holds this run's own results, so it cannot show what is new.")
    if baseline.run and baseline.run.started > run.info.started:
        warnings.append("The baseline is a later run than this one.")
    if baseline.name and excused:
        warnings.append(_moving_baseline_warning(baseline, current, excused, run.info, policy))
    result = BaselineResult(
        description=baseline.description,
        file=str(baseline.file) if baseline.file else None,
        run_id=baseline.run.run_id if baseline.run else None,
        within_noise=sum(reason == _WITHIN_NOISE for reason in comparison.reasons.values()),
        rises=list(dict.fromkeys(comparison.rises)),
        warnings=warnings,
    )
    return comparison.reasons, result


def _moving_baseline_warning(
    baseline: Baseline, current: FindingRates, excused: Sequence[Analysis], run: RunInfo, policy: Policy
) -> str:
    """A finding that failed the gate last night is in tonight's baseline, although nobody may have accepted it."""
    general = f"The baseline excuses {count(len(excused), 'finding')}, whether or not it passed its own gate."
    if not baseline.earlier:
        return general
    known_before = _compare(baseline.earlier.rates, current, excused, run, policy).reasons
    recent = [finding for finding in excused if finding.analysis_id not in known_before]
    if not recent:
        return general
    tasks = list(dict.fromkeys(finding.task_id or "" for finding in recent))
    named = ", ".join(tasks[:_MAX_TASKS_NAMED])
    if len(tasks) > _MAX_TASKS_NAMED:
        named += f" and {len(tasks) - _MAX_TASKS_NAMED:,} more"
    return f"{general} The run before it would not excuse {len(recent):,} of them, on {named}."


def _compare(
    old: FindingRates, new: FindingRates, findings: Iterable[Analysis], run: RunInfo, policy: Policy
) -> _Comparison:
    comparison = _Comparison()
    severities_by_agent = {agent.name: severities(agent) for agent in run.agents}
    noise_tests: dict[str, NoiseTest] = {}
    for analysis in findings:
        agent = analysis.agent
        task = analysis.task_id
        if not task:
            continue
        finding = Finding.of(analysis.kind, analysis.verdict or {})
        old_results = old.tasks(agent).get(task, TaskResults())
        if _has_not_risen(finding, old_results, new.tasks(agent)[task], severities_by_agent[agent]):
            comparison.reasons[analysis.analysis_id] = _NOT_RISEN
        elif policy.allow_noise:
            if agent not in noise_tests:
                noise_tests[agent] = NoiseTest(agent, old, new, severities_by_agent[agent], policy.allow_refuted)
            objection = noise_tests[agent].objection(task, finding)
            if objection:
                comparison.rises.append(objection)
            else:
                comparison.reasons[analysis.analysis_id] = _WITHIN_NOISE
    return comparison


def _has_not_risen(finding: Finding, old: TaskResults, new: TaskResults, severities: Sequence[str]) -> bool:
    """Whether neither the findings of its kind, nor those of them that are as bad, have become more frequent."""
    of_its_kind = (old.count_of_kind(finding.kind), new.count_of_kind(finding.kind))
    as_bad = (old.count_as_bad_as(finding, severities), new.count_as_bad_as(finding, severities))
    if not old.judged:
        return False
    # One finding in one trace is a rate that could never rise, so it excuses only one finding.
    if old.judged == 1 and new.count_of_kind(finding.kind) > 1:
        return False
    for before, after in (of_its_kind, as_bad):
        among_judged = Counts(before, old.judged, after, new.judged)
        # A baseline that judged few trials has a rate that it never showed: 2 of 2 judged may be 2 of 20.
        among_trials = Counts(before, old.trials, after, new.trials)
        if among_judged.has_risen or among_trials.has_risen:
            return False
    return True
