"""The failures of OpenAI's two APIs, and of the servers that copy them."""

import json
import random

import pytest

from tests.loopback.openai import failure
from tests.loopback.server import Response
from tests.models.openai_support import CHAT, RESPONSES, Conversation, both_apis
from tests.support import png
from traceqa.core.errors import Inconclusive, ModelError, RunStopped, SetupError, TraceqaError
from traceqa.core.settings import load_settings
from traceqa.models import providers
from traceqa.models.errors import NoImagesError, RequestError, ThrottledError
from traceqa.models.model import UserMessage
from traceqa.models.openai_chat import ChatModel


@pytest.mark.parametrize(
    ("name", "response"),
    [
        (CHAT, Response({"choices": []})),
        (CHAT, Response({"error": {"code": 502, "message": "The provider went away."}})),
        (CHAT, Response({"error": {"code": 429, "message": "Slow down."}})),
        (CHAT, Response({"choices": [{"message": {"content": "So"}, "finish_reason": "error"}]})),
        (RESPONSES, Response({"status": "failed", "output": [], "error": {"code": "server_error"}})),
        (RESPONSES, failure(503, "Loading model")),
        (CHAT, Response([{"error": {"code": 429, "message": "You exceeded your current quota."}}], 429)),
    ],
)
def test_a_passing_failure_is_retried_even_if_its_status_is_200(server, converse, name, response):
    responses = [response, [("read", {})]]
    server.script = lambda turn: responses.pop(0)
    assert converse(name).ask().calls


@pytest.mark.parametrize(
    ("usage", "is_billed"), [({"prompt_tokens": 900, "completion_tokens": 50}, True), (None, False)]
)
def test_a_throttled_reply_is_billed_if_it_counts_tokens(server, deadline, usage, is_billed):
    choice = {"error": {"code": 429, "message": "Slow down."}, "finish_reason": "error"}
    server.script = lambda turn: Response({"choices": [choice], "usage": usage})
    with providers.connect(providers.OPENAI_CHAT, load_settings()) as client, pytest.raises(ThrottledError) as raised:
        Conversation(ChatModel(client, CHAT), deadline, [UserMessage(text="The question.")]).ask()
    assert raised.value.may_be_billed is is_billed


def llama_cpp(status, kind, message):
    return Response({"error": {"code": status, "type": kind, "message": message}}, status)


def gemini(message):
    return Response([{"error": {"code": 400, "status": "INVALID_ARGUMENT", "message": message}}], 400)


TOO_LONG = (Inconclusive, "Lower max_context_tokens")
FILTERED = (Inconclusive, "content filter")
NO_IMAGES = (NoImagesError, "takes no images")
NO_TOOLS = (SetupError, "cannot call tools")
UNKNOWN = (SetupError, "does not know openai-chat/m")
WRONG_CAP = (SetupError, "openai_output_cap")
FAILURES = {
    "llama_cpp_context": (llama_cpp(400, "exceed_context_size_error", "The request is too long."), TOO_LONG),
    "vllm_context": (failure(400, "'max_tokens' is too large. This model's maximum context length is 8"), TOO_LONG),
    "gemini_context": (gemini("The input token count exceeds the maximum number of tokens allowed."), TOO_LONG),
    "openai_tokens_a_minute": (failure(429, "Request too large for m on tokens per min."), TOO_LONG),
    "azure_filter": (failure(400, "The response was filtered.", "content_filter"), FILTERED),
    "openrouter_filter": (failure(403, "m requires moderation, and your input was flagged."), FILTERED),
    "llama_cpp_image": (llama_cpp(500, "server_error", "image input is not supported"), NO_IMAGES),
    "openrouter_image": (failure(404, "No endpoints found that support image input"), NO_IMAGES),
    "vllm_image": (failure(400, "m is not a multimodal model"), NO_IMAGES),
    "deepseek_image": (failure(400, "messages[5]: unknown variant `image_url`, expected `text`"), NO_IMAGES),
    "llama_cpp_tools": (llama_cpp(500, "server_error", "tools param requires --jinja flag"), NO_TOOLS),
    "vllm_tools": (failure(400, '"auto" tool choice requires --enable-auto-tool-choice'), NO_TOOLS),
    "ollama_tools": (Response({"error": "library/m does not support tools"}, 400), NO_TOOLS),
    "openai_tools": (
        failure(400, "Function tools with reasoning_effort are not supported. Use /v1/responses."),
        (SetupError, "Use -m openai/m."),
    ),
    "openai_effort": (failure(400, "Unsupported parameter: 'reasoning_effort'"), (SetupError, "the setting effort")),
    "openai_cap": (failure(400, "Unsupported parameter: 'max_tokens'"), WRONG_CAP),
    "azure_mistral_cap": (Response({"detail": [{"loc": ["body", "max_completion_tokens"]}]}, 422), WRONG_CAP),
    "gemini_key": (gemini("API key not valid. Please pass a valid API key."), (SetupError, "Check OPENAI_API_KEY")),
    "deepseek_quota": (failure(402, "Insufficient Balance"), (RunStopped, "spend limit")),
    "azure_deployment": (failure(404, "The deployment does not exist.", "DeploymentNotFound"), UNKNOWN),
    "openrouter_model": (failure(400, "m is not a valid model ID"), UNKNOWN),
    "quoted_trace": (failure(400, "Bad input: " + "x " * 300 + "insufficient_quota"), (RequestError, "rejected")),
}


@pytest.mark.parametrize(("response", "expected"), FAILURES.values(), ids=FAILURES)
def test_a_failure_that_would_recur_is_sent_once_and_says_what_to_do(server, converse, response, expected):
    conversation = converse(CHAT)
    conversation.turn(image=png())
    server.script = lambda turn: response
    error_class, advice = expected
    with pytest.raises(error_class, match=advice):
        conversation.ask()
    assert len(server.turns) == 2


def test_a_request_without_images_never_fails_for_its_images(server, converse):
    server.script = lambda turn: failure(500, "The multimodal worker crashed.")
    with pytest.raises(ModelError, match="4 times"):
        converse(CHAT).ask()


ODD_VALUES = [None, "", "\ud800", -1, 1.5, float("nan"), True, [], [None], {}, {"type": []}]


def places_in(value):
    """Each container within the value, with each of its keys."""
    keys = []
    if isinstance(value, dict):
        keys = list(value)
    elif isinstance(value, list):
        keys = range(len(value))
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@both_apis
def test_any_damaged_reply_gives_an_error_of_ours_or_can_be_sent_back(server, converse, name):
    bodies = []
    server.edit = bodies.append
    conversation = converse(name)
    conversation.ask()
    opening = conversation.messages[0]
    chance = random.Random(0)
    for _ in range(150):
        body = json.loads(json.dumps(bodies[0]))
        for owner, key in chance.sample(list(places_in(body)), 2):
            owner[key] = chance.choice(ODD_VALUES)
        server.script = lambda turn, body=body: Response(body)
        conversation.messages = [opening]
        try:
            reply = conversation.turn()
        except TraceqaError as error:
            assert isinstance(error, ModelError)
        else:
            json.dumps(reply.provider_content, ensure_ascii=False, allow_nan=False).encode()
            assert all(isinstance(call.id, str) and isinstance(call.name, str) for call in reply.calls)
