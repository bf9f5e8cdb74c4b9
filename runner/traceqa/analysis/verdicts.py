"""Checking what the analyst submits. A verdict that fails goes back to it, a bounded number of times."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from traceqa.agents.schema import Grounds, missing_fields, parse_verdict, quotes_in, with_decoded_fields
from traceqa.analysis.coverage import Coverage, measure_coverage
from traceqa.analysis.encodable import encodable, has_only_finite_numbers
from traceqa.analysis.evidence import BadEvidence, check_quote
from traceqa.analysis.job import Job
from traceqa.analysis.limits import Limits
from traceqa.analysis.malformed import malformed_finding
from traceqa.analysis.tool_definitions import GIVE_UP, SUBMIT, investigating_tools
from traceqa.analysis.tools import Tools
from traceqa.core.errors import Inconclusive, explain
from traceqa.core.jsonutil import mapping
from traceqa.core.result import Result
from traceqa.core.text import one_line, visible
from traceqa.models.model import ToolCall, ToolResult
from traceqa.models.properties import properties_of
from traceqa.workspace.cleaning import rewritten

_MAX_REJECTIONS = 3
_TURNS_TO_READ_AND_RESUBMIT = 2


class _RejectedVerdict(Exception):
    """A verdict cannot be accepted. The message tells the model what to fix."""

    def __init__(self, problem: str, finding: Result | None = None) -> None:
        super().__init__(problem)
        self.finding = finding  # Set if the verdict is a finding that fits the schema. It has the evidence that held.


class Verdicts:
    """Decides how one analysis ends, from everything that the analyst submitted along the way."""

    def __init__(self, job: Job, tools: Tools, limits: Limits) -> None:
        self.accepted: Result | None = None
        self._job = job
        self._tools = tools
        self._limits = limits
        self._rejections = 0
        self._shown_when_sent_back = -1  # How many actions had been shown when coverage last fell short.
        self._finding: Result | None = None

    def remember_findings(self, calls: Sequence[ToolCall]) -> None:
        """Must see every reply, also one whose calls are never run, so that no finding goes unnoticed."""
        for call in calls:
            if call.name in investigating_tools(self._job.is_replaying):
                continue
            finding = self._finding_in(call)
            if finding is None:
                continue
            # A later finding replaces an earlier one, unless that would lose the only evidence.
            would_lose_evidence = self._finding and self._finding.evidence and not finding.evidence
            if not would_lose_evidence:
                self._finding = finding

    def review(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Answers those calls of one reply that would end the analysis."""
        if not calls:
            return []
        if [call.name for call in calls] == [GIVE_UP]:
            why = mapping(calls[0].input).get("why") or "The analyst gave no reason."
            raise Inconclusive("gave_up", one_line(str(why), 1000))
        if len(calls) > 1:
            return self._reject(calls, "end with one call, not several")
        try:
            result = self._validate(self._input_of(calls[0]))
        except _RejectedVerdict as rejection:
            return self._reject(calls, str(rejection))
        return [self._accept_if_covered(calls[0], result)]

    def final_result(self, ending: Result) -> Result:
        """The result, given how the loop ended. Once a finding has been reported, the result is never clean."""
        result = self._keeping_finding(ending)
        result.note_unenforced(self._tools.unenforced_limits)
        return result

    def _keeping_finding(self, ending: Result) -> Result:
        finding = self._finding
        if not finding or ending.outcome == "flagged":
            return ending
        # If the analyst was stopped before it could fix its verdict, one quote that holds is enough.
        # That does not go for a refutation, which overturns a finding and so must have been accepted whole.
        was_stopped = ending.reason in ("invalid", "limit") or ending.was_cut_short
        if finding.evidence and was_stopped and not self._job.is_second_opinion:
            # If a person overrules the finding, the gate must know how much of the trace was never seen.
            coverage = self._coverage()
            if coverage:
                finding.coverage = coverage.share
            return finding
        why = "did not stand by it" if finding.evidence else "its evidence never held"
        detail = f"The analyst reported a finding, but {why}. It said: {finding.gist}"
        return Result(reason="unproven", detail=detail, claim=finding.verdict, evidence=finding.evidence)

    def _reject(self, calls: Sequence[ToolCall], problem: str) -> list[ToolResult]:
        self._rejections += 1
        if self._rejections >= _MAX_REJECTIONS:
            raise Inconclusive("invalid", f"The analyst's verdict was rejected {_MAX_REJECTIONS} times: {problem}.")
        text = f"Not accepted: {problem}. Mend that, and submit again."
        return [ToolResult(call, text, is_error=True) for call in calls]

    def _accept_if_covered(self, call: ToolCall, result: Result) -> ToolResult:
        """A valid verdict ends the analysis, unless it is clean under the coverage floor and more can be read."""
        job = self._job
        coverage = self._coverage()
        # A clean second opinion leaves the finding standing, so it clears nothing.
        clears_trace = result.outcome == "clean" and not job.is_second_opinion
        if coverage and clears_trace and coverage.share < job.coverage_floor:
            if self._may_read_more(coverage):
                return self._send_back(call, coverage)
            result = _low_coverage_result(coverage, job.coverage_floor)
        if coverage:
            result.coverage = coverage.share
        self.accepted = result
        return ToolResult(call, "Accepted.")

    def _coverage(self) -> Coverage | None:
        job = self._job
        if not properties_of(job.model).can_clear:
            return None
        return measure_coverage(job.workspace, [job.briefing, *self._tools.shown_texts])

    def _may_read_more(self, coverage: Coverage) -> bool:
        has_made_progress = coverage.shown > self._shown_when_sent_back
        has_turns = self._limits.turns_left >= _TURNS_TO_READ_AND_RESUBMIT
        return bool(coverage.unseen) and has_made_progress and has_turns

    def _send_back(self, call: ToolCall, coverage: Coverage) -> ToolResult:
        self._shown_when_sent_back = coverage.shown
        shortfall = f"Not yet: you have been shown {coverage.shortfall(self._job.coverage_floor)}."
        advice = coverage.what_remains(self._job.workspace, self._job.coverage_floor)
        text = f"{shortfall} {advice} Look into whatever stands out, then submit again."
        return ToolResult(call, text, is_error=True)

    def _input_of(self, call: ToolCall) -> Any:
        """The call's input with hidden characters spelled out, as they are in the workspace."""
        given = call.input
        if isinstance(given, dict):
            given = encodable(with_decoded_fields(self._job.agent.schema, given))
        return rewritten(given, lambda text, _: visible(text))

    def _finding_in(self, call: ToolCall) -> Result | None:
        given = self._input_of(call)
        if call.name != SUBMIT:
            return malformed_finding(self._job.agent, given)
        try:
            result = self._validate(given)
        except _RejectedVerdict as rejection:
            return rejection.finding or malformed_finding(self._job.agent, given)
        return result if result.outcome == "flagged" else None

    def _validate(self, given: Any) -> Result:
        """Raises _RejectedVerdict unless the input fits the agent's schema and all its evidence holds."""
        agent = self._job.agent
        if not isinstance(given, dict):
            raise _RejectedVerdict("the arguments must be one valid JSON object")
        given = {"evidence": [], **given}  # Only a finding needs evidence.
        try:
            grounds = Grounds.model_validate(given)
            missing = missing_fields(agent.schema, given)
            if missing:
                raise _RejectedVerdict(f"{', '.join(missing)} must be given")
            common_fields = {"reasoning": grounds.explanation, "confidence": grounds.confidence}
            parsed = parse_verdict(agent.returns, given | common_fields)
        except ValidationError as error:
            raise _RejectedVerdict(explain(error)) from None
        # Pydantic reads the text "NaN" as a number, which no flag's comparison would find too high.
        if not has_only_finite_numbers(parsed.model_dump()):
            raise _RejectedVerdict("every number must be finite")
        verdict = parsed.model_dump(mode="json", by_alias=False) | common_fields
        result = Result(outcome=agent.outcome(parsed), verdict=verdict)

        problems = []
        for quote in [*grounds.evidence, *quotes_in(parsed)]:
            try:
                result.evidence.append(check_quote(quote, self._job.workspace, self._tools.opened_images))
            except BadEvidence as problem:
                problems.append(str(problem))
        is_finding = result.outcome == "flagged"
        if is_finding and not grounds.evidence:
            problems.append("a finding needs at least one piece of evidence")
        if problems:
            raise _RejectedVerdict("; ".join(problems), finding=result if is_finding else None)
        return result


def _low_coverage_result(coverage: Coverage, floor: float) -> Result:
    if coverage.is_withheld:
        remedy = "Add trajectory to the data that it is given"
    else:
        remedy = "Run it again, raise max_turns or max_context_tokens"
    shortfall = coverage.shortfall(floor)
    detail = f"The analyst found nothing, but was shown {shortfall}. {remedy}, or lower coverage_floor."
    return Result(reason="low_coverage", detail=detail)
