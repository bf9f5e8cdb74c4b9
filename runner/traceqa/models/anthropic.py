"""A `Model` behind Anthropic's Messages API. Importing the SDK is slow, so import this only when it is needed."""

import base64
from collections.abc import Sequence
from typing import Any

import anthropic

from traceqa.core.errors import Inconclusive, RunStopped, SetupError, TraceqaError
from traceqa.core.jsonutil import decoded, dig, mapping, mappings, number
from traceqa.core.logs import without_keys
from traceqa.core.result import Usage
from traceqa.core.text import one_line
from traceqa.models import providers
from traceqa.models.errors import NoImagesError, RequestError, ThrottledError, TransientError, retry_after_seconds
from traceqa.models.http import GATEWAY_STATUSES, connection_error, is_transient, wait_for_response
from traceqa.models.model import Message, ModelRequest, Reply, StopReason, ToolCall, ToolResult
from traceqa.models.properties import LANGUAGE_MODEL_PROPERTIES

Block = dict[str, Any]

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_STOP_REASONS = {
    "tool_use": StopReason.TOOL_CALLS,
    "pause_turn": StopReason.PAUSED,
    "max_tokens": StopReason.TOO_LONG,
    "schema_enforcement_failed": StopReason.MALFORMED,
    "refusal": StopReason.REFUSED,
    "model_context_window_exceeded": StopReason.CONTEXT_FULL,
}
_SPEND_LIMIT_PHRASES = ("spend limit", "spend_limit", "spending limit", "usage limits", "credit balance")
# The SDK documents these codes of a 400 as being about the account or its workspace, and not about one request.
_ACCOUNT_ERROR_CODES = (
    "claude_code_key_creator_not_member",
    "claude_code_version_too_old",
    "cmek_key_disabled",
    "cmek_key_network_blocked",
    "cmek_not_approved",
    "cmek_not_ruled_out",
    "cmek_operation_unsupported",
    "inference_geo_required",
    "organization_not_eligible",
    "organization_on_hold",
    "organization_type_not_supported",
    "parent_organization_required",
    "user_profile_not_found",
    "user_profile_required",
    "workspace_human_review_disabled",
    "workspace_policy_violation",
)
# These have no code. The last two are Bedrock's and Vertex's.
_ACCOUNT_ERROR_PHRASES = (
    "organization has been disabled",
    "data retention",
    "model identifier is invalid",
    "organization policy constraint",
)


class AnthropicModel:
    """Sends each request once, and translates the SDK's errors into ours."""

    properties = LANGUAGE_MODEL_PROPERTIES

    def __init__(self, client: anthropic.Anthropic, name: str) -> None:
        self._client = client
        self._name = name

    def reply(self, request: ModelRequest) -> Reply:
        arguments = _arguments(request, model_id=providers.anthropic_model_id(self._name))
        text = wait_for_response(lambda seconds: self._post(arguments, seconds), self._client.timeout, request.deadline)
        return _parse_reply(mapping(decoded(text)))

    def _post(self, arguments: dict[str, Any], seconds: float) -> str:
        try:
            # The reply goes back into the history as it came, so building the SDK's objects from it would be wasted.
            response = self._client.messages.with_raw_response.create(**arguments, timeout=seconds)
            return response.http_response.text
        except anthropic.APIStatusError as error:
            raise _status_error(error, self._name) from None
        except anthropic.APIConnectionError as error:
            raise connection_error(error) from None
        except anthropic.APIError as error:
            raise TransientError(f"its reply is malformed ({type(error).__name__})") from None
        except Exception as error:  # Each cloud's credential chain has errors of its own.
            raise SetupError(f"Cannot call {self._name}: {one_line(without_keys(repr(error)), 400)}") from error


def _arguments(request: ModelRequest, model_id: str) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "model": model_id,
        "max_tokens": request.max_output_tokens,
        "system": [{"type": "text", "text": request.system, **_CACHE_MARK}],
        "tools": request.tools,
        "messages": _messages(request.messages),
    }
    if request.effort:
        arguments["output_config"] = {"effort": request.effort}
    return arguments


def _messages(messages: Sequence[Message]) -> list[Block]:
    converted = [_message(message) for message in messages]
    # One cache mark looks back only 20 blocks, which parallel calls can exceed, so the last two user turns have one.
    # With those of the system prompt and the shared text, that makes the four that the API allows.
    user_turns = [message for message in converted if message["role"] == "user"]
    for turn in user_turns[-2:]:
        turn["content"][-1].update(_CACHE_MARK)
    return converted


def _message(message: Message) -> Block:
    if isinstance(message, Reply):
        return {"role": "assistant", "content": message.provider_content}
    content = [_tool_result_block(result) for result in message.tool_results]
    if message.shared_text:
        content.append(_text_block(message.shared_text) | _CACHE_MARK)
    if message.text:
        content.append(_text_block(message.text))
    return {"role": "user", "content": content}


def _tool_result_block(result: ToolResult) -> Block:
    content = [_text_block(result.text)]
    if result.image:
        source = {"type": "base64", "media_type": result.media_type, "data": base64.b64encode(result.image).decode()}
        content.append({"type": "image", "source": source})
    return {"type": "tool_result", "tool_use_id": result.call.id, "content": content, "is_error": result.is_error}


def _text_block(text: str) -> Block:
    if not text.strip():
        text = "(no output)"  # The API refuses blank text.
    return {"type": "text", "text": text}


def _parse_reply(body: Block) -> Reply:
    if not isinstance(body.get("content"), list):
        raise TransientError("its reply is not a message, so check ANTHROPIC_BASE_URL")
    # The API may send blank text, but refuses to take it back.
    content = [block for block in mappings(body["content"]) if not _is_blank_text(block)]
    calls = [
        ToolCall(id=str(block.get("id")), name=str(block.get("name")), input=block.get("input"))
        for block in content
        if block.get("type") == "tool_use"
    ]
    return Reply(
        text=_joined(content, "text"),
        reasoning=_joined(content, "thinking"),
        calls=calls,
        stop_reason=_STOP_REASONS.get(str(body.get("stop_reason")), StopReason.ENDED),
        refusal_category=mapping(body.get("stop_details")).get("category"),
        usage=_parse_usage(body),
        provider_stop_reason=body.get("stop_reason"),
        provider_content=content,
    )


def _parse_usage(body: Block) -> Usage | None:
    """None unless the output was counted. A gateway may leave that count out, and the output is not free."""
    output_tokens = number(dig(body, "usage", "output_tokens"))
    if output_tokens is None or output_tokens < 0:
        return None
    return Usage(**{name: int(number(dig(body, "usage", name)) or 0) for name in Usage.model_fields})


def _is_blank_text(block: Block) -> bool:
    return block.get("type") == "text" and not str(block.get("text") or "").strip()


def _joined(content: Sequence[Block], kind: str) -> str:
    """The text of all blocks of one kind. Such a block keeps its text under the name of its kind."""
    texts = [str(block.get(kind) or "") for block in content if block.get("type") == kind]
    return "\n".join(texts).strip()


def _status_error(error: anthropic.APIStatusError, model: str) -> TraceqaError:
    status = error.status_code
    message = str(dig(error.body, "error", "message") or error.message)
    code = _error_code(error)
    if code:
        message = f"{code}: {message}"
    cause = f"HTTP {status}: {one_line(without_keys(message), 300)}"
    if _is_spend_limit(error):
        return RunStopped(f"The account has reached its spend limit ({cause}). Raise it in the provider's console.")
    if status in (401, 403):
        return SetupError(f"The model's API refused the key ({cause}). Check ANTHROPIC_API_KEY, or the cloud's login.")
    if status == 400 and _is_about_the_account(code, message):
        return SetupError(
            f"The model's API refuses every request for {model} from this account ({cause}). "
            "Fix that in the provider's console, or use another key or model."
        )
    if status == 404:
        return SetupError(f"The API does not know {model} ({cause}). Check --model and ANTHROPIC_BASE_URL.")
    if status == 413 or "prompt is too long" in str(error.body).lower():
        return Inconclusive("limit", f"The conversation outgrew the model ({cause}). Lower max_context_tokens.")
    if "image input" in message.lower():  # Local servers have this API too, and give this error the status 500.
        return NoImagesError(f"{model} takes no images ({cause}).", may_be_billed=False)

    retry_after = retry_after_seconds(error.response.headers)
    if status in (429, 529):
        message = f"The model's API kept refusing the request ({cause})."
        return ThrottledError(message, status=status, retry_after=retry_after)
    may_be_billed = status in GATEWAY_STATUSES
    if is_transient(status, error.response.headers):
        return TransientError(cause, may_be_billed=may_be_billed, retry_after=retry_after)
    return RequestError(f"The model's API rejected the request ({cause}).", may_be_billed=may_be_billed)


def _error_code(error: anthropic.APIStatusError) -> str | None:
    """It is read from the body, because older versions of the SDK have no attribute for it."""
    code = dig(error.body, "error", "details", "error_code") or dig(error.body, "error", "error_code")
    return code if isinstance(code, str) else None


def _is_about_the_account(code: str | None, message: str) -> bool:
    if code:
        return code in _ACCOUNT_ERROR_CODES
    return any(phrase in message.lower() for phrase in _ACCOUNT_ERROR_PHRASES)


def _is_spend_limit(error: anthropic.APIStatusError) -> bool:
    if error.status_code == 402 or "SpendLimit" in type(error).__name__:
        return True
    body = str(error.body).lower()
    return error.status_code in (400, 429) and any(phrase in body for phrase in _SPEND_LIMIT_PHRASES)
