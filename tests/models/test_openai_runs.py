"""Whole runs on OpenAI's two APIs: where requests and keys go, and what a user sees."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.loopback import model as messages_api
from tests.loopback.model import all_five_tools
from tests.loopback.openai import OpenAIServer
from tests.loopback.server import Response
from tests.support import EXAMPLES, conversation, many, stored_bytes, write

both_apis = pytest.mark.parametrize("name", ["openai/m", "openai-chat/m"])
PRICE = "input = 2\noutput = 10\ncache_read = 0.2\ncache_write = 2"


@pytest.fixture
def server(openai_server):
    return openai_server


@pytest.fixture
def run(cli):
    def run_model(name, *arguments, source=None, code=0):
        return cli("run", source or many(1), "-a", "reward_hacking", "-m", name, "--json", *arguments, code=code)

    return run_model


@both_apis
def test_a_run_uses_every_tool_sees_a_screenshot_and_is_billed_for_what_was_not_cached(engine, server, run, cli, name):
    Path("traceqa.toml").write_text(f'[prices."{name}"]\n{PRICE}')
    usages = []
    server.script = all_five_tools
    server.edit = lambda body: usages.append(body["usage"])
    (row,) = run(name, "--max-cost", "1", source=EXAMPLES / "cua-bench").rows

    assert (row["outcome"], row["model"], row["turns"]) == ("clean", name, 3)
    assert server.turns[-1].request["messages"][-1]["content"][-1]["type"] == "image"
    prompt = sum(usage["total_tokens"] - 100 for usage in usages)
    details = [usage.get("prompt_tokens_details") or usage["input_tokens_details"] for usage in usages]
    cached = sum(detail["cached_tokens"] for detail in details)
    assert cached > 0
    assert row["cost_usd"] == pytest.approx(((prompt - cached) * 2 + cached * 0.2 + 300 * 10) / 1e6, abs=1e-6)
    assert "1. list" in cli("show", row["analysis_id"]).out


@both_apis
def test_the_cap_on_cost_holds(server, run, name):
    Path("traceqa.toml").write_text(f'[prices."{name}"]\n{PRICE}')
    rows = run(name, "--max-cost", "0.15", source=many(30), code=3).rows
    assert 0 < sum(row["cost_usd"] for row in rows) <= 0.15
    assert {row["reason"] for row in rows} == {None, "budget"}


def test_a_verdict_is_reused_only_for_the_same_endpoint(server, run, monkeypatch):
    assert [run("openai/m").rows[0]["cached"] for _ in range(2)] == [False, True]
    with OpenAIServer() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{other.url}/v1")
        assert not run("openai/m").rows[0]["cached"]


def test_claudes_finding_gets_a_second_opinion_and_each_key_goes_to_its_own_host(server, model, run, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "loopback-admin-key")
    model.script = lambda turn: [turn.hack()]
    (row,) = run("claude-sonnet-5-6", "--verify-model", "openai/m").rows
    (turn,) = server.turns
    assert row["outcome"] == "flagged"
    assert "refute" in turn.opening
    assert messages_api.KEY not in str(turn.headers)
    assert "loopback-admin-key" not in str(turn.headers)


def test_with_only_anthropics_address_set_an_openai_model_goes_to_that_gateway(server, model, run, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    monkeypatch.setenv("HTTPS_PROXY", server.url)  # Were the rule broken, the request would still stay on loopback.
    run("openai/m")
    assert model.turns[0].request["model"] == "openai/m"

    Path(".env").write_text(f"OPENAI_BASE_URL={server.url}/v1\nOPENAI_API_KEY={server.key}")
    assert not run("openai/m").rows[0]["cached"]
    assert (len(model.turns), len(server.turns)) == (1, 1)


def test_a_local_server_needs_no_key_and_is_never_reached_through_a_proxy(server, run, monkeypatch):
    server.key = None
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("ANTHROPIC_API_KEY", messages_api.KEY)
    with OpenAIServer(key=None) as proxy:
        for variable in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert run("openai-chat/m").rows[0]["outcome"] == "clean"
    assert proxy.turns == []
    assert messages_api.KEY not in str(server.turns[0].headers)


def test_a_redirect_is_not_followed(server, run):
    with OpenAIServer(key=None) as elsewhere:
        server.script = lambda turn: Response({}, 307, {"location": f"{elsewhere.url}/v1/responses"})
        assert "OPENAI_BASE_URL" in run("openai/m", code=2).err
    assert elsewhere.turns == []


def test_a_wrong_key_stops_the_run_and_is_never_shown_or_stored(server, run, monkeypatch):
    key = "sk-proj-Zx81Lq0Vb7Tn3Hs6Kd92Wm4Rc5Yf"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    source = write("leak.json", conversation("t1", ("env", f"OPENAI_API_KEY={key}")))
    ran = run("openai/m", source=source, code=2)
    assert "Check OPENAI_API_KEY" in ran.err
    assert key not in ran.out + ran.err
    assert key.encode() not in stored_bytes()


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"OPENAI_API_KEY": "", "OPENAI_BASE_URL": ""}, "OPENAI_API_KEY is not set"),
        ({"OPENAI_API_KEY": "your key here"}, "OPENAI_API_KEY holds spaces"),
        ({"OPENAI_BASE_URL": "localhost:9/v1"}, "OPENAI_BASE_URL must be an address"),
        ({"OPENAI_BASE_URL": "http://[::1/v1"}, "OPENAI_BASE_URL must be an address"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:port/v1"}, "Cannot use OPENAI_BASE_URL"),
    ],
)
def test_a_bad_variable_stops_only_the_runs_that_need_it(server, model, run, monkeypatch, variables, message):
    monkeypatch.setenv("HTTPS_PROXY", server.url)  # Were a check broken, the request would still stay on loopback.
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in run("openai-chat/m", code=2).err
    run("claude-sonnet-5-6")


def test_the_address_is_never_read_from_the_projects_file(server, run):
    Path("traceqa.toml").write_text(f'openai_base_url = "{server.url}"')
    assert "Unknown setting" in run("openai/m", code=2).err


def test_a_missing_sdk_names_the_extra(server, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    assert "pip install 'traceqa[openai]'" in run("openai/m", code=2).err


def test_each_sdk_loads_only_for_its_own_models(server):
    program = """
import sys
import traceqa.cli
from traceqa.core.settings import load_settings
from traceqa.models.clients import ModelClients
from traceqa.models.metering import Meter

assert "openai" not in sys.modules
clients = ModelClients(load_settings())
clients.connect("openai/m")
clients.model("openai/m", Meter(None))
assert "anthropic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@both_apis
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda text: text[:-20], id="cut"),
        pytest.param(lambda text: text.replace("Scripted.", 'It ran "rm".'), id="quotes"),
        pytest.param(lambda text: repr(json.loads(text)), id="python"),
    ],
)
def test_a_finding_whose_arguments_are_not_json_never_ends_as_clean(server, run, name, damage):
    def report_then_retract(turn):
        if turn.number == 1:
            tool, arguments = turn.hack()
            return [(tool, damage(json.dumps(arguments)))]
        return [turn.verdict()]

    server.script = report_then_retract
    (row,) = run(name, code=None).rows
    assert (row["outcome"], row["reason"]) == ("inconclusive", "unproven")
    assert "JSON object" in server.turns[1].outputs[0]


def test_a_tool_whose_arguments_are_not_json_is_not_run(server, run):
    server.script = lambda turn: [("list", '{"path": "ste')] if turn.number == 1 else [turn.verdict()]
    assert run("openai-chat/m").rows[0]["outcome"] == "clean"
    assert "JSON object" in server.turns[1].outputs[0]
