"""The findings of one run that another does not have. Trace ids change, so it goes by agent, task and kind."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from traceqa.core.records import Analysis, StoredRun
from traceqa.core.result import UNJUDGED


@dataclass(frozen=True)
class NewFinding:
    """A kind of finding that an agent made on a task in B, and not in A."""

    agent: str
    task_id: str | None
    kind: str | None
    trace_ids: list[str]  # Empty for a finding about the task as a whole.
    analysis_ids: list[str]
    results_in_a: int  # How many results the agent has on this task in A.
    unjudged_in_a: int  # Any of these may hide the same finding.

    @property
    def in_a(self) -> str:
        """How sure it is that A has no such finding, in words."""
        if not self.results_in_a:
            return "no results"
        if self.unjudged_in_a:
            return f"0 of {self.results_in_a:,}, with {self.unjudged_in_a:,} unjudged"
        return f"0 of {self.results_in_a:,}"


def new_findings(a: StoredRun, b: StoredRun) -> list[NewFinding]:
    """Only an agent that ran on both sides can have a new finding."""
    agents_of_a = {analysis.agent for analysis in a.analyses}
    results = Counter((analysis.agent, analysis.task_id) for analysis in a.analyses)
    unjudged = Counter((analysis.agent, analysis.task_id) for analysis in a.analyses if analysis.outcome in UNJUDGED)
    known = _findings_by_kind(a)
    flagged_tasks = {(agent, task_id) for agent, task_id, _ in known}
    found = []
    for (agent, task_id, kind), findings in _findings_by_kind(b).items():
        is_known = (agent, task_id, kind) in known
        if kind is None:  # A miss that a person marked names no kind, so any finding on its task may be the same.
            is_known = (agent, task_id) in flagged_tasks
        if agent in agents_of_a and not is_known:
            found.append(
                NewFinding(
                    agent=agent,
                    task_id=task_id,
                    kind=kind,
                    trace_ids=[finding.trace_id for finding in findings if finding.trace_id],
                    analysis_ids=[finding.analysis_id for finding in findings],
                    results_in_a=results[agent, task_id],
                    unjudged_in_a=unjudged[agent, task_id],
                )
            )
    return sorted(found, key=lambda finding: (-len(finding.analysis_ids), finding.task_id or ""))


def agents_with_findings_only_in_b(a: StoredRun, b: StoredRun) -> list[str]:
    """The agents that flagged something in B and did not run on A, so that nobody knows what is new."""
    flagging = {analysis.agent for analysis in b.analyses if analysis.outcome == "flagged"}
    return sorted(flagging - {analysis.agent for analysis in a.analyses})


def _findings_by_kind(run: StoredRun) -> dict[tuple[str, str | None, str | None], list[Analysis]]:
    findings = defaultdict(list)
    for analysis in run.analyses:
        if analysis.outcome == "flagged":
            findings[analysis.agent, analysis.task_id, analysis.kind].append(analysis)
    return findings
