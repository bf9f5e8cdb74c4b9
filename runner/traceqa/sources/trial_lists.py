"""Files that list graded trials without their conversations, such as a harness's table of results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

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

TrialList = dict[str, dict[str, float | None]]  # Each trial's reward, by its id and then its task.


def trials_listed_in(file: File) -> TrialList:
    """The rows that have an id, a task and a grade. Those of traceqa's own results are about an earlier run."""
    trials: TrialList = {}
    for record in _records(file):
        if isinstance(record.value, BadLine) and _has_the_keys_of_a_trial(record.value.text):
            raise UnreadableError(f"it lists trials, but at {record.place}, {record.value.why}")
        for value in sequence(record.value) or [record.value]:
            row = in_lower_case(mapping(value))
            trial_id = identifier(pick(row, *OWN_ID_KEYS))
            task_id = identifier(pick(row, *TASK_ID_KEYS))
            if trial_id and task_id and not GRADE_KEYS.isdisjoint(row) and "analysis_id" not in row:
                trials.setdefault(trial_id, {})[task_id] = _reward(value, file)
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


def absent_trials(lists: Mapping[Path, TrialList], traces_with_id: Counter[str]) -> Iterator[Trace]:
    """A row for each listed trial that no trace stands for. A list that matches no trace at all gets only one."""
    accounted_for = traces_with_id.copy()
    for path, trials in lists.items():
        if traces_with_id.keys().isdisjoint(trials):
            why = f"it lists {count(sum(map(len, trials.values())), 'graded trial')}, but no trace has such an id"
            row = unreadable(path.name, "unknown", path, why)
            yield replace(row, source=str(path), error=f"{row.error} {_ADVICE}")
            continue
        for trial_id, rewards in trials.items():
            for task_id, reward in list(rewards.items())[accounted_for[trial_id] :]:
                accounted_for[trial_id] += 1
                row = replace(missing(trial_id, "unknown", path), source=str(path))
                # Where several tasks use the id and some have their trace, which of them lacks one is not known.
                yield row if traces_with_id[trial_id] else replace(row, task_id=task_id, reward=reward)
