"""Reading a trace back from its workspace, when its source is no longer at hand."""

from traceqa.core.errors import WorkspaceLost
from traceqa.core.records import TraceRecord
from traceqa.core.trace import Trace
from traceqa.store.store import Store
from traceqa.workspace.files import read_trace


def stored_trace(store: Store, row: TraceRecord) -> Trace:
    """The trace as it was prepared, so without its secrets and without what --data withheld."""
    if not row.workspace:
        return Trace(row.trace_id, row.format, row.task_id, status=row.status, error=row.error, source=row.source)
    trace = read_trace(store.workspace(row.workspace).files)
    trace.id = row.trace_id
    trace.task_id = row.task_id
    trace.source = row.source
    trace.evaluated_model = row.evaluated_model
    if len(trace.steps) < row.steps and not trace.agent_ran:
        trace.recorded = False  # --data withheld its steps, which does not mean that no agent ran.
    return trace


def hold_the_same_trace(store: Store, first: str, second: str) -> bool:
    """Whether two workspaces differ only in how they were prepared, as they do after an upgrade."""
    try:
        return _content(store, first) == _content(store, second)
    except WorkspaceLost:
        return False


def _content(store: Store, workspace: str) -> list[object]:
    trace = read_trace(store.workspace(workspace).files)
    steps = [(step.role, step.text, step.reasoning, step.calls, step.images) for step in trace.steps]
    speakers = [(step.actor, step.branch) for step in trace.steps]
    logs = [trace.environment_logs, trace.worker_logs, trace.file_changes]
    outcome = [trace.status, trace.reward, trace.full_marks, trace.evaluation, trace.error]
    return [trace.task_id, trace.prompt, trace.task_files, steps, speakers, logs, outcome]
