"""What came of running tasks: cached checks and replays, and the latest check of each task."""

import json
import time
from datetime import UTC, datetime
from typing import TypeVar

from pydantic import BaseModel

from traceqa.core.task_check import DatedTaskCheck, TaskCheck
from traceqa.store.database import Database

_Record = TypeVar("_Record", bound=BaseModel)


class ReplayCache:
    """Records by a key that covers their kind and everything that decides them. They belong to no run."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, key: str, record: BaseModel) -> None:
        row = {"cache_key": key, "saved": time.time(), "record": record.model_dump_json()}
        self._database.upsert("cached_replays", "cache_key", row)

    def find(self, key: str, kind: type[_Record]) -> _Record | None:
        found = self._database.column("SELECT record FROM cached_replays WHERE cache_key = ?", key)
        if not found:
            return None
        return kind.model_validate_json(found[0])


class TaskCheckTable:
    """The latest check of each task, by the task's name."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, check: TaskCheck) -> None:
        row = {"task_id": check.task_id, "saved": time.time(), "record": check.model_dump_json()}
        self._database.upsert("task_checks", "task_id", row)

    def latest(self) -> dict[str, DatedTaskCheck]:
        checks = {}
        for row in self._database.query("SELECT * FROM task_checks ORDER BY task_id"):
            checked = datetime.fromtimestamp(row["saved"], UTC)
            checks[row["task_id"]] = DatedTaskCheck(**json.loads(row["record"]), checked=checked)
        return checks
