"""What came of running tasks: cached checks and replays, and the latest check of each task."""

import json
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TypeVar

from pydantic import BaseModel

from traceqa.core.task_check import DatedTaskCheck, TaskCheck
from traceqa.store.database import Database

_Record = TypeVar("_Record", bound=BaseModel)
IMAGE_PREFIX = "image "  # Starts the key of a row that only says when a task's image was last used.


class ReplayCache:
    """Records by a key that covers their kind and everything that decides them. They belong to no run.

    `saved` is the time of a record's last use, which decides when it is pruned.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, key: str, record: BaseModel) -> None:
        row = {"cache_key": key, "saved": time.time(), "record": record.model_dump_json()}
        self._database.upsert("cached_replays", "cache_key", row)

    def find(self, key: str, kind: type[_Record]) -> _Record | None:
        found = self._database.column("SELECT record FROM cached_replays WHERE cache_key = ?", key)
        if not found:
            return None
        self._database.query("UPDATE cached_replays SET saved = ? WHERE cache_key = ?", time.time(), key)
        return kind.model_validate_json(found[0])

    def note_images(self, names: Iterable[str]) -> None:
        for name in names:
            row = {"cache_key": IMAGE_PREFIX + name, "saved": time.time(), "record": "{}"}
            self._database.upsert("cached_replays", "cache_key", row)

    def forget_image(self, name: str) -> None:
        self._database.query("DELETE FROM cached_replays WHERE cache_key = ?", IMAGE_PREFIX + name)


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
