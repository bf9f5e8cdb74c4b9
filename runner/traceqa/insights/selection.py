"""Choosing among a stored run's results by where their traces came from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from traceqa.core.errors import SetupError
from traceqa.core.logs import log
from traceqa.core.records import Analysis, StoredRun, TraceRecord
from traceqa.sources.where import Where


def results_where(
    analyses: Iterable[Analysis], traces: Sequence[TraceRecord], conditions: Sequence[str]
) -> Iterator[Analysis]:
    """The results on the traces that match or were not read, and on the tasks of the traces that match."""
    return _results_on(_traces_where(traces, conditions), analyses)


def run_where(run: StoredRun, conditions: Sequence[str]) -> StoredRun:
    """The part of a run that `results_where` chooses."""
    traces = _traces_where(run.traces, conditions)
    return replace(run, traces=traces, analyses=list(_results_on(traces, run.analyses)))


def _traces_where(traces: Sequence[TraceRecord], conditions: Sequence[str]) -> list[TraceRecord]:
    where = Where(conditions)
    matching = [trace for trace in traces if trace.was_read and where.matches(trace)]
    unread = [trace for trace in traces if not trace.was_read]
    if where.has_ruled_out_all:
        why = where.why_none_match(redact=str)  # The store's values are redacted already.
        if not unread:
            raise SetupError(why)
        log.warning(why)
    return [*matching, *unread]


def _results_on(traces: Sequence[TraceRecord], analyses: Iterable[Analysis]) -> Iterator[Analysis]:
    trace_ids = {trace.trace_id for trace in traces}
    task_ids = {trace.task_id for trace in traces if trace.was_read}

    def is_chosen(analysis: Analysis) -> bool:
        if analysis.trace_id is None:
            return analysis.task_id in task_ids
        return analysis.trace_id in trace_ids

    return filter(is_chosen, analyses)
