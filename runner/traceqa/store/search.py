"""Filtering, sorting and counting inside SQLite, so that a page of a large run reads only its own rows."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from typing import Literal

from traceqa.core.records import TraceRecord
from traceqa.core.result import JUDGED, UNJUDGED
from traceqa.store.database import Database
from traceqa.store.rows import RUNNABLE, trace_from_row

SortOrder = Literal["findings", "task", "lowest", "highest", "longest"]

# Further conditions are added to this with AND.
_ANALYSED_TRACES = """SELECT trace_id FROM analyses
    WHERE run_id = :run_id AND purpose = 'result' AND :agent IN ('', agent)"""
_ANALYSED_TASKS = """SELECT task_id FROM analyses
    WHERE run_id = :run_id AND purpose = 'result' AND :agent IN ('', agent) AND trace_id IS NULL"""
_FLAGGED_TASKS = "SELECT task_id FROM analyses WHERE run_id = :run_id AND outcome = 'flagged' AND trace_id IS NULL"
_TRACE_TEXT = "trace_id || ' ' || coalesce(task_id, '') || ' ' || coalesce(error, '')"
# Only the values are searched, since every verdict has the same keys.
_ANALYSIS_TEXT = """(SELECT group_concat(atom, ' ')
    FROM json_tree(json_extract(record, '$.outcome', '$.verdict', '$.reason', '$.detail')))"""
_SORT_KEYS: dict[SortOrder, str] = {
    "findings": f"""CASE
        WHEN trace_id IN ({_ANALYSED_TRACES} AND outcome = 'flagged') THEN 0
        WHEN trace_id IN ({_ANALYSED_TRACES} AND outcome = 'error') THEN 2
        WHEN task_id IN ({_FLAGGED_TASKS}) THEN 1
        ELSE 3 END""",
    "task": "0",
    "lowest": "coalesce(reward, 1e99)",
    "highest": "coalesce(-reward, 1e99)",
    "longest": "-steps",
}


@dataclass(frozen=True)
class TraceQuery:
    """Which traces of a run to list, and in what order. An empty value matches every trace."""

    text: str = ""
    outcome: str = ""
    agent: str = ""
    status: str = ""
    sort: SortOrder = "findings"


@dataclass(frozen=True)
class TracePage:
    """Some of the traces that match a query, and how many match in all."""

    traces: list[TraceRecord]
    total: int


class Search:
    """The queries behind the web app's lists."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def traces(self, run_id: str, query: TraceQuery, offset: int, limit: int) -> TracePage:
        matching = f"traces WHERE {' AND '.join(_conditions(query))}"
        values = {"run_id": run_id, "offset": offset, "limit": limit, **asdict(query)}
        rows = self._database.query(
            f"""WITH keyed AS (
                SELECT rowid AS id, coalesce(task_id, '') AS task, {_SORT_KEYS[query.sort]} AS sort_key FROM {matching}
            )
            SELECT id FROM keyed ORDER BY {_order(query.sort)} LIMIT :limit OFFSET :offset""",
            **values,
        )
        page = self._database.query(
            "SELECT traces.* FROM json_each(?) JOIN traces ON traces.rowid = value ORDER BY key",
            json.dumps([row["id"] for row in rows]),
        )
        total = self._database.query(f"SELECT count(*) FROM {matching}", **values)[0][0]
        return TracePage([trace_from_row(row) for row in page], total)

    def progress_by_agent(self, run_id: str) -> dict[str, Counter[str]]:
        """How many of each agent's analyses have each outcome. Those that are not done are counted by their state."""
        rows = self._database.query(
            "SELECT outcome, agent, state, count(*) FROM analyses WHERE run_id = ? GROUP BY outcome, agent, state",
            run_id,
        )
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for outcome, agent, state, number in rows:
            counts[agent][outcome if state == "done" else state] += number
        return counts

    def agents_worth_retrying(self, run_id: str) -> set[str]:
        agents = self._database.column(
            f"""SELECT DISTINCT agent FROM analyses
            WHERE run_id = ? AND outcome IN {UNJUDGED} AND state = 'done' AND {RUNNABLE}""",
            run_id,
        )
        return set(agents)

    def traces_by_run(self) -> dict[str, int]:
        rows = self._database.query("SELECT run_id, count(*) AS number FROM traces GROUP BY run_id")
        return {row["run_id"]: row["number"] for row in rows}

    def flagged_by_run(self) -> dict[str, int]:
        rows = self._database.query(
            "SELECT run_id, count(*) AS number FROM analyses WHERE outcome = 'flagged' GROUP BY run_id"
        )
        return {row["run_id"]: row["number"] for row in rows}


def _order(sort: SortOrder) -> str:
    if sort != "findings":
        return "sort_key, task, id"
    # A task's traces stay together, in the place of the first of them.
    place = "CASE task WHEN '' THEN sort_key ELSE min(sort_key) OVER (PARTITION BY task) END"
    return f"{place}, task, sort_key, id"


def _conditions(query: TraceQuery) -> list[str]:
    conditions = ["run_id = :run_id", ":status IN ('', status)"]
    if query.outcome:
        conditions.append(_has_result("outcome = :outcome"))
    elif query.agent:
        conditions.append(_has_result(f"outcome IN {JUDGED}"))
    if query.text:
        in_trace = f"instr(lower({_TRACE_TEXT}), lower(:text))"
        in_analysis = _has_result(f"instr(lower({_ANALYSIS_TEXT}), lower(:text))")
        conditions.append(f"({in_trace} OR {in_analysis})")
    return conditions


def _has_result(condition: str) -> str:
    """A task's result counts for each of its traces, since the table shows a task only above them."""
    return f"(trace_id IN ({_ANALYSED_TRACES} AND {condition}) OR task_id IN ({_ANALYSED_TASKS} AND {condition}))"
