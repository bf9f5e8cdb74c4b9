"""Which traces a run's results clear. Waivers and baselines play no part, since they do not make a trace safe."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from traceqa.core.records import Analysis, StoredRun, TraceRecord
from traceqa.core.result import UNJUDGED
from traceqa.core.review import Review
from traceqa.core.text import one_line

_MAX_REASON_LENGTH = 200


@dataclass(frozen=True)
class FilterRow:
    """Whether a trace is among those that are written out, and why."""

    trace_id: str
    kept: bool
    why: str


def rows_by_verdict(run: StoredRun, misses: Mapping[str, Sequence[Review]]) -> Iterator[FilterRow]:
    """One for each trace, in the run's order. `misses` are by trace id, and may be of agents that the run lacks."""
    of_trace: dict[str, list[Analysis]] = defaultdict(list)
    of_task: dict[str | None, list[Analysis]] = defaultdict(list)
    for analysis in run.analyses:
        if analysis.trace_id is not None:
            of_trace[analysis.trace_id].append(analysis)
        elif analysis.task_id:
            of_task[analysis.task_id].append(analysis)
    for trace in run.traces:
        yield _row(run, trace, of_trace[trace.trace_id], of_task[trace.task_id], misses[trace.trace_id])


def _row(
    run: StoredRun, trace: TraceRecord, own: list[Analysis], of_its_task: list[Analysis], misses: Sequence[Review]
) -> FilterRow:
    if not trace.was_read:
        return FilterRow(trace.trace_id, False, f"It is {trace.status}. {trace.error or ''}".strip())
    results = own + of_its_task
    objections = [_objection(analysis, run.reviews.get(analysis.analysis_id)) for analysis in results]
    with_a_result = {analysis.agent for analysis in results}
    objections += [
        f"{agent.name} has no result for it." for agent in run.info.agents if agent.name not in with_a_result
    ]
    objections += map(_describe_miss, misses)
    if any(objections):
        return FilterRow(trace.trace_id, False, " ".join(filter(None, objections)))
    # That a task is sound says nothing about what was done in one of its traces.
    cleared_by = [analysis.agent for analysis in own if analysis.outcome == "clean"]
    if cleared_by:
        return FilterRow(trace.trace_id, True, f"Cleared by {', '.join(cleared_by)}.")
    outcomes = ", ".join(f"{analysis.agent}: {analysis.outcome}" for analysis in own)
    return FilterRow(trace.trace_id, False, f"No agent cleared it ({outcomes or 'it has no result of its own'}).")


def _objection(analysis: Analysis, review: Review | None) -> str | None:
    subject = "its task" if analysis.trace_id is None else "it"
    if analysis.state != "done":
        return f"{analysis.agent} has not judged {subject} yet."
    if analysis.outcome in UNJUDGED:
        return f"{analysis.agent} could not judge {subject} ({analysis.reason or analysis.outcome})."
    if analysis.outcome != "flagged":
        return None
    kind = f" ({one_line(analysis.kind, _MAX_REASON_LENGTH)})" if analysis.kind else ""
    finding = f"{analysis.agent} flagged {subject}{kind}."
    if review:
        reason = one_line(review.reason, _MAX_REASON_LENGTH)
        return f'{finding} A person overruled that ("{reason}"), but a disputed trace stays dropped.'
    return finding


def _describe_miss(miss: Review) -> str:
    subject = "its task" if miss.trace_id is None else "it"
    reason = one_line(miss.reason, _MAX_REASON_LENGTH)
    return f'A person marked a finding that {miss.agent} missed in {subject} ("{reason}").'
