"""Gemini CLI's sessions: JSON Lines that amend earlier lines, and the older files of one document."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from traceqa.core.jsonutil import Json, dig, label, mapping, mappings, pick, sequence, without, words
from traceqa.core.trace import Call, Step, Trace
from traceqa.sources.chat import Chat
from traceqa.sources.file import File
from traceqa.sources.reader import Reader
from traceqa.sources.sessions import SessionLog, ends_on_an_open_call, keep_unplaced, mark_as_running, session_logs

NAME = "gemini-cli"
_OPERATIONS = ("$set", "$rewindTo", "$patch")
_NOTICES = ("info", "warning", "error", "compaction")
# Gemini CLI sends these in the user's name.
_HARNESS_TEXT = re.compile(r"\s*(<session_context>|<state_snapshot>|<hook_context>|This is the Gemini CLI\.|System: )")
_FOLDER_NAME = re.compile(r"[\w-]+")


def recognises(source: File) -> bool:
    line = source.first
    is_a_reply = line.get("type") == "gemini" and "id" in line
    return is_a_reply or _session_id(line) is not None or any(key in line for key in ("$rewindTo", "$patch"))


def read(source: File) -> Iterator[Trace]:
    for log in session_logs(source, _session_id):
        # Resuming an older session copies it into a file of JSON Lines beside it.
        resumed = source.path.suffix == ".json" and source.inside(f"{source.path.name}l")
        if resumed and _session_id(File(resumed).first) == log.id:
            source.used.add(resumed)
            (later,) = session_logs(File(resumed))
            log.lines += later.lines
            log.damaged += later.damaged
        trace = Trace(log.id or source.name, NAME, raw=[], pieces=log.pointers)
        _GeminiSession(Chat(trace, source), source, log).add()
        yield trace


READER = Reader(NAME, "line", recognises, read, own_keys=(*_OPERATIONS, "messages", "content", "toolCalls", "thoughts"))


def _session_id(line: Json) -> str | None:
    return label(line.get("sessionId")) if "projectHash" in line else None


@dataclass
class _GeminiMessage:
    """A message with all its amendments. Nothing that was once recorded is taken away."""

    fields: Json = field(default_factory=dict)
    parts: list[Json] = field(default_factory=list)
    calls: dict[str, Json] = field(default_factory=dict)
    is_rewound: bool = False

    def amend(self, record: Json) -> None:
        self.fields |= without(record, "content", "toolCalls")
        parts = _parts(record.get("content"))
        texts = [words(part.get("text")) for part in parts]
        for part in reversed(self.parts):
            has_grown = "text" in part and any(text.startswith(words(part["text"])) for text in texts)
            if part not in parts and not has_grown:
                parts.insert(0, part)
        self.parts = parts
        asked = [part["functionCall"] for part in parts if "functionCall" in part]
        for calls in (asked, record.get("toolCalls")):
            earlier_keys = list(self.calls)
            for position, call in enumerate(mappings(calls)):
                self._amend_call(self._key_of(call, position, earlier_keys), call)

    def _key_of(self, call: Json, position: int, earlier_keys: list[str]) -> str:
        """Where the API gave a call no id, the CLI makes one up, which only `toolCalls` has."""
        call_id = label(call.get("id"))
        if position < len(earlier_keys):
            key = earlier_keys[position]
            known = self.calls[key]
            known_id = label(known.get("id"))
            is_alike = all(known.get(part) == call.get(part) for part in ("name", "args"))
            is_same = known_id == call_id if known_id and call_id else is_alike
            if is_same:
                return key
        return call_id or str(position)

    def _amend_call(self, key: str, call: Json) -> None:
        if "args" in call and self.calls.get(key, call).get("args") != call["args"]:
            key += repr(call["args"])
        known = self.calls.get(key, {})
        # A later patch may mask a result to save tokens.
        self.calls[key] = known | call | without({"result": known.get("result")})


class _Amendments:
    """Plays a session's lines, to find its messages."""

    def __init__(self, lines: list[Json]) -> None:
        self.header: Json = {}
        self.messages: dict[object, _GeminiMessage] = {}
        self._live: dict[object, _GeminiMessage] = {}
        for line in lines:
            self._play(line)

    def _play(self, line: Json) -> None:
        if "$rewindTo" in line:
            target = words(line["$rewindTo"])
            is_rewound_before = target in self.messages and target not in self._live
            while self._live and not is_rewound_before:
                key, message = self._live.popitem()
                message.is_rewound = True
                if key == target:
                    break
        elif "$patch" in line:
            patch = mapping(line["$patch"])
            for update in [patch, *mappings(patch.get("updates"))]:
                if "id" in update:
                    self._put(update)
            for key in map(words, sequence(patch.get("removeIds"))):
                if key in self._live:
                    self._live.pop(key).is_rewound = True
        elif "$set" in line or _session_id(line):
            values = mapping(line.get("$set", line))
            self.header |= without(values, "messages")
            self._replace(mappings(values.get("messages")))
        else:
            self._put(line)

    def _replace(self, records: list[Json]) -> None:
        """After a compression, what is kept of the history may be written again under new ids."""
        known = {_gist(message) for message in self.messages.values()} if records else set()
        for record in records:
            copy = _GeminiMessage()
            copy.amend(record)
            if label(record.get("id")) in self.messages or _gist(copy) not in known:
                self._put(record)

    def _put(self, record: Json) -> None:
        key = label(record.get("id")) or len(self.messages)
        if key not in self.messages:
            self.messages[key] = self._live[key] = _GeminiMessage()
        self.messages[key].amend(record)


class _GeminiSession:
    """Adds a session to a trace, with the sessions of its subagents."""

    def __init__(self, chat: Chat, source: File, log: SessionLog) -> None:
        self._chat = chat
        self._source = source
        self._log = log
        self._played = _Amendments(log.lines)
        self._answered: set[str] = set()
        self._subagents: dict[str, Path] = {}
        if log.id and _FOLDER_NAME.fullmatch(log.id):
            paths = [path for path in source.glob("*.json*", log.id) if path.resolve() not in source.used]
            self._subagents = {path.stem: path for path in paths if _session_id(File(path).first)}
            source.used.update(path.resolve() for path in self._subagents.values())

    def add(self) -> None:
        chat = self._chat
        trace = chat.trace
        outer_branch = chat.branch
        for message in self._played.messages.values():
            chat.branch = "abandoned" if message.is_rewound else outer_branch
            self._add_message(message)
            trace.raw.append(message.fields | {"content": message.parts, "toolCalls": list(message.calls.values())})
        chat.branch = outer_branch
        if not chat.subagent:
            trace.metadata = {key: self._played.header.get(key) for key in ("startTime", "lastUpdated", "kind")}
            self._set_status()
        for name in list(self._subagents):
            self._add_subagent(name)
            trace.gaps.append(f"It is not known when the subagent {name} ran, so its steps come last.")
        self._log.add_damage_to(trace)

    def _set_status(self) -> None:
        """A session has no status of its own, but its last message may tell."""
        trace = self._chat.trace
        last = trace.steps[-1] if trace.steps else Step("event")
        if last.role == "error":
            trace.status = "error"
            trace.error = last.text
        elif last.role == "event" and last.text.startswith("Request cancelled"):
            trace.status = "cancelled"
        elif ends_on_an_open_call(trace) and not self._have_last_calls_ended():
            mark_as_running(trace)

    def _have_last_calls_ended(self) -> bool:
        """A call that has ended may have had no output."""
        turns = [message for message in self._played.messages.values() if message.calls and not message.is_rewound]
        calls = [call for turn in turns[-1:] for call in turn.calls.values()]
        return all(call.get("status") in ("success", "error", "cancelled") for call in calls)

    def _add_subagent(self, name: str) -> None:
        if name in self._subagents:
            (log,) = session_logs(File(self._subagents.pop(name)))
            log.id = name
            parent = self._chat.subagent
            self._chat.subagent = name
            _GeminiSession(self._chat, self._source, log).add()
            self._chat.subagent = parent

    def _add_message(self, message: _GeminiMessage) -> None:
        kind = message.fields.get("type")
        if kind == "gemini":
            self._add_reply(message)
        elif kind == "user" and not message.calls:
            self._add_user_message(message.parts)
        elif kind in _NOTICES and not message.calls:
            self._fill(self._chat.step("error" if kind == "error" else "event", name=kind), message.parts)
        else:
            rest = {"content": message.parts, "toolCalls": list(message.calls.values())}
            keep_unplaced(self._chat, message.fields | rest, kind)

    def _add_user_message(self, parts: list[Json]) -> None:
        own = []
        for part in parts:
            if "functionResponse" in part:
                call_id = words(dig(part, "functionResponse", "id"))
                if call_id not in self._answered:
                    self._fill(self._chat.result(None, call_id), [part])
            elif _HARNESS_TEXT.match(words(part.get("text"))):
                self._chat.step("event", words(part["text"]), name="context")
            else:
                own.append(part)
        if own:
            step = self._chat.step("user")
            if self._played.header.get("kind") == "subagent":
                step.actor = "agent"
            self._fill(step, own)

    def _add_reply(self, message: _GeminiMessage) -> None:
        chat = self._chat
        if not chat.subagent:
            chat.trace.evaluated_model = chat.trace.evaluated_model or label(message.fields.get("model"))
        thoughts = [
            words(thought.get(key))
            for thought in mappings(message.fields.get("thoughts"))
            for key in ("subject", "description")
        ]
        thoughts += [words(part.get("text")) for part in message.parts if part.get("thought")]
        step = chat.step("agent", reasoning="\n".join(filter(None, thoughts)))
        self._fill(step, [part for part in message.parts if not part.get("thought") and "functionCall" not in part])
        for call in message.calls.values():
            step.calls.append(Call(words(call.get("name")), call.get("args"), label(call.get("id"))))
        for call in message.calls.values():
            self._add_subagent(words(call.get("agentId")))
            output = pick(call, "result", "resultDisplay")
            has_failed = call.get("status") in ("error", "cancelled")
            if output or has_failed:
                self._answered.add(words(call.get("id")))
                self._fill(chat.result(None, call.get("id"), is_error=has_failed), _parts(output or call["status"]))

    def _fill(self, step: Step, parts: list[Json]) -> None:
        texts = []
        for part in parts:
            response = dig(part, "functionResponse", "response")
            if words(dig(part, "inlineData", "mimeType")).startswith("image/"):
                self._chat.attach(step, f"data:,{words(part['inlineData'].get('data'))}")
            elif mapping(response).keys() == {"output"}:
                texts.append(words(response["output"]))
            else:
                texts.append(words(response or part.get("text", part)))
        step.text = "\n".join(filter(None, texts))


def _parts(content: Any) -> list[Json]:
    """Content is text, one part, or a list of either."""
    items = content if isinstance(content, list) else [content]
    return [item if isinstance(item, dict) else {"text": words(item)} for item in items if item]


def _gist(message: _GeminiMessage) -> str:
    calls = [[call.get(key) for key in ("id", "name", "args")] for call in message.calls.values()]
    return repr([message.fields.get("type"), calls or message.parts])
