"""What a table of results may call each trace."""

from collections import Counter, defaultdict
from pathlib import Path

from traceqa.core.jsonutil import Json
from traceqa.core.trace import Trace
from traceqa.sources.results_tables import cells

OWN_ID = "own"

_NamesByKind = dict[str, dict[str, str]]  # By the kind of name, and then by the trace's unique id.
TracesByKind = dict[str, Counter[str]]  # How many traces have each name, by the kind of name.


class TraceNames:
    """The names of a scan's traces. They are kept by kind, since an object for each trace takes far more memory."""

    def __init__(self) -> None:
        self.places: dict[str, Path] = {}
        self.ids: _NamesByKind = defaultdict(dict)
        self.tasks: _NamesByKind = defaultdict(dict)

    def add(self, trace: Trace, own_id: str, place: Path | None) -> None:
        """A reader may make up the id, and keep the one that the harness uses in the metadata."""
        if place:
            self.places[trace.id] = place
        metadata = cells.with_plain_columns(trace.metadata)
        ids = {OWN_ID: own_id, "unique": trace.id}
        if trace.log_entry and trace.log_entry.sample:
            ids["sample"] = trace.log_entry.sample.rpartition("/")[0]
        _add_names(self.ids, trace.id, ids | {key: metadata.get(key) for key in cells.ID_KEYS})
        tasks = {"own task": trace.task_id} | {key: metadata.get(key) for key in cells.TASK_KEYS}
        _add_names(self.tasks, trace.id, tasks)


def _add_names(by_kind: _NamesByKind, trace_id: str, names: Json) -> None:
    for kind, value in names.items():
        name = cells.plain_name(value) if isinstance(value, str | int | float) else None
        if name:
            by_kind[kind][trace_id] = name


def counted(by_kind: _NamesByKind) -> TracesByKind:
    return {kind: Counter(names.values()) for kind, names in by_kind.items()}
