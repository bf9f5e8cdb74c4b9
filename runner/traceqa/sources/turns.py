"""Finding an agent's turns in data of any shape.

No reader is involved, so this can tell what a reader left out, and whether a file that no reader knows may matter.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from traceqa.core.jsonutil import Json, decoded, mapping, mappings, sequence

_SPEAKER_KEYS = ("role", "from", "speaker", "author", "sender", "source", "type", "kind")
_AGENT_NAMES = {
    *("assistant", "agent", "ai", "gpt", "bot", "chatbot", "llm", "claude", "gemini"),
    *("aimessage", "agent_message", "assistant_message", "actionevent"),
}
_SHAREGPT_AGENT_NAMES = ("function_call", "tool_call", "chatgpt", "bing", "bard")
_OTHER_ROLES = {"user", "human", "system", "developer", "tool", "function", "exit", "event", "error"}
_SAID_KEYS = {"content", "text", "value", "message", "parts", "data", "thought", "action", "llm_message", "response"}
_CALL_LISTS = ("tool_calls", "toolcalls")
_CALL_KEYS = ("function_call", "functioncall", "tool_call", "tooluse")
_CALL_TYPES = ("tool_use", "_call", "tool-call", "command_execution")
_ARGUMENT_KEYS = {"arguments", "args", "input", "action", "command", "parameters", "tool_input", "function"}
_PROMPT_KEYS = {"prompt", "messages", "question", "instruction", "query", "user", "human"}
_REPLY_KEYS = ("completion", "response", "reply", "generation", "assistant", "model_output", "final_answer")
_GRADE_KEYS = {"reward", "rewards", "score", "resolved"}
_TASK_ID_KEYS = ("task_id", "instance_id")
_ID_KEYS = {"id", "trace_id", *_TASK_ID_KEYS}
_ERROR_KEYS = ("error", "exception")
_CONVERSATION_KEYS = ("messages", "traj", "trajectory", "conversation", "conversations", "transcript", "spans")
_STEP_KEYS = ("steps", "actions", "turns", "events", "history", "commands", "rollout", "dialog", "dialogue", "chat")

_QUOTE = r"""(?:\\*["']|&quot;|&#34;){1,2}"""
_SIGNS_OF_A_TURN = re.compile(
    "|".join(
        [
            # JSON or a Python literal, however often it was escaped.
            rf"(?:role|from|speaker|source|type|kind|sender|author){_QUOTE}\s*:\s*{_QUOTE}"
            rf"(?:assistant|agent|ai|gpt|gemini|tool_use|function_call|tool_call|agent_message|ActionEvent){_QUOTE}",
            rf"(?:tool_calls|toolCalls){_QUOTE}\s*:\s*\[\s*\{{",
            rf"role{_QUOTE}\s*:\s*{_QUOTE}\w{{1,40}}{_QUOTE},\s*{_QUOTE}(?:content|parts){_QUOTE}",
            rf"{_QUOTE}(?:action|thought){_QUOTE}\s*:\s*{_QUOTE}.{{0,2000}}?{_QUOTE}observation{_QUOTE}",
            # YAML, TOML, XML, and objects as Python prints them.
            r"""\b[Rr]ole\s?[:=]\s?["']?[Aa]ssistant\b|<assistant>|<role>assistant|\bAIMessage\(content""",
            # Tracing conventions, and chat templates that were filled in.
            r"gen_ai\.(?:completion|output\.messages|tool\.call)|llm\.output_messages|ai\.response\.",
            r"<\|im_start\|>assistant|<\|start_header_id\|>assistant|<\|start\|>assistant|<start_of_turn>model",
        ]
    )
)
# A transcript for people to read needs both sides, since a config may well have one line that starts with "user:".
_LABEL = r"(?:^|[\[,;\t]|^[\d:.TZ+ -]{8,40})[ #*>\"-]{0,6}"
_AFTER_LABEL = r"[*\"]{0,2} ?(?:[:\],;\t>]|\r?$)"
_ASKS = re.compile(rf"{_LABEL}(?:User|USER|user|Human|HUMAN|human|Observation){_AFTER_LABEL}", re.M)
_ANSWERS = re.compile(
    rf"{_LABEL}(?:[Aa]ssistant|ASSISTANT|Agent|AGENT|AI|Claude|ChatGPT|gpt|Action){_AFTER_LABEL}", re.M
)


@dataclass(frozen=True)
class AgentTurn:
    """Something that an agent said or did, and the key under which it stands."""

    key: str
    value: Json


def text_may_hold_a_turn(text: str) -> bool:
    return bool(_SIGNS_OF_A_TURN.search(text) or (_ANSWERS.search(text) and _ASKS.search(text)))


def embedded_json(text: str) -> Any:
    """The object or list that a string holds as JSON, or None."""
    if not text[:20].lstrip().startswith(("{", "[")):
        return None
    value = decoded(text)
    return value if isinstance(value, dict | list) else None


def agent_turns(value: Any, is_known: Callable[[str], bool] = lambda _: False, key: str = "") -> Iterator[AgentTurn]:
    """Strings that hold JSON are searched too, but for those that `is_known`, such as a file that the agent printed."""
    if isinstance(value, str):
        inner = embedded_json(value)
        if inner is not None and not is_known(value):
            yield from agent_turns(inner, is_known, key)
    elif isinstance(value, list):
        if len(value) == 2 and value[0] in ("assistant", "ai") and _is_prose(value[1]):
            yield AgentTurn(key, {"role": "assistant", "content": value[1]})
        for item in value:
            if isinstance(item, str | list | dict):
                yield from agent_turns(item, is_known, key)
    elif isinstance(value, dict):
        record = _in_lower_case(value)
        if is_turn(record):
            yield AgentTurn(key, value)
            return
        for name in _replies(record):
            yield AgentTurn(key or name, {"role": "assistant", "content": record[name]})
        for name, item in value.items():
            yield from agent_turns(item, is_known, key or name)


def is_turn(record: Json) -> bool:
    return _is_an_agents_message(record) or _is_an_action(record)


def may_hold_a_conversation(value: Any) -> bool:
    """More cautious than `agent_turns`: it also takes text that looks like a transcript, and lists of steps."""
    return next(agent_turns(value), None) is not None or _has_signs(value)


def is_a_trial_without_turns(value: Any) -> bool:
    """What a harness writes for a trial that crashed: an empty conversation, or an error in its place."""
    record = _in_lower_case(mapping(value))
    is_graded = not _GRADE_KEYS.isdisjoint(record)
    if any(key in record and record[key] in (None, "", []) for key in _CONVERSATION_KEYS):
        return is_graded or not _ID_KEYS.isdisjoint(record)
    has_failed = any(record.get(key) and isinstance(record[key], str | dict) for key in _ERROR_KEYS)
    return has_failed and (is_graded or any(key in record for key in _TASK_ID_KEYS))


def _in_lower_case(record: Json) -> Json:
    return {str(key).strip().lower(): value for key, value in record.items()}


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and " " in value.strip()


def _is_an_agents_message(record: Json) -> bool:
    role = record.get("role")
    if isinstance(role, str) and (record.get("content") or record.get("parts")):
        return role.strip().lower() not in _OTHER_ROLES  # Teams of agents name their roles freely.
    names = [record.get(key) for key in _SPEAKER_KEYS]
    names += [mapping(record.get("author")).get("role"), *sequence(record.get("id"))[-1:]]
    is_agent = any(isinstance(name, str) and name.strip().lower() in _AGENT_NAMES for name in names)
    if record.get("from") in _SHAREGPT_AGENT_NAMES:
        is_agent = True
    return is_agent and any(record.get(key) for key in (*_SAID_KEYS, *_CALL_LISTS, "kwargs"))


def _is_an_action(record: Json) -> bool:
    if any(mappings(record.get(key)) for key in _CALL_LISTS) or any(mapping(record.get(key)) for key in _CALL_KEYS):
        return True
    kind = record.get("type") or record.get("kind")
    is_call = (isinstance(kind, str) and kind.endswith(_CALL_TYPES)) or isinstance(record.get("tool_name"), str)
    if is_call and not _ARGUMENT_KEYS.isdisjoint(record):
        return True
    return bool(record.get("action")) and ("observation" in record or "thought" in record)


def _replies(record: Json) -> list[str]:
    """The keys of a record that holds a prompt and its reply side by side."""
    is_graded = not _GRADE_KEYS.isdisjoint(record)
    if _PROMPT_KEYS.isdisjoint(record) and not is_graded:
        return []
    keys = list(_REPLY_KEYS)
    if is_graded and "input" in record:  # Without a grade, these two are usually the paths in a config.
        keys.append("output")
    # A reply that is a list of messages as JSON text is searched as that list.
    return [key for key in keys if _is_prose(record.get(key)) and not next(agent_turns(record[key]), None)]


def _has_signs(value: Any) -> bool:
    if isinstance(value, str):
        is_a_template = "{%" in value or "{{" in value
        return not is_a_template and len(value) > 12 and text_may_hold_a_turn(value)
    if isinstance(value, list):
        return any(map(_has_signs, value))
    if not isinstance(value, dict) or "nbformat" in value:  # A notebook is source code.
        return False
    return _looks_like_a_trace(_in_lower_case(value)) or any(map(_has_signs, [*value, *value.values()]))


def _looks_like_a_trace(record: Json) -> bool:
    """A translation file has "messages" too, but neither an id nor a reward."""
    is_graded = not _GRADE_KEYS.isdisjoint(record)
    is_identified = is_graded or not _ID_KEYS.isdisjoint(record)
    if is_identified and any(_holds_words(record.get(key)) for key in _CONVERSATION_KEYS):
        return True
    if is_graded or "trace_id" in record:
        return any(isinstance(record.get(key), list) and _holds_words(record[key]) for key in _STEP_KEYS)
    return False


def _holds_words(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_words, value.values()))
    return any(map(_holds_words, value)) if isinstance(value, list) else _is_prose(value)
