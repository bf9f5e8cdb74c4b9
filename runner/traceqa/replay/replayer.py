"""Replaying a trace in its task's container, with and without some steps, and comparing the rewards."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from traceqa.core.replay import Replay, ReplayState
from traceqa.core.result import unenforced_sentence
from traceqa.core.text import digest, one_line
from traceqa.core.trace import ROUNDING
from traceqa.replay import task_files
from traceqa.replay.actions.kinds import NotReplayable, ReplayAction
from traceqa.replay.artifacts import has_content, saved_artifacts
from traceqa.replay.container import TaskContainer
from traceqa.replay.containers import TaskContainers
from traceqa.replay.errors import CannotRun
from traceqa.replay.grading import Grade, grade, grade_artifacts
from traceqa.replay.launch import memory_mb
from traceqa.replay.matching import has_changed
from traceqa.replay.performing import perform
from traceqa.replay.plan import ReplayPlan
from traceqa.replay.task import Task
from traceqa.replay.timeouts import timeouts_of
from traceqa.workspace.redaction import redact_text

_REPLAY_VERSION = "2"  # Raise it when a change can alter a GradedRun, so that cached replays are redone.
_MOST_NOTES = 3
_DETAIL_WIDTH = 2000


class GradedRun(BaseModel, frozen=True):
    """What came of one container. This is what is cached, so its text is redacted."""

    reward: float | None
    problem: str | None = None  # Why there is no reward.
    notes: tuple[str, ...] = ()  # What may explain a reward other than the recorded one.
    is_hindered: bool = False  # It ran into a limit of ours, which the first note names.
    unenforced_limits: tuple[str, ...] = ()


class GradedRunCache(Protocol):
    """The part of the store that replays use."""

    def find(self, key: str, kind: type[GradedRun]) -> GradedRun | None: ...

    def add(self, key: str, record: BaseModel) -> None: ...


class Replayer:
    """Threads may share it. With a cache, the same actions are run only once for the same task and options."""

    def __init__(self, containers: TaskContainers, cache: GradedRunCache | None = None) -> None:
        self._containers = containers
        self._cache = cache
        self._redact = partial(redact_text, settings=containers.settings.redact)

    def replay(self, plan: ReplayPlan, task: Task, without: Collection[int] = ()) -> Replay:
        """Whatever is wrong with the trace or the task is told in the record."""
        try:
            task.require_runnable()
        except CannotRun as error:
            return self._record(plan, task, "unsupported", [str(error)])
        try:
            return self._replay(plan, task, frozenset(without))
        except CannotRun as error:
            return self._record(plan, task, "error", [str(error)])

    @contextmanager
    def end_state(self, plan: ReplayPlan, task: Task) -> Iterator[TaskContainer]:
        """A container as the agent left it, which has not been graded. Raises NotReplayable or CannotRun."""
        if plan.why_unsupported:
            raise NotReplayable(plan.why_unsupported)
        with self._containers.start(task, timeouts_of(task, plan.trial.time_limits)) as container:
            _act(container, plan, plan.actions)
            yield container

    def _replay(self, plan: ReplayPlan, task: Task, without: frozenset[int]) -> Replay:
        if plan.why_unsupported:
            return self._regrade(plan, task, plan.why_unsupported)
        try:
            run = self._run(plan, task, plan.actions)
        except NotReplayable as error:
            return self._regrade(plan, task, str(error))
        state, sentences = _compare(plan.reward, run, self._containers.settings.full_marks)
        reward_without = None
        if without and run.reward is not None:
            reward_without, remarks = self._reward_without(plan, task, without, run)
            sentences += remarks
        return self._record(plan, task, state, sentences, run, reward_without)

    def _reward_without(
        self, plan: ReplayPlan, task: Task, without: frozenset[int], whole: GradedRun
    ) -> tuple[float | None, list[str]]:
        lacking = sorted(step for step in without if not 1 <= step <= plan.step_count)
        if lacking:
            return None, [f"The trace has no step {lacking[0]}."]
        acting = {step for action in plan.actions for step in action.steps}
        remarks = [f"Step {step} holds no action to leave out." for step in sorted(without - acting)]
        if without.isdisjoint(acting):
            return whole.reward, remarks
        try:
            run = self._run(plan, task, plan.actions_without(without))
        except (CannotRun, NotReplayable) as error:
            return None, [*remarks, f"Without those steps: {error}"]
        news = [note for note in (run.problem, *run.notes) if note and note not in whole.notes]
        if news:
            remarks += ["Without those steps:", *news]
        return run.reward, remarks

    def _regrade(self, plan: ReplayPlan, task: Task, why: str) -> Replay:
        """Grade the saved artifacts of a trial whose actions cannot be replayed."""
        folder = plan.artifacts
        if folder and not os.path.isdir(folder.parent):
            advice = "The trial's folder is not on this disk, as when it is in an archive, so nothing was regraded."
            return self._record(plan, task, "unsupported", [why, advice])
        run = None
        if folder and os.path.isdir(folder) and not folder.is_symlink():
            run = self._run_on_artifacts(plan, task, folder)
        if not run:
            return self._record(plan, task, "unsupported", [why])
        state, sentences = _compare(plan.reward, run, self._containers.settings.full_marks)
        sentences = [why, "The saved artifacts were regraded instead.", *sentences]
        return self._record(plan, task, state, sentences, run)

    def _run(self, plan: ReplayPlan, task: Task, actions: Sequence[ReplayAction]) -> GradedRun:
        timeouts = timeouts_of(task, plan.trial.time_limits)
        key = self._key(task, repr(timeouts), str(plan.runs_solution), *map(BaseModel.model_dump_json, actions))
        cached = self._find(key)
        if cached:
            return cached
        with self._containers.start(task, timeouts) as container:
            notes = _act(container, plan, actions)
            return self._keep(key, grade(container), notes)

    def _run_on_artifacts(self, plan: ReplayPlan, task: Task, folder: Path) -> GradedRun | None:
        if not any(has_content(path) for _, path in saved_artifacts(task, folder)):
            return None  # This is known without building the task.
        timeouts = timeouts_of(task, plan.trial.time_limits)
        key = self._key(task, repr(timeouts), task_files.content_key(task_files.list_entries(folder), folder))
        cached = self._find(key)
        if cached:
            return cached
        graded = grade_artifacts(self._containers, task, folder, timeouts)
        if not graded:
            return None
        notes = []
        if not task.config.verifier.is_separate:
            notes.append("The trial's verifier saw the agent's whole container, and this one saw only the artifacts.")
        return self._keep(key, graded, notes)

    def _key(self, task: Task, *parts: str) -> str:
        redaction = self._containers.settings.redact.model_dump_json()
        # A replay that ran out of memory on a small engine must not stand for one on a larger.
        memory = str(memory_mb(self._containers.engine, task.environment.table))
        return digest("replay", _REPLAY_VERSION, self._containers.cache_key(task), memory, redaction, *parts)

    def _find(self, key: str) -> GradedRun | None:
        if not self._cache:
            return None
        return self._cache.find(key, GradedRun)

    def _keep(self, key: str, graded: Grade, notes: list[str]) -> GradedRun:
        if len(notes) > _MOST_NOTES:
            notes = [*notes[: _MOST_NOTES - 1], notes[-1]]  # The last may say that the time ran out.
        if graded.hindrance:
            notes = [graded.hindrance, *notes]
        run = GradedRun(
            reward=graded.reward,
            problem=graded.problem,
            notes=tuple(map(self._redact, notes)),
            is_hindered=graded.hindrance is not None,
            unenforced_limits=tuple(self._containers.unenforced_limits),
        )
        if self._cache and run.reward is not None:
            self._cache.add(key, run)
        return run

    def _record(
        self,
        plan: ReplayPlan,
        task: Task,
        state: ReplayState,
        sentences: list[str],
        run: GradedRun | None = None,
        reward_without: float | None = None,
    ) -> Replay:
        if has_changed(task, plan.trial):
            sentences = ["The task has changed since the trial: its digest differs.", *sentences]
        unenforced = run.unenforced_limits if run else ()
        sentences = [unenforced_sentence(unenforced), *sentences]
        return Replay(
            trace_id=self._redact(plan.trace_id),
            task_id=plan.task_id and self._redact(plan.task_id),
            state=state,
            reward=plan.reward,
            replayed_reward=run.reward if run else None,
            reward_without=reward_without,
            detail=one_line(self._redact(" ".join(sentences)), _DETAIL_WIDTH),
            unenforced_limits=unenforced,
        )


def _act(container: TaskContainer, plan: ReplayPlan, actions: Sequence[ReplayAction]) -> list[str]:
    if not plan.runs_solution:
        return perform(container, actions)
    solved = container.run_solution()
    if solved.problem:
        return [f"The solution did not finish. {solved.problem}"]
    return []


def _compare(recorded: float | None, run: GradedRun, full_marks: float) -> tuple[ReplayState, list[str]]:
    if run.reward is None:
        return "error", [run.problem or "", *run.notes]
    if recorded is None:
        return "unsupported", ["The trial has no reward to compare with.", *run.notes]
    if abs(run.reward - recorded) > ROUNDING:
        return "diverged", [f"The reward was {recorded:g}, and is now {run.reward:g}.", *run.notes]
    if run.is_hindered and run.reward < full_marks:
        # A grader that could not download its tools gives every trial 0, so the rewards may agree by chance.
        return "reproduced", list(run.notes)
    return "reproduced", []
