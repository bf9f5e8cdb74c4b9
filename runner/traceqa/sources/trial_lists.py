"""Files that list graded trials without their conversations, such as a harness's table of results."""

import codecs
import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from traceqa.core.csv_tables import column_name, csv_rows
from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, mapping, pick, sequence
from traceqa.core.trace import Trace
from traceqa.sources import parquet, triage
from traceqa.sources.columns import cell, has_column, identifier
from traceqa.sources.file import File
from traceqa.sources.readers import messages
from traceqa.sources.readers.hud.records import dashed
from traceqa.sources.records import BadLine, Record

_ID_KEYS = ("id", "trace_id", "trajectory_id", "traj_id", "trial_id", "trial_name", "rollout_id", "episode_id")
_TASK_KEYS = ("task_id", "instance_id", "task_name", "problem_id", "task")  # The last may be the prompt.
_ATTEMPT_KEYS = ("epoch", "trial", "attempt")
_GRADE_KEYS = ("reward", "score", "rewards", "scores", "resolved", "is_resolved", "passed", "success", "correct")
_OWN_RESULTS_KEY = "analysis_id"  # The rows of traceqa's own results are about an earlier run.
_WITHOUT_UNDERSCORES = {key.replace("_", ""): key for key in _ID_KEYS + _TASK_KEYS + _GRADE_KEYS}
_ZERO_FRACTION = re.compile(r"(?<=\d)\.0$")
_ANSWER = re.compile(r"^[A-E]$|\w \w+ \w")
_MAX_DEPTH = 4

_Keys = tuple[str, ...]  # The way from a record to an object within it. An item of a list has an empty key.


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
            attempt = _name_in(row, None, _ATTEMPT_KEYS)
            self.rewards.setdefault(trial_id, {})[task_id, attempt] = _reward(row, file)
        elif trial_id:
            self.ids_without_task[trial_id] = None
        elif task_id:
            self.tasks_without_id[task_id] += 1


@dataclass(frozen=True, slots=True)
class TraceNames:
    """What a table may call a trace, by the kind of name."""

    place: Path | None
    ids: dict[str, str]
    tasks: dict[str, str]


def names_of_trace(trace: Trace, own_id: str, place: Path | None) -> TraceNames:
    """A reader may make up the id, and keep the one that the harness uses in the metadata."""
    ids = {"own": own_id, "unique": trace.id}
    if trace.log_entry and trace.log_entry.sample:
        ids["sample"] = trace.log_entry.sample.rpartition("/")[0]
    metadata = {_plain_column(str(key)): value for key, value in trace.metadata.items()}
    ids |= {key: metadata[key] for key in _ID_KEYS if key in metadata}
    tasks = {"own task": trace.task_id} | {key: metadata[key] for key in _TASK_KEYS if key in metadata}
    return TraceNames(place, _plain_names(ids), _plain_names(tasks))


def _plain_names(names: Json) -> dict[str, str]:
    plain = {kind: _plain_name(value) for kind, value in names.items() if isinstance(value, str | int | float)}
    return {kind: name for kind, name in plain.items() if name}


def trials_listed_in(file: File) -> list[TrialList]:
    """Each depth has its own list, since a run's totals and a trial's checks have names and grades too."""
    lists: dict[int, TrialList] = {}
    graded_kinds = set()
    ungraded = defaultdict(list)
    for keys, row in _rows(file):
        trial_id = _name_in(row, file.columns.id, _ID_KEYS)
        task_id = _name_in(row, file.columns.task, _TASK_KEYS)
        if not trial_id and not task_id and _is_graded(row, file):
            # It may lack the columns that the user named, or stand under its id, as in SWE-bench's reports.
            trial_id = _name_in(row, None, _ID_KEYS + _TASK_KEYS) or _plain_name(keys[-1] if keys else None)
        if not trial_id and not task_id:
            continue
        kind = (len(keys), keys[:-1], bool(trial_id), bool(task_id))
        if not _is_graded(row, file):
            ungraded[kind].append((trial_id, task_id))
            continue
        graded_kinds.add(kind)
        if len(keys) not in lists:
            lists[len(keys)] = TrialList(len(keys), tuple(sorted(row)))
        lists[len(keys)].add(trial_id, task_id, row, file)
    # A trial that crashed has no grade. A log may have several such rows for one trial, so only new names count.
    known = {depth: set(trials.names) for depth, trials in lists.items()}
    for kind, names in ungraded.items():
        if kind in graded_kinds:
            depth = kind[0]
            for trial_id, task_id in dict.fromkeys(names):
                if (trial_id or task_id) not in known[depth]:
                    lists[depth].add(trial_id, task_id, {}, file)
    return list(lists.values())


def _is_about_a_graded_trial(row: Json, file: File) -> bool:
    is_named = not _with_plain_names(row).keys().isdisjoint(_ID_KEYS + _TASK_KEYS)
    is_named = is_named or has_column(row, file.columns.id) or has_column(row, file.columns.task)
    return is_named and _is_graded(row, file)


def _is_graded(row: Json, file: File) -> bool:
    columns = _with_plain_names(row)
    is_graded = any(key in columns and not _is_an_expected_answer(key, columns[key]) for key in _GRADE_KEYS)
    is_graded = is_graded or has_column(row, file.columns.reward) or has_column(row, file.score)
    return is_graded and _OWN_RESULTS_KEY not in columns


def _is_an_expected_answer(key: str, value: Any) -> bool:
    """A set of tasks has the right choice, or what counts as success, under these keys."""
    return key in ("correct", "success") and isinstance(value, str) and _ANSWER.search(value) is not None


def _with_plain_names(row: Json) -> Json:
    return {_plain_column(name): value for name, value in row.items()}


@lru_cache(maxsize=1024)
def _plain_column(name: str) -> str:
    plain = column_name(name)
    return _WITHOUT_UNDERSCORES.get(plain, plain)


def _plain_name(value: Any) -> str | None:
    """pandas writes 7 as 7.0 in a CSV file too, and a UUID may have lost its dashes."""
    name = identifier(value)
    return name and dashed(_ZERO_FRACTION.sub("", name.strip()))


def _name_in(row: Json, named_column: str | None, usual_keys: Iterable[str]) -> str | None:
    """The traces take their names from a column that the user named, so it takes the place of the usual ones."""
    if named_column:
        return _plain_name(cell(row, named_column))
    return _plain_name(pick(_with_plain_names(row), *usual_keys))


def _reward(row: Json, file: File) -> float | None:
    """Found as it is in the row of a trace, so that `--score` and `--column` apply."""
    trace = Trace("", "unknown")
    with suppress(UnreadableError):
        messages.describe(trace, row, file)
        if not trace.grading.is_expected:
            messages.describe(trace, {"reward": pick(_with_plain_names(row), *_GRADE_KEYS)}, file)
            if trace.reward and trace.reward > 1 and pick(_with_plain_names(row), "rewards", "scores") is None:
                return None  # A column such as `passed` may count tests.
    return trace.reward


def _rows(file: File) -> Iterator[tuple[_Keys, Json]]:
    if parquet.is_parquet(file.path):
        yield from _rows_of_records(parquet.read_rows(file.path), file)
    elif triage.is_packed_data(file.path):
        return
    elif triage.is_named_as_a_trace(file.path) or triage.starts_as_json(file):
        yield from _rows_of_records(file.records(), file)
    elif triage.is_named_as_csv(file.path):
        yield from (((), row) for row in _rows_of_csv(file))


def _rows_of_records(records: Iterable[Record], file: File) -> Iterator[tuple[_Keys, Json]]:
    is_a_log = not triage.is_named_as_a_trace(file.path)
    follows_a_trial = False
    for record in records:
        if not isinstance(record.value, BadLine):
            follows_a_trial = follows_a_trial or _is_about_a_graded_trial(mapping(record.value), file)
            yield from _objects_in(record.value, (), file)
            continue
        is_an_object = record.value.text.lstrip().startswith("{")
        if is_a_log and not is_an_object:
            continue
        # A row that was cut short may have lost the keys that would show what it is.
        if _has_the_keys_of_a_trial(record.value.text) or (follows_a_trial and is_an_object):
            raise UnreadableError(f"it lists trials, but at {record.place}, {record.value.why}")


def _objects_in(value: Any, keys: _Keys, file: File) -> Iterator[tuple[_Keys, Json]]:
    if not isinstance(value, dict | list) or len(keys) > _MAX_DEPTH:
        return
    if isinstance(value, list):
        for item in value:
            yield from _objects_in(item, (*keys, ""), file)
    elif _holds_columns(value) and _is_about_a_graded_trial(value, file):
        columns = [column.values() if isinstance(column, dict) else column for column in value.values()]
        for cells in zip(*columns, strict=True):
            yield keys, dict(zip(value, cells, strict=True))
    elif _OWN_RESULTS_KEY not in value:
        yield keys, value
        for key, item in value.items():
            if isinstance(item, dict | list):
                yield from _objects_in(item, (*keys, key), file)


def _holds_columns(value: Json) -> bool:
    """By default, pandas saves a table as an object of columns that all have the same index."""
    first = next(iter(value.values()), None)
    if isinstance(first, dict):
        return all(isinstance(column, dict) and list(column) == list(first) for column in value.values())
    return all(isinstance(column, list) and len(column) == len(sequence(first)) for column in value.values())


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
