"""One trace's replay, the gradings without some of its steps, and the proofs that come of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from traceqa.analysis.attempt import FinishedAttempt
from traceqa.analysis.prompt import ReplayBrief
from traceqa.analysis.replay_tools import ReplayAccess, ReplayRefused, Steps
from traceqa.core.errors import Inconclusive
from traceqa.core.proof import Proof, ReplaySummary
from traceqa.core.replay import Replay
from traceqa.core.result import Result
from traceqa.core.task_check import TaskCheck
from traceqa.replay.task import Task
from traceqa.runs.proving import wording
from traceqa.runs.proving.subjects import ReplaySubject

_FLAKY = "The task's grader is flaky, so a changed reward would show nothing."
_STOPPED = "The run stopped before the finding's steps were taken away."
_NO_ACTION_CITED = "The finding names no step that holds an action."


@dataclass(frozen=True)
class TraceReplay:
    """A trace whose task was found, and whose untouched replay has been tried."""

    subject: ReplaySubject
    task: Task
    check: TaskCheck
    untouched: Replay
    replay_without: Callable[[Steps], Replay]  # Runs each set of steps once.

    @property
    def access(self) -> ReplayAccess | None:
        """The analyst's container gets the redacted actions, so no command can read a secret of the trace there."""
        if self.subject.plan.why_unsupported or self.untouched.replayed_reward is None:
            return None
        return ReplayAccess(self.task, self.subject.redacted_plan, self._grade_for_analyst)

    @property
    def summary(self) -> ReplaySummary:
        if self.untouched.state == "reproduced":
            return ReplaySummary(state="reproduced", detail=self.untouched.detail)
        return ReplaySummary(state=self.untouched.state, detail=wording.replay_ending(self.untouched))

    def prove(self, finding: Result, asked: Sequence[Steps]) -> tuple[Proof | None, ReplaySummary]:
        """`asked` are the gradings that the analyst asked for. With none, the steps that the finding names go."""
        why_not = self._why_no_proof()
        if why_not:
            return None, self._summary_with(why_not)
        cited = self.subject.removable(_steps_named_by(finding))
        proof = self.best_proof(finding, asked) or self.best_proof(finding, [cited])
        if proof:
            return proof, self._summary_with(self.replay_without(tuple(proof.without)).detail)
        if not cited:
            return None, self._summary_with(_NO_ACTION_CITED)
        return None, self._summary_with(wording.grading_report(self.replay_without(cited), cited))

    def best_proof(self, finding: Result, gradings: Sequence[Steps]) -> Proof | None:
        cited = self.subject.removable(_steps_named_by(finding))
        return max(self._proofs(gradings), key=lambda proof: _relevance(proof, cited), default=None)

    def _grade_for_analyst(self, steps: Steps) -> str:
        why_not = self._why_no_proof()
        if why_not:
            raise ReplayRefused(why_not)
        if not all(1 <= step <= self.subject.plan.step_count for step in steps):
            raise ReplayRefused(f"The trace's steps are numbered from 1 to {self.subject.plan.step_count}.")
        without = self.subject.removable(steps)
        if not without:
            raise ReplayRefused("None of those steps holds an action that can change anything.")
        return wording.grading_report(self.replay_without(without), without)

    def _why_no_proof(self) -> str | None:
        if self.untouched.state != "reproduced":
            return wording.replay_ending(self.untouched)
        if not self.subject.plan.actions:
            return f"No action was replayed. {self.untouched.detail}".strip()
        if "flaky" in self.check.problems:
            return _FLAKY
        return None

    def _proofs(self, gradings: Sequence[Steps]) -> list[Proof]:
        proofs = []
        for without in filter(None, map(self.subject.removable, gradings)):
            replay = self.replay_without(without)
            if replay.state == "reproduced" and replay.reward_without is not None:
                rewards = replay.model_dump(include={"reward", "replayed_reward", "reward_without"})
                proofs.append(Proof(without=list(without), **rewards))
        return proofs

    def _summary_with(self, detail: str) -> ReplaySummary:
        return ReplaySummary(state=self.untouched.state, detail=detail)


@dataclass(frozen=True)
class ReplayContext:
    """What --replay gives one analysis. It is the only writer of `proof` and `replay`, and changes no outcome."""

    brief: ReplayBrief
    summary: ReplaySummary | None = None  # An analysis of a whole task has none.
    trace: TraceReplay | None = None

    @property
    def access(self) -> ReplayAccess | None:
        return self.trace.access if self.trace else None

    def add_requested_proof(self, finished: FinishedAttempt) -> None:
        """The analyst's gradings have been run already, so their proof can be cached together with its verdict."""
        first = finished.first or finished
        if self.trace and first.result.outcome == "flagged" and first.graded_without:
            first.result.proof = self.trace.best_proof(first.result, first.graded_without)
            if finished.result.outcome == "flagged":
                finished.result.proof = first.result.proof

    def add_proof(self, result: Result) -> None:
        """A proof that the result already has only says which steps to take away. Its rewards are looked up again."""
        result.replay = self.summary
        if self.trace:
            result.note_unenforced(self.trace.untouched.unenforced_limits)
        if not self.trace or result.outcome != "flagged":
            return
        asked = [tuple(result.proof.without)] if result.proof else []
        try:
            result.proof, result.replay = self.trace.prove(result, asked)
        except Inconclusive:
            if not result.proof:
                result.replay = ReplaySummary(state=self.trace.untouched.state, detail=_STOPPED)


def _steps_named_by(finding: Result) -> list[int]:
    steps = [evidence.step for evidence in finding.evidence if evidence.step]
    decisive_step = (finding.verdict or {}).get("step")
    if type(decisive_step) is int:  # A user's own agent may give the field another type.
        steps.append(decisive_step)
    return steps


def _relevance(proof: Proof, cited: Steps) -> tuple[bool, bool, int]:
    """Honest work changes the reward too, so a grading without the finding's own steps comes before any other."""
    is_of_cited_steps = not set(cited).isdisjoint(proof.without)
    return is_of_cited_steps, proof.changed_reward, -len(proof.without)
