"""Reading a run's sources, one trace at a time."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from traceqa.core.errors import SetupError
from traceqa.core.logs import log
from traceqa.core.settings import Settings
from traceqa.core.text import count, digest, one_line
from traceqa.core.trace import Trace
from traceqa.sources import tasks
from traceqa.sources.local import PathSource, PythonSource, locate
from traceqa.sources.readers import hud
from traceqa.sources.repeats import RepeatedSamples
from traceqa.sources.results_tables.absent_trials import absent_trials
from traceqa.sources.results_tables.trace_names import TraceNames
from traceqa.sources.services import is_service, open_service
from traceqa.sources.source import Found, Source
from traceqa.sources.trace_filter import TraceFilter
from traceqa.sources.walk import Walk
from traceqa.sources.where import Where

_FETCHES_AT_ONCE = 4
_ONLY_LISTED = "a table of results"  # The origin of a trial that has no trace.


def names_of(references: Sequence[str | Trace]) -> list[str]:
    """The sources as a run records them."""
    names = [reference for reference in references if isinstance(reference, str)]
    from_python = len(references) - len(names)
    if from_python:
        names.append(f"{count(from_python, 'trace')} from Python")
    return names


@dataclass(frozen=True)
class Candidate:
    """A trace that was found, and has yet to be chosen and fetched. It is plain data, since a shuffle pickles it."""

    trace: Trace  # With an id that is unique within the scan.
    path: Path | None
    source_index: int
    own_id: str  # The id by which its source knows it.
    meets_where: bool = True  # False if --where rules it out.


@dataclass(frozen=True, slots=True)
class _Origin:
    """What tells a trace from all others, from one pass over the sources to the next."""

    place: Path | str | None  # Its file or folder, or its service.
    own_id: str
    repeat: int  # How many traces there had the same id before it.


class Scan:
    """Iterate to get the chosen traces, each with an id that is unique within the scan."""

    def __init__(
        self,
        references: Sequence[str | Trace],
        settings: Settings,
        trace_filter: TraceFilter | None = None,
        redact: Callable[[str], str] = str,
    ) -> None:
        """`redact` is for the values of traces that a message quotes."""
        self.references = references
        self.settings = settings
        self.trace_filter = trace_filter or TraceFilter()
        self._where = Where(self.trace_filter.where)
        self._redact = redact
        self._fetched_matches: dict[str, bool] = {}  # By the fingerprint of a trace as its service lists it.
        self._fetched_rewards: dict[str, float | None] = {}  # Likewise.
        self._walk = Walk(settings)
        self.passed_over = self._walk.passed_over
        self.excluded = self._walk.excluded
        self.parts = self._walk.parts
        self._sources: dict[int, Source] = {}
        self._ids: dict[_Origin, str] = {}
        self._id_uses: Counter[str] = Counter()
        self._names = TraceNames()
        self.repeated_samples = RepeatedSamples()

    def __iter__(self) -> Generator[Trace, None, None]:
        is_empty = True
        try:
            candidates = (candidate for candidate in self.find() if candidate.meets_where)
            chosen = self.trace_filter.apply(candidates, lambda candidate: candidate.trace)
            for trace in self.fetch(chosen):
                is_empty = False
                yield trace
        finally:
            self.close()
        if is_empty:
            raise SetupError(self._why_empty())
        if self._where.has_ruled_out_all:  # Only the rows of inputs that could not be read were given.
            log.warning(self._where.why_none_match(self._redact))

    def close(self) -> None:
        while self._sources:
            _, source = self._sources.popitem()
            source.close()

    def find(self, is_due: Callable[[Path], bool] = lambda _: True) -> Iterator[Candidate]:
        """One pass over the sources. With `is_due`, a watch leaves out the files that have not changed."""
        return self.repeated_samples.resolve(self._find_all(is_due))

    def _find_all(self, is_due: Callable[[Path], bool]) -> Iterator[Candidate]:
        # A mistyped source is reported before any money is spent on the others.
        for index, reference in enumerate(self.references):
            if index not in self._sources or not is_service(reference):
                self._sources[index] = self._open(reference)
        if self.settings.tasks and not self.settings.tasks.is_dir():
            raise SetupError(f"There is no folder of tasks at {self.settings.tasks}. Check --tasks.")
        self._walk.begin(is_due)
        repeats: Counter[tuple[Path | str | None, str]] = Counter()
        for index, source in list(self._sources.items()):
            for found in source.find():
                place = source.service or found.path
                origin = _Origin(place, found.trace.id, repeats[place, found.trace.id])
                repeats[place, found.trace.id] += 1
                if source.service and origin.repeat:
                    continue  # A job and its taskset list the same traces.
                if source.service == hud.NAME and self.settings.score and self.trace_filter.reward:
                    self._fetch_reward(found, source)
                meets_where = self._meets_where(found, source)
                if found.trace.was_read:
                    self._take_over_listed_id(origin)
                found.trace.id = self._unique_id(origin)
                self._names.add(found.trace, origin.own_id, found.path)
                yield Candidate(found.trace, found.path, index, origin.own_id, meets_where)
        yield from self._absent_trials()

    def _absent_trials(self) -> Iterator[Candidate]:
        """They come last, since the trace of a listed trial may be in any of the sources. They have no place."""
        if not self._walk.trial_lists:
            return
        index = next(index for index, source in self._sources.items() if not source.service)
        repeats: Counter[str] = Counter()
        for trace in absent_trials(self._walk.trial_lists, self._names):
            self.passed_over.pop(Path(trace.source or ""), None)
            origin = _Origin(_ONLY_LISTED, trace.id, repeats[trace.id])
            repeats[trace.id] += 1
            trace.id = self._unique_id(origin)
            yield Candidate(trace, None, index, origin.own_id)

    def _fetch_reward(self, found: Found, source: Source) -> None:
        """HUD's lists have no subscores, and the filter must not test the main reward in place of the chosen one."""
        if not replace(self.trace_filter, reward=()).admits(found.trace):
            return
        listed = found.trace.fingerprint()
        if listed not in self._fetched_rewards:
            whole = source.fetch(Found(replace(found.trace), found.path))
            if not whole.was_read:  # It might have matched, so it must not be ruled out.
                found.trace.status = whole.status
                found.trace.error = whole.error
                return
            self._fetched_rewards[listed] = whole.reward
        found.trace.reward = self._fetched_rewards[listed]

    def _meets_where(self, found: Found, source: Source) -> bool:
        """A trace that was not read might have matched, so it is never ruled out."""
        if not self._where or not found.trace.was_read:
            return True
        if not source.service:
            return self._where.matches(found.trace)
        if not self.trace_filter.admits(found.trace):
            return True  # The other filters rule it out, so it is not worth fetching.
        # A service's list lacks the metadata. The answer is kept, so that a watch does not fetch it on every pass.
        listed = found.trace.fingerprint()
        if listed not in self._fetched_matches:
            whole = source.fetch(Found(replace(found.trace), found.path))
            if not whole.was_read:
                return True
            self._fetched_matches[listed] = self._where.matches(whole)
        return self._fetched_matches[listed]

    def _open(self, reference: str | Trace) -> Source:
        if isinstance(reference, Trace):
            return PythonSource(reference)
        if is_service(reference):
            return open_service(reference, self.settings)
        return PathSource(locate(reference), self._walk)

    def fetch(self, candidates: Iterable[Candidate]) -> Iterator[Trace]:
        """The whole traces in their order. A service's are fetched a few ahead."""
        pending: deque[Future[Trace]] = deque()
        pool = ThreadPoolExecutor(_FETCHES_AT_ONCE)
        try:
            for candidate in candidates:
                if self._sources[candidate.source_index].service:
                    pending.append(pool.submit(self._fetch_one, candidate))
                    if len(pending) > _FETCHES_AT_ONCE:
                        yield pending.popleft().result()
                else:
                    while pending:
                        yield pending.popleft().result()
                    yield self._fetch_one(candidate)
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _fetch_one(self, candidate: Candidate) -> Trace:
        found = Found(replace(candidate.trace, id=candidate.own_id), candidate.path)
        trace = self._sources[candidate.source_index].fetch(found)
        trace.id = candidate.trace.id
        if self.settings.full_marks != 1:  # A trace from Python may have its own.
            trace.full_marks = self.settings.full_marks
        if self.settings.tasks and trace.was_read:
            tasks.attach(trace, self.settings.tasks)
        return trace

    def _take_over_listed_id(self, origin: _Origin) -> None:
        """In a watch, a table may list a trial before its trace comes. Labels and waivers need it to keep its id."""
        listed = _Origin(_ONLY_LISTED, origin.own_id, 0)
        if origin not in self._ids and listed in self._ids:
            self._ids[origin] = self._ids.pop(listed)

    def _unique_id(self, origin: _Origin) -> str:
        """The first holder of an id keeps it. Ids are remembered, since a watch finds the same traces again."""
        if origin not in self._ids:
            wanted = one_line(origin.own_id, 300) or digest(origin.own_id)[:8]
            unique = wanted
            while self._id_uses[unique]:
                self._id_uses[wanted] += 1
                unique = f"{wanted}~{self._id_uses[wanted]}"
            self._id_uses[unique] += 1
            self._ids[origin] = unique
        return self._ids[origin]

    def _why_empty(self) -> str:
        if self._where.has_ruled_out_all:
            return self._where.why_none_match(self._redact)
        if self._ids:
            found = count(len(self._ids), "trace")
            return f"None of the {found} found matches the filters. See them with `traceqa ls`."
        message = f"No traces found in {', '.join(names_of(self.references)) or 'an empty list'}"
        if self.passed_over:
            message += f", only {count(len(self.passed_over), 'other file')}"
        if self.excluded:
            message += f", and --exclude left out {count(len(self.excluded), 'path')}"
        return f"{message}. `traceqa ls --help` lists the formats."
