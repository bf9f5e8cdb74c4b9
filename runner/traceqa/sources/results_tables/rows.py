"""Reading the rows of a file that may be a table of results, in whichever shape it was saved."""

import csv
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from traceqa.core.csv_tables import csv_rows
from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, mapping, sequence, words
from traceqa.sources import parquet, triage
from traceqa.sources.file import File
from traceqa.sources.records import BadLine, Record
from traceqa.sources.results_tables import cells

_MAX_DEPTH = 4
# The lists of instances in SWE-bench's summary of a run, and whether those in each were resolved.
_SWE_BENCH_LISTS = {"resolved_ids": True, "unresolved_ids": False, "empty_patch_ids": False, "error_ids": None}

Keys = tuple[str, ...]  # The way from a record to an object within it. An item of a list has an empty key.


def rows_in(file: File) -> Iterator[tuple[Keys, Json]]:
    if parquet.is_parquet(file.path):
        yield from _rows_of_records(parquet.read_rows(file.path), file)
        return
    if triage.is_packed_data(file.path):
        return
    if triage.holds_json(file, is_expected=triage.is_named_as_a_trace(file.path)):
        yield from _rows_of_records(file.records(), file)
    # A cell may hold lines of JSON, so those do not rule out CSV.
    if triage.is_named_as_csv(file.path) or file.path.suffix.lower() == ".txt":
        yield from (((), row) for row in _rows_of_csv(file))


def _rows_of_records(records: Iterable[Record], file: File) -> Iterator[tuple[Keys, Json]]:
    is_a_log = not triage.is_named_as_a_trace(file.path)
    follows_a_trial = False
    for record in records:
        if not isinstance(record.value, BadLine):
            follows_a_trial = follows_a_trial or cells.is_about_a_graded_trial(mapping(record.value), file)
            yield from _objects_in(record.value, (), file)
            continue
        is_an_object = record.value.text.lstrip().startswith("{")
        if is_a_log and not is_an_object:
            continue
        # A row that was cut short may have lost the keys that would show what it is.
        if _has_the_keys_of_a_trial(record.value.text) or (follows_a_trial and is_an_object):
            raise UnreadableError(f"it lists trials, but at {record.place}, {record.value.why}")


def _has_the_keys_of_a_trial(text: str) -> bool:
    lower = text.lower()
    is_named = any(f'"{key}"' in lower for key in cells.ID_KEYS + cells.TASK_KEYS)
    return is_named and any(f'"{key}"' in lower for key in cells.GRADE_KEYS)


def _objects_in(value: Any, keys: Keys, file: File) -> Iterator[tuple[Keys, Json]]:
    if not isinstance(value, dict | list) or len(keys) > _MAX_DEPTH:
        return
    if isinstance(value, list):
        for item in value:
            yield from _objects_in(item, (*keys, ""), file)
    elif rows := _rows_of_whole_table(value, file):
        yield from ((keys, row) for row in rows)
    elif cells.OWN_RESULTS_KEY not in value:
        yield keys, value
        for key, item in value.items():
            if isinstance(item, dict | list):
                yield from _objects_in(item, (*keys, key), file)


def _rows_of_whole_table(value: Json, file: File) -> list[Json]:
    """Empty unless the object is a table that has no object for each row."""
    if "resolved_ids" in value:
        return [
            {"id": instance_id, "resolved": is_resolved}
            for key, is_resolved in _SWE_BENCH_LISTS.items()
            for instance_id in sequence(value.get(key))
        ]
    if "columns" in value and "data" in value:  # As pandas and Weights & Biases can save one.
        header = [words(name) for name in sequence(value["columns"])]
        return [dict(zip(header, row, strict=False)) for row in sequence(value["data"]) if isinstance(row, list)]
    if _holds_columns(value) and cells.is_about_a_graded_trial(value, file):
        columns = [column.values() if isinstance(column, dict) else column for column in value.values()]
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    return []


def _holds_columns(value: Json) -> bool:
    """By default, pandas saves a table as an object of columns that all have the same index."""
    first = next(iter(value.values()), None)
    if isinstance(first, dict):
        return all(isinstance(column, dict) and list(column) == list(first) for column in value.values())
    return all(isinstance(column, list) and len(column) == len(sequence(first)) for column in value.values())


def _rows_of_csv(file: File) -> Iterator[Json]:
    """It is read strictly, since a quote that is never closed would swallow the rows below it."""
    if triage.is_named_as_csv(file.path) and b"\0" in file.start:
        raise UnreadableError("it may list trials but is not UTF-8 text, so save it as CSV in UTF-8")
    with file.path.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        header: list[str] = []
        line = 0
        rows = csv_rows(text, lambda names: cells.is_about_a_graded_trial(dict.fromkeys(names), file), strict=True)
        try:
            for number, raw_row in rows:
                line = number
                row = [value.lstrip("\ufeff").strip() for value in raw_row]
                if not header or set(row) == set(header):  # Files that were joined have it more than once.
                    header = row
                elif len(row) > 1:  # A crashed trial's row may be short, but a single cell is a remark.
                    yield {name: value or None for name, value in zip_longest(header, row[: len(header)])}
        except csv.Error as error:
            raise UnreadableError(f"it is not valid CSV below line {line}: {error}") from error
