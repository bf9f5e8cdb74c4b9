"""Finding a trial's id, task and grade in a row, under the names that harnesses and spreadsheets give them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from traceqa.core.csv_tables import column_name
from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, pick
from traceqa.core.trace import Trace
from traceqa.sources.columns import cell, has_column, identifier
from traceqa.sources.file import File
from traceqa.sources.readers import messages
from traceqa.sources.readers.hud.records import dashed

_SPECIFIC_ID_KEYS = ("trace_id", "trajectory_id", "traj_id", "trial_id", "trial_name", "rollout_id", "episode_id")
ID_KEYS = ("id", *_SPECIFIC_ID_KEYS)
TASK_KEYS = ("task_id", "instance_id", "task_name", "problem_id", "task")  # The last may be the prompt.
GRADE_KEYS = ("reward", "score", "rewards", "scores", "resolved", "is_resolved", "passed", "success", "correct")
OWN_RESULTS_KEY = "analysis_id"  # The rows of traceqa's own results are about an earlier run.
_WITHOUT_UNDERSCORES = {key.replace("_", ""): key for key in ID_KEYS + TASK_KEYS + GRADE_KEYS}
_ZERO_FRACTION = re.compile(r"(?<=\d)\.0$")
_CHOICE_OR_SENTENCE = re.compile(r"^[A-E]$|\w \w+ \w")


def trial_id_in(row: Json, file: File) -> str | None:
    """The traces take their ids from a column that the user named, so it takes the place of the usual ones."""
    if file.columns.id:
        return plain_name(cell(row, file.columns.id))
    trial_id = name_under(row, ID_KEYS)
    if trial_id and trial_id.isdigit():  # Beside another id, it is the number of the row.
        return name_under(row, _SPECIFIC_ID_KEYS) or trial_id
    return trial_id


def task_id_in(row: Json, file: File) -> str | None:
    if file.columns.task:
        return plain_name(cell(row, file.columns.task))
    return name_under(row, TASK_KEYS)


def name_under(row: Json, keys: Iterable[str]) -> str | None:
    return plain_name(pick(with_plain_columns(row), *keys))


def reward_in(row: Json, file: File) -> float | None:
    """Found as it is in the row of a trace, so that `--score` and `--column` apply."""
    trace = Trace("", "unknown")
    columns = with_plain_columns(row)
    with suppress(UnreadableError):
        messages.describe(trace, row, file)
        if not trace.grading.is_expected:
            messages.describe(trace, {"reward": pick(columns, *GRADE_KEYS)}, file)
            if trace.reward and trace.reward > 1 and pick(columns, "rewards", "scores") is None:
                return None  # A column such as `passed` may count tests.
    return trace.reward


def is_about_a_graded_trial(row: Json, file: File) -> bool:
    has_a_usual_name = not with_plain_columns(row).keys().isdisjoint(ID_KEYS + TASK_KEYS)
    has_the_users_name = has_column(row, file.columns.id) or has_column(row, file.columns.task)
    return (has_a_usual_name or has_the_users_name) and is_graded(row, file)


def is_graded(row: Json, file: File) -> bool:
    columns = with_plain_columns(row)
    if OWN_RESULTS_KEY in columns:
        return False
    if has_column(row, file.columns.reward) or has_column(row, file.score):
        return True
    return any(key in columns and not _is_an_expected_answer(key, columns[key]) for key in GRADE_KEYS)


def _is_an_expected_answer(key: str, value: Any) -> bool:
    """A set of tasks has the right choice, or what counts as success, under these keys."""
    return key in ("correct", "success") and isinstance(value, str) and _CHOICE_OR_SENTENCE.search(value) is not None


def with_plain_columns(row: Json) -> Json:
    return {_plain_column(str(name)): value for name, value in row.items()}


@lru_cache(maxsize=1024)  # Each row of a table has the same columns.
def _plain_column(name: str) -> str:
    plain = column_name(name)
    return _WITHOUT_UNDERSCORES.get(plain, plain)


def plain_name(value: Any) -> str | None:
    """pandas writes 7 as 7.0 in a CSV file too, and a UUID may have lost its dashes."""
    name = identifier(value)
    return name and dashed(_ZERO_FRACTION.sub("", name.strip()))
