"""cua-bench: a variant's folder, a bare Arrow trace, or cua-agent's turn folders."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from traceqa.core import jsonutil
from traceqa.core.errors import SetupError, UnreadableError
from traceqa.core.jsonutil import Json, decoded, dig, label, mapping, mappings, sequence, without, words
from traceqa.core.trace import Call, Step, Trace
from traceqa.sources import rewards
from traceqa.sources.chat import Chat
from traceqa.sources.file import File
from traceqa.sources.problems import cause, check_size
from traceqa.sources.reader import Reader

NAME = "cua-bench"
_VARIANT = re.compile(r"(.+_v\d+)(_a\d+)?")
_TASK_FOLDER = re.compile(r"task_(.*)_(?:trace|agent_logs)")
_EVIDENCE = (
    r"task_[^/]*_trace/(state\.json|dataset_info\.json|[^/]*\.arrow)|(.*/)?imgs/.*\.png|run\.log|[^/]*\.(arrow|png)"
    r"|(result|state|dataset_info|metadata)\.json|task_[^/]*_trace/"
)
_LOGS = r"(task_[^/]*_agent_logs|turn_\d+)(/.*)?|trajectory\.json"
_STRING_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_LOGGED_PROMPT = re.compile(r"^(?:Running task \d+|Task): (.*?)(?=^(?:✓|✗|Tracing started|Traceback)|\Z)", re.M | re.S)


def locate(reference: str) -> Path:
    """The folder of `cua:RUN_ID[/TASK_vN]`."""
    runs = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "cua-bench/runs"
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?/?", reference) or not (runs / reference).is_dir():
        raise SetupError(f"There is no cua-bench run {reference!r} in {runs}. If it is elsewhere, give its folder.")
    return runs / reference


def recognises(source: File) -> bool:
    return source.is_dir and bool(
        len(_task_numbers(source)) == 1  # Those of several tasks are each a trace of their own.
        or source.mentions("result.json", "variant", "backend")
        or (source.mentions("state.json", "_data_files") and not _is_other_dataset(source))
        or (source.folder / "turn_000").is_dir()
        or (_VARIANT.fullmatch(source.name) and source.inside("run.log"))
    )


def _task_numbers(source: File) -> set[str]:
    matches = (_TASK_FOLDER.fullmatch(path.name) for path in source.folder.glob("task_*"))
    return {match[1] for match in matches if match}


def _is_other_dataset(source: File) -> bool:
    return source.mentions("dataset_info.json", "features") and not source.mentions("dataset_info.json", "event_name")


def read(source: File) -> Iterator[Trace]:
    variant = _VARIANT.fullmatch(source.name)
    in_run = variant or _VARIANT.fullmatch(source.folder.parent.name)
    trace = Trace(f"{source.folder.parent.name}/{source.name}" if in_run else source.name, NAME, raw=[])
    if variant:
        trace.task_id = variant[1]
        trace.job_id = source.folder.parent.name
    chat = Chat(trace, source)
    states = source.glob("state.json") or source.glob("task_*_trace/state.json")
    for state in states:
        for row in _rows(source, state):
            _add_event(chat, row, state.parent)
    if not trace.agent_ran:
        _add_turns(chat, source)
    trace.worker_logs = source.text_of("run.log")
    if not trace.prompt:
        logged = _LOGGED_PROMPT.search(trace.worker_logs)
        trace.prompt = logged[1].strip() if logged else ""
    if not states:
        trace.gaps.append("cua-bench saved no Arrow trace, so the steps come from the agent's own logs, if any.")
    _add_outcome(trace, source)
    yield trace


READER = Reader(NAME, "folder", recognises, read, evidence=_EVIDENCE, logs=_LOGS)


def _rows(source: File, state: Path) -> Iterator[Json]:
    import nanoarrow

    for shard in mappings(source.json_of(state).get("_data_files")):
        name = words(shard.get("filename"))
        path = source.inside(state.parent / name)
        if not path:
            raise UnreadableError(f"its Arrow shard {name} is not in its folder")
        check_size(path.stat().st_size)
        if File(path).start.startswith(b"version https://git-lfs"):
            raise UnreadableError(f"{name} is a Git LFS pointer, so run `git lfs pull`")
        try:
            with nanoarrow.ArrayStream.from_path(str(path)) as stream:
                yield from stream.iter_py()
        except RuntimeError as error:
            raise UnreadableError(f"its Arrow shard {name} is damaged ({error})") from error


def _add_event(chat: Chat, row: Json, folder: Path) -> None:
    trace = chat.trace
    name = words(row["event_name"])
    payload = decoded(row.get("data_json"))
    data = mapping(payload)
    before = len(trace.steps)
    trace.raw.append({"event_name": name, "timestamp": label(row.get("timestamp")), "data": payload})
    images = sequence(row.get("data_images"))
    if name.startswith("agent_"):
        trace.evaluated_model = trace.evaluated_model or label(data.get("model"))
    if name == "reset":
        trace.prompt = trace.prompt or _description(words(data.get("task")))
        chat.step("event", words(payload), name=name)
    elif name == "agent_step" and isinstance(data.get("output"), list):
        for item in mappings(data.get("output")):
            # The screen after an action is stored twice: in the item and in the row.
            chat.add(without(item, "output") if images and item.get("type") == "computer_call_output" else item)
    elif name == "agent_thinking":
        chat.step("agent", reasoning=words(data.get("thinking")))
    elif name == "agent_action":
        chat.step("agent", calls=[Call(words(data.get("action")), data.get("args"))])
    elif name == "step:before":
        chat.step("agent", calls=[Call("step", data.get("action"))])
    elif name == "step:after":
        if not (before and trace.steps[-1].calls):  # An event filter took out the first of the pair.
            chat.step("agent", calls=[Call("step", data.get("action"))])
        chat.result(words(data.get("snapshot")))
    elif name == "solve":
        trace.without_agent = True
        # trajectory.json tells this event as an agent's call with this action, which must not count as a new step.
        details = words({"action": "oracle solution"} | data)
        chat.step("event", f"The task's own solution ran in place of an agent.\n{details}", name=name)
    elif name == "evaluate":
        trace.evaluation = {"result": data.get("result")}
        chat.step("event", words(payload), name=name)
    else:  # Only an agent writes events of a name or a shape of its own.
        chat.step("agent", words(payload), name=name)
    step = trace.steps[-1] if len(trace.steps) > before else chat.step("event", name=name)
    for image in images:
        chat.attach(step, _image(chat, image, folder))


def _image(chat: Chat, image: Any, folder: Path) -> bytes | str | None:
    if isinstance(dig(image, "bytes"), bytes):
        return bytes(image["bytes"])
    path = words(dig(image, "path") or image)  # Relative to the trace's folder, or to the variant's.
    return (chat.files and chat.files.bytes_of(folder / path)) or path


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return text


def _description(task: str) -> str:
    literal = _STRING_LITERAL.match(task, len("Task(description=")) if task.startswith("Task(") else None
    return words(_literal(literal[0])) if literal else task


def _add_turns(chat: Chat, source: File) -> None:
    first_turns = [*source.folder.glob("turn_000"), *sorted(source.folder.glob("task_*_agent_logs/*/*/turn_000"))]
    for number, folder in enumerate((turn.parent for turn in first_turns), 1):
        chat.branch = "earlier_attempt" if number < len(first_turns) else None
        if len(first_turns) > 1:
            chat.step("event", f"Try {number} of the agent's loop begins.", name="retry")
        arguments = mapping(source.json_of(folder / "metadata.json").get("kwargs"))
        chat.trace.evaluated_model = label(arguments.get("model")) or chat.trace.evaluated_model
        asked = arguments.get("messages")
        if isinstance(asked, str):
            chat.trace.prompt = chat.trace.prompt or asked
        screens: list[bytes | None] = []
        for path in sorted(source.glob("turn_*/[0-9]*_*", folder), key=lambda path: (path.name.index("_"), path.name)):
            if path.name.endswith("screenshot_after.png"):
                screens.append(source.bytes_of(path))
            elif path.name.endswith(("agent_response.json", "call_result.json")):
                step = _add_turn_file(chat, source, path)
                while step and screens:
                    chat.attach(step, screens.pop(0))
        for screen in screens:
            chat.attach(chat.step("event", name="screenshot"), screen)
    for path in source.glob("task_*_agent_logs/harness-*.json*"):
        chat.step("agent", source.text_of(path), name=path.name)


def _add_turn_file(chat: Chat, source: File, path: Path) -> Step | None:
    try:
        record = source.json_of(path)
    except UnreadableError as error:
        chat.trace.gaps.append(f"A turn is missing: {cause(error)}.")
        return None
    # Each file repeats the whole history and the call's settings, keys included, so only its news is kept.
    items = mappings(dig(record, "response", "output") or record.get("result"))
    chat.trace.raw.extend(items)
    chat.extend([without(item, "output") if item.get("type") == "computer_call_output" else item for item in items])
    return chat.trace.steps[-1] if items else None


def _add_outcome(trace: Trace, source: File) -> None:
    result = source.json_of("result.json")
    log = trace.worker_logs
    if trace.evaluation is None and result.get("evaluation") is not None:
        trace.evaluation = {"result": result["evaluation"]}
    if trace.evaluation is None and not result:
        logged = re.findall(r"Evaluation result: (.{1,10000})", log)
        if logged:
            trace.evaluation = {"result": _literal(logged[-1].strip())}
    _grade(trace, result, source)
    if result:
        trace.status = jsonutil.status(result.get("status"))
        trace.error = label(result.get("error"))
        trace.metadata |= {key: result.get(key) for key in ("agent_info", "duration_s", "retries", "exception_info")}
    elif not trace.evaluation:  # Version 0.2 exits on a failure, and says so only in its log.
        failures = re.findall(r"^✗ (.+)|^(\w*(?:Error|Exception): .+|KeyboardInterrupt)", log, re.M)
        if failures:
            trace.error = "".join(failures[-1]).strip()
            trace.status = jsonutil.status_after(trace.error)
        elif _VARIANT.fullmatch(source.name) and not source.glob("task_*_trace/state.json"):
            trace.status = "running"


def _grade(trace: Trace, result: Json, source: File) -> None:
    evaluation = dig(trace.evaluation, "result")
    reward = result["reward"] if "reward" in result else _mean(evaluation)
    trace.grading.is_expected = bool(result or trace.task_id or trace.evaluation)
    if source.score and source.score in mapping(evaluation):
        rewards.grade(trace, evaluation, source.score)
    elif reward is not None:
        rewards.grade(trace, reward, source.score)
    elif isinstance(evaluation, dict):
        rewards.keep_candidates(trace, evaluation)
    elif evaluation and _mean(evaluation) is None:
        rewards.reject(trace, evaluation)


def _mean(result: Any) -> float | None:
    """cua-bench's own rule: the mean of a list, and no reward for anything but numbers."""
    values = result if isinstance(result, list) else [result]
    if not values or not all(isinstance(value, int | float) for value in values):
        return None
    return jsonutil.number(sum(values) / len(values))
