"""The failures of OpenAI's APIs, and of the servers that copy them, as errors of ours.

The servers agree on few statuses and codes, so most failures are known by their words.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from traceqa.core.errors import Inconclusive, RunStopped, SetupError, TraceqaError
from traceqa.core.jsonutil import dig, mapping, number, pick, words
from traceqa.core.logs import without_keys
from traceqa.core.text import one_line
from traceqa.models.errors import NoImagesError, RequestError, ThrottledError, TransientError, retry_after_seconds
from traceqa.models.http import GATEWAY_STATUSES, is_transient
from traceqa.models.model import ModelRequest, UserMessage

_NO_QUOTA = ("insufficient_quota", "billing_hard_limit", "billing_not_active")
_BAD_KEY = ("invalid_api_key", "api key not valid", "pass a valid api key", "api key expired")
_UNKNOWN_MODEL = ("model_not_found", "not a valid model", "model not exist", "unknown_model")
_FILTERED = (
    "content_filter",
    "content_policy",
    "invalid_prompt",
    "bio_policy",
    "policy_violation",
    "requires moderation",
    "content exists risk",
)
_CONTEXT_FULL = (
    "context_length_exceeded",
    "exceed_context_size",
    "context size",
    "context length",
    "context window",
    "maximum model length",
    "exceeds the maximum number of tokens",
    "prompt is too long",
    "request too large",  # This is a 429, but one request is over the limit for a minute, so waiting cannot help.
)
_NO_IMAGES = (
    "image input",
    "support image",
    "multimodal",
    "at most 0 image",
    "unknown variant `image_url`",
    "image_url is only supported",
)
_NO_TOOLS = ("does not support tools", "support tool use", "--enable-auto-tool-choice", "--jinja")
_NEEDS_RESPONSES = ("v1/responses",)
_BAD_EFFORT = ("reasoning_effort", "reasoning.effort", "does not support thinking")
_BAD_OUTPUT_CAP = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_UNKNOWN_FIELD = ("unknown", "unrecognized", "unsupported", "not supported", "extra_forbidden")
_STATUS_OF_CODE = {"server_error": 500, "rate_limit_exceeded": 429}


@dataclass(frozen=True, kw_only=True)
class Failure:
    """What a server said about a request that it did not answer."""

    status: int
    message: str
    labels: str  # The error's code, type and parameter.
    headers: Mapping[str, str] = field(default_factory=dict)
    is_in_reply: bool = False
    """Whether it came with the status 200. The model had then begun its work, which may be billed."""

    @classmethod
    def of_response(cls, status: int, body: Any, headers: Mapping[str, str]) -> "Failure":
        if isinstance(body, list) and body:
            body = body[0]  # Gemini puts its error in a list.
        error = dig(body, "error") or body
        return cls(status=status, message=_message(error), labels=_labels(error), headers=headers)

    @classmethod
    def of_reply(cls, error: Any) -> "Failure":
        """OpenRouter gives the status as the error's code, and the Responses API gives a word."""
        code = dig(error, "code")
        status = number(code) or _STATUS_OF_CODE.get(words(code or "server_error"), 400)
        return cls(status=int(status), message=_message(error), labels=_labels(error), is_in_reply=True)

    @property
    def cause(self) -> str:
        if self.is_in_reply:
            return self.message
        return f"HTTP {self.status}: {self.message}"

    def mentions(self, phrases: tuple[str, ...]) -> bool:
        text = f"{self.labels} {self.message}".lower()
        return any(phrase in text for phrase in phrases)

    def rejects_field(self, name: str) -> bool:
        is_named = re.search(rf"\b{name}\b", f"{self.labels} {self.message}") is not None
        return self.status in (400, 422) and is_named and self.mentions(_UNKNOWN_FIELD)


def _message(error: Any) -> str:
    """Only the start is kept, because a server may go on to quote the request, and with it the trace."""
    message = words(pick(mapping(error), "message", "detail") or error)
    upstream_message = words(dig(error, "metadata", "raw"))  # OpenRouter passes on its provider's error.
    return one_line(without_keys(f"{message} {upstream_message}".strip()), 300)


def _labels(error: Any) -> str:
    return " ".join(words(dig(error, name)) for name in ("code", "type", "param"))


def translate(failure: Failure, model: str, request: ModelRequest) -> TraceqaError:
    """The error that tells the run what to do about this failure."""
    return _about_this_trace(failure, model, request) or _about_the_setup(failure, model) or _by_status(failure)


def _about_this_trace(failure: Failure, model: str, request: ModelRequest) -> TraceqaError | None:
    """These come with any status, even one that otherwise means a bad key or a passing fault."""
    cause = failure.cause
    if failure.status == 413 or failure.mentions(_CONTEXT_FULL):
        return Inconclusive("limit", f"The conversation outgrew the model ({cause}). Lower max_context_tokens.")
    if failure.mentions(_FILTERED):
        return Inconclusive("refusal", f"The provider's content filter refused this trace ({cause}).")
    if failure.mentions(_NO_IMAGES) and _has_images(request):
        return NoImagesError(f"{model} takes no images ({cause}).", may_be_billed=False)
    return None


def _about_the_setup(failure: Failure, model: str) -> TraceqaError | None:
    """Every request of the run would fail in the same way."""
    cause = failure.cause
    if failure.status == 402 or failure.mentions(_NO_QUOTA):
        return RunStopped(f"The account has reached its spend limit ({cause}). Raise it in the provider's console.")
    if failure.mentions(_NO_TOOLS):
        return SetupError(f"{model} cannot call tools ({cause}). Turn them on in the server, or choose another model.")
    if failure.mentions(_NEEDS_RESPONSES) and model.startswith("openai-chat/"):
        return SetupError(f"{model} needs the Responses API ({cause}). Use -m {model.replace('-chat', '', 1)}.")
    is_unknown = failure.status == 404 or failure.mentions(_UNKNOWN_MODEL)
    if is_unknown or 300 <= failure.status < 400:
        advice = "Check --model and OPENAI_BASE_URL, which usually ends in /v1."
        if model.startswith("openai/"):
            advice += f" If the server has only Chat Completions, use -m {model.replace('/', '-chat/', 1)}."
        return SetupError(f"The API does not know {model} ({cause}). {advice}")
    if failure.status in (401, 403) or failure.mentions(_BAD_KEY):
        return SetupError(f"The model's API refused the key ({cause}). Check OPENAI_API_KEY.")
    if failure.status in (400, 422) and failure.mentions(_BAD_EFFORT):
        return SetupError(f"{model} does not take this effort ({cause}). Change the setting effort, or leave it out.")
    if failure.status in (400, 422) and failure.mentions(_BAD_OUTPUT_CAP):
        advice = "Lower max_output_tokens, or give the limit its other name with the setting openai_output_cap."
        return SetupError(f"{model} refused the limit on its replies ({cause}). {advice}")
    return None


def _by_status(failure: Failure) -> RequestError:
    retry_after = retry_after_seconds(failure.headers)
    # A 503 means that the service is overloaded, or that a local server is still loading its model.
    if failure.status in (429, 503, 529):
        message = f"The model's API kept refusing the request ({failure.cause})."
        return ThrottledError(message, status=failure.status, retry_after=retry_after)
    may_be_billed = failure.is_in_reply or failure.status in GATEWAY_STATUSES
    if is_transient(failure.status, failure.headers):
        return TransientError(failure.cause, may_be_billed=may_be_billed, retry_after=retry_after)
    return RequestError(f"The model's API rejected the request ({failure.cause}).", may_be_billed=may_be_billed)


def _has_images(request: ModelRequest) -> bool:
    user_messages = [message for message in request.messages if isinstance(message, UserMessage)]
    return any(result.image for message in user_messages for result in message.tool_results)
