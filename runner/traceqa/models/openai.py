"""What OpenAI's two APIs share. Importing the SDK is slow, so import this only when it is needed.

Many servers copy these APIs, each with faults of its own. So a request holds only what all of them take: one system
message, no `tool_choice`, no strict schemas, and images in a user message that follows the tools' results.
"""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import openai

from traceqa.core.errors import Inconclusive, SetupError
from traceqa.core.jsonutil import Json, dig, mapping, number, pick
from traceqa.core.logs import without_keys
from traceqa.core.result import Usage
from traceqa.core.text import one_line
from traceqa.models.errors import RequestError, TransientError
from traceqa.models.http import connection_error, wait_for_response
from traceqa.models.model import Message, ModelRequest, Reply, StopReason, ToolCall, ToolResult, UserMessage
from traceqa.models.openai_errors import Failure, translate
from traceqa.models.properties import LANGUAGE_MODEL_PROPERTIES

_STOP_REASONS = {"refusal": StopReason.REFUSED, "limit": StopReason.CONTEXT_FULL}
_DROPPED_REPLY = "(This reply was empty or cut off.)"


class OpenAIModel(ABC):
    """Sends a request, and translates the SDK's errors into ours. A subclass knows one API's format."""

    properties = LANGUAGE_MODEL_PROPERTIES

    def __init__(self, client: openai.OpenAI, name: str, optional_fields: Json) -> None:
        """`optional_fields` go with each request, until the server refuses them by name."""
        self._client = client
        self._name = name
        self._model_id = name.partition("/")[2]
        self._optional_fields = optional_fields

    @abstractmethod
    def _arguments(self, request: ModelRequest) -> Json:
        """The body of the request."""

    @abstractmethod
    def _create(self, **arguments: Any) -> str:
        """Sends the body, and returns the response's text."""

    @abstractmethod
    def _failure_in(self, body: Json) -> Failure | None:
        """The error that a response reports although its status is 200."""

    @abstractmethod
    def _parse_reply(self, body: Json, calls: "CallReader") -> Reply:
        """Raises TransientError if the body is no reply."""

    def reply(self, request: ModelRequest) -> Reply:
        text = wait_for_response(lambda seconds: self._post(request, seconds), self._client.timeout, request.deadline)
        body = mapping(parse_json(text))
        failure = self._failure_in(body)
        if not failure:
            return self._parse_reply(body, CallReader(request.messages))
        error = translate(failure, self._name, request)
        if isinstance(error, Inconclusive):
            # The model had begun its work, so this is a reply, which is charged.
            stop_reason = _STOP_REASONS[error.reason]
            return Reply(stop_reason=stop_reason, refusal_category=failure.message, usage=parse_usage(body))
        if isinstance(error, RequestError) and parse_usage(body):
            error.may_be_billed = True  # Even throttling is not free once the server has counted tokens.
        raise error

    def _post(self, request: ModelRequest, seconds: float) -> str:
        arguments = self._arguments(request)
        try:
            return self._create(**arguments, **self._optional_fields, timeout=seconds)
        except openai.APIStatusError as error:
            failure = Failure.of_response(error.status_code, parse_json(error.response.text), error.response.headers)
        except openai.APIConnectionError as error:
            raise connection_error(error) from None
        except openai.APIError as error:
            raise TransientError(f"its reply is malformed ({type(error).__name__})") from None
        except Exception as error:  # The SDK's HTTP client has errors of its own, as for a bad header.
            raise SetupError(f"Cannot call {self._name}: {one_line(without_keys(repr(error)), 400)}") from error

        if any(failure.rejects_field(name) for name in self._optional_fields):
            self._optional_fields = {}
            return self._post(request, seconds)
        raise translate(failure, self._name, request)


class CallReader:
    """Reads the tool calls of one reply, and mends each so that a server will take it back."""

    def __init__(self, earlier_messages: Sequence[Message]) -> None:
        replies = [message for message in earlier_messages if isinstance(message, Reply)]
        self._used_ids = {call.id for reply in replies for call in reply.calls}

    def read(self, call_id: Any, name: Any, arguments: Any) -> tuple[ToolCall, str]:
        """The call, and the text of its arguments that goes into the conversation."""
        if arguments in (None, ""):
            arguments = "{}"
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)  # Some servers send an object where the API has text.
        parsed = parse_json(arguments)
        call = ToolCall(id=self._unique(call_id), name=str(name or "unnamed"), input=parsed)
        if not isinstance(parsed, dict):
            # Local servers parse the arguments of earlier calls, and would refuse every later request.
            return call, "{}"
        return call, arguments

    def _unique(self, call_id: Any) -> str:
        """Some servers give no ids, or start them again in each reply. Mistral's must be nine letters and digits."""
        count = len(self._used_ids)
        while not isinstance(call_id, str) or not call_id or call_id in self._used_ids:
            count += 1
            call_id = f"call{count:05}"
        self._used_ids.add(call_id)
        return call_id


def parse_json(text: str) -> Any:
    """The text as data that can be sent again, or unchanged if it is not JSON."""
    try:
        # A request can hold neither a number that is not finite, nor half of a surrogate pair.
        data = json.loads(text, parse_constant=_finite_or_text, parse_float=_finite_or_text)
        return json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return text


def _finite_or_text(literal: str) -> float | str:
    """Null would be accepted in a verdict's optional field, and might clear a trace. This text is not."""
    value = number(literal)
    return f"<{literal}>" if value is None else value


def alternating(messages: Sequence[Message]) -> Iterator[Message]:
    """The messages, with a stand-in for each dropped reply. Some chat templates need the roles to alternate."""
    previous: Message | None = None
    for message in messages:
        if isinstance(previous, UserMessage) and isinstance(message, UserMessage):
            yield Reply(text=_DROPPED_REPLY, provider_content=[{"role": "assistant", "content": _DROPPED_REPLY}])
        yield message
        previous = message


def result_text(result: ToolResult) -> str:
    if not result.text.strip():
        return "(no output)"  # Some servers refuse blank text.
    return result.text


def image_caption(result: ToolResult) -> str:
    return f"The image that the call {result.call.id} returned:"


def image_url(result: ToolResult) -> str:
    assert result.image
    return f"data:{result.media_type};base64,{base64.b64encode(result.image).decode()}"


def user_texts(message: UserMessage) -> list[str]:
    return [text for text in (message.shared_text, message.text) if text]


def parse_usage(body: Json) -> Usage | None:
    """These APIs count cached tokens as part of the prompt, whereas `Usage` counts them beside it."""
    usage = mapping(body.get("usage"))
    prompt_name, output_name = "input_tokens", "output_tokens"
    if "prompt_tokens" in usage:
        prompt_name, output_name = "prompt_tokens", "completion_tokens"
    prompt = _tokens(usage, prompt_name)
    has_output_count = number(pick(usage, output_name, "total_tokens")) is not None
    if not prompt or not has_output_count:
        return None

    # Gemini counts its reasoning only in the total.
    output = max(_tokens(usage, output_name), _tokens(usage, "total_tokens") - prompt)
    details = f"{prompt_name}_details"
    # The second name is DeepSeek's.
    read = min(prompt, _tokens(usage, details, "cached_tokens") or _tokens(usage, "prompt_cache_hit_tokens"))
    written = min(prompt - read, _tokens(usage, details, "cache_write_tokens"))
    return Usage(
        input_tokens=prompt - read - written,
        output_tokens=output,
        cache_read_input_tokens=read,
        cache_creation_input_tokens=written,
    )


def _tokens(usage: Json, *keys: str) -> int:
    return max(0, int(number(dig(usage, *keys)) or 0))
