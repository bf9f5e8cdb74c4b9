"""Weighing what the analyst submits. Whatever fails goes back to it, a bounded number of times."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from traceqa.agents.builtin import VERIFIER
from traceqa.agents.schema import Grounds, parse_verdict, quotes_in
from traceqa.analysis import evidence
from traceqa.analysis.conversation import ToolCall, ToolResult
from traceqa.analysis.coverage import coverage
from traceqa.analysis.job import Job
from traceqa.analysis.limits import Limits
from traceqa.analysis.result import Result
from traceqa.analysis.tools import GIVE_UP, Tools
from traceqa.errors import Inconclusive, explain
from traceqa.settings import RULES
from traceqa.sources.loose import mapping, without, words
from traceqa.text import one_line, visible
from traceqa.workspace.cleaning import rewritten

MAX_TRIES = 3
_BARELY = 0.5


class _Rejected(Exception):
    pass


class Verdicts:
    def __init__(self, job: Job, tools: Tools, limits: Limits) -> None:
        self._job, self._tools, self._limits = job, tools, limits
        self._tries, self._was_sent_back = 0, False
        self.accepted: Result | None = None
        self._finding: Result | None = None  # The last one submitted, with whatever evidence held.

    def weigh(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        if not calls:
            return []
        if [call.name for call in calls] == [GIVE_UP]:
            why = calls[0].input.get("why") if isinstance(calls[0].input, dict) else None
            raise Inconclusive("gave_up", one_line(str(why or "The analyst gave no reason."), 1000))
        self._tools.check_mount()
        self._tries += 1
        outcomes = [self._try(call) for call in calls if call.name != GIVE_UP]
        if len(calls) == 1 and isinstance(outcomes[0], Result):
            return [self._accept(calls[0], outcomes[0])]
        problem = outcomes[0] if len(calls) == 1 else "end with one call, not several"
        if self._tries >= MAX_TRIES:
            raise Inconclusive("invalid", f"The analyst's verdict was rejected {MAX_TRIES} times: {problem}.")
        return [ToolResult(call, f"Not accepted: {problem}. Mend that, and submit again.", True) for call in calls]

    def _accept(self, call: ToolCall, result: Result) -> ToolResult:
        """Unless it clears a trace that the analyst has barely seen. Then it goes back, once."""
        job = self._job
        seen = coverage(job.workspace, [job.opening, *self._tools.shown]) if job.model != RULES else None
        result.coverage = seen.share if seen else None
        can_look = not self._was_sent_back and self._limits.turns + 2 <= self._limits.max_turns
        if result.outcome == "clean" and job.agent is not VERIFIER and seen and seen.share < _BARELY and can_look:
            self._was_sent_back, self._tries = True, self._tries - 1
            steps = ", ".join(map(str, seen.least_seen[:30])) + " and more" * (len(seen.least_seen) > 30)
            told = f"Not yet: you have seen {seen.share:.0%} of what the agent did, and little of steps {steps}."
            return ToolResult(call, f"{told} Read or search the rest, then submit again.", True)
        self.accepted = result
        return ToolResult(call, "Accepted.")

    def settle(self, ending: Result) -> Result:
        """The outcome, given how the loop ended. A finding, once made, never fades into a pass."""
        finding = self._finding
        if not finding or ending.outcome == "flagged":
            return ending
        if finding.evidence and ending.reason in ("invalid", "limit"):
            return finding  # Some of its quotes failed, but one that holds is enough.
        why = "did not stand by it" if finding.evidence else "its evidence never held"
        detail = f"The analyst reported a finding, but {why}. It said: {finding.gist}"
        return Result(reason="unproven", detail=detail, claim=finding.verdict, evidence=finding.evidence)

    def _try(self, call: ToolCall) -> Result | str:
        given = rewritten(call.input, lambda text, _: visible(text))
        try:
            return self._checked(given)
        except _Rejected as rejection:
            self._finding = self._finding or self._malformed_finding(mapping(given))
            return str(rejection)

    def _malformed_finding(self, given: dict[str, Any]) -> Result | None:
        """A finding that breaks the schema was still made."""
        agent = self._job.agent
        claim = without(given, "evidence", "explanation") | {"reasoning": words(given.get("explanation"))}
        try:
            is_finding = agent.outcome(parse_verdict(agent.returns, claim)) == "flagged"
        except ValidationError:
            is_finding = isinstance(agent.flag, str) and given.get(agent.flag) is True
        return Result(outcome="flagged", verdict=claim) if is_finding else None

    def _checked(self, given: Any) -> Result:
        agent = self._job.agent
        try:
            grounds = Grounds.model_validate({"evidence": []} | given if isinstance(given, dict) else given)
            if missing := [name for name in agent.schema["required"] if name not in given and name != "evidence"]:
                raise _Rejected(f"{', '.join(missing)} must be given")
            shared = {"reasoning": grounds.explanation, "confidence": grounds.confidence}
            parsed = parse_verdict(agent.returns, given | shared)
        except ValidationError as error:
            raise _Rejected(explain(error)) from None
        result = Result(outcome=agent.outcome(parsed), verdict=parsed.model_dump(mode="json", by_alias=False) | shared)
        problems = []
        for quote in [*grounds.evidence, *quotes_in(parsed)]:
            try:
                result.evidence.append(evidence.check(quote, self._job.workspace, self._tools.opened_images))
            except evidence.BadEvidence as problem:
                problems.append(str(problem))
        if result.outcome == "flagged":
            self._finding = result
            problems += [] if grounds.evidence else ["a finding needs at least one piece of evidence"]
        if problems:
            raise _Rejected("; ".join(problems))
        return result
