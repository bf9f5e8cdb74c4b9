"""The graded trials that a file lists."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from traceqa.core.jsonutil import Json
from traceqa.sources.file import File
from traceqa.sources.results_tables import cells
from traceqa.sources.results_tables.rows import Keys, rows_in

_ATTEMPT_KEYS = ("epoch", "trial", "attempt")


@dataclass
class TrialList:
    """The graded rows at one depth of a file, by whether they have an id, a task or both."""

    depth: int
    columns: tuple[str, ...]  # Those of its first row.
    # By id, and then by task and attempt.
    rewards: dict[str, dict[tuple[str, str | None], float | None]] = field(default_factory=dict)
    ids_without_task: dict[str, None] = field(default_factory=dict)
    tasks_without_id: Counter[str] = field(default_factory=Counter)

    @property
    def names(self) -> Iterator[str]:
        """Each row's id, or else its task."""
        return chain(self.rewards, self.ids_without_task, self.tasks_without_id)

    def add(self, trial_id: str | None, task_id: str | None, row: Json, file: File) -> None:
        if trial_id and task_id:
            attempt = cells.name_under(row, _ATTEMPT_KEYS)
            self.rewards.setdefault(trial_id, {})[task_id, attempt] = cells.reward_in(row, file)
        elif trial_id:
            self.ids_without_task[trial_id] = None
        elif task_id:
            self.tasks_without_id[task_id] += 1


class _RowShape(NamedTuple):
    """What an ungraded row must share with a graded one to be a trial too."""

    depth: int
    holder: Keys
    has_id: bool
    has_task: bool


def trials_listed_in(file: File) -> list[TrialList]:
    """Each depth has its own list, since a run's totals and a trial's checks have names and grades too."""
    lists: dict[int, TrialList] = {}
    graded_shapes = set()
    ungraded: dict[_RowShape, dict[tuple[str | None, str | None], None]] = defaultdict(dict)
    for keys, row in rows_in(file):
        trial_id = cells.trial_id_in(row, file)
        task_id = cells.task_id_in(row, file)
        is_graded = cells.is_graded(row, file)
        if is_graded and not trial_id and not task_id:
            trial_id = _other_name(row, keys)
        if not trial_id and not task_id:
            continue
        shape = _RowShape(len(keys), keys[:-1], bool(trial_id), bool(task_id))
        if not is_graded:
            ungraded[shape][trial_id, task_id] = None
            continue
        graded_shapes.add(shape)
        if shape.depth not in lists:
            lists[shape.depth] = TrialList(shape.depth, tuple(sorted(row)))
        lists[shape.depth].add(trial_id, task_id, row, file)

    # A trial that crashed has no grade. A log may have several such rows for one trial, so only new names count.
    graded_names = {depth: set(trials.names) for depth, trials in lists.items()}
    for shape, names in ungraded.items():
        for trial_id, task_id in names:
            if shape in graded_shapes and (trial_id or task_id) not in graded_names[shape.depth]:
                lists[shape.depth].add(trial_id, task_id, {}, file)
    return list(lists.values())


def _other_name(row: Json, keys: Keys) -> str | None:
    """A row may lack the columns that the user named, or stand under its id, as in SWE-bench's reports."""
    own_key = keys[-1] if keys else None
    return cells.name_under(row, cells.ID_KEYS + cells.TASK_KEYS) or cells.plain_name(own_key)
