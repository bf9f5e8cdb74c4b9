"""Each agent's versions, and the analyses and labels that a taskset has since replaced.

A column may have another name than its agent. Its history is its agent's, which the tables here call the base agent.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from traceqa.core.history import AgentVersion, ContentLabel, PastResult, Place
from traceqa.core.records import Analysis, LabelRecord, TraceRecord
from traceqa.store import rows
from traceqa.store.database import Database
from traceqa.store.reviews import ContentDigests

# A trace that was stored before digests were kept is known only by its workspace.
BY_WORKSPACE = "workspace "
_TRACE_CONTENT = f"coalesce(traces.content_digest, '{BY_WORKSPACE}' || traces.workspace)"
_RESULT_FIELDS = "json_extract(record, '$.agent_version', '$.model', '$.reason', '$.verdict.confidence')"


class HistoryTables:
    """All that is needed to compare an agent's versions."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Versions

    def save_version(self, agent: str, version: AgentVersion) -> None:
        self._database.query(
            """INSERT INTO agent_versions (agent, version, definition, spec) VALUES (?, ?, ?, ?)
            ON CONFLICT (agent, version) DO UPDATE SET spec = coalesce(excluded.spec, spec)""",
            agent,
            version.version,
            json.dumps(version.definition),
            version.spec and json.dumps(version.spec),
        )

    def versions(self, agent: str) -> list[AgentVersion]:
        sql = "SELECT version, definition, spec FROM agent_versions WHERE agent = ? ORDER BY rowid"
        return [
            AgentVersion(version, json.loads(definition), spec and json.loads(spec))
            for version, definition, spec in self._database.query(sql, agent)
        ]

    def base_agent(self, run_id: str, name: str) -> str:
        """The agent behind a name that a run uses, or used until its column was removed."""
        found = self._database.column(
            "SELECT json_extract(spec, '$.agent') FROM columns WHERE run_id = ? AND name = ?", run_id, name
        ) or self._database.column(
            "SELECT base_agent FROM earlier_analyses WHERE run_id = ? AND agent = ? ORDER BY rowid DESC LIMIT 1",
            run_id,
            name,
        )
        return str(found[0]) if found else name

    def base_agents(self) -> dict[tuple[str, str], str]:
        """The base agent of each run id and name that has results or labels."""
        used = self._database.query(
            """SELECT run_id, agent FROM analyses WHERE purpose = 'result'
            UNION SELECT run_id, agent FROM earlier_analyses UNION SELECT run_id, agent FROM labels"""
        )
        return {(run_id, name): self.base_agent(run_id, name) for run_id, name in used}

    # Keeping what is about to be replaced

    def keep_replaced_by(self, new: Analysis) -> None:
        subject = rows.task_subject(new.task_id) if new.trace_id is None else rows.trace_subject(new.trace_id)
        for row in self._analyses_to_keep("run_id = ? AND subject = ? AND agent = ?", new.run_id, subject, new.agent):
            self._copy_analysis(row, self._content(new.run_id, row["trace_id"], row["task_id"]))

    def keep_column(self, run_id: str, name: str) -> None:
        for row in self._analyses_to_keep("run_id = ? AND agent = ?", run_id, name):
            self._copy_analysis(row, self._content(run_id, row["trace_id"], row["task_id"]))

    def keep_before_change(self, run_id: str, before: TraceRecord | None, after: TraceRecord) -> None:
        """A trace has changed or arrived. What was said of it and of its task stays with what they held before."""
        if before and before.content_digest and before.content_digest == after.content_digest:
            return
        with self._database.transaction():
            for task_id in {after.task_id, before.task_id if before else None}:
                if task_id:
                    self._keep_task(run_id, task_id, before, after)
            if before and before.workspace:
                content = before.content_digest or BY_WORKSPACE + before.workspace
                sql = "SELECT agent FROM labels WHERE run_id = ? AND id = ?"
                for agent in self._database.column(sql, run_id, before.trace_id):
                    self._move_label(run_id, agent, Place(None, before.trace_id, before.task_id), content)
                self._keep_subject(run_id, rows.trace_subject(before.trace_id), content)

    def update(self, row: dict[str, Any]) -> bool:
        """Record how a kept analysis went on. Returns whether it is one that was kept."""
        if not self._database.query("SELECT 1 FROM earlier_analyses WHERE analysis_id = ?", row["analysis_id"]):
            return False
        self._database.query(
            """UPDATE earlier_analyses SET state = :state, outcome = :outcome, saved = :saved, record = :record
            WHERE analysis_id = :analysis_id""",
            **row,
        )
        return True

    def _keep_task(self, run_id: str, task_id: str, before: TraceRecord | None, after: TraceRecord) -> None:
        agents = self._task_agents(run_id, task_id)
        if not agents:
            return
        traces = [trace for trace in self._traces_of_task(run_id, task_id) if trace.trace_id != after.trace_id]
        if before and before.task_id == task_id:
            traces.append(before)
        content = _task_content(task_id, traces)
        if content == self._content(run_id, None, task_id):
            return
        for agent in agents:
            self._move_label(run_id, agent, Place(None, None, task_id), content)
        self._keep_subject(run_id, rows.task_subject(task_id), content)

    def _keep_subject(self, run_id: str, subject: str, content: str) -> None:
        for row in self._analyses_to_keep("run_id = ? AND subject = ?", run_id, subject):
            self._copy_analysis(row, content)

    def _analyses_to_keep(self, condition: str, *values: str) -> list[sqlite3.Row]:
        """One that is queued or running is kept too, as it may still end with a verdict."""
        return self._database.query(
            f"""SELECT analysis_id, run_id, agent, trace_id, task_id FROM analyses WHERE {condition}
            AND purpose = 'result' AND state != 'idle' AND json_extract(record, '$.model') IS NOT NULL""",
            *values,
        )

    def _copy_analysis(self, row: sqlite3.Row, content: str | None) -> None:
        self._database.query(
            """INSERT OR IGNORE INTO earlier_analyses
                (analysis_id, run_id, agent, base_agent, content, trace_id, task_id, state, outcome, saved, record)
            SELECT analysis_id, run_id, agent, ?, ?, trace_id, task_id, state, outcome, saved, record
            FROM analyses WHERE analysis_id = ?""",
            self.base_agent(row["run_id"], row["agent"]),
            content,
            row["analysis_id"],
        )

    def _move_label(self, run_id: str, agent: str, place: Place, content: str) -> None:
        label = "labels WHERE run_id = ? AND agent = ? AND id = ?"
        for target in self._database.column(f"SELECT target FROM {label}", run_id, agent, place.id):
            self._database.query(f"DELETE FROM {label}", run_id, agent, place.id)
            self._database.query(
                "INSERT INTO earlier_labels (base_agent, content, trace_id, task_id, target) VALUES (?, ?, ?, ?, ?)",
                self.base_agent(run_id, agent),
                content,
                place.trace_id,
                place.task_id,
                target,
            )

    # Reading

    def results(self, agent: str, names: Iterable[tuple[str, str]]) -> list[PastResult]:
        """The ended analyses of a base agent, the oldest first. `names` holds each run's id and its name there."""
        found = self._database.query(
            f"""SELECT analysis_id, run_id, earlier_analyses.trace_id, earlier_analyses.task_id, outcome, saved,
                content, {_TRACE_CONTENT} AS content_now, {_RESULT_FIELDS} AS fields
            FROM earlier_analyses LEFT JOIN traces USING (run_id, trace_id) WHERE base_agent = ? AND state = 'done'""",
            agent,
        )
        for run_id, name in names:
            found += self._database.query(
                f"""SELECT analysis_id, run_id, analyses.trace_id, analyses.task_id, outcome, saved,
                    NULL AS content, {_TRACE_CONTENT} AS content_now, {_RESULT_FIELDS} AS fields
                FROM analyses LEFT JOIN traces USING (run_id, trace_id)
                WHERE run_id = ? AND agent = ? AND purpose = 'result' AND state = 'done'
                AND analysis_id NOT IN (SELECT analysis_id FROM earlier_analyses)""",
                run_id,
                name,
            )
        results = []
        for row in sorted(found, key=lambda row: row["saved"]):
            version, model, reason, confidence = json.loads(row["fields"])
            content_now = row["content_now"] if row["trace_id"] else self._content(row["run_id"], None, row["task_id"])
            content = row["content"] or content_now
            if model and content:
                place = Place(row["run_id"] if content == content_now else None, row["trace_id"], row["task_id"])
                results.append(
                    PastResult(row["analysis_id"], version, model, content, place, row["outcome"], reason, confidence)
                )
        return results

    def earlier_labels(self, agent: str) -> list[ContentLabel]:
        sql = "SELECT content, trace_id, task_id, target FROM earlier_labels WHERE base_agent = ? ORDER BY rowid"
        return [
            ContentLabel(content, Place(None, trace_id, task_id), bool(target))
            for content, trace_id, task_id, target in self._database.query(sql, agent)
        ]

    def with_content(self, label: LabelRecord) -> ContentLabel:
        """A label names only an id, which may be that of a trace or of a task."""
        sql = "SELECT task_id FROM traces WHERE run_id = ? AND trace_id = ?"
        task_ids = self._database.column(sql, label.run_id, label.subject_id)
        if task_ids and label.agent not in self._task_agents(label.run_id, label.subject_id):
            place = Place(label.run_id, label.subject_id, task_ids[0])
        else:
            place = Place(label.run_id, None, label.subject_id)
        content = self._content(label.run_id, place.trace_id, place.task_id)
        return ContentLabel(content or f"unread {place}", place, label.should_flag)

    def workspaces_by_content(self, trace_id: str) -> dict[str, str]:
        """A workspace for each content that a trace of this id has in some run."""
        found = self._database.query(
            f"""SELECT {_TRACE_CONTENT} AS content, workspace FROM runs CROSS JOIN traces USING (run_id)
            WHERE trace_id = ? AND workspace IS NOT NULL""",
            trace_id,
        )
        return {row["content"]: row["workspace"] for row in found}

    def analysis(self, analysis_id: str) -> Analysis | None:
        """A current analysis, or one that was kept."""
        records = self._database.column(
            """SELECT record FROM analyses WHERE analysis_id = ?1
            UNION ALL SELECT record FROM earlier_analyses WHERE analysis_id = ?1""",
            analysis_id,
        )
        return Analysis.model_validate_json(records[0]) if records else None

    def _content(self, run_id: str, trace_id: str | None, task_id: str | None) -> str | None:
        """What the trace, or else the task, holds now."""
        if trace_id is None:
            return _task_content(task_id, self._traces_of_task(run_id, task_id))
        sql = f"SELECT {_TRACE_CONTENT} FROM traces WHERE run_id = ? AND trace_id = ?"
        return next(iter(self._database.column(sql, run_id, trace_id)), None)

    def _task_agents(self, run_id: str, task_id: str) -> list[str]:
        sql = "SELECT agent FROM analyses WHERE run_id = ? AND subject = ?"
        return self._database.column(sql, run_id, rows.task_subject(task_id))

    def _traces_of_task(self, run_id: str, task_id: str | None) -> list[TraceRecord]:
        found = self._database.query("SELECT * FROM traces WHERE run_id = ? AND task_id = ?", run_id, task_id)
        return [rows.trace_from_row(row) for row in found]


def _task_content(task_id: str | None, traces: Sequence[TraceRecord]) -> str:
    content = ContentDigests(traces).of(Analysis(run_id="", agent="", task_id=task_id))
    return content or f"task {task_id} of {sorted(trace.workspace or '' for trace in traces)}"
