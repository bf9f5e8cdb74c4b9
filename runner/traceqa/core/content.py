"""Digests of what a trace or a task holds, by which a review recognises it in another run."""

import json
from collections.abc import Iterable
from typing import Any

from traceqa.core.text import digest
from traceqa.core.trace import Step, Trace


def content_digest(trace: Trace) -> str | None:
    """A hash of what the trace says, before any redaction. Its id and path are left out. None if it was not read.

    Files of reviews hold these digests, so a change to what goes in makes every review lapse.
    """
    if not trace.was_read:
        return None
    reward = None if trace.reward is None else float(trace.reward)
    facts: list[Any] = [trace.task_id, trace.status, trace.error, trace.metadata]
    facts += [reward, trace.grading.candidates, trace.evaluation]
    facts.append([_without_texts(step) for step in trace.steps])
    # Long texts are hashed as they are, which is several times faster than encoding them as JSON first.
    parts: list[str | bytes] = [trace.prompt, trace.file_changes, trace.environment_logs, trace.worker_logs]
    for step in trace.steps:
        parts += [step.text, step.reasoning, *step.images]
    for name in sorted(trace.task_files):
        parts += [name, trace.task_files[name]]
    return digest(json.dumps(facts, default=repr), *parts)


def task_digest(task_id: str, trace_digests: Iterable[str]) -> str:
    """A finding on a task is about all of its traces, so a change to any of them changes this."""
    return digest("task", task_id, *sorted(trace_digests))


def _without_texts(step: Step) -> list[Any]:
    calls = [[call.name, call.arguments] for call in step.calls]
    return [step.role, step.actor, step.branch, step.subagent, step.name, step.is_error, len(step.images), calls]
