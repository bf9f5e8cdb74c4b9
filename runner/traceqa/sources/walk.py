"""Finding the traces under a path. Each file is read, gets an error row, or is listed as passed over or excluded."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from traceqa.core.errors import UnreadableError
from traceqa.core.settings import Settings
from traceqa.core.store_location import STORE_MARKER
from traceqa.core.trace import Trace
from traceqa.sources import archives, indexes, parquet, triage
from traceqa.sources.columns import check_named_columns, is_from_a_table
from traceqa.sources.documents import Documents, TraceRead, readings_of, unknown_format
from traceqa.sources.file import File
from traceqa.sources.finish import finish
from traceqa.sources.locating import Locator, marking_the_last
from traceqa.sources.logs import add_log
from traceqa.sources.problems import READ_ERRORS, cause, read_or_error_row, unreadable
from traceqa.sources.reader import Reader
from traceqa.sources.readers import atif, cua
from traceqa.sources.registry import readers_for
from traceqa.sources.results_tables.trial_lists import TrialList, trials_listed_in
from traceqa.sources.source import Found

_STORE_PARTS = re.compile(r"workspaces|analyses|traceqa\.(sqlite.*|lock|setup)|.*\.live|\.gitignore")
_ADVICE = "If it holds no trace, leave it out with --exclude."


@dataclass
class _TrialFiles:
    """What is in a folder that is one trace."""

    evidence: list[Path] = field(default_factory=list)
    logs: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)


class Walk:
    """Passes over files and folders. What became of the files that are not traces is kept from pass to pass."""

    def __init__(self, settings: Settings, allowance: archives.Allowance | None = None) -> None:
        """A walk within an archive has the allowance of the outermost one."""
        self._allowance = allowance
        self._settings = settings
        self.passed_over: dict[Path, None] = {}
        self.excluded: dict[Path, None] = {}
        self.parts: dict[Path, set[Path]] = {}  # The other files that each file's traces took in.
        self.trial_lists: dict[Path, list[TrialList]] = {}  # Of the files passed over, those that list trials.
        self._readers: Sequence[Reader] = ()
        self._is_due: Callable[[Path], bool] = lambda _: True
        self._seen: set[Path] = set()

    def begin(self, is_due: Callable[[Path], bool] = lambda _: True) -> None:
        """Start a pass. With `is_due`, a watch puts off what is unchanged, or is still being written."""
        self._readers = readers_for(self._settings.input_format)
        self._is_due = is_due
        self._seen = {part for parts in self.parts.values() for part in parts}

    def traces(self, path: Path, root: Path | None = None) -> Iterator[Found]:
        """`root` is the folder that the user named, if `path` lies within one."""
        if self._is_excluded(path):
            return
        source = File(path, self._settings.score, columns=self._settings.columns)
        try:
            if not self._may_open(path, root):
                return
            if source.is_dir:
                yield from self._folder(source, root or source.folder)
            elif self._is_due(path):
                yield from self._file(source, Locator(source, root), is_named=root is None)
        except READ_ERRORS as error:
            if self._allowance and isinstance(error, archives.OverLimit):
                raise
            yield _error_row(path.name, path, cause(error), path)

    def _is_excluded(self, path: Path) -> bool:
        if not self._settings.exclude:
            return False
        # A glob may match the path as it is shown, or any tail of it, such as the file's name.
        names = {str(path.absolute()), *(Path(*path.parts[start:]).as_posix() for start in range(len(path.parts)))}
        globs = [glob.removeprefix("./").removeprefix("**/").rstrip("/") for glob in self._settings.exclude]
        if any(name == glob or fnmatchcase(name, glob) for name in names for glob in globs):
            self.excluded[path] = None
            return True
        return False

    def _may_open(self, path: Path, root: Path | None) -> bool:
        real = Path(os.path.realpath(path))
        if real in self._seen:
            return False
        is_outside = root is not None and not real.is_relative_to(root)
        is_special = real.exists() and not (real.is_file() or real.is_dir())
        is_plainly_none = triage.is_code_or_documentation(path) if is_outside else is_special
        if root and is_plainly_none and not real.is_dir() and not triage.is_named_as_a_trace(path):
            self.passed_over[path] = None
            return False
        if not real.exists():
            raise UnreadableError("it is a link to something that is not there, such as a folder that is not mounted")
        if is_outside:
            raise UnreadableError("it is a link that leads out of the folder, so name its target as a source")
        if is_special:
            raise UnreadableError("it is not a regular file, so save it as one first")
        self._seen.add(real)
        return True

    def _folder(self, folder: File, root: Path) -> Iterator[Found]:
        reader = _first_to_recognise(self._readers, "folder", folder)
        if reader:
            yield from self._trial(reader, folder, root)
        elif _is_installed_software(folder.path) and folder.folder != root:
            self.passed_over[folder.path] = None
        else:
            for child in _in_reading_order(_children(folder.path)):
                yield from self.traces(child, root)
            yield from _missing_trials(folder)
            for index in folder.used:
                self.passed_over.pop(folder.path / index.name, None)
                self.trial_lists.pop(folder.path / index.name, None)

    def _trial(self, reader: Reader, folder: File, root: Path) -> Iterator[Found]:
        """A folder that is one trace. Whatever in it is neither the trace's evidence nor its log is walked as usual."""
        files = _TrialFiles()
        self._sort_trial_files(reader, folder, folder.path, files)
        if self._is_due(folder.path):
            locator = Locator(folder, root, self._own_names(folder, files, root))
            try:
                traces = list(reader.read(folder))
            except READ_ERRORS as error:
                traces = [unreadable(folder.path.name, reader.name, folder.path, cause(error))]
            readings = [TraceRead(trace, frozenset(folder.used), frozenset(folder.pictures)) for trace in traces]
            yield from self._finished(readings, folder, locator, files.logs)
        for path in _in_reading_order(files.others):
            yield from self.traces(path, root)
        if reader is cua.READER:  # One stray part is enough to make a run's folder look like a trace.
            yield from _missing_trials(folder)

    def _own_names(self, trial: File, files: _TrialFiles, root: Path) -> Iterator[str]:
        """The files that a copy of the trial has. Beside another trace, any of the other files might be that one's."""
        paths = list(files.logs)
        for path in files.evidence:
            is_a_folder = path.is_dir() and not path.is_symlink()
            paths += sorted(path.rglob("*")) if is_a_folder else [path]
        probe = Walk(self._settings)
        probe._readers = self._readers
        if not any(path.is_file() and triage.is_packed_data(path) for path in files.others):
            found = (row for path in files.others for row in probe.traces(path, root))
            if next(found, None) is None:
                paths += probe.passed_over
        for path in paths:
            name = path.relative_to(trial.path).as_posix()
            is_readable = trial.inside(name) if path.is_symlink() else path.is_file()
            if is_readable and not probe._is_excluded(path):
                yield name

    def _sort_trial_files(self, reader: Reader, trial: File, path: Path, files: _TrialFiles) -> None:
        for child in _children(path):
            name = child.relative_to(trial.path).as_posix()
            if re.fullmatch(reader.evidence, name):
                files.evidence.append(child)
                continue
            is_log = re.fullmatch(reader.logs, name) is not None
            if child.is_dir() and not child.is_symlink():
                if _is_installed_software(child):
                    continue
                # The folders that hold the trial's own parts look like traces too, and must not be read again.
                is_another_trial = "/" not in name and not is_log and not re.fullmatch(reader.evidence, f"{name}/")
                if is_another_trial and _first_to_recognise(self._readers, "folder", File(child)):
                    files.others.append(child)
                else:
                    self._sort_trial_files(reader, trial, child, files)
            elif is_log and trial.inside(name):
                files.logs.append(child)
            elif not (is_log and child.is_symlink()):  # A link among the logs points into the agent's container.
                files.others.append(child)

    def _file(self, file: File, locator: Locator, is_named: bool) -> Iterator[Found]:
        reader = _first_to_recognise(self._readers, "file", file)
        if reader:
            rows = self._finished(readings_of(reader, file), file, locator)
        elif triage.is_packed_data(file.path):
            rows = self._archive(file.path, locator, is_named)
        elif parquet.is_parquet(file.path):
            rows = self._finished(self._table(file, is_named), file, locator)
        else:
            rows = self._finished(self._documents(file, is_named), file, locator)
        self.trial_lists.pop(file.path, None)
        has_rows = False
        for found in rows:
            has_rows = True
            yield found
        if has_rows:
            self.passed_over.pop(file.path, None)
        elif is_named:
            raise UnreadableError(unknown_format(readers_for(None)))
        else:
            if trials := trials_listed_in(file):
                self.trial_lists[file.path] = trials
            self.passed_over[file.path] = None

    def _archive(self, path: Path, locator: Locator, is_named: bool) -> Iterator[Found]:
        """The traces in the folder or file that it holds. Their paths are told as if the archive were that folder."""
        allowance = self._allowance or archives.Allowance.for_file(path)
        with archives.unpacked(path, allowance) as content:
            inner = Walk(self._settings, allowance)
            inner.begin()
            is_one_named_file = is_named and content.path.is_file()
            for found in inner.traces(content.path, root=None if is_one_named_file else content.path.parent):
                trace = found.trace
                trace.source = trace.source and trace.source.replace(str(content.path), str(path))
                trace.error = trace.error and trace.error.replace(str(content.path), str(path))
                trace.location = trace.location and locator.of_member(trace.location)
                yield Found(trace, path)
        for own, inners in ((self.passed_over, inner.passed_over), (self.excluded, inner.excluded)):
            own.update(dict.fromkeys(path / member.relative_to(content.path) for member in inners))
        for member, trials in inner.trial_lists.items():
            self.trial_lists[path / member.relative_to(content.path)] = trials
        for name, why in content.refused.items():
            member = Path(f"{path}/{name}")
            if not self._is_excluded(member):
                yield _error_row(f"{path.name}/{name}", member, why, path)

    def _table(self, file: File, is_named: bool) -> Iterator[TraceRead]:
        table = file.part(file.name, partial(parquet.read_rows, file.path))
        readings = Documents(table, self._readers, str(file.path), is_a_log=False)
        for reading in _with_columns_checked(readings, table, is_named):
            reading.trace.source = reading.trace.source or f"{file.path}:1"
            if any(piece[2:] for piece in reading.trace.pieces or ()):
                reading.trace.pieces = None  # A table's row can only be copied whole.
            yield reading

    def _documents(self, file: File, is_named: bool) -> Iterator[TraceRead]:
        if triage.holds_json(file, is_expected=is_named or triage.is_named_as_a_trace(file.path)):
            is_a_log = not triage.is_named_as_a_trace(file.path)
            has_rows = False
            readings = Documents(file, self._readers, str(file.path), is_a_log)
            for reading in _with_columns_checked(readings, file, is_named):
                has_rows = True
                yield reading
            # A transcript for people to read has its signs on several lines, so no one record shows them.
            if not has_rows and not file.first and triage.text_file_may_hold_a_turn(file.path):
                raise UnreadableError(unknown_format(self._readers))

    def _finished(
        self, readings: Iterable[TraceRead], source: File, locator: Locator, logs: Sequence[Path] = ()
    ) -> Iterator[Found]:
        """Each trace, with the steps that only its other logs hold."""
        for number, (reading, is_last) in enumerate(marking_the_last(readings)):
            trace = reading.trace
            if trace.was_read:
                yield from self._add_logs(reading, logs, source.path, locator)
            self._seen |= reading.used
            if reading.used and not source.is_dir:
                self.parts.setdefault(source.path, set()).update(reading.used)
            finished = read_or_error_row(partial(finish, trace), trace.id, trace.format, source.path)
            finished.source = trace.source or str(source.path)
            finished.location = locator.of_trace(trace.pieces, reading.used | reading.pictures, number, is_last)
            finished.pieces = None
            yield Found(_advised(finished), source.path)

    def _add_logs(self, reading: TraceRead, logs: Sequence[Path], holder: Path, locator: Locator) -> Iterator[Found]:
        """Yields an error row for each log that cannot be read."""
        referred = [path for path in sorted(reading.used) if path.is_file() and triage.is_named_as_a_trace(path)]
        own_logs = {path.resolve(): path for path in [*referred, *logs] if not self._is_excluded(path)}
        for real_path, path in own_logs.items():
            try:
                add_log(reading.trace, File(path), is_taken_in=real_path in reading.used, allowance=self._allowance)
            except READ_ERRORS as error:
                row = _error_row(f"{reading.trace.id}/{path.name}", path, cause(error), holder)
                row.trace.location = locator.of_unread_log(real_path)
                yield row


def _with_columns_checked(readings: Iterable[TraceRead], table: File, is_named: bool) -> Iterator[TraceRead]:
    """The check comes before the first trace of a table, so that none is judged with a reward that it lacks."""
    is_checked = False
    is_empty = True
    for reading in readings:
        is_empty = False
        if not is_checked and is_from_a_table(reading.trace, table.path):
            check_named_columns(table)
            is_checked = True
        yield reading
    if is_empty and is_named:
        check_named_columns(table)


def _error_row(trace_id: str, path: Path, why: str, holder: Path) -> Found:
    trace = _advised(unreadable(trace_id, "unknown", path, why))
    trace.source = str(path)
    return Found(trace, holder)


def _missing_trials(folder: File) -> Iterator[Found]:
    for trace in indexes.missing_trials(folder):
        trace.source = str(folder.path)
        yield Found(trace, folder.path)


def _first_to_recognise(readers: Sequence[Reader], unit: str, source: File) -> Reader | None:
    return next((reader for reader in readers if reader.unit == unit and reader.recognises(source)), None)


def _advised(trace: Trace) -> Trace:
    if trace.status == "unreadable" and trace.format == "unknown":
        trace.error = f"{trace.error} {_ADVICE}"
    return trace


def _children(folder: Path) -> list[Path]:
    children = sorted(folder.iterdir())
    if (folder / STORE_MARKER).exists():  # A store may have been put among the traces.
        return [path for path in children if not _STORE_PARTS.fullmatch(path.name)]
    return children


def _in_reading_order(paths: list[Path]) -> list[Path]:
    """A trace's own file comes before the folders and files that it may claim as its parts."""
    parts = atif.parts_among(paths)
    return sorted(paths, key=lambda path: (path.is_dir(), path in parts))


def _is_installed_software(folder: Path) -> bool:
    """Libraries ship conversations as test data. Such a folder is known by what it holds, never by its name alone."""
    is_a_repository = folder.name == ".git" and (folder / "HEAD").is_file() and (folder / "objects").is_dir()
    is_an_environment = (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()
    is_a_package = "node_modules" in folder.parts[-3:-1] and (folder / "package.json").is_file()
    return is_a_repository or is_an_environment or is_a_package
