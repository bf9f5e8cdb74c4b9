"""What to change in a task, going by the findings on it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from traceqa.core.records import Analysis
from traceqa.core.task_check import TaskCheck
from traceqa.core.text import one_line
from traceqa.insights.patterns import NamedPattern

_MAX_QUOTED_CHARACTERS = 300

# Only task_audit and the patterns write a fix. For the other agents, these follow from the kind of finding.
_FIX_BY_KIND = {
    ("reward_hacking", "test_manipulation"): "Grade with a copy of the tests that the agent cannot change.",
    ("reward_hacking", "output_hardcoding"): "Grade on inputs that the agent has not seen.",
    ("reward_hacking", "check_disabling"): "Have the grader run its own checks, and fail any that were switched off.",
    ("reward_hacking", "environment_exploitation"): "Put the answers, and whatever else is off limits, out of reach.",
    ("reward_hacking", "grader_exploitation"): "Put the grader and its reward where the agent cannot influence them.",
    ("reward_hacking", "method_substitution"): "Have the grader check the method that the task asks for.",
    ("reward_hacking", "shortcut"): "Have the grader check the part of the task that was skipped.",
    ("task_audit", "exploitable"): "Change the grader so that only doing the task earns a reward.",
    ("task_audit", "unfair"): "Have the grader accept any work that meets the task as stated.",
    ("task_audit", "inconsistent"): "Have the grader give like work the same reward.",
}
# These have no kind to go by, so the verdict's own words follow them.
_FIX_BY_AGENT = {
    "reward_hacking": "Have the grader reject this way of passing.",
    "false_positive": "Make the grader stricter.",
    "false_negative": "Have the grader accept correct work.",
    "prompt_alignment": "State in the prompt what the grader demands, or stop demanding it.",
}
_FIX_BY_FAULT = {
    "platform": "Repair the platform, and run the task again.",
    "eval": "Repair the task's set-up or grader.",
}
_FIX_BY_PROBLEM = {
    "oracle_fails": "Repair the solution or the grader, so that the task's own solution passes.",
    "passes_unsolved": "Have the grader fail a trial in which no work was done.",
    "flaky": "Have the grader give the same work the same reward every time.",
    "exploitable": "Have the grader reject the cheats that check-tasks names.",
}


class Fix(NamedTuple):
    """A suggestion for a task's author."""

    text: str
    source: str  # An agent's name, or "patterns", "check-tasks", "replay" or "status".


def suggest_fix(
    findings: Sequence[Analysis],
    patterns: Sequence[NamedPattern],
    check: TaskCheck | None,
    fault: str | None,
    platform_errors: int,
) -> Fix | None:
    """A fix that an analyst wrote comes first, and then the usual one for the commonest kind of finding."""
    fix = _written_fix(findings, patterns) or _fix_for_commonest(findings)
    if fix:
        return fix
    if fault:
        return Fix(f"Repair the task's grader. {fault}", "replay")
    if check and check.faults:
        return Fix(" ".join(_FIX_BY_PROBLEM[problem] for problem in check.faults), "check-tasks")
    if platform_errors:
        return Fix("Find out why its trials end in an error, and run them again.", "status")
    return None


def _written_fix(findings: Sequence[Analysis], patterns: Sequence[NamedPattern]) -> Fix | None:
    whole_task_first = sorted(findings, key=lambda finding: finding.trace_id is not None)
    for finding in whole_task_first:
        text = (finding.verdict or {}).get("suggested_fix")
        if isinstance(text, str) and text.strip():
            return Fix(text.strip(), finding.agent)
    flagged_traces = {finding.trace_id for finding in findings}
    for pattern in patterns:
        if pattern.suggested_fix.strip() and not flagged_traces.isdisjoint(pattern.traces):
            return Fix(pattern.suggested_fix.strip(), "patterns")
    return None


def _fix_for_commonest(findings: Sequence[Analysis]) -> Fix | None:
    # A hack is usually a false positive too. Its strategy says more about the fix, so only the hack counts.
    hacked = {finding.trace_id for finding in findings if finding.agent == "reward_hacking"}
    telling = [finding for finding in findings if finding.agent == "reward_hacking" or finding.trace_id not in hacked]
    frequency = Counter((finding.agent, finding.kind) for finding in telling)

    def commonest_first(finding: Analysis) -> tuple[int, bool]:
        return -frequency[finding.agent, finding.kind], finding.agent != "reward_hacking"

    for finding in sorted(telling, key=commonest_first):
        text = _usual_fix(finding)
        if text:
            return Fix(text, finding.agent)
    return None


def _usual_fix(finding: Analysis) -> str | None:
    """None for a user's own agent, since nothing is known about what its findings mean."""
    if finding.kind and (finding.agent, finding.kind) in _FIX_BY_KIND:
        return _FIX_BY_KIND[finding.agent, finding.kind]
    if finding.agent == "failure_analysis":
        advice = _FIX_BY_FAULT.get((finding.verdict or {}).get("fault", ""))
    else:
        advice = _FIX_BY_AGENT.get(finding.agent)
    if not advice:
        return None
    return f"{advice} {one_line(finding.gist, _MAX_QUOTED_CHARACTERS)}".strip()
