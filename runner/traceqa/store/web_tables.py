"""What people make in the web app: the columns of a taskset, and their own agents."""

import json
from typing import Any

from traceqa.store.database import Database


class ColumnTable:
    """The columns of each taskset. A column's spec is JSON that names its agent."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def specs(self, run_id: str) -> list[str]:
        return self._database.column("SELECT spec FROM columns WHERE run_id = ? ORDER BY rowid", run_id)

    def save(self, run_id: str, name: str, spec: str) -> None:
        self._database.upsert("columns", "run_id, name", {"run_id": run_id, "name": name, "spec": spec})

    def delete(self, run_id: str, name: str) -> None:
        """Its analyses go too. Their verdicts stay in the cache."""
        with self._database.transaction():
            self._database.query("DELETE FROM columns WHERE run_id = ? AND name = ?", run_id, name)
            self._database.query("DELETE FROM analyses WHERE run_id = ? AND agent = ?", run_id, name)

    def any_uses(self, agent: str) -> bool:
        return bool(self._database.query("SELECT 1 FROM columns WHERE json_extract(spec, '$.agent') = ?", agent))


class AgentTable:
    """The agents that were made on the agents page."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def specs(self) -> dict[str, dict[str, Any]]:
        return {name: json.loads(spec) for name, spec in self._database.query("SELECT name, spec FROM agents")}

    def save(self, name: str, spec: dict[str, Any]) -> None:
        self._database.upsert("agents", "name", {"name": name, "spec": json.dumps(spec)})

    def delete(self, name: str) -> None:
        self._database.query("DELETE FROM agents WHERE name = ?", name)
