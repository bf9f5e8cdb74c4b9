"""Rows that stay in the database until they are read, so that a large run need not fit in memory."""

import json
import sqlite3
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from traceqa.store.database import Database, placeholders

_ROWS_PER_READ = 200

Record = TypeVar("Record")


class StoredRows(Sequence[Record]):
    """The rows of a table that meet a condition, in the order in which they were added. Each pass reads them anew.

    Outside a transaction, a later pass may find that a row has changed or gone.
    """

    def __init__(
        self, database: Database, table: str, parse: Callable[[sqlite3.Row], Record], condition: str, *values: str
    ) -> None:
        self._database = database
        self._table = table
        self._parse = parse
        # As one text, the ids take a fraction of the memory that a row for each would.
        (rowids,) = database.column(f"SELECT json_group_array(rowid) FROM {table} WHERE {condition}", *values)
        self._rowids = array("q", sorted(json.loads(rowids)))

    def __len__(self) -> int:
        return len(self._rowids)

    def __iter__(self) -> Iterator[Record]:
        for start in range(0, len(self._rowids), _ROWS_PER_READ):
            yield from self._read(self._rowids[start : start + _ROWS_PER_READ])

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        (record,) = self._read([self._rowids[index]])
        return record

    def _read(self, rowids: Sequence[int]) -> Iterator[Record]:
        sql = f"SELECT * FROM {self._table} WHERE rowid IN ({placeholders(len(rowids))}) ORDER BY rowid"
        return map(self._parse, self._database.query(sql, *rowids))
