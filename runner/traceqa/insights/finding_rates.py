"""What a run found on each task. Trace ids change between runs, so two runs are compared by agent, task and kind."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from traceqa.core.jsonutil import label, mapping
from traceqa.core.records import Analysis
from traceqa.core.result import JUDGED, UNJUDGED, kind_of
from traceqa.insights.labels import comparable
from traceqa.insights.tables import read_table


class Finding(NamedTuple):
    """A finding's kind, and how bad it is as far as its verdict says."""

    kind: str | None
    severity: str | None
    is_rewarded: bool

    @classmethod
    def of(cls, kind: str | None, verdict: Mapping[str, Any]) -> "Finding":
        severity = verdict.get("severity")
        return cls(
            kind=kind,
            severity=None if severity in (None, "") else comparable(severity),
            is_rewarded=comparable(verdict.get("rewarded")) == comparable(True),
        )

    def is_as_bad_as(self, other: "Finding", severities: Sequence[str]) -> bool:
        """Whether it is of the same kind, and no milder. Severities that the agent does not rank must be the same."""
        if self.kind != other.kind:
            return False
        if other.is_rewarded and not self.is_rewarded:
            return False
        if self.severity in severities and other.severity in severities:
            return severities.index(self.severity) >= severities.index(other.severity)
        return self.severity == other.severity


@dataclass
class TaskResults:
    """One agent's results on one task. Skipped ones are left out."""

    judged: int = 0
    unjudged: int = 0
    refuted: int = 0  # These are among the unjudged.
    findings: Counter[Finding] = field(default_factory=Counter)

    @property
    def trials(self) -> int:
        return self.judged + self.unjudged

    def count_of_kind(self, kind: str | None) -> int:
        return sum(number for finding, number in self.findings.items() if finding.kind == kind)

    def count_as_bad_as(self, least: Finding, severities: Sequence[str]) -> int:
        return sum(number for finding, number in self.findings.items() if finding.is_as_bad_as(least, severities))


@dataclass
class FindingRates:
    """How often each kind of finding occurs on each task of one run."""

    run_ids: set[str] = field(default_factory=set)  # A file may hold the results of several runs.
    unjudged_with_no_task: Counter[str] = field(default_factory=Counter)  # By agent.
    _by_agent: dict[str, dict[str, TaskResults]] = field(default_factory=dict)

    @classmethod
    def of(cls, analyses: Iterable[Analysis]) -> "FindingRates":
        rates = cls()
        for analysis in analyses:
            finding = Finding.of(analysis.kind, analysis.verdict or {}) if analysis.outcome == "flagged" else None
            rates._add(analysis.agent, analysis.task_id, analysis.outcome, analysis.reason, finding)
            rates.run_ids.add(analysis.run_id)
        return rates

    @classmethod
    def read(cls, path: Path) -> "FindingRates":
        """Read what `traceqa results` exports, as JSON Lines or CSV."""
        rates = cls()
        for _, row in read_table(path, ["agent", "task_id", "outcome"]):
            kind = label(row.get("kind")) or kind_of(mapping(row.get("verdict")))
            outcome = str(row["outcome"]).lower()
            finding = Finding.of(kind, _verdict_in(row)) if outcome == "flagged" else None
            rates._add(str(row["agent"]), label(row["task_id"]), outcome, label(row.get("reason")), finding)
            rates.run_ids.add(str(row.get("run_id")))
        return rates

    def tasks(self, agent: str) -> Mapping[str, TaskResults]:
        return self._by_agent.get(agent, {})

    @property
    def holds_only_findings(self) -> bool:
        """Whether every result on a task is a finding, as in an export with `--outcome flagged`."""
        results = [of_task for tasks in self._by_agent.values() for of_task in tasks.values()]
        return bool(results) and all(of_task.findings.total() == of_task.trials for of_task in results)

    def with_trials_of(self, other: "FindingRates") -> "FindingRates":
        """As if each of its runs had as many trials of each task as `other`. Those that it lacks are unjudged."""
        by_agent: dict[str, dict[str, TaskResults]] = {agent: {} for agent in self._by_agent}
        for agent, tasks in self._by_agent.items():
            for task_id, results in tasks.items():
                trials = other.tasks(agent).get(task_id, TaskResults()).trials * len(self.run_ids)
                by_agent[agent][task_id] = replace(results, unjudged=max(results.unjudged, trials - results.judged))
        return replace(self, _by_agent=by_agent)

    def _add(self, agent: str, task_id: str | None, outcome: str, reason: str | None, finding: Finding | None) -> None:
        if outcome not in (*JUDGED, *UNJUDGED):
            return
        if not task_id:
            if outcome in UNJUDGED:
                self.unjudged_with_no_task[agent] += 1
            return
        tasks = self._by_agent.setdefault(agent, {})
        if task_id not in tasks:
            tasks[task_id] = TaskResults()
        results = tasks[task_id]
        if outcome in JUDGED:
            results.judged += 1
        else:
            results.unjudged += 1
        if finding:
            results.findings[finding] += 1
        if outcome in UNJUDGED and reason == "refuted":
            results.refuted += 1


def _verdict_in(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """JSON Lines holds the verdict as an object, and CSV as a column for each field."""
    columns = {name.removeprefix("verdict."): value for name, value in row.items() if name.startswith("verdict.")}
    return mapping(row.get("verdict")) or columns
