"""Files that list graded trials without their conversations, such as a harness's table of results."""

from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, mapping, pick, sequence
from traceqa.core.text import count
from traceqa.core.trace import Trace
from traceqa.sources import parquet, triage
from traceqa.sources.columns import identifier
from traceqa.sources.file import File
from traceqa.sources.missing import missing
from traceqa.sources.problems import unreadable
from traceqa.sources.readers import messages
from traceqa.sources.records import BadLine, Record
from traceqa.sources.turns import GRADE_KEYS, OWN_ID_KEYS, TASK_ID_KEYS, in_lower_case

_ADVICE = "If it lists another run's trials, leave it out with --exclude."


class ListedTrial(NamedTuple):
    """What a list says about one trial."""

    task_id: str
    reward: float | None


TrialList = dict[str, ListedTrial]  # By the trial's id.


def trials_listed_in(file: File) -> TrialList:
    """The rows that have an id, a task and a grade. Those of traceqa's own results are about an earlier run."""
    trials = {}
    for record in _records(file):
        if isinstance(record.value, BadLine) and _has_the_keys_of_a_trial(record.value.text):
            raise UnreadableError(f"it lists trials, but at {record.place}, {record.value.why}")
        for value in sequence(record.value) or [record.value]:
            row = in_lower_case(mapping(value))
            trial_id = identifier(pick(row, *OWN_ID_KEYS))
            task_id = identifier(pick(row, *TASK_ID_KEYS))
            if trial_id and task_id and not GRADE_KEYS.isdisjoint(row) and "analysis_id" not in row:
                trials[trial_id] = ListedTrial(task_id, _reward(value, file))
    return trials


def _has_the_keys_of_a_trial(text: str) -> bool:
    lower = text.lower()
    return all(any(f'"{key}"' in lower for key in keys) for keys in (OWN_ID_KEYS, TASK_ID_KEYS, GRADE_KEYS))


def _reward(row: Json, file: File) -> float | None:
    """Found as it is in the row of a trace, so that `--score` and `--column` apply."""
    trace = Trace("", "unknown")
    with suppress(UnreadableError):
        messages.describe(trace, row, file)
    return trace.reward


def _records(file: File) -> Iterable[Record]:
    if parquet.is_parquet(file.path):
        return parquet.read_rows(file.path)
    if triage.is_named_as_a_trace(file.path) and not triage.is_packed_data(file.path):
        return file.records()
    return []


def absent_trials(lists: Mapping[Path, TrialList], found_ids: Set[str]) -> Iterator[Trace]:
    """A row for each listed trial that no trace stands for. A list that matches no trace at all gets only one."""
    reported: set[str] = set()
    for path, trials in lists.items():
        if found_ids.isdisjoint(trials):
            why = f"it lists {count(len(trials), 'graded trial')}, but no trace has such an id"
            row = unreadable(path.name, "unknown", path, why)
            yield replace(row, source=str(path), error=f"{row.error} {_ADVICE}")
            continue
        for trial_id, trial in trials.items():
            if trial_id not in found_ids and trial_id not in reported:
                reported.add(trial_id)
                yield replace(missing(trial_id, "unknown", path, trial.task_id), reward=trial.reward, source=str(path))
