"""The events of the OpenHands SDK, which is version 1."""

from typing import Any

from traceqa.core.jsonutil import Json, decoded, dig, label, mapping, mappings, pick, sequence, without, words
from traceqa.core.trace import Call
from traceqa.sources.chat import Chat
from traceqa.sources.readers.openhands.states import set_status
from traceqa.sources.sessions import keep_unplaced

# Each kind of the conversation, with a key that it always has.
_KINDS = {
    "SystemPromptEvent": "system_prompt",
    "MessageEvent": "llm_message",
    "ActionEvent": "tool_name",
    "ACPToolCallEvent": "tool_call_id",
    "ObservationEvent": "observation",
    "UserRejectObservation": "rejection_reason",
    "AgentErrorEvent": "error",
}
_BOOKKEEPING = ("CondensationRequest", "TokenEvent", "LLMCompletionLogEvent", "StreamingDeltaEvent")
_ENVELOPE = ("kind", "id", "timestamp", "source", "parent_id")
_ROOT = "__root__"


def is_sdk_event(record: Json) -> bool:
    return _KINDS.get(words(record.get("kind"))) in record


class SdkEvents:
    """Adds events to a trace. They form a tree, and those off its active branch were abandoned."""

    def __init__(self, chat: Chat, events: list[Json], state: Json, is_a_subagent: bool) -> None:
        self._chat = chat
        self._is_a_subagent = is_a_subagent
        self._abandoned = _abandoned_ids(events, state)
        self._call_ids: dict[str, str] = {}  # By the id of the action's event.
        self._external_calls: dict[str, Call] = {}

    def add(self, event: Json) -> None:
        chat = self._chat
        chat.branch = "abandoned" if label(event.get("id")) in self._abandoned else None
        kind = words(event["kind"])
        if kind == "SystemPromptEvent":
            chat.add({"role": "system", "content": _blocks([event.get("system_prompt"), event.get("dynamic_context")])})
        elif kind == "MessageEvent":
            self._add_message(event)
        elif kind == "ActionEvent":
            self._add_action(event)
        elif kind == "ACPToolCallEvent":
            self._add_external_call(event)
        elif kind in _KINDS:
            self._add_result(event)
        elif kind not in _BOOKKEEPING:
            self._add_notice(event, kind)
        if event.get("extended_content"):
            chat.add({"role": "system", "content": _blocks(event["extended_content"])})
        if event.get("critic_result"):
            chat.step("event", words(event["critic_result"]), name="critic").actor = "grader"
        chat.branch = None

    def _add_message(self, event: Json) -> None:
        chat = self._chat
        message = mapping(event.get("llm_message"))
        if message.get("role") == "user" and event.get("source") in ("environment", "hook"):
            chat.actor = "harness"
        elif message.get("role") == "user" and (event.get("sender") or self._is_a_subagent):
            chat.actor = "agent"
        role = message.get("role") or event.get("source")
        chat.add(message | {"role": role, "content": _blocks(message.get("content")), "reasoning": _reasoning(message)})
        chat.actor = None

    def _add_action(self, event: Json) -> None:
        """The arguments are those that the model wrote. The parsed action, which adds defaults, stands in for them."""
        call_id = words(pick(event, "tool_call_id", "id"))
        self._call_ids[words(event.get("id"))] = call_id
        written = dig(event, "tool_call", "arguments") or dig(event, "tool_call", "function", "arguments")
        arguments = decoded(written) if written else without(mapping(event.get("action")), "kind")
        thought = "\n".join(words(dig(block, "text") or block) for block in _blocks(event.get("thought")))
        call = Call(words(event.get("tool_name")), arguments, call_id or None)
        self._chat.step("agent", thought, reasoning=_reasoning(event), calls=[call])

    def _add_external_call(self, event: Json) -> None:
        """A call of an agent that OpenHands only hosts. It is written again as it goes on."""
        call_id = words(event.get("tool_call_id"))
        if call_id not in self._external_calls:
            self._external_calls[call_id] = Call(words(pick(event, "tool_kind", "title")), id=call_id)
            self._chat.step("agent", calls=[self._external_calls[call_id]])
        call = self._external_calls[call_id]
        call.arguments = event.get("raw_input") or call.arguments or event.get("title")
        if event.get("status") not in ("pending", "in_progress"):
            self._chat.result(pick(event, "raw_output", "content"), call_id, is_error=event.get("is_error"))
            del self._external_calls[call_id]

    def _add_result(self, event: Json) -> None:
        call_id = event.get("tool_call_id") or self._call_ids.get(words(event.get("action_id")))
        refusal = pick(event, "error", "rejection_reason")
        observation = mapping(event.get("observation"))
        content = _blocks(refusal or pick(observation, "content", "output"))
        if not content and "content" not in observation:
            content = [without(observation, "kind")]
        has_failed = refusal or observation.get("is_error") or observation.get("exit_code")
        step = self._chat.result(content, call_id, is_error=has_failed)
        if observation.get("screenshot_data"):
            self._chat.attach(step, f"data:,{observation['screenshot_data']}")

    def _add_notice(self, event: Json, kind: str) -> None:
        chat = self._chat
        details = words(without(event, *_ENVELOPE))
        if kind == "ConversationStateUpdateEvent":
            if event.get("key") == "execution_status":
                set_status(chat.trace, event.get("value"))
        elif kind == "ConversationErrorEvent":
            step = chat.step("error", f"{words(event.get('code'))}: {words(event.get('detail'))}")
            set_status(chat.trace, "error", step.text)
        elif kind in ("Condensation", "CondensationSummaryEvent"):
            summary = words(event.get("summary"))
            chat.step("event", f"The conversation was compacted here.\n{summary}".strip(), name="compaction")
        elif kind == "SecurityAnalysisEvent":
            chat.step("event", details, name="security analysis").actor = "monitor"
        elif kind == "HookExecutionEvent":
            chat.step("event", details, name="hook")
        elif kind in ("PauseEvent", "InterruptEvent"):
            chat.step("event", "The user stopped the agent here.", name="pause").actor = "user"
        else:
            keep_unplaced(chat, event, kind)


def _abandoned_ids(events: list[Json], state: Json) -> set[str]:
    """An event whose parent is not known follows the one before it, so that a lost file abandons nothing."""
    parents: dict[str, str] = {}
    previous = leaf = _ROOT
    ending = {leaf}  # The leaf, and the notices that hang from it, such as the error that ended the run.
    for event in events:
        event_id = label(event.get("id"))
        if event_id and event_id != _ROOT and event_id not in parents:
            parent = words(event.get("parent_id"))
            parents[event_id] = parent if parent in parents or parent == _ROOT else previous
            previous = event_id
            if is_sdk_event(event):
                leaf = event_id
                ending = {leaf}
            elif parents[event_id] in ending:
                ending.add(event_id)
    # The state of a conversation that was killed may be older than its last events.
    if words(state.get("leaf_event_id")) in parents and state.get("execution_status") != "running":
        leaf = words(state["leaf_event_id"])
        ending = {leaf}
    while leaf in parents:
        leaf = parents.pop(leaf)
    return parents.keys() - ending


def _blocks(content: Any) -> list[Any]:
    """Content in the spelling that `Chat` knows."""
    blocks: list[Any] = []
    for block in content if isinstance(content, list) else [content]:
        if "image_urls" in mapping(block):
            blocks += [{"type": "image", "url": url} for url in sequence(block["image_urls"])]
        elif "text" in mapping(block):
            blocks.append(words(block["text"]))
        elif block:
            blocks.append(block)
    return blocks


def _reasoning(record: Json) -> str:
    texts = [record.get("reasoning_content"), *sequence(dig(record, "responses_reasoning_item", "summary"))]
    texts += [block.get("thinking") for block in mappings(record.get("thinking_blocks"))]
    return "\n".join(dict.fromkeys(words(text) for text in texts if text))
