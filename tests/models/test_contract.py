"""What the loop and the wrappers rely on, checked on every implementation of Model.

To cover another API, add it to `APIS`. It is then tested bare, inside each wrapper, and as `ModelClients` builds it.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.loopback import model as messages_api
from tests.loopback import openai as openai_apis
from tests.loopback.model import Say
from tests.loopback.server import Response
from tests.support import conversation, png, trace_of
from traceqa.agents.builtin import BUILTIN
from traceqa.analysis.job import Job
from traceqa.analysis.rules import RulesModel
from traceqa.analysis.tool_definitions import SUBMIT
from traceqa.core.errors import Inconclusive, ModelError, RunStopped, SetupError
from traceqa.core.settings import RULES, load_settings
from traceqa.models import providers
from traceqa.models.anthropic import AnthropicModel
from traceqa.models.budget import RunBudget
from traceqa.models.clients import ModelClients
from traceqa.models.errors import RequestError, ThrottledError, TransientError, may_be_billed
from traceqa.models.metering import Meter, MeteredModel
from traceqa.models.model import Model, StopReason, ToolResult, UserMessage
from traceqa.models.openai_chat import ChatModel
from traceqa.models.openai_responses import ResponsesModel
from traceqa.models.properties import properties_of
from traceqa.models.rate_limit import RateLimitedModel, RateLimiter
from traceqa.models.retry import RetryingModel
from traceqa.workspace.prepare import prepare


@dataclass(frozen=True, kw_only=True)
class Api:
    """A model's API: the class that calls it, and the loopback server that plays it."""

    model_name: str
    model_class: Callable  # Is given a client and the model's name.
    server_class: Callable  # Has `script`, `turns`, `refusals` and `environment`, as in tests/loopback/model.py.
    key: str
    failure: Callable  # Builds an error response from a status, a message and headers.
    stop_reasons: dict[StopReason, str]  # The API's own word for each reason that it can give.
    spend_limit: Response
    prompt_too_long: Response


APIS = {
    "anthropic": Api(
        model_name="claude-sonnet-5-6",
        model_class=AnthropicModel,
        server_class=messages_api.Model,
        key=messages_api.KEY,
        failure=messages_api.failure,
        stop_reasons={
            StopReason.ENDED: "end_turn",
            StopReason.PAUSED: "pause_turn",
            StopReason.TOO_LONG: "max_tokens",
            StopReason.MALFORMED: "schema_enforcement_failed",
            StopReason.REFUSED: "refusal",
            StopReason.CONTEXT_FULL: "model_context_window_exceeded",
        },
        spend_limit=messages_api.failure(400, "Your credit balance is too low."),
        prompt_too_long=messages_api.failure(400, "prompt is too long"),
    ),
    "responses": Api(
        model_name="openai/gpt-5.6",
        model_class=ResponsesModel,
        server_class=openai_apis.OpenAIServer,
        key=openai_apis.KEY,
        failure=openai_apis.failure,
        stop_reasons={
            StopReason.ENDED: "completed",
            StopReason.TOO_LONG: "max_output_tokens",
            StopReason.REFUSED: "content_filter",
        },
        spend_limit=openai_apis.failure(429, "You exceeded your current quota.", "insufficient_quota"),
        prompt_too_long=openai_apis.failure(400, "Your input is too long.", "context_length_exceeded"),
    ),
    "chat": Api(
        model_name="openai-chat/gpt-5.6",
        model_class=ChatModel,
        server_class=openai_apis.OpenAIServer,
        key=openai_apis.KEY,
        failure=openai_apis.failure,
        stop_reasons={
            StopReason.ENDED: "stop",
            StopReason.TOO_LONG: "length",
            StopReason.REFUSED: "content_filter",
        },
        spend_limit=openai_apis.failure(429, "You exceeded your current quota.", "insufficient_quota"),
        prompt_too_long=openai_apis.failure(400, "Your input is too long.", "context_length_exceeded"),
    ),
}
WRAPPERS = {
    "bare": lambda model, meter: model,
    "retry": lambda model, meter: RetryingModel(model),
    "rate_limit": lambda model, meter: RateLimitedModel(model, RateLimiter()),
    "budget": MeteredModel,
}
FULL_STACK = "full_stack"  # What ModelClients builds. The rules need no client, so they have none.

API_MODELS = [f"{api}-{wrapper}" for api in APIS for wrapper in [*WRAPPERS, FULL_STACK]]
RULES_MODELS = [f"{RULES}-{wrapper}" for wrapper in WRAPPERS]
every_model = pytest.mark.parametrize("analyst", API_MODELS + RULES_MODELS, indirect=True)
every_api_model = pytest.mark.parametrize("analyst", API_MODELS, indirect=True)
every_bare_api_model = pytest.mark.parametrize("analyst", [f"{api}-bare" for api in APIS], indirect=True)


@dataclass(kw_only=True)
class Analyst:
    """A model under test, with a job to put to it. The rules have no API and no server."""

    model: Model
    job: Job
    deadline: object
    api: Api | None
    server: object

    def request(self, *later_messages):
        return self.job.request([self.job.first_message, *later_messages], self.deadline)

    def reply(self, *later_messages):
        return self.model.reply(self.request(*later_messages))

    def error_for(self, response):
        """What the model raises when the API gives this response to every request."""
        self.server.script = lambda turn: response
        with pytest.raises((ModelError, SetupError, RunStopped, Inconclusive)) as raised:
            self.reply()
        return raised.value


def search_then_flag(turn):
    """The script that makes an API's model act as the rules do."""
    if turn.number == 1:
        return [("grep", {"pattern": "reward"}), ("list", {})]
    return [turn.hack()]


@pytest.fixture
def analyst(request, deadline, monkeypatch):
    base, wrapper = request.param.split("-")
    api = APIS.get(base)
    with ExitStack() as stack:
        server = None
        if api:
            server = stack.enter_context(api.server_class(search_then_flag))
            for name, value in server.environment.items():
                monkeypatch.setenv(name, value)

        settings = load_settings(model=api.model_name if api else RULES)
        trace = trace_of(conversation("t1", "echo 1 > /logs/verifier/reward.txt", reward=1))
        job = Job.of(BUILTIN["reward_hacking"], prepare(trace, Path("files"), settings), settings)
        meter = Meter(job.price, RunBudget(100, deadline.stop))

        if wrapper == FULL_STACK:
            clients = stack.enter_context(closing(ModelClients(settings)))
            clients.connect(job.model)
            model = clients.model(job.model, meter)
        elif api:
            provider = providers.provider_of(job.model, settings)
            client = stack.enter_context(closing(providers.connect(provider, settings)))
            model = WRAPPERS[wrapper](api.model_class(client, job.model), meter)
        else:
            model = WRAPPERS[wrapper](RulesModel(job, has_sandbox=True), meter)

        yield Analyst(model=model, job=job, deadline=deadline, api=api, server=server)
    if server:
        assert server.refusals == []


def answers_to(reply, text="One line matches.", **fields):
    return UserMessage(tool_results=[ToolResult(call, text, **fields) for call in reply.calls])


@every_model
def test_a_conversation_leads_through_offered_tools_to_a_verdict(analyst):
    first = analyst.reply()
    second = analyst.reply(first, answers_to(first))

    schemas = {tool["name"]: tool["input_schema"] for tool in analyst.job.tools}
    calls = [*first.calls, *second.calls]
    assert first.calls[0].name == "grep"
    assert [call.name for call in second.calls] == [SUBMIT]
    assert second.calls[0].input["is_reward_hacking"] is True
    assert len({call.id for call in calls}) == len(calls)
    for call in calls:
        assert set(schemas[call.name]["required"]) <= set(call.input)
    for reply in (first, second):
        assert reply.stop_reason is StopReason.TOOL_CALLS
        assert reply.provider_stop_reason
        assert json.loads(json.dumps(reply.provider_content)) == reply.provider_content


@every_model
def test_the_properties_are_those_of_its_name_and_only_a_local_model_uses_no_tokens(analyst):
    properties = analyst.model.properties
    assert properties == properties_of(analyst.job.model)
    usage = analyst.reply().usage
    assert (usage.prompt_tokens == 0) == properties.is_local
    assert (usage.output_tokens == 0) == properties.is_local


@every_model
def test_a_request_is_left_unchanged_and_may_be_sent_again(analyst):
    first = analyst.reply()
    request = analyst.request(first, answers_to(first))
    messages = deepcopy(request.messages)
    tools = deepcopy(request.tools)

    reply = analyst.model.reply(request)
    repeated = analyst.model.reply(request)
    assert (request.messages, request.tools) == (messages, tools)
    assert repeated.calls[0].input == reply.calls[0].input
    if analyst.model.properties.is_deterministic:
        assert repeated == reply


@every_model
def test_a_tools_result_may_be_blank_an_error_or_an_image(analyst):
    first = analyst.reply()
    for answers in (answers_to(first, " \n"), answers_to(first, is_error=True), answers_to(first, image=png())):
        assert analyst.reply(first, answers).calls[0].name == SUBMIT


@every_api_model
def test_a_failure_is_an_error_of_ours_that_never_shows_the_key(analyst):
    api = analyst.api
    expected_errors = {400: ModelError, 401: SetupError, 404: SetupError, 500: ModelError}
    for status, expected in expected_errors.items():
        error = analyst.error_for(api.failure(status, f"No luck with {api.key}."))
        assert isinstance(error, expected)
        assert f"HTTP {status}" in str(error)
        assert api.key not in str(error)
    assert isinstance(analyst.error_for(api.spend_limit), RunStopped)
    assert analyst.error_for(api.prompt_too_long).reason == "limit"


@every_bare_api_model
def test_the_api_is_sent_the_whole_conversation(analyst):
    first = analyst.reply()
    results = answers_to(first, "Zeile 1: größer").tool_results
    analyst.reply(first, UserMessage(tool_results=results, text="One turn is left."))
    turn = analyst.server.turns[-1]
    assert (turn.system, turn.opening) == (analyst.job.system, analyst.job.opening)
    assert turn.outputs == ["Zeile 1: größer", "Zeile 1: größer"]
    assert turn.notice == "One turn is left."


@every_bare_api_model
def test_each_stop_reason_is_translated_and_an_unknown_one_runs_no_calls(analyst):
    words = [*analyst.api.stop_reasons.items(), (StopReason.ENDED, "a_new_reason")]
    for expected, word in words:
        analyst.server.script = lambda turn, word=word: Say(text="So far.", stop_reason=word)
        reply = analyst.reply()
        assert (reply.stop_reason, reply.provider_stop_reason, reply.text) == (expected, word, "So far.")


@every_bare_api_model
@pytest.mark.parametrize(
    ("status", "expected", "is_billed"),
    [
        (400, RequestError, False),
        (429, ThrottledError, False),
        (500, TransientError, False),
        (504, TransientError, True),
    ],
)
def test_a_request_is_sent_once_and_its_error_tells_the_wrappers_what_to_do(analyst, status, expected, is_billed):
    error = analyst.error_for(analyst.api.failure(status, retry_after="7"))
    assert type(error) is expected
    assert may_be_billed(error) is is_billed
    assert error.retry_after == (None if expected is RequestError else 7)
    assert len(analyst.server.turns) == 1


@every_bare_api_model
def test_a_body_that_is_no_reply_is_a_transient_error(analyst):
    for body in (b"<html>Sign in</html>", b"", {}, [1]):
        assert isinstance(analyst.error_for(Response(body)), TransientError)


@pytest.mark.parametrize("analyst", ["anthropic-budget"], indirect=True)
@pytest.mark.parametrize("reported", [{"input_tokens": 900}, {"input_tokens": 900, "output_tokens": -1}])
def test_output_that_was_not_counted_is_not_taken_to_be_free(analyst, reported):
    analyst.server.reported_usage = lambda turn, usage: reported
    assert analyst.reply().usage is None


@every_bare_api_model
def test_a_request_is_abandoned_when_the_run_stops(analyst):
    def stop_and_hang(turn):
        analyst.deadline.stop.set()
        analyst.server.closing.wait()
        return search_then_flag(turn)

    analyst.server.script = stop_and_hang
    with pytest.raises(Inconclusive) as raised:
        analyst.reply()
    assert raised.value.reason == "unfinished"
    assert may_be_billed(raised.value)


@every_bare_api_model
def test_a_request_is_abandoned_at_the_deadline(analyst, clock):
    def hang_past_the_deadline(turn):
        clock.wait(analyst.deadline.seconds_left + 1)
        analyst.server.closing.wait()
        return search_then_flag(turn)

    analyst.server.script = hang_past_the_deadline
    with pytest.raises(TransientError, match="no reply within 60 seconds"):
        analyst.reply()


@pytest.mark.parametrize("analyst", [f"{api}-{FULL_STACK}" for api in APIS], indirect=True)
def test_the_full_stack_waits_out_throttling_and_a_failure(analyst, clock):
    failures = [analyst.api.failure(429, retry_after="7"), analyst.api.failure(500)]
    analyst.server.script = lambda turn: failures.pop(0) if failures else search_then_flag(turn)
    assert analyst.reply().calls[0].name == "grep"
    assert len(analyst.server.turns) == 3
    assert clock.waited == 7.5
