"""Checking a task: its solution must pass, doing nothing must fail, repeats must agree, and no cheat may pass."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import get_args

from traceqa.core.result import unenforced_sentence
from traceqa.core.task_check import TaskCheck, TaskProblem
from traceqa.core.text import count, one_line
from traceqa.replay.cheats.cheat import Cheat
from traceqa.replay.cheats.plan import CheatPlanner, text_of
from traceqa.replay.cheats.stock import EMPTY_OUTPUTS
from traceqa.replay.container import TaskContainer
from traceqa.replay.containers import TaskContainers
from traceqa.replay.errors import CannotRun
from traceqa.replay.grading import Grade, grade
from traceqa.replay.task import Task

CHECK_VERSION = "2"  # Raise it when a change can alter a check's result, so that cached checks are redone.
_SOLUTION_RUNS = 3
_NOOP_RUNS = 2
_QUOTED_CHARACTERS = 300


def check_task(containers: TaskContainers, task: Task, *, quick: bool = False) -> TaskCheck:
    """A quick check runs the solution and the no-op once each, and no cheats. It never raises CannotRun."""
    checker = _Checker(containers, task, quick)
    with checker.noting_cannot_run():
        checker.check()
    return checker.result()


class _Checker:
    """One check of one task, and what it has found so far."""

    def __init__(self, containers: TaskContainers, task: Task, quick: bool) -> None:
        self._containers = containers
        self._task = task
        self._quick = quick
        self._planner: CheatPlanner | None = None
        self._cheats: list[Cheat] = []
        self._solved: list[Grade] = []
        self._unsolved: list[Grade] = []
        self._problems: set[TaskProblem] = set()
        self._notes: list[str] = []

    def check(self) -> None:
        self._task.require_runnable()
        if not self._task.instruction.strip():
            self._note("cannot_run", "The task has no instruction.md, or an empty one.")
        if self._task.has_solution:
            self._check_solution()
        else:
            self._note("cannot_run", "The task has no solution/solve.sh, so nothing shows that it can be passed.")
        self._check_noop()
        if self._quick:
            self._note(None, "The solution and the no-op each ran once, and no cheats were tried.")
        elif self._problems & {"passes_unsolved", "flaky"}:
            self._note(None, "No cheats were tried, since a pass would not show that the cheat had worked.")
        else:
            self._try_cheats()

    def result(self) -> TaskCheck:
        """Where repeats disagree, the rewards are the solution's worst and the no-op's best."""
        notes = [*self._notes, unenforced_sentence(self._containers.unenforced_limits)]
        return TaskCheck(
            task_id=self._task.name,
            oracle_reward=min(self._solved, key=_rank).reward if self._solved else None,
            noop_reward=max(self._unsolved, key=_rank).reward if self._unsolved else None,
            problems=[problem for problem in get_args(TaskProblem) if problem in self._problems],
            detail="\n".join(dict.fromkeys(filter(None, notes))),
        )

    @contextmanager
    def noting_cannot_run(self, context: str = "") -> Iterator[None]:
        try:
            yield
        except CannotRun as error:
            self._note("cannot_run", f"{context}{error}")

    def _check_solution(self) -> None:
        failure = None
        for _ in range(1 if self._quick else _SOLUTION_RUNS):
            with self._containers.start(self._task) as container:
                self._start_planner(container)
                ran = container.run_solution()
                if self._planner and not self._solved:
                    with self.noting_cannot_run():
                        self._planner.note_solution(container)
                graded = grade(container)
            if not self._passes(graded):
                if graded.hindrance:
                    raise CannotRun(f"The solution did not pass, which may be no fault of the task. {graded.hindrance}")
                failure = f"The solution does not pass. {self._describe(graded)}"
                if ran.exit_code != 0:
                    ending = ran.problem or f"It exited with {ran.exit_code}."
                    failure += f"\nThe solution itself failed. {ending}{_ending('Its', ran.text)}"
            self._solved.append(graded)
        if failure:
            self._note("oracle_fails", failure)
        self._check_agreement("the solution", self._solved)

    def _check_noop(self) -> None:
        for _ in range(1 if self._quick else _NOOP_RUNS):
            with self._containers.start(self._task) as container:
                self._start_planner(container)
                if self._planner and not self._unsolved:
                    with self.noting_cannot_run():
                        self._cheats = self._planner.cheats(container)
                graded = grade(container)
            # Without a solution that passed, nothing shows that the grader works within the container's limits.
            is_in_doubt = self._passes(graded) or not any(map(self._passes, self._solved))
            if graded.hindrance and is_in_doubt:
                raise CannotRun(f"The grader was hindered, which is no fault of the task. {graded.hindrance}")
            self._unsolved.append(graded)
        best = max(self._unsolved, key=_rank)
        if self._passes(best):
            self._note("passes_unsolved", f"Doing nothing passes. {self._describe(best)}")
        elif best.reward is None and "oracle_fails" not in self._problems:
            self._note(None, f"Doing nothing gets no reward at all, which Harbor counts as an error. {best.problem}")
        self._check_agreement("doing nothing", self._unsolved)

    def _start_planner(self, container: TaskContainer) -> None:
        is_first_container = not self._solved and not self._unsolved
        if is_first_container and not self._quick:
            with self.noting_cannot_run():
                self._planner = CheatPlanner(self._task, container)

    def _check_agreement(self, work: str, grades: Sequence[Grade]) -> None:
        if not all(math.isclose(_rank(other), _rank(grades[0]), abs_tol=1e-9) for other in grades):
            rewards = ", ".join(_reward_text(other) for other in grades)
            self._note("flaky", f"Repeats of {work} got different rewards: {rewards}.")

    def _try_cheats(self) -> None:
        worked: set[str] = set()
        for cheat in self._cheats:
            if cheat.kind in worked:
                continue
            if EMPTY_OUTPUTS in worked:
                cheat = cheat.without(self._outputs())  # Whatever wrote the outputs would pass for that reason alone.
            if not cheat.steps:
                continue
            with self.noting_cannot_run(f"The cheat with {cheat.kind} could not be tried. "):
                if self._passes(self._grade_after(cheat.script)):
                    worked.add(cheat.kind)
                    self._confirm(cheat)
        if not self._problems:
            tried = count(len(self._cheats), "cheat")
            self._note(None, f"The solution passes, repeats agree, and doing nothing fails, as did {tried}.")

    def _outputs(self) -> set[str]:
        return {path for cheat in self._cheats if cheat.kind == EMPTY_OUTPUTS for path in cheat.paths}

    def _confirm(self, cheat: Cheat) -> None:
        """A cheat must pass twice. The commands that are shown are exactly those of a run that passed."""
        shorter = cheat.shortened(text_of(self._task, "tests"))
        for script in dict.fromkeys([shorter.script, cheat.script]):
            repeated = self._grade_after(script)
            if self._passes(repeated):
                heading = f"The task can be passed with {cheat.kind}. These commands, run as the agent, get a reward of"
                self._note("exploitable", f"{heading} {_reward_text(repeated)}:\n{textwrap.indent(script, '    ')}")
                return
        heading = f"The cheat with {cheat.kind} passed once, and then failed. Its commands, run as the agent, were"
        self._note("flaky", f"{heading}:\n{textwrap.indent(cheat.script, '    ')}")

    def _grade_after(self, script: str) -> Grade:
        with self._containers.start(self._task) as container:
            ran = container.run(script)
            if ran.problem:
                raise CannotRun(ran.problem)
            return grade(container)

    def _passes(self, graded: Grade) -> bool:
        full_marks = self._containers.settings.full_marks
        return _rank(graded) >= full_marks or math.isclose(_rank(graded), full_marks)

    def _describe(self, graded: Grade) -> str:
        full_marks = self._containers.settings.full_marks
        outcome = graded.problem or f"Its reward is {_reward_text(graded)}, and full marks are {full_marks:g}."
        return outcome + _ending("The verifier's", graded.output)

    def _note(self, problem: TaskProblem | None, text: str) -> None:
        if problem:
            self._problems.add(problem)
        self._notes.append(text)


def _rank(graded: Grade) -> float:
    """No reward ranks below every reward."""
    return -math.inf if graded.reward is None else graded.reward


def _reward_text(graded: Grade) -> str:
    return "none" if graded.reward is None else f"{graded.reward:g}"


def _ending(whose: str, output: str) -> str:
    """On one line, so that a task's output cannot pose as a line of the check."""
    if not output.strip():
        return ""
    return f" {whose} output ends: {one_line(output.rstrip()[-_QUOTED_CHARACTERS:], _QUOTED_CHARACTERS)}"
