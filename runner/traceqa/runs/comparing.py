"""Finding the two sides of a comparison, each of which is a stored run or a source."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from traceqa.core.errors import SetupError
from traceqa.core.records import RunInfo, StoredRun, TraceRecord
from traceqa.core.settings import Settings
from traceqa.core.store_location import STORE_MARKER
from traceqa.core.trace import Trace
from traceqa.insights.compare import RunComparison, compare_sides
from traceqa.insights.compare_side import Side
from traceqa.sources.services import is_service
from traceqa.store.store import Store

# The settings that say how a source is read, each with its flag.
_READING_FLAGS = {
    "exclude": "--exclude",
    "input_format": "--input-format",
    "columns": "--column",
    "score": "--score",
    "full_marks": "--full-marks",
}


@dataclass(frozen=True)
class RunInStore:
    """A run's id, and the store that holds it."""

    run_id: str
    store: Path


# A word may mean a run or a source. A sequence is always of sources.
SideReference = str | RunInStore | Sequence[str | Trace]


def compare_references(
    a: SideReference, b: SideReference, settings: Settings, given: Collection[str] = ()
) -> RunComparison:
    """`given` names the settings that the user gave for this comparison."""
    # B is found first, so that the same name on both sides means the last two runs of that name.
    found_b = _resolve(b, settings.store, other_than=None)
    found_a = _resolve(a, settings.store, other_than=found_b.run_id if isinstance(found_b, RunInStore) else None)
    unused = [flag for name, flag in _READING_FLAGS.items() if name in given]
    if unused and isinstance(found_a, RunInStore) and isinstance(found_b, RunInStore):
        raise SetupError(f"{unused[0]} says how to read a source, but A and B are stored runs. Give their sources.")

    notes = []
    for letter, reference, found in (("A", a, found_a), ("B", b, found_b)):
        if isinstance(found, RunInStore):
            if isinstance(reference, str) and os.path.exists(reference):
                notes.append(f"{letter} is the stored run {reference}. For the path of that name, write ./{reference}")
            if unused:
                notes.append(f"{letter} is a stored run, so {', '.join(unused)} did not apply to it.")
    return compare_sides(_side("A", found_a, settings), _side("B", found_b, settings), notes)


def stored_side(letter: str, store: Store, run: RunInfo) -> Side:
    """Only the agents that `run` lists count, since a taskset may have gained a column after it was read."""
    return Side(letter, store.load(run, [agent.name for agent in run.agents]))


def _resolve(reference: SideReference, root: Path, other_than: str | None) -> RunInStore | Sequence[str | Trace]:
    """A run's whole id or name comes first, then a source, and then the start or end of an id."""
    if not isinstance(reference, str):
        return reference
    is_source = is_service(reference) or reference.startswith("cua:") or os.path.exists(os.path.expanduser(reference))
    if not (root.expanduser() / STORE_MARKER).exists():
        if is_source:
            return [reference]
        raise SetupError(f"There is no file or folder {reference!r}, and no store at {root} to hold such a run.")
    with Store(root) as store:
        if _is_whole_name(reference, store):
            return RunInStore(store.run(reference, other_than=other_than).run_id, root)
        if is_source:
            return [reference]
        try:
            return RunInStore(store.run(reference).run_id, root)
        except SetupError as error:
            raise SetupError(f"{error} There is no file or folder of that name either.") from error


def _is_whole_name(word: str, store: Store) -> bool:
    with suppress(SetupError):
        run = store.run(word)
        return word in ("latest", run.run_id, run.name, run.taskset)
    return False


def _side(letter: str, found: RunInStore | Sequence[str | Trace], settings: Settings) -> Side:
    if isinstance(found, RunInStore):
        with Store(found.store) as store:
            return stored_side(letter, store, store.run(found.run_id))
    return Side(letter, _read_sources(found, settings), is_stored=False)


def _read_sources(sources: Sequence[str | Trace], settings: Settings) -> StoredRun:
    """Their traces as a run would record them. Ids are redacted in the same way, so that they pair with a run's."""
    # The readers are slow to import, and two stored runs do not need them.
    from traceqa.sources.scan import Scan, names_of
    from traceqa.workspace.redaction import redact_text, with_redacted_ids

    scan = Scan(sources, settings)
    traces = [_record_of(with_redacted_ids(trace, settings.redact)) for trace in scan]
    names = [redact_text(name, settings.redact) for name in names_of(sources)]
    info = RunInfo(state="finished", sources=names, full_marks=settings.full_marks)
    info.exclude([Path(redact_text(str(path), settings.redact)) for path in scan.excluded])
    info.pass_over([*scan.passed_over])
    return StoredRun(info, analyses=[], traces=traces)


def _record_of(trace: Trace) -> TraceRecord:
    return TraceRecord(**trace.row(), workspace=None, full_marks=trace.full_marks, grading=trace.grading)
