"""What every trace goes through once its reader is done."""

import math
from typing import Any

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import is_media, without
from traceqa.core.provenance import model_name
from traceqa.core.text import one_line
from traceqa.core.trace import Trace, opening_request
from traceqa.sources.pairing import pair_results
from traceqa.sources.problems import MAX_NESTING

MAX_STEPS = 200_000
MAX_TEXT = 2 << 30


def finish(trace: Trace) -> Trace:
    if len(trace.steps) > MAX_STEPS:
        raise UnreadableError(f"it has more than the limit of {MAX_STEPS:,} steps")
    plain = _PlainJson()
    trace.raw = plain(trace.raw)
    trace.evaluation = plain(trace.evaluation)
    trace.metadata = without(plain(trace.metadata))
    trace.evaluated_model = model_name(trace.evaluated_model, trace.metadata)
    for step in trace.steps:
        plain.charge(step.text)
        for call in step.calls:
            call.arguments = plain(call.arguments)
    trace.task_id = trace.task_id and one_line(trace.task_id, 300)
    pair_results(trace.steps)
    trace.prompt = trace.prompt or opening_request(trace) or opening_request(trace, "earlier_attempt")
    _note_gaps(trace)
    return trace


class _PlainJson:
    """Data that any JSON reader takes: bounded in depth and size, with no NaN and no encoded media."""

    def __init__(self) -> None:
        self._characters = 0

    def charge(self, text: str) -> None:
        # References let a small file stand for any amount of text.
        self._characters += len(text) + 8
        if self._characters > MAX_TEXT:
            raise UnreadableError(f"it expands to more than the limit of {MAX_TEXT >> 30} GiB of text")

    def __call__(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str):
            if is_media(value):
                return "[base64 left out]"
            self.charge(value)
            return value
        if depth > MAX_NESTING:
            raise RecursionError
        if isinstance(value, dict):
            return {str(key): self(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self(item, depth + 1) for item in value]
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        return str(value)


def _holds_what_the_agent_did(trace: Trace) -> bool:
    steps = (step for step in trace.steps if step.role in ("agent", "tool") and step.taken_by == "agent")
    return any(step.text or step.calls or step.images or step.reasoning for step in steps)


def _says_that_no_agent_ran(trace: Trace) -> bool:
    """That no step of an agent was found is not enough, since the reader may have missed it."""
    if trace.agent_ran:
        return False
    has_earned_a_reward = (trace.reward or 0) > 0
    has_failed_to_start = trace.status in ("error", "cancelled") and not has_earned_a_reward
    return trace.without_agent or has_failed_to_start


def _note_gaps(trace: Trace) -> None:
    if not trace.was_read:
        return
    if not _holds_what_the_agent_did(trace) and not _says_that_no_agent_ran(trace):
        trace.recorded = False
    if not trace.recorded:
        trace.gaps.append("What the agent did was not recorded.")
    elif not trace.prompt:
        trace.gaps.append("The task's prompt was not recorded.")
    trace.gaps = list(dict.fromkeys(trace.gaps))
