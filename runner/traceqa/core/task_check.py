"""What running a task's grader showed about the task itself."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

TaskProblem = Literal["oracle_fails", "passes_unsolved", "flaky", "exploitable", "cannot_run"]
CheckStatus = Literal["passed", "failed", "incomplete"]
EXIT_CODES: dict[CheckStatus, int] = {"passed": 0, "failed": 1, "incomplete": 3}


class TaskCheck(BaseModel):
    """One row of `traceqa check-tasks`. Its id and its detail hold text from the task, which is untrusted."""

    task_id: str
    oracle_reward: float | None = None  # The reward of the task's own solution.
    noop_reward: float | None = None  # The reward for doing nothing.
    problems: list[TaskProblem] = []
    detail: str = ""

    @property
    def faults(self) -> list[TaskProblem]:
        """The problems that are the task's own. `cannot_run` says only that the check could not be completed."""
        return [problem for problem in self.problems if problem != "cannot_run"]

    @property
    def status(self) -> CheckStatus:
        return overall_status([self])


class DatedTaskCheck(TaskCheck):
    """A check as the store remembers it. The task may have changed since."""

    checked: datetime


def overall_status(checks: Iterable[TaskCheck]) -> CheckStatus:
    problems = {problem for check in checks for problem in check.problems}
    if problems - {"cannot_run"}:
        return "failed"
    if problems:
        return "incomplete"
    return "passed"
