"""Inspect logs, .eval and .json. Each epoch of each sample is a trace."""

import io
import json
import re
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, dig, label, mapping, mappings, sequence, status_after, without, words
from traceqa.core.trace import Trace
from traceqa.sources.archives import ANY_RATIO_BYTES, MAX_RATIO, zipfile, zstd
from traceqa.sources.chat import Chat
from traceqa.sources.file import File
from traceqa.sources.leftovers import add_unread_turns
from traceqa.sources.problems import check_size, read_or_error_row, unreadable
from traceqa.sources.reader import Reader
from traceqa.sources.readers import inspect_scores, inspect_turns
from traceqa.sources.repeats import add_earlier_attempt

NAME = "inspect"
HEADERS = ("header.json", "_journal/start.json")
# These are not searched for unread turns. Events hold the graders' too, and metadata may hold a reference solution.
_UNSEARCHED_KEYS = ("events", "events_data", "input", "target", "scores", "metadata", "error_retries")
_SAMPLE_MEMBER = re.compile(r"samples/(.*)_epoch_(\d+)(?:\.json|/sample\.json)", re.DOTALL)
_KEPT = ("target", "metadata", "limit", "model_usage", "choices", "total_time")


def _is_an_archive(source: File) -> bool:
    """An Inspect log under any name has a header. A damaged one is known by its suffix."""
    if not source.start.startswith(b"PK"):
        return False
    if source.path.suffix.lower() == ".eval":
        return True
    try:
        with _unzipping(), zipfile.ZipFile(source.path) as archive:
            return any(name in HEADERS for name in archive.namelist())
    except UnreadableError:
        return False


def _is_a_document(source: File) -> bool:
    return "version" in source.first and isinstance(source.first.get("eval"), dict)


def read(source: File) -> Iterator[Trace]:
    is_empty = True
    for trace in _from_archive(source) if source.start.startswith(b"PK") else _from_document(source):
        is_empty = False
        yield trace
    if is_empty:
        raise UnreadableError("it is an Inspect log with no samples in it")


ARCHIVE_READER = Reader(NAME, "file", _is_an_archive, read)
DOCUMENT_READER = Reader(
    NAME, "document", _is_a_document, read, own_keys=("samples", "eval", "plan", "reductions", "results")
)


def _from_document(source: File) -> Iterator[Trace]:
    samples = sequence(source.first.get("samples"))
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, sample in enumerate(map(mapping, samples), 1):
        numbers[inspect_scores.trace_id(source, sample.get("id"), sample.get("epoch", 1))].append(number)

    def sample_at(number: int) -> Trace:
        read_one = partial(_sample, source, source.first, samples[number - 1])
        trace = read_or_error_row(read_one, f"{source.name}/{number}", NAME, f"{source.path}, sample {number}")
        trace.pieces = [source.pointer("samples", number - 1)]
        return trace

    for repeats in numbers.values():
        yield from _latest([sample_at(number) for number in repeats])
    has_scores = any(dig(sample, "scores") for sample in samples)
    yield from inspect_scores.missing_samples(source, source.first, set(numbers), has_scores)


@contextmanager
def _unzipping() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, zstd.ZstdError, EOFError, RuntimeError) as error:
        raise UnreadableError(f"its archive is damaged or cut short ({error})") from error


def _from_archive(source: File) -> Iterator[Trace]:
    with _unzipping(), zipfile.ZipFile(source.path) as archive:

        def member(info: zipfile.ZipInfo) -> Any:
            content = io.BytesIO()
            check_size(info.file_size)
            if info.file_size > max(ANY_RATIO_BYTES, MAX_RATIO * info.compress_size):
                raise UnreadableError(f"it unpacks to more than the limit of {MAX_RATIO} times its size")
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD):
                raise UnreadableError("it is packed with neither deflate nor zstd")
            with _unzipping(), archive.open(info) as file:
                shutil.copyfileobj(file, content, 4096)  # Small reads, in case the size is a lie.
            return json.loads(content.getvalue())

        def sample(info: zipfile.ZipInfo) -> Trace:
            trace = _sample(source, header, member(info))
            trace.pieces = [(indexes[info], indexes[info] + 1)]
            return trace

        indexes = {info: index for index, info in enumerate(archive.infolist())}
        names: dict[str, list[zipfile.ZipInfo]] = defaultdict(list)
        for info in archive.infolist():
            names[info.filename].append(info)
        headers = [name for name in HEADERS if name in names]
        if not headers:
            raise UnreadableError("it is a zip file but not an Inspect log, so unpack it first")
        header = mapping(member(names[headers[0]][-1]))
        has_scores = False
        for name, infos in names.items():
            fallback = f"{source.name}/{name.removeprefix('samples/')}"
            where = f"{source.path}, {name}"
            if name.startswith("samples/") and name.endswith("/sample.json"):
                yield unreadable(fallback, NAME, where, "Inspect's chunked layout is not supported")
            elif name.startswith("samples/") and "_epoch_" in name.rpartition("/")[2]:
                readings = [read_or_error_row(partial(sample, info), fallback, NAME, where) for info in infos]
                has_scores = has_scores or readings[-1].grading.is_expected
                yield from _latest(readings)
        members = filter(None, map(_SAMPLE_MEMBER.fullmatch, names))
        written = {inspect_scores.trace_id(source, *found.groups()) for found in members}
        yield from inspect_scores.missing_samples(source, header, written, has_scores)


def _sample(source: File, header: Json, sample: Json) -> Trace:
    sample = _resolved(without(sample, "attachments"), mapping(sample.get("attachments")))
    trace_id = inspect_scores.trace_id(source, sample["id"], sample.get("epoch", 1))
    trace = Trace(trace_id, NAME, inspect_scores.task_id(header, sample["id"]))
    trace.job_id = label(dig(header, "eval", "run_id"))
    trace.scenario = label(dig(header, "eval", "task"))
    chat = Chat(trace, source)
    given = sample.get("input")
    messages = sample.get("messages") or (given if isinstance(given, list) else [{"role": "user", "content": given}])
    pool = sequence(dig(sample, "events_data", "messages"))
    _add_failed_attempts(chat, sample, pool)
    grader_replies = inspect_turns.add_attempt(chat, sample.get("events"), pool, mappings(messages))
    trace.log_entry = inspect_scores.log_entry(
        source, header, sample["id"], sample.get("epoch", 1), label(sample.get("uuid"))
    )
    inspect_scores.grade(trace, source, header, sample)
    trace.evaluation = without({"scores": sample.get("scores"), "grader_replies": grader_replies}) or None
    error = sample.get("error")
    if error:
        trace.error = words(dig(error, "message") or error)
        trace.status = status_after(trace.error)
        trace.worker_logs = words(dig(error, "traceback"))
        chat.step("error", trace.error)
    trace.metadata = {key: sample.get(key) for key in _KEPT} | {"model": dig(header, "eval", "model")}
    trace.metadata["stop_reason"] = sample.get("limit") and f"{words(dig(sample, 'limit', 'type'))} limit"
    others = [e for e in mappings(sample.get("events")) if e.get("event") not in ("model", "state", "sample_init")]
    trace.raw = [*mappings(messages), *(event for event in others if event.get("event") != "tool")]
    add_unread_turns(trace, without(sample, *_UNSEARCHED_KEYS))
    return trace


def _resolved(value: Any, attachments: Json) -> Any:
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    for _ in range(4):  # One attachment may stand for another, or for itself.
        if isinstance(value, str) and value.startswith(("attachment://", "tc://")):
            value = attachments.get(value.partition("://")[2], value)
    return value


def _add_failed_attempts(chat: Chat, sample: Json, pool: list[Any]) -> None:
    chat.branch = "earlier_attempt"
    for retry in mappings(sample.get("error_retries")):
        inspect_turns.add_attempt(chat, retry.get("events"), pool, final=[])
        chat.step("error", words(retry.get("message")))
        chat.trace.gaps.append(
            "The sample failed and was run again. Of an earlier attempt, Inspect keeps only what its last model call "
            "was shown, and what came after."
        )
    chat.branch = None


def _latest(readings: list[Trace]) -> list[Trace]:
    """A sample that was run again is in its log twice. The last one counts, and takes in what the others did."""
    *earlier, last = readings
    if not all(trace.was_read for trace in readings):
        return readings
    for trace in reversed(earlier):
        add_earlier_attempt(last, trace)
    return [last]
