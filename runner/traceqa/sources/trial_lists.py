"""Files that list graded trials without their conversations, such as a harness's table of results."""

import codecs
import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest

from traceqa.core.csv_tables import column_name, csv_rows
from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, mapping, mappings, pick
from traceqa.core.trace import Trace
from traceqa.sources import parquet, triage
from traceqa.sources.columns import cell, has_column, identifier
from traceqa.sources.file import File
from traceqa.sources.readers import messages
from traceqa.sources.records import BadLine, Record

_ID_KEYS = ("id", "trace_id", "trajectory_id", "traj_id", "trial_id", "trial_name", "rollout_id", "episode_id")
_TASK_KEYS = ("task_id", "instance_id", "task", "task_name", "problem_id")
_GRADE_KEYS = ("reward", "score", "rewards", "scores", "resolved", "is_resolved", "passed", "success", "correct")


@dataclass
class TrialList:
    """The graded rows of one file, by whether they have an id, a task or both."""

    # The file's suffix and the columns of its first such row. Files that agree in these are parts of one list.
    layout: tuple[str, ...] = ()
    rewards: dict[str, dict[str, float | None]] = field(default_factory=dict)  # By id and then by task.
    ids_without_task: dict[str, None] = field(default_factory=dict)
    tasks_without_id: Counter[str] = field(default_factory=Counter)

    @property
    def names(self) -> list[str]:
        """Each row's id, or else its task."""
        return [*self.rewards, *self.ids_without_task, *self.tasks_without_id]


def trials_listed_in(file: File) -> TrialList | None:
    trials = TrialList()
    for row in _rows(file):
        if not _is_about_a_graded_trial(row, file):
            continue
        trial_id = _name_in(row, file.columns.id, _ID_KEYS)
        task_id = _name_in(row, file.columns.task, _TASK_KEYS)
        if trial_id and task_id:
            trials.rewards.setdefault(trial_id, {})[task_id] = _reward(row, file)
        elif trial_id:
            trials.ids_without_task[trial_id] = None
        elif task_id:
            trials.tasks_without_id[task_id] += 1
        else:
            continue
        trials.layout = trials.layout or (file.path.suffix.lower(), *sorted(row))
    return trials if trials.layout else None


def _is_about_a_graded_trial(row: Json, file: File) -> bool:
    """The rows of traceqa's own results are about an earlier run."""
    columns = _with_plain_names(row)
    is_named = any(key in columns for key in (*_ID_KEYS, *_TASK_KEYS))
    is_named = is_named or has_column(row, file.columns.id) or has_column(row, file.columns.task)
    is_graded = any(key in columns for key in _GRADE_KEYS)
    is_graded = is_graded or has_column(row, file.columns.reward) or has_column(row, file.score)
    return is_named and is_graded and "analysis_id" not in columns


def _with_plain_names(row: Json) -> Json:
    return {column_name(name): value for name, value in row.items()}


def _name_in(row: Json, named_column: str | None, usual_keys: Iterable[str]) -> str | None:
    """The traces take their names from a column that the user named, so no other column can be compared with them."""
    if named_column:
        return identifier(cell(row, named_column))
    return identifier(pick(_with_plain_names(row), *usual_keys))


def _reward(row: Json, file: File) -> float | None:
    """Found as it is in the row of a trace, so that `--score` and `--column` apply."""
    trace = Trace("", "unknown")
    with suppress(UnreadableError):
        messages.describe(trace, row, file)
        if not trace.grading.is_expected:
            messages.describe(trace, {"reward": pick(_with_plain_names(row), *_GRADE_KEYS)}, file)
    return trace.reward


def _rows(file: File) -> Iterator[Json]:
    if parquet.is_parquet(file.path):
        yield from _rows_of_records(parquet.read_rows(file.path))
    elif triage.is_packed_data(file.path):
        return
    elif triage.is_named_as_a_trace(file.path) or triage.starts_as_json(file):
        yield from _rows_of_records(file.records())
    elif triage.is_named_as_csv(file.path):
        yield from _rows_of_csv(file)


def _rows_of_records(records: Iterable[Record]) -> Iterator[Json]:
    """A record is a row or a list of rows, or it holds such a list beside a run's totals."""
    for record in records:
        if isinstance(record.value, BadLine) and _has_the_keys_of_a_trial(record.value.text):
            raise UnreadableError(f"it lists trials, but at {record.place}, {record.value.why}")
        yield mapping(record.value)
        for value in [record.value, *mapping(record.value).values()]:
            yield from mappings(value)


def _has_the_keys_of_a_trial(text: str) -> bool:
    lower = text.lower()
    return all(any(f'"{key}"' in lower for key in keys) for keys in (_ID_KEYS + _TASK_KEYS, _GRADE_KEYS))


def _rows_of_csv(file: File) -> Iterator[Json]:
    """It is read strictly, since a quote that is never closed would swallow the rows below it."""
    encoding = "utf-16" if file.start.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"
    with file.path.open(encoding=encoding, errors="replace", newline="") as text:
        header: list[str] = []
        names: set[str] = set()
        line = 0
        rows = csv_rows(text, lambda cells: _is_about_a_graded_trial(dict.fromkeys(cells), file), strict=True)
        try:
            for number, raw in rows:
                line = number
                cells = [value.lstrip("\ufeff").strip() for value in raw]
                if not header or set(cells) == names:  # Files that were joined have it more than once.
                    header = cells
                    names = set(cells)
                elif len(cells) > 1:  # A crashed trial's row may be short, but a single cell is a remark.
                    yield {name: value or None for name, value in zip_longest(header, cells[: len(header)])}
        except csv.Error as error:
            raise UnreadableError(f"it is not valid CSV below line {line}: {error}") from error
