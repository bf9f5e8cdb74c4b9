"""Copying the kept traces out of their files. Only what is known to be theirs is taken."""

import codecs
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from traceqa.core.errors import SetupError
from traceqa.core.location import Pointer
from traceqa.runs.filtering.excerpt import excerpt, selection_of
from traceqa.runs.filtering.inspect_log import copy_samples
from traceqa.runs.filtering.plan import KeptTrace, is_whole
from traceqa.sources import archives, parquet


def copy_traces(traces: list[KeptTrace], root: Path, target: Path) -> None:
    """Write each trace's files under `target`, with the names that they have under `root`."""
    by_name: dict[str, list[KeptTrace]] = defaultdict(list)
    for trace in traces:
        by_name[trace.location.name].append(trace)
    names = {name for trace in traces for name in trace.location.files}
    for name in names:
        if name.startswith("/") or ".." in name.split("/"):
            raise SetupError(f"A reader took in {name}, which is outside its source. Nothing was written.")
    for folder in {name.rpartition("/")[0] for name in names}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        if name in by_name:
            _copy_file(by_name[name], root / name, target / name)
        else:  # It is a part of a trace, such as a trial's log. There may be many, and strings are faster than paths.
            _copy_whole(f"{root}/{name}", f"{target}/{name}")


def _copy_whole(source: str | Path, target: str | Path) -> None:
    with open(source, "rb", buffering=0) as file, open(target, "wb") as output:
        os.fchmod(output.fileno(), _mode_like(os.fstat(file.fileno())))
        shutil.copyfileobj(file, output)


def _mode_like(source: os.stat_result) -> int:
    """The traces are not redacted, so a private file stays private."""
    return source.st_mode & 0o777 | 0o600


def _copy_file(traces: list[KeptTrace], source: Path, target: Path) -> None:
    if traces[0].location.inner:
        _copy_members(traces, source, target)
    elif is_whole(trace.location for trace in traces):
        _copy_whole(source, target)
    else:
        pieces = [piece for trace in traces for piece in trace.location.pieces or ()]
        if parquet.is_parquet(source):
            parquet.copy_rows(source, target, {int(piece[0]) for piece in pieces})
        elif archives.is_archive(source):
            copy_samples(source, target, {int(piece[0]) for piece in pieces})
        else:
            _copy_records(source, target, pieces, {trace.format for trace in traces})
    target.chmod(_mode_like(source.stat()))


def _copy_members(traces: list[KeptTrace], source: Path, target: Path) -> None:
    inner = [KeptTrace(trace.format, trace.location.inner) for trace in traces if trace.location.inner]
    with (
        archives.unpacked(source, archives.Allowance.for_file(source)) as content,
        tempfile.TemporaryDirectory(prefix="traceqa-") as temporary,
    ):
        copy_traces(inner, content.path.parent, Path(temporary))
        archives.pack(Path(temporary, content.path.name), target, like=source)


def _copy_records(source: Path, target: Path, pieces: list[Pointer], formats: set[str]) -> None:
    by_record: dict[tuple[int, int], list[Pointer]] = defaultdict(list)
    for start, end, *keys in pieces:
        by_record[int(start), int(end)].append(tuple(keys))
    with source.open("rb") as file, target.open("wb") as output:
        if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            output.write(codecs.BOM_UTF8)
        line_end = b""
        for (start, end), paths in sorted(by_record.items()):
            file.seek(start)
            data = file.read(end - start).removeprefix(codecs.BOM_UTF8)
            if all(paths):  # No trace is the whole record.
                text = excerpt(data.decode(errors="surrogatepass"), selection_of(paths), formats)
                data = text.encode(errors="surrogatepass")
            output.write(line_end + data)
            line_end = b"" if data.endswith(b"\n") else b"\n"
