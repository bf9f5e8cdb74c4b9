"""mini-swe-agent's trajectories, with tool calls or with commands in fenced blocks."""

import re
from collections.abc import Iterator
from typing import Any

from traceqa.core.jsonutil import Json, dig, label, mapping, mappings, pick, status_after, without, words
from traceqa.core.trace import Call, Trace
from traceqa.sources.chat import Chat
from traceqa.sources.file import File
from traceqa.sources.reader import Reader

NAME = "mini-swe-agent"
_OPENING_FENCE = re.compile(r"```(?:mswea_bash_command|bash)[ \t]*\r?\n")
_RETURN_CODE = re.compile(r"\s*(?:<exception>.{0,2000}?)?<returncode>(-?\d+)", re.S)


def recognises(source: File) -> bool:
    bare = mappings(source.document)
    return words(source.first.get("trajectory_format")).startswith(NAME) or any(
        message.get("role") == "user" and _RETURN_CODE.match(words(message.get("content"))) for message in bare
    )


def read(source: File) -> Iterator[Trace]:
    yield _run(source.name, source.first or {"messages": source.document}, source)


READER = Reader(NAME, "document", recognises, read)


def _run(name: str, run: Json, source: File) -> Trace:
    instance = label(run.get("instance_id"))
    info = mapping(run.get("info"))
    trace = Trace(instance or name, NAME, instance, raw=[without(m, "extra") for m in mappings(run["messages"])])
    chat = Chat(trace, source)
    for message in mappings(run["messages"]):
        _add(chat, message, mapping(message.get("extra")))
    submission = words(info.get("submission"))
    trace.file_changes = submission if submission.lstrip().startswith(("diff ", "--- ")) else ""
    trace.metadata = {"stop_reason": info.get("exit_status"), "model_stats": info.get("model_stats")}
    trace.evaluated_model = label(dig(info, "config", "model", "model_name"))
    _set_status(trace, info, mappings(run["messages"]))
    return trace


def _set_status(trace: Trace, info: Json, messages: list[Json]) -> None:
    """The file is saved after every step, so that of a run that is live, or was killed, has an empty exit status."""
    exits = [message for message in messages[-1:] if message.get("role") == "exit"]
    exit_status = words(info.get("exit_status") or next((dig(end, "extra", "exit_status") for end in exits), None))
    if exit_status.endswith(("Error", "Exception")) or status_after(exit_status) == "cancelled":
        trace.status = status_after(exit_status)
        trace.error = exit_status
    elif "exit_status" in info and not exit_status and not exits:
        trace.status = "running"
        trace.gaps.append("The run recorded no end: it is still going, or it was killed.")


def _add(chat: Chat, message: Json, extra: Json) -> None:
    steps = chat.trace.steps
    if message.get("role") == "exit":  # It repeats the submission, whose code blocks are no commands.
        chat.step("event", words(message.get("content")), name="exit")
        return
    before = len(steps)
    rejected = extra.get("response")  # A reply in the wrong format is kept only within the complaint about it.
    if message.get("role") == "user" and rejected:
        replies = [dig(choice, "message") for choice in mappings(dig(rejected, "choices"))]
        chat.step("agent", words(replies or dig(rejected, "output") or rejected), name="(reply rejected)")
        before += 1
    is_awaited = before and steps[before - 1].calls
    chat.add(message)
    # A reply of the Responses API may be several steps, and `extra` lists the commands of them all.
    turns = [step for step in steps[before:] if step.role == "agent"]
    if turns and not any(turn.calls for turn in turns):
        said = "\n".join(turn.text for turn in turns)
        turns[-1].calls = [Call("bash", {"command": command}) for command in _commands(said, extra)]
    for step in steps[before:]:
        code = _RETURN_CODE.match(step.text)
        if step.role == "tool" or (step.role == "user" and (code or (is_awaited and "returncode" in extra))):
            step.role = "tool"
            step.is_error = words(extra.get("returncode", code and code[1])) not in ("", "0")
            whole = words(extra.get("raw_output"))
            if whole.strip() not in step.text:
                step.text += f"\n[The agent saw the output shortened, as above. It is whole here:]\n{whole}"


def _commands(text: str, extra: Json) -> list[Any]:
    if "actions" in extra:
        return [pick(action, "command") for action in mappings(extra["actions"])]
    blocks = _OPENING_FENCE.split(text)[1:]
    return [block.partition("\n```")[0].strip() for block in blocks] if len(blocks) == 1 else []
