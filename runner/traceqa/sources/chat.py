"""One reader for every dialect of chat message: OpenAI chat and Responses, Anthropic, Inspect, MCP and GenAI."""

import base64
import json
import re
from typing import Any

from traceqa.core.errors import UnreadableError
from traceqa.core.images import as_png
from traceqa.core.jsonutil import Json, decoded, dig, label, mapping, mappings, pick, sequence, without, words
from traceqa.core.text import one_line
from traceqa.core.trace import Actor, Branch, Call, Role, Step, Trace
from traceqa.sources.dialects import with_a_role
from traceqa.sources.file import File, read_bytes

_ROLES: dict[str, Role] = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "agent", "model", "ai"], "agent"),
    **dict.fromkeys(["tool", "function"], "tool"),
}
_AGENT_ROLE = re.compile(r"assistant|agent|model|policy|bot\b|gpt|llm|claude|gemini")
_MAX_IMAGE_BYTES_PER_TRACE = 2 << 30


def is_message(record: Any) -> bool:
    """Other data has roles too, as a list of staff does, so a role alone is not enough."""
    record = mapping(record)
    rewritten = with_a_role(record)
    # Much other data has a type, a sender or a text, so of these shapes only an agent's turn is a sure sign.
    has_another_shape = rewritten is not record or bool(record.get("text"))
    if has_another_shape and _ROLES.get(_role(rewritten)) == "agent":
        return True
    if "role" not in record:
        return "call_id" in record and _kind(record).endswith(("_call", "_call_output"))
    return _role(record) in _ROLES and any(key in record for key in ("content", "parts", "tool_calls", "function_call"))


def _role(message: Json) -> str:
    return words(message.get("role")).strip().lower()


def _evident_role(message: Json) -> Role:
    """Teams of agents name their roles freely, but whoever calls a tool or writes a command block is an agent."""
    content = message.get("content")
    if pick(message, "tool_calls", "function_call") or any(map(_is_call, mappings(content))):
        return "agent"
    if message.get("tool_call_id"):
        return "tool"
    if _AGENT_ROLE.search(_role(message)) or "```" in words(content):
        return "agent"
    return "event"


def _kind(block: Json) -> str:
    return words(block.get("type")).replace("-", "_")


class Chat:
    """Appends messages to a trace as steps. What it does not know, it keeps as text."""

    def __init__(self, trace: Trace, files: File | None = None) -> None:
        self.trace = trace
        self.files = files
        # A reader sets these three for the steps that it adds next.
        self.subagent: str | None = None
        self.actor: Actor | None = None
        self.branch: Branch | None = None
        self._image_bytes = 0

    def step(self, role: Role, text: str = "", **fields: Any) -> Step:
        step = Step(role, text, subagent=self.subagent, actor=self.actor, branch=self.branch, **fields)
        self.trace.steps.append(step)
        return step

    def extend(self, messages: Any) -> None:
        for message in sequence(messages):
            self.add(message)

    def add(self, message: Any, *, same_turn: bool = False) -> None:
        if not isinstance(message, dict):
            self.step("event", words(message))
            return
        message = with_a_role(message)
        if "role" in message:
            self._message(message, same_turn)
        elif message.get("object") == "response":
            self.extend(message.get("output"))
        else:
            self._item(message)

    def result(self, content: Any, call_id: Any = None, *, name: Any = None, is_error: Any = False) -> Step:
        step = self.step("tool", call_id=label(call_id), name=label(name), is_error=bool(is_error))
        self._fill(step, content)
        return step

    def attach(self, step: Step, image: bytes | str | None) -> None:
        """Add a picture given as bytes, a data URL or a path. No URL is fetched."""
        try:
            step.images.append(as_png(self._image_data(image)))
        except UnreadableError as error:
            self.trace.gaps.append(f"An image at step {len(self.trace.steps)} is missing: {error}.")
            return
        if self.files and isinstance(image, str) and not image.startswith("data:"):
            self.files.pictures.add((self.files.folder / image).resolve())
        self._image_bytes += len(step.images[-1])
        if self._image_bytes > _MAX_IMAGE_BYTES_PER_TRACE:
            raise UnreadableError(f"its images are over the limit of {_MAX_IMAGE_BYTES_PER_TRACE >> 30} GiB")

    def _image_data(self, image: bytes | str | None) -> bytes:
        if isinstance(image, bytes):
            return image
        if not image:
            raise UnreadableError("it was not saved")
        if image.startswith("data:"):
            try:
                return base64.b64decode(image.partition(",")[2])
            except ValueError:
                raise UnreadableError("its base64 is damaged") from None
        if "://" in image:
            raise UnreadableError("it is a link, and links in files are never fetched")
        path = self.files.inside(image) if self.files else None
        if path:
            return read_bytes(path)  # It is not marked as used, since a file that is no picture must still be read.
        raise UnreadableError(f"{one_line(image, 80)} is not in the trace's folder")

    def _turn(self) -> Step:
        """The agent's turn under way. Responses items, and Claude Code's lines, split one turn into several."""
        last = self.trace.steps[-1] if self.trace.steps else None
        speaker = (self.subagent, self.actor, self.branch)
        if last and last.role == "agent" and (last.subagent, last.actor, last.branch) == speaker:
            return last
        return self.step("agent")

    def _message(self, message: Json, same_turn: bool) -> None:
        role = _ROLES.get(_role(message)) or _evident_role(message)
        content = pick(message, "content", "parts", "text", "system_prompt")
        blocks = content if isinstance(content, list) else [content]
        results = [block for block in mappings(blocks) if _is_result(block)]
        rest = [block for block in blocks if not _is_result(mapping(block))] if results else list(blocks)
        if role == "agent":
            self._agent_message(message, rest, same_turn)
        for block in results:
            self.result(
                pick(block, "content", "response", "result", "output"),
                pick(block, "tool_use_id", "toolCallId", "id"),
                is_error=block.get("is_error"),
            )
        if role == "agent" or (results and not rest):
            return
        if role == "tool":
            self._tool_message(message, rest)
        elif role == "event":
            self._fill(self.step("event", name=label(message["role"])), rest)
        else:
            self._fill(self.step(role), rest)

    def _tool_message(self, message: Json, blocks: list[Any]) -> None:
        error = message.get("error")
        if error:
            blocks = [*blocks, words(dig(error, "message") or error)]
        has_failed = error or message.get("is_error") or message.get("status") == "error"
        self.result(blocks, message.get("tool_call_id"), name=pick(message, "name", "function"), is_error=has_failed)

    def _agent_message(self, message: Json, blocks: list[Any], same_turn: bool) -> None:
        last = self.trace.steps[-1] if self.trace.steps else None
        # The Responses API sends a turn's reasoning as an item of its own, before the message.
        only_reasoned = message.get("type") == "message" and last and not (last.text or last.calls)
        step = self._turn() if same_turn or only_reasoned else self.step("agent")
        step.reasoning = _joined(step.reasoning, words(pick(message, "reasoning_content", "reasoning", "thinking")))
        self._fill(step, [*blocks, message.get("refusal")])
        listed = decoded(message.get("tool_calls")) or decoded(message.get("function_call")) or []
        # Some writers put each call both in the content and in this list.
        in_content = {_call_key(call) for call in step.calls} if listed else set()
        calls = map(_call, listed if isinstance(listed, list) else [listed])
        step.calls += [call for call in calls if _call_key(call) not in in_content]
        for block in mappings(blocks):
            if _is_call(block) and "result" in block:  # A tool that the provider ran.
                self.result(block["result"], block.get("id"), is_error=block.get("error"))

    def _item(self, item: Json) -> None:
        kind = _kind(item)
        if kind.endswith("_output"):
            self.result(item.get("output"), item.get("call_id"))
        elif kind == "reasoning" or _is_call(item):
            self._fill(self._turn(), item)
        elif kind == "message":
            self._message({**item, "role": "assistant"}, same_turn=False)
        else:
            self.step("event", words(without(item, "type")), name=kind or None)

    def _fill(self, step: Step, content: Any) -> None:
        texts = [step.text]
        for block in content if isinstance(content, list) else [content]:
            kind = _kind(mapping(block))
            if kind in ("text", "input_text", "output_text", "refusal"):
                texts.append(words(pick(block, "text", "content", "refusal")))
            elif kind in ("thinking", "reasoning", "redacted_thinking"):
                step.reasoning = _joined(step.reasoning, _reasoning(block))
            elif kind in ("image", "image_url", "input_image", "computer_screenshot"):
                self.attach(step, _image(block))
            elif kind and step.role == "agent" and _is_call(block):
                step.calls.append(_call(block))
            else:
                texts.append(words(block))
        step.text = _joined(*texts)


def _joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def _is_call(block: Json) -> bool:
    return _kind(block).endswith(("tool_use", "_call"))


def _call_key(call: Call) -> str:
    return json.dumps([call.name, call.arguments], sort_keys=True, default=repr)


def _is_result(block: Json) -> bool:
    return _kind(block).endswith(("tool_result", "tool_call_response"))


def _call(block: Any) -> Call:
    block = mapping(decoded(block)) or block
    if not isinstance(block, dict):
        return Call("unknown", block)
    block = mapping(block.get("tool_call")) or block
    function = mapping(block.get("function")) or block
    name = pick(function, "name", "function", "function_name", "toolName") or _kind(block).removesuffix("_call")
    arguments = pick(function, "arguments", "input", "args", "action")
    if arguments is None:
        arguments = without(function, "name", "function", "type", "id", "call_id", "status", "arguments") or None
    return Call(words(name) or "unknown", decoded(arguments), label(pick(block, "call_id", "tool_call_id", "id")))


def _reasoning(block: Json) -> str:
    readable = None if block.get("redacted") else pick(block, "thinking", "reasoning", "text", "content")
    value = readable or block.get("summary")
    if isinstance(value, list):
        return _joined(*(words(dig(part, "text") or part) for part in value))
    return words(value)


def _image(block: Json) -> str | None:
    source = mapping(block.get("source")) or mapping(block.get("image_url")) or block
    if isinstance(source.get("data"), str):
        return f"data:,{source['data']}"
    return label(pick(source, "url", "image_url", "image", "path"))
