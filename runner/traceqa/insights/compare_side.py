"""One side of a comparison: a run's score on each task, and what a reader must know about how it was made."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from traceqa.core.records import StoredRun
from traceqa.core.text import count, one_line
from traceqa.insights.reviews import as_reviewed
from traceqa.insights.score import (
    SampleScore,
    correcting_agents,
    reward_scale,
    sample_scores,
    traces_without_steps,
)

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class TaskScore:
    """The mean of a task's samples on one side."""

    reported: float | None  # None if the harness counts none of them.
    corrected: float | None  # With the findings applied. An unjudged trial keeps its reward.
    low: float
    high: float
    samples: int

    @classmethod
    def of(cls, samples: Sequence[SampleScore]) -> "TaskScore":
        reported = [sample.reported for sample in samples if sample.reported is not None]
        corrected = [sample.with_findings for sample in samples if sample.with_findings is not None]
        return cls(
            reported=fmean(reported) if reported else None,
            # A finding can leave a vote among epochs with no winner. The task then stands at its worst.
            corrected=fmean(corrected or [sample.low for sample in samples]) if reported else None,
            low=fmean(sample.low for sample in samples),
            high=fmean(sample.high for sample in samples),
            samples=len(samples),
        )


class Side:
    """A stored run as people reviewed it, or a source's traces in the form of a run that has no results."""

    def __init__(self, letter: str, run: StoredRun, *, is_stored: bool = True) -> None:
        self.letter = letter
        self.is_stored = is_stored
        self.run = as_reviewed(run)
        self.traces = list(traces_without_steps(self.run))
        self.samples = sample_scores(self.run)
        self.scale = reward_scale(self.run)
        self.corrected_by = correcting_agents(self.run)
        self.task_ids = {trace.task_id for trace in self.traces if trace.task_id}
        by_task = defaultdict(list)
        for sample in self.samples:
            if sample.task_id:
                by_task[sample.task_id].append(sample)
        self.tasks = {task_id: TaskScore.of(samples) for task_id, samples in by_task.items()}
        self._is_changed_by_reviews = bool(run.reviews) and self.samples != sample_scores(run)

    def __str__(self) -> str:
        info = self.run.info
        parts = []
        if self.is_stored:
            name = info.name or info.taskset
            parts.append(f"run {info.run_id} ({name})" if name else f"run {info.run_id}")
        if info.sources:
            parts.append(some_of(info.sources))
        if self.evaluated_models:
            parts.append(some_of(self.evaluated_models))
        parts.append(count(len(self.traces), "trace"))
        return ", ".join(parts)

    @property
    def evaluated_models(self) -> list[str]:
        return sorted({trace.evaluated_model for trace in self.run.traces if trace.evaluated_model})

    @property
    def reported(self) -> float | None:
        """The eval's own figure, over all of its trials."""
        values = [sample.reported for sample in self.samples if sample.reported is not None]
        return fmean(values) if values else None

    @property
    def is_complete(self) -> bool:
        """Whether the run finished, and every trial that the eval lists was read."""
        return not self.run.info.why_unfinished and all(trace.was_read for trace in self.traces)

    @property
    def unplaced_trials(self) -> int:
        """How many trials were not read and name no task. Each could belong to any task."""
        return sum(not trace.was_read and not trace.task_id for trace in self.traces)

    @property
    def judges(self) -> list[str]:
        """The agents that correct its score, each with its model."""
        models = {agent.name: agent.model for agent in self.run.info.agents}
        return [f"{name} ({models.get(name, 'an unknown model')})" for name in self.corrected_by]

    def versions_of(self, agent: str) -> set[str]:
        """The first release recorded none."""
        return {result.agent_version for result in self.run.analyses if result.agent == agent and result.agent_version}

    def notes(self) -> Iterator[str]:
        """Whatever makes its figures less than the whole eval's, or other than the agents left them."""
        yield from self._notes_on_the_run()
        yield from self._notes_on_the_traces()
        if self._is_changed_by_reviews:
            yield f"Reviews changed the corrected score of {self.letter}."

    def _notes_on_the_run(self) -> Iterator[str]:
        info = self.run.info
        if info.why_unfinished:
            yield f"{self.letter} did not finish, so it may lack trials. {one_line(info.why_unfinished, 300)}"
        if info.filters:
            flags = ", ".join(f"--{name}" for name in info.filters)
            yield f"{self.letter} was run with {flags}, so it may hold only some of the eval's trials."
        if info.excluded_count:
            yield f"--exclude left out of {self.letter}: {some_of(info.excluded, info.excluded_count)}."
        if info.passed_over_count:
            files = count(info.passed_over_count, "file")
            yield f"{self.letter} passed over {files} in no format of trace. `traceqa ls` lists them."

    def _notes_on_the_traces(self) -> Iterator[str]:
        unread = [trace.id for trace in self.traces if not trace.was_read]
        if unread:
            yield f"{self.letter} has {count(len(unread), 'missing or unreadable trial')}: {some_of(unread)}."

        ungraded = [trace for trace in self.traces if trace.reward is None and trace.task_id]
        as_zero = sum(trace.grading.zero_if_ungraded for trace in ungraded)
        if as_zero:
            yield f"{self.letter} has {count(as_zero, 'trial')} with no reward, counted as 0 as its harness does."
        if len(ungraded) > as_zero:
            left_out = count(len(ungraded) - as_zero, "trace")
            yield f"{self.letter} has {left_out} with no reward, left out of the reported score."

        without_task = [trace.id for trace in self.traces if trace.was_read and not trace.task_id]
        if without_task:
            traces = count(len(without_task), "trace")
            yield f"{self.letter} has {traces} with no task, left out of the comparison: {some_of(without_task)}."

        off_scale = [trace for trace in self.traces if trace.why_off_scale]
        if off_scale:
            traces = count(len(off_scale), "trace")
            yield f"{self.letter} has {traces} off the scale, such as {off_scale[0].id}. {off_scale[0].why_off_scale}"
        if len(self.evaluated_models) > 1:
            yield f"{self.letter} mixes the trials of {len(self.evaluated_models):,} evaluated models."


def some_of(names: Sequence[str], total: int = 0) -> str:
    """The first few names, and how many others there are."""
    shown = [one_line(name, 100) for name in names[:_NAMES_SHOWN]]
    others = max(total, len(names)) - len(shown)
    if others:
        return f"{', '.join(shown)} and {others:,} more"
    return ", ".join(shown)
