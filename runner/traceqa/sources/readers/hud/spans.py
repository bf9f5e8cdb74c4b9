"""HUD's spans: the current `hud.step.v1` payloads, and the MCP spans of the legacy API."""

from traceqa.core import jsonutil
from traceqa.core.jsonutil import Json, decoded, dig, label, mapping, mappings, without, words
from traceqa.core.trace import Call
from traceqa.sources.chat import Chat
from traceqa.sources.readers.hud.records import add_error, add_grade, add_patches, add_setup
from traceqa.sources.repeats import without_repeats


def add_spans(chat: Chat, spans: list[Json]) -> None:
    spans = without_repeats(spans, "span_id")
    chat.trace.raw = spans
    _note_lost_steps(chat, spans)
    # Steps can be written out of order. Any other span stays behind the step that it followed.
    positions = []
    position = 0.0
    for span in spans:
        position = jsonutil.number(dig(span, "attributes", "hud.payload", "step_id")) or position
        positions.append(position)
    awaited: set[str | None] = set()  # The ids of the calls that have no result yet.
    for _, span in sorted(zip(positions, spans, strict=True), key=lambda pair: pair[0]):
        attributes = mapping(span.get("attributes"))
        payload = mapping(attributes.get("hud.payload"))
        if "patches" in payload:
            add_patches(chat, payload)
        elif "source" in payload:
            _add_step(chat, payload, awaited)
        elif payload:
            chat.step("event", words(payload), name=label(span.get("name")))
        else:
            _add_legacy(chat, span, attributes)


def _note_lost_steps(chat: Chat, spans: list[Json]) -> None:
    """The SDK numbers a trace's steps from 1."""
    step_ids = [dig(span, "attributes", "hud.payload", "step_id") for span in spans]
    numbers = {step_id for step_id in step_ids if isinstance(step_id, int) and step_id > 0}
    if numbers and max(numbers) > len(numbers):
        chat.trace.gaps.append(f"HUD numbered {max(numbers)} steps, but only {len(numbers)} of them are here.")


def _add_step(chat: Chat, step: Json, awaited: set[str | None]) -> None:
    match step.get("source"):
        case "task":
            call = {**mapping(step.get("task_call")), "error": step.get("error")}
            (add_grade if call.get("phase") == "evaluate" else add_setup)(chat, call)
            return
        case "user":
            chat.extend(step.get("messages"))
        case "agent":
            chat.add({**step, "role": "assistant"})
            awaited.update(label(call["id"]) for call in mappings(step.get("tool_calls")) if call.get("id"))
            if not chat.subagent:
                chat.trace.evaluated_model = chat.trace.evaluated_model or label(step.get("model"))
        case "tool":
            call = mapping(step.get("call"))
            was_asked = label(call.get("id")) in awaited
            awaited.discard(label(call.get("id")))
            _add_result(chat, call, mapping(step.get("result")), words(step.get("error")), was_asked)
            return
        case "subagent":
            parent = chat.subagent
            chat.subagent = label(dig(step, "subagent", "trace_id")) or "subagent"
            for inner in mappings(dig(step, "subagent", "steps")):
                _add_step(chat, inner, awaited)
            answer = dig(step, "subagent", "content")
            if answer:
                chat.step("event", words(answer), name="answer")
            chat.subagent = parent
        case source if source != "system" or not step.get("error"):
            chat.step("event", words(without(step, "source", "step_id", "error")), name=label(source))
            if source != "system":
                chat.trace.gaps.append(f"Steps from the unknown source {words(source)!r} are kept as text.")
    if step.get("error"):
        add_error(chat, step["error"])


def _add_result(chat: Chat, call: Json, result: Json, error: str, was_asked: bool = False) -> None:
    name = words(call.get("name"))
    call_id = label(call.get("id"))
    if not was_asked and not _awaits_a_result(chat):  # No recorded turn asked for this call.
        chat.step("agent", calls=[Call(name, decoded(call.get("arguments")), call_id)])
    content = result.get("content") or result.get("structuredContent")
    blocks = [*(content if isinstance(content, list) else [content]), error]
    chat.result(blocks, call_id, name=name, is_error=result.get("isError") or error)


def _awaits_a_result(chat: Chat) -> bool:
    """Whether the current speaker's last turn has more calls than results. Other steps may stand between them."""
    results = 0
    for step in reversed(chat.trace.steps):
        if step.subagent != chat.subagent:
            continue
        if step.role == "agent":
            return len(step.calls) > results
        if step.role == "tool":
            results += 1
    return False


def _add_legacy(chat: Chat, span: Json, attributes: Json) -> None:
    name = words(span.get("name"))
    result = mapping(attributes.get("result"))
    params = mapping(dig(attributes, "request", "params"))
    error = "\n".join(words(exception.get("message")) for exception in mappings(span.get("exceptions")))
    if not error and span.get("status_code") == "ERROR":
        error = words(span.get("status_message")) or "failed"
    if name == "tools/call.mcp":
        if params.get("name") == "_hud_submit":
            chat.step("event", words(params.get("arguments")), name="submit")
            return
        _add_result(chat, params, result, error)
        if span.get("internal_type") == "mcp-screenshot" and not chat.trace.steps[-1].images:
            chat.attach(chat.trace.steps[-1], None)
        return
    contents = mappings(result.get("contents"))
    if name == "prompts/get.mcp":
        add_setup(chat, {**params, "result": {"prompt": result.get("messages")}})
    elif name == "resources/read.mcp" and contents:
        add_grade(chat, {"result": decoded(contents[0].get("text"))})
    elif name.startswith("inference.") and result:
        chat.add({**result, "role": "assistant"})
    if error:
        chat.step("error", f"{name}: {error}")
