"""Turning records into the rows of the database, and back. Paths are stored relative, so a store can be moved."""

import json
import sqlite3
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from traceqa.core.records import Analysis, TraceRecord
from traceqa.core.result import UNJUDGED
from traceqa.core.trace import Grading, Trace

# `Analysis.is_runnable`, as a condition on a row.
RUNNABLE = f"""(state = 'idle' OR (state = 'done' AND outcome IN {UNJUDGED}
    AND reuse_key IS NULL AND json_extract(record, '$.model') IS NOT NULL))"""

# A result's record, cut down to what the score and the reviews need of it. They read a finding's verdict or claim.
OUTCOME_RECORD = """CASE WHEN outcome IN ('flagged', 'inconclusive') THEN record ELSE json_object(
    'analysis_id', analysis_id, 'run_id', run_id, 'agent', agent, 'trace_id', trace_id, 'task_id', task_id,
    'outcome', outcome, 'reason', json_extract(record, '$.reason'), 'reward', json_extract(record, '$.reward'),
    'query', json_extract(record, '$.query'), 'agent_version', json_extract(record, '$.agent_version')) END"""


def trace_subject(trace_id: str) -> str:
    return f"trace {trace_id}"


def task_subject(task_id: str | None) -> str:
    return f"task {task_id or ''}"


def trace_to_row(
    run_id: str, trace: Trace, workspace: str | None, metadata: dict[str, Any], content_digest: str | None
) -> dict[str, Any]:
    return {
        **trace.row(),
        "run_id": run_id,
        "workspace": workspace,
        "full_marks": trace.full_marks,
        "grading": json.dumps(asdict(trace.grading)),
        "metadata": json.dumps(metadata),
        "content_digest": content_digest,
    }


def trace_from_row(row: sqlite3.Row) -> TraceRecord:
    return TraceRecord(
        trace_id=row["trace_id"],
        task_id=row["task_id"],
        format=row["format"],
        status=row["status"],
        reward=row["reward"],
        steps=row["steps"],
        tool_calls=row["tool_calls"],
        screenshots=row["screenshots"],
        error=row["error"],
        workspace=row["workspace"],
        full_marks=row["full_marks"],
        grading=Grading(**json.loads(row["grading"])) if row["grading"] else None,
        source=row["source"],
        evaluated_model=row["evaluated_model"],
        metadata=json.loads(row["metadata"]),
        content_digest=row["content_digest"],
    )


def analysis_to_row(analysis: Analysis, reuse_key: str | None, root: Path) -> dict[str, Any]:
    transcript = None
    if analysis.analysis_trace:
        transcript = analysis.analysis_trace.relative_to(root).as_posix()
    return {
        "analysis_id": analysis.analysis_id,
        "run_id": analysis.run_id,
        "agent": analysis.agent,
        "purpose": analysis.purpose,
        "subject": task_subject(analysis.task_id) if analysis.trace_id is None else trace_subject(analysis.trace_id),
        "trace_id": analysis.trace_id,
        "task_id": analysis.task_id,
        "state": analysis.state,
        "outcome": analysis.outcome,
        "cost_usd": analysis.cost_usd,
        "workspace": analysis.workspace,
        "transcript": transcript,
        "reuse_key": reuse_key,
        "saved": time.time(),
        "record": analysis.model_dump_json(exclude={"analysis_trace"}),
    }


def analysis_from_row(row: sqlite3.Row, root: Path) -> Analysis:
    analysis = Analysis.model_validate_json(row["record"])
    analysis.purpose = row["purpose"]
    analysis.state = row["state"]
    analysis.workspace = row["workspace"]
    analysis.reuse_key = row["reuse_key"]
    if row["transcript"]:
        analysis.analysis_trace = root / row["transcript"]
    return analysis
