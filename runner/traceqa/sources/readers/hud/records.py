"""HUD's API records: the fields that describe a trace, and its events."""

import re
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

from traceqa.core import jsonutil
from traceqa.core.jsonutil import Json, decoded, dig, label, mapping, mappings, pick, sequence, without, words
from traceqa.core.trace import Call, Trace
from traceqa.sources import rewards
from traceqa.sources.chat import Chat
from traceqa.sources.repeats import without_repeats

NAME = "hud"
_KEPT = ("stop_reason", "error_code", "error_source", "task_version_id", "registry_id", "scenario_args", "start_time")


def dashed(trace_id: str) -> str:
    """The SDK writes ids without the dashes that the API uses."""
    return str(uuid.UUID(trace_id)) if re.fullmatch("[0-9a-fA-F]{32}", trace_id) else trace_id


def describe(trace: Trace, row: Json) -> None:
    """Apply a trace row, an analysis context or a legacy reply. The platform's word outranks what the steps imply."""
    if "status" in row:
        trace.status = jsonutil.status(row["status"])
    trace.error = label(row.get("error")) or trace.error
    trace.job_id = label(row.get("job_id")) or trace.job_id
    trace.scenario = label(pick(row, "scenario_name", "scenario")) or trace.scenario
    named = pick(row, "task_slug", "task_external_id", "external_id", "task_name", "task_id")
    trace.task_id = trace.task_id or label(named) or trace.scenario
    trace.prompt = trace.prompt or prompt_text(row.get("prompt"))
    # The row's copy of the grade has lost its subscores' details.
    trace.evaluation = trace.evaluation or row.get("evaluation_result") or dig(row, "metadata", "evaluation_result")
    if "reward" in row:
        # The SDK reports 0 for a run that ended before it was graded.
        was_never_graded = row["reward"] == 0 and trace.status in ("error", "cancelled") and not trace.evaluation
        _set_reward(trace, None if was_never_graded else row["reward"])
    if named or trace.scenario or row.get("task_version_id"):
        trace.grading.is_expected = True
    trace.environment_logs = log_text(pick(row, "env_logs", "logs")) or trace.environment_logs
    trace.worker_logs = log_text(pick(row, "worker_logs", "rollout_logs")) or trace.worker_logs
    extras = {**mapping(row.get("metadata")), **{key: row.get(key) for key in _KEPT}, "hud_task_id": row.get("task_id")}
    trace.metadata |= without(extras, "evaluation_result")
    if isinstance(row.get("scenario_args"), list):
        trace.metadata["scenario_args"] = {
            words(arg.get("name")): arg.get("value") for arg in mappings(row["scenario_args"])
        }
    if row.get("scenario_code"):
        trace.task_files["scenario_code.py"] = words(row["scenario_code"])
    for span in mappings(row.get("failed_spans")):
        trace.gaps.append(f"HUD could not load span {span.get('seq')}, which leaves a hole: {span.get('error')}")
    if row.get("logs_error"):
        trace.gaps.append(f"HUD could not load the logs: {words(row['logs_error'])}")


def _set_reward(trace: Trace, value: Any) -> None:
    """HUD leaves a run whose grade is an error out of a job's reward, whatever number came with it."""
    trace.reward = None
    if not dig(trace.evaluation, "isError"):
        rewards.grade(trace, value)


def choose_score(trace: Trace, wanted: str | None) -> None:
    """Make the subscore that --score names the reward."""
    if wanted and trace.reward is not None:
        parts = mappings(dig(trace.evaluation, "subscores"))
        subscores = {words(part.get("name")): part.get("value") for part in parts}
        rewards.grade(trace, {"reward": trace.reward, **subscores}, wanted)


def log_text(logs: Any) -> str:
    if not isinstance(logs, list):
        return words(logs)
    lines = []
    for entry in logs:
        fields = mapping(entry) or {"log": entry}
        parts = (pick(fields, "time", "timestamp"), fields.get("stream"), pick(fields, "log", "message"))
        lines.append(" ".join(words(part) for part in parts if part is not None).rstrip("\n"))
    return "\n".join(lines)


def prompt_text(prompt: Any) -> str:
    if not isinstance(prompt, list):
        return words(prompt)
    scratch = Trace("", NAME)
    Chat(scratch).extend(prompt)
    return "\n\n".join(step.text for step in scratch.steps)


def add_setup(chat: Chat, call: Json) -> None:
    """A task with its own verifier is set up twice. The first holds the prompt."""
    trace = chat.trace
    if not chat.subagent:
        trace.grading.is_expected = True
        trace.scenario = trace.scenario or label(call.get("name"))
        trace.prompt = trace.prompt or prompt_text(dig(call, "result", "prompt"))
    shown = {"scenario": call.get("name"), "arguments": call.get("arguments"), "error": call.get("error")}
    chat.step("event", words(shown), name="setup", is_error=bool(call.get("error")))


def add_grade(chat: Chat, call: Json) -> None:
    """The last grade counts. A subagent's is that of its own task."""
    result = call.get("result")
    if not chat.subagent:
        chat.trace.evaluation = result
        chat.trace.grading.is_expected = True
        _set_reward(chat.trace, None if call.get("error") else pick(mapping(result), "score", "reward"))
    shown = {"submitted": call.get("arguments"), "grade": result, "error": call.get("error")}
    chat.step("event", words(shown), name="evaluate", is_error=bool(call.get("error") or dig(result, "isError")))


def add_error(chat: Chat, error: Any) -> None:
    trace = chat.trace
    chat.step("error", words(error))
    if not chat.subagent:
        trace.error = trace.error or words(error)
        if words(error).startswith("[grading]"):  # A verifier that crashes voids an earlier grade.
            trace.reward = None


def add_patches(chat: Chat, change: Json) -> None:
    patches = mappings(change.get("patches"))
    text = "".join(f"{patch.get('status')} {patch.get('path')}\n{words(patch.get('patch'))}\n" for patch in patches)
    chat.trace.file_changes += text
    if text:
        chat.step("event", text, name="file_change")
    if change.get("truncated"):
        chat.trace.gaps.append("HUD cut the record of file changes short.")


def add_events(chat: Chat, events: list[Json], download: Callable[[str], bytes | str | None]) -> None:
    events = sorted(without_repeats(events, "id"), key=lambda event: jsonutil.number(event.get("seq")) or 0)
    # The subagent that an event's children belong to, by the event's id.
    subagents: dict[Any, str | None] = {
        event.get("id"): label(event.get("agent_name")) or "subagent"
        for event in events
        if event.get("kind") == "subagent"
    }
    unanswered: Counter[str | None] = Counter()  # How many calls of each subagent, or of the agent, have no result.
    for event in events:
        chat.subagent = subagents.get(event["parent_id"]) if event.get("parent_id") else None
        subagents.setdefault(event.get("id"), chat.subagent)
        match event.get("kind"):
            case "scenario_setup":
                add_setup(chat, event)
            case "scenario_evaluate":
                add_grade(chat, event)
            case "user_message":
                chat.step("user", words(event.get("text")))
            case "agent_message":
                chat.add({**event, "role": "assistant"})
                unanswered[chat.subagent] += len(chat.trace.steps[-1].calls)
            case "tool_call":
                _add_result(chat, event, announced=unanswered[chat.subagent] > 0, download=download)
                unanswered[chat.subagent] = max(0, unanswered[chat.subagent] - 1)
            case "file_change":
                add_patches(chat, event)
            case "raw" if dig(event, "attributes", "error"):
                add_error(chat, event["attributes"]["error"])
            case kind:
                rest = without(event, "kind", "id", "seq", "parent_id", "started_at", "ended_at")
                chat.step("event", words(rest), name=label(kind))
                if kind not in ("raw", "subagent"):
                    chat.trace.gaps.append(f"Events of the unknown kind {words(kind)!r} are kept as text.")
    # A signed link changes with each reply, and grants access.
    chat.trace.raw = [without(event, "screenshot_url", "screenshot_urls") for event in events]


def _add_result(chat: Chat, event: Json, announced: bool, download: Callable[[str], bytes | str | None]) -> None:
    call_id = label(event.get("tool_call_id"))
    name = words(event.get("tool_name"))
    if not announced:  # The model's own turns were not recorded, so this is the only trace of the action.
        chat.step("agent", calls=[Call(name, decoded(event.get("arguments")), call_id)])
    output = [words(pick(event, "result_text", "result_data")), words(event.get("error"))]
    step = chat.result(output, call_id, name=name, is_error=event.get("error"))
    links = sequence(event.get("screenshot_urls")) or [event.get("screenshot_url")]
    for link in links if event.get("is_screenshot") or any(links) else []:
        chat.attach(step, download(words(link)) if link else None)
