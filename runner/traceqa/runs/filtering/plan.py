"""What a filter keeps: the traces that were cleared, less those that cannot be copied without a part of another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from traceqa.core.errors import SetupError
from traceqa.core.location import Location
from traceqa.core.records import RunInfo, TraceRecord
from traceqa.core.text import count, visible
from traceqa.models.properties import properties_of
from traceqa.runs.filtering.verdicts import FilterRow, rows_by_verdict
from traceqa.runs.filtering.versions import changed_files
from traceqa.sources.services import is_service
from traceqa.store.store import Store

NOT_REDACTED = "The output is not redacted: it has any secrets that the traces have."
_RUN_AGAIN = "Run `traceqa run` on the sources again, which reuses the verdicts that still hold, and filter that run."

# The absolute path of a file, and then its member's name in each layer of an archive.
_FileKey = tuple[str, ...]


@dataclass(frozen=True)
class KeptTrace:
    """A trace to write out."""

    format: str
    location: Location


@dataclass(frozen=True)
class FilterPlan:
    """A run's rows, and what to write for those that are kept."""

    run: RunInfo
    rows: list[FilterRow]
    kept: list[KeptTrace]
    unwritable: list[FilterRow]  # The rows of traces that were cleared, but cannot be written.
    locations: list[Location] | None  # Of all its traces. None if the run is too old to have recorded them.

    @property
    def why_incomplete(self) -> str | None:
        """Why the output may lack traces that deserve to be kept."""
        reasons = []
        if self.unwritable:
            reasons.append(f"{count(len(self.unwritable), 'cleared trace')} cannot be written, as the rows explain.")
        if self.run.why_unfinished:
            reasons.append(f"Run {self.run.run_id} is not whole, so traces may have no row. {self.run.why_unfinished}")
        return " ".join(reasons) or None

    @property
    def why_nothing_is_cleared(self) -> str | None:
        if self.run.agents and not any(properties_of(agent.model).can_clear for agent in self.run.agents):
            return "The rules can flag a trace but never clear one. Run again with a model."
        return None

    def check_sources(self) -> None:
        """Raises unless the sources are known to be what was judged."""
        if self.locations is None:
            raise SetupError(
                f"Run {self.run.run_id} was made by an earlier traceqa, which kept no digests of its sources, "
                f"so there is no telling whether they have changed. {_RUN_AGAIN}"
            )
        changed = changed_files(self.locations)
        if changed:
            others = f", as have {count(len(changed) - 1, 'other file')}" if changed[1:] else ""
            advice = "Restore it, or start `traceqa serve` again." if self.run.taskset else _RUN_AGAIN
            raise SetupError(f"{visible(changed[0])} has changed or gone since the run read it{others}. {advice}")


def plan_filter(store: Store, run: RunInfo) -> FilterPlan:
    # The locations are read first, so that those of a run that is still going are never newer than its verdicts.
    locations = store.locations(run.run_id)
    stored = store.load(run)
    rows = list(rows_by_verdict(stored, store.reviews.misses_by_trace(stored.traces)))
    if locations is None:
        return FilterPlan(run, rows, [], [], None)
    cleared = {row.trace_id for row in rows if row.kept}
    separation = _Separation(locations, cleared)
    plan = FilterPlan(run, [], [], [], list(locations.values()))
    for trace, row in zip(stored.traces, rows, strict=True):
        location = locations.get(trace.trace_id)
        if row.kept:
            obstacle = separation.obstacle(location) if location else _why_no_location(trace)
            if obstacle:
                row = FilterRow(row.trace_id, False, f"It was cleared, but cannot be written: {obstacle}.")
                plan.unwritable.append(row)
            elif location:
                plan.kept.append(KeptTrace(trace.format, location))
        plan.rows.append(row)
    return plan


def is_whole(locations: Iterable[Location]) -> bool:
    """Whether these are all the traces of their file. Those that a run left out have no row, but were numbered."""
    ordered = sorted(locations, key=lambda location: location.number)
    last = ordered[-1]
    is_one_reading = len({location.files.get(location.name) for location in ordered}) == 1
    return is_one_reading and last.is_last and [location.number for location in ordered] == [*range(last.number + 1)]


class _Separation:
    """Finds the cleared traces that share bytes with a trace that was not cleared."""

    def __init__(self, locations: dict[str, Location], cleared: set[str]) -> None:
        self._dropped_files: dict[_FileKey, str] = {}
        by_file: dict[_FileKey, list[Location]] = defaultdict(list)
        for trace_id, location in locations.items():
            if trace_id in cleared:
                by_file[_key(location)].append(_innermost(location))
            else:
                self._dropped_files[_key(location)] = trace_id
        for location in locations.values():
            if self._dropped_part(location):
                by_file.pop(_key(location), None)
        self._whole_files = {key for key, cleared_there in by_file.items() if is_whole(cleared_there)}

    def obstacle(self, location: Location) -> str | None:
        dropped = self._dropped_part(location)
        if dropped:
            return f"one of its files is also {dropped}, which is dropped"
        if not _innermost(location).pieces and _key(location) not in self._whole_files:
            return "its format cannot be split from the other traces in its file, so save each trace by itself"
        return None

    def _dropped_part(self, location: Location) -> str | None:
        return next(filter(None, map(self._dropped_files.get, _keys_of_parts(location))), None)


def _innermost(location: Location) -> Location:
    return _innermost(location.inner) if location.inner else location


def _key(location: Location) -> _FileKey:
    return (location.path, *(_key(location.inner) if location.inner else ()))


def _keys_of_parts(location: Location) -> Iterator[_FileKey]:
    inner = _innermost(location)
    archives = _key(location)[:-1]
    for name in inner.files:
        if name != inner.name:
            yield (*archives, inner.path_of(name))


def _why_no_location(trace: TraceRecord) -> str:
    if trace.source and is_service(trace.source):
        return "it came from a service, so export the traces to files and run those"
    return "the run recorded no file for it, since it came from Python or its path holds a secret"
