"""Which files a trace becomes, and how the trace is read back from them."""

import json
import posixpath
from dataclasses import fields
from pathlib import PurePosixPath
from typing import Any

from traceqa.core.text import flatten, folder_name, one_line
from traceqa.core.trace import Call, Step, Trace
from traceqa.workspace.actions import Action
from traceqa.workspace.contents import Contents
from traceqa.workspace.rebuilt import FILES_INDEX, RebuiltFile, files_index
from traceqa.workspace.summary import SUMMARY_FILE, Entry, screenshot_files, step_file, summary

METADATA_FILE = "metadata.json"
PROMPT_FILE = "prompt.txt"
TRAJECTORY_FILE = "trajectory.json"

# The fields of a trace that are plain text, and the file that holds each.
_TEXT_FILES = {
    "prompt": PROMPT_FILE,
    "environment_logs": "environment_logs.txt",
    "worker_logs": "worker_logs.txt",
    "file_changes": "file_changes.txt",
}
_FACTS = ("format", "task_id", "job_id", "scenario", "status", "reward", "full_marks", "error", "recorded", "gaps")
_STEP_FIELDS = [field.name for field in fields(Step)]
_LONGEST_FILE_NAME = 240
_INFERRED_NOTICE = (
    "Inferred from the agent's calls. An edit may have failed, and edits by programs that it ran are missing."
)

_compact_json = json.JSONEncoder(ensure_ascii=False).encode
_indented_json = json.JSONEncoder(ensure_ascii=False, indent=2).encode


def details(trace: Trace) -> str:
    """The grade and the metadata once more, unescaped: a grader's output is unreadable inside a JSON string."""
    return flatten({"grade": trace.evaluation, **trace.metadata})


def files_of(trace: Trace, entries: list[Entry], actions: list[Action], rebuilt: list[RebuiltFile]) -> dict[str, bytes]:
    """Each file's path and content, without those that would be empty. Their order is part of the digest."""
    facts = _facts(trace)
    texts = {SUMMARY_FILE: summary(entries)}
    for entry in entries:
        texts[step_file(entry.number)] = entry.whole()
    texts[TRAJECTORY_FILE] = _trajectory(trace, facts)
    texts[METADATA_FILE] = _indented_json(_metadata(trace, facts))
    if trace.evaluation is not None:
        texts["evaluation_result.json"] = _indented_json(trace.evaluation)
    texts["details.txt"] = details(trace)
    for field, name in _TEXT_FILES.items():
        texts[name] = getattr(trace, field)
    if not trace.file_changes:
        texts["file_changes.txt"] = _inferred_changes(actions)
    texts["screenshots_index.txt"] = "".join(
        f"{name}  [{entry.number:04}] {entry.title}\n" for entry in entries for name in entry.screenshots
    )
    texts[FILES_INDEX] = files_index(rebuilt)
    texts.update(_task_files(trace.task_files))

    files = {name: text.encode() for name, text in texts.items() if text}
    files.update({file.path: file.text.encode() for file in rebuilt})
    for entry, step in zip(entries, trace.steps, strict=True):
        files.update(zip(entry.screenshots, step.images, strict=True))
    return files


def _facts(trace: Trace) -> dict[str, Any]:
    facts: dict[str, Any] = {"trace_id": trace.id}
    for name in _FACTS:
        facts[name] = getattr(trace, name)
    if trace.without_agent:
        facts["without_agent"] = True
    return facts


def _metadata(trace: Trace, facts: dict[str, Any]) -> dict[str, Any]:
    """The facts, and then the trace's own metadata. A value that contradicts a fact goes under "source"."""
    metadata = dict(facts)
    contradicting = {}
    for key, value in trace.metadata.items():
        if key not in facts:
            metadata[key] = value
        elif value != facts[key]:
            contradicting[key] = value
    if contradicting:
        metadata["source"] = contradicting
    return metadata


def _task_files(task_files: dict[str, str]) -> dict[str, str]:
    """An archive may name one path as a file and as a folder, or use names that no disk takes. Those are renamed."""
    folders = {str(parent) for name in task_files for parent in PurePosixPath(name).parents}
    files = {}
    for name, text in task_files.items():
        is_plain = len(name.encode()) < _LONGEST_FILE_NAME and name == one_line(name, _LONGEST_FILE_NAME)
        if is_plain and name not in folders:
            files[f"task/{name}"] = text
        else:
            files[f"task/{folder_name(name)}.txt"] = text
    return files


def _inferred_changes(actions: list[Action]) -> str:
    """The text of file_changes.txt, for a trace that recorded no changes of its own."""
    lines = []
    for action in actions:
        if action.writes:
            lines.append(f"[{action.step:04}] changes {one_line(', '.join(action.writes), 400)}")
            for sign, text in (("$", action.command), ("-", action.replaced), ("+", action.code)):
                lines += [f"  {sign} {line}" for line in text.splitlines()]
    if not lines:
        return ""
    return "\n".join([_INFERRED_NOTICE, *lines]) + "\n"


def _trajectory(trace: Trace, facts: dict[str, Any]) -> str:
    """One JSON document with a step on each line, so that a page of steps can be read without the rest."""
    header = facts | {"prompt": trace.prompt, "metadata": trace.metadata, "evaluation": trace.evaluation}
    unclosed_header = _compact_json(header).removesuffix("}")
    steps = ",\n".join(_compact_json(_step_record(number, step)) for number, step in enumerate(trace.steps, 1))
    raw_records = trace.raw or []
    if not isinstance(raw_records, list):
        raw_records = [raw_records]
    raw = ",\n".join(_compact_json(record) for record in raw_records)
    return f'{unclosed_header}, "steps": [\n{steps}\n], "raw": [\n{raw}\n]}}\n'


def _step_record(number: int, step: Step) -> dict[str, Any]:
    record = {"step": number} | {name: getattr(step, name) for name in _STEP_FIELDS}
    record["calls"] = [{"name": call.name, "arguments": call.arguments, "id": call.id} for call in step.calls]
    record["images"] = screenshot_files(number, step)
    return {key: value for key, value in record.items() if value}


def read_steps(
    files: Contents, start: int = 0, stop: int | None = None, *, folder: str = "", images: bool = False
) -> list[Step]:
    """A slice of the steps in a workspace, or in one folder of a group's. Without `images`, each image is empty."""
    steps = []
    lines = files.lines(posixpath.join(folder, TRAJECTORY_FILE), start + 1)  # The first line is the header.
    for index, line in enumerate(lines, start):
        if index == stop or not line.startswith(b'{"step": %d,' % (index + 1)):
            break
        record = json.loads(line.rstrip(b",\n"))
        del record["step"]
        record["calls"] = [Call(**call) for call in record.get("calls", [])]
        record["images"] = [files[posixpath.join(folder, name)] if images else b"" for name in record.get("images", [])]
        steps.append(Step(**record))
    return steps


def read_trace(files: Contents) -> Trace:
    """The trace in a workspace, which is the redacted one."""
    header = next(files.lines(TRAJECTORY_FILE))
    record = json.loads(header + b"]}")  # The header ends by opening the list of steps.
    record["id"] = record.pop("trace_id")
    record["steps"] = read_steps(files, images=True)
    for field, name in _TEXT_FILES.items():
        if name in files:
            record[field] = files.text(name)
    task_files = sorted((name for name in files if name.startswith("task/")), key=PurePosixPath)
    record["task_files"] = {name.removeprefix("task/"): files.text(name) for name in task_files}
    return Trace(**record)
