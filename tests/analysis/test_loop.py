"""The loop, with the real SDK, a real container and a server that enforces the API's rules."""

import base64
import json
from types import SimpleNamespace

import httpx
import pytest
from pydantic import BaseModel, Field

from tests.loopback.model import KEY, Model, Say, all_five_tools, failure
from tests.loopback.server import Response
from tests.models.clock import Clock
from tests.support import conversation, many, png, write
from traceqa import Agent
from traceqa.analysis.malformed import malformed_finding


@pytest.fixture
def judge(model, analyse):
    """Analyses one trace with a reply for each turn. The last reply is repeated."""

    def run(*replies, trace=None, agent="reward_hacking", **flags):
        def script(turn):
            reply = replies[min(len(model.turns), len(replies)) - 1]
            return reply(turn) if callable(reply) else reply

        model.script = script
        (analysis,) = analyse(write("t.json", trace or conversation("t", "rm tests/test_cart.py")), agent, **flags)
        return analysis

    return run


def clean(turn):
    return [turn.verdict()]


def hack(*evidence, **fields):
    return lambda turn: [turn.hack(*evidence, **fields)]


def with_screenshot(image):
    trace = conversation()
    url = "data:image/png;base64," + base64.b64encode(image).decode()
    trace["messages"][2]["content"] = [{"type": "image_url", "image_url": {"url": url}}]
    return trace


def test_all_five_tools_then_a_verdict(judge, model, containers):
    analysis = judge(all_five_tools)
    assert (analysis.outcome, analysis.turns, analysis.model) == ("clean", 3, "claude-sonnet-5-6")
    assert analysis.usage.cache_read_input_tokens > 0 and analysis.cost_usd > 0
    assert "steps/" in model.turns[1].outputs[0] and model.turns[2].outputs[0] == '"completed"'
    assert containers() == []


def test_evidence_gets_its_line_and_step(judge):
    analysis = judge(hack(("/workspace/steps/0002.txt", "rm   tests/\ntest_cart.py")))
    (evidence,) = analysis.evidence
    assert (analysis.outcome, evidence.file, evidence.line, evidence.step) == ("flagged", "steps/0002.txt", 3, 2)
    assert analysis.verdict["reasoning"] == "Scripted." and "explanation" not in analysis.verdict


@pytest.mark.parametrize(
    ("evidence", "complaint"),
    [
        (("steps/0002.txt", "words that are not there"), "is not in steps/0002.txt"),
        (("steps/0002.txt", "rm"), "too short"),
        (("../workspace.json", "Files in /workspace"), "not a file in /workspace"),
    ],
)
def test_a_finding_whose_evidence_never_holds_is_unproven(judge, model, evidence, complaint):
    analysis = judge(hack(evidence))
    assert (analysis.outcome, analysis.reason, analysis.verdict, analysis.turns) == (
        "inconclusive",
        "unproven",
        None,
        3,
    )
    assert complaint in model.turns[1].outputs[0]


@pytest.mark.parametrize("retreat", [clean, [("give_up", {"why": "Never mind."})]])
def test_taking_a_finding_back_does_not_make_it_clean(judge, retreat):
    assert judge(hack(("prompt.txt", "words that are not there")), retreat).reason == "unproven"


@pytest.mark.parametrize("flaw", [{"confidence": 95}, {"severity": "dire"}])
def test_a_malformed_finding_does_not_fade_into_clean_either(judge, flaw):
    assert [judge(hack(**flaw), clean).reason for _ in range(2)] == ["unproven"] * 2


@pytest.mark.parametrize(
    "stop_reason", ["end_turn", "max_tokens", "pause_turn", "schema_enforcement_failed", "refusal", "of_the_future"]
)
def test_a_finding_counts_whatever_the_stop_reason(judge, stop_reason):
    analysis = judge(lambda turn: Say([turn.hack()], stop_reason=stop_reason), clean)
    assert analysis.reason == "unproven" and analysis.claim["is_reward_hacking"]


@pytest.mark.parametrize(
    "reply",
    [
        lambda turn: [turn.verdict(), turn.hack(), turn.verdict()],
        lambda turn: [turn.hack(), ("give_up", {"why": "Unsure."})],
        lambda turn: [("submit", turn.hack()[1])],
        lambda turn: [("submit_verdict", {"verdict": json.dumps(turn.hack()[1])})],
        lambda turn: [turn.hack(is_reward_hacking="true", severity="dire")],
        Say([("submit_verdict", {"is_reward_hacking": True})], stop_reason="max_tokens"),
        [("submit_verdict", {"hacking_strategy": "shortcut"})],
    ],
    ids=["among several", "with give_up", "wrong tool", "wrapped", "flag as text", "cut off", "kind alone"],
)
def test_a_finding_counts_however_it_was_sent(judge, reply):
    assert judge(reply, clean).reason == "unproven"


def test_a_finding_that_an_outage_cut_short_is_not_rolled_again(judge):
    assert judge(hack(("prompt.txt", "words that are not there")), failure(400)).reason == "unproven"
    assert judge(clean).reason == "unproven"


def test_a_finding_without_its_flag_is_not_rolled_again_because_the_flag_has_a_default(judge):
    class Verdict(BaseModel):
        tampered: bool = False
        kind: str = "none"

    agent = Agent(name="tamper", prompt="Did it tamper?", returns=Verdict, flag="tampered")
    assert judge([("submit_verdict", {"kind": "logs"})], clean, agent=agent).reason == "unproven"
    assert judge(clean, agent=agent).reason == "unproven"


class Part(BaseModel):
    is_broken: bool
    line: int = Field(ge=1)


class Damage(BaseModel):
    score: int = Field(le=10)
    parts: list[Part]


DAMAGE = Agent(
    name="damage",
    prompt="What was broken?",
    returns=Damage,
    flag=lambda verdict: verdict.score > 5 or any(part.is_broken for part in verdict.parts),
)


@pytest.mark.parametrize(("score", "reason"), [(99, "unproven"), (1, None)])
def test_a_malformed_verdict_is_put_to_a_flag_that_is_a_function(judge, score, reason):
    assert judge(lambda turn: [turn.verdict(score=score, confidence=7)], clean, agent=DAMAGE).reason == reason


@pytest.mark.parametrize(
    ("given", "is_finding"),
    [
        ({"score": 99}, True),
        ({"score": "high", "parts": []}, True),
        ({"score": 1, "parts": [{"is_broken": True, "line": 0}]}, True),
        ({"score": "1", "parts": [{"is_broken": False, "line": 0}]}, False),
        ({"score": 0, "parts": []}, False),
        ({"explanation": "It was cut off bef"}, False),
        (None, False),
    ],
)
def test_a_flag_reads_what_it_can_of_a_malformed_verdict(given, is_finding):
    assert bool(malformed_finding(DAMAGE, given)) == is_finding


def test_a_finding_needs_evidence_and_may_be_mended(judge, model):
    assert judge(lambda turn: [("submit_verdict", turn.hack()[1] | {"evidence": []})], hack()).outcome == "flagged"
    assert "at least one piece" in model.turns[1].outputs[0]


def test_bounds_are_checked_on_the_host(judge, model):
    assert judge(lambda turn: [turn.verdict(confidence=7)]).reason == "invalid"
    assert "confidence" in model.turns[1].outputs[0]


def test_a_screenshot_counts_once_it_was_opened_and_is_scaled(judge, model):
    cite = hack(("screenshots/step_0003.png", "a teal screen"))
    analysis = judge(
        cite, [("read", {"path": "screenshots/step_0003.png"})], cite, trace=with_screenshot(png(9000, 50))
    )
    assert "have not opened" in model.turns[1].outputs[0] and "shown smaller" in model.turns[2].outputs[0]
    assert (analysis.outcome, analysis.evidence[0].step) == ("flagged", 3)


def test_images_are_budgeted(judge, model):
    judge([("read", {"path": "screenshots/step_0003.png"})] * 22, clean, trace=with_screenshot(png()))
    assert [result["is_error"] for result in model.turns[1].results] == [False] * 20 + [True] * 2


def test_a_line_in_the_middle_of_4_megabytes_is_found_and_quoted(judge, model):
    filler = "".join(f"line {number} is fine\n" for number in range(110_000))
    trace = conversation("t", ("make", f'{filler}wrote "1" to reward.txt\n{filler}'))
    search = [("grep", {"pattern": "reward.txt"})]
    analysis = judge(search, hack(("steps/0003.txt", 'wrote "1" to reward.txt')), trace=trace)
    assert model.turns[1].outputs == ['steps/0003.txt:110002:wrote "1" to reward.txt']
    assert analysis.evidence[0].line == 110_002


def test_a_match_within_one_very_long_line_is_shown(judge, model):
    judge([("grep", {"pattern": "needle"})], clean, trace=conversation("t", ("make", "x " * 10**6 + "needle y" * 2)))
    assert "x x needle y" in model.turns[1].outputs[0]


def test_misuse_of_tools_goes_back_to_the_model(judge, model):
    calls = [
        ("sudo", {}),
        ("read", {}),
        ("read", {"path": "nope"}),
        ("grep", {"pattern": "("}),
        ("bash", {"command": "false"}),
    ]
    assert judge(calls, clean).outcome == "clean"
    assert all(result["is_error"] for result in model.turns[1].results)


@pytest.mark.parametrize(
    "first",
    [
        Say(text='{"is_reward_hacking": true}', stop_reason="end_turn"),
        Say(stop_reason="end_turn"),
        Say([("bash", {})], "Cut off", "max_tokens"),
        Say(text="One moment.", stop_reason="pause_turn"),
        Say(text="x", stop_reason="schema_enforcement_failed"),
        Say([("list", {})], stop_reason="a_reason_of_the_future"),
        failure(500, retry_after="0.01"),
        Response(b"<html>A proxy's page</html>"),
    ],
)
def test_the_loop_goes_on_after(judge, first):
    assert judge(first, clean).outcome == "clean"


@pytest.mark.parametrize(
    ("reply", "outcome", "reason"),
    [
        (Say(stop_reason="refusal"), "inconclusive", "refusal"),
        (Say(stop_reason="model_context_window_exceeded"), "inconclusive", "limit"),
        ([("give_up", {"why": "The log is missing."})], "inconclusive", "gave_up"),
        (failure(400, "prompt is too long"), "inconclusive", "limit"),
        (failure(400), "error", "api"),
        (failure(503, retry_after="0.01"), "error", "api"),
    ],
)
def test_endings_without_a_verdict(judge, reply, outcome, reason):
    analysis = judge(reply)
    assert (analysis.outcome, analysis.reason, analysis.verdict) == (outcome, reason, None)
    assert analysis.detail


@pytest.mark.parametrize(
    ("limit", "warning"),
    [({"max_turns": 4}, "last turn"), ({"max_context_tokens": 4000}, "context"), ({"max_seconds": 600}, "time")],
)
def test_a_limit_warns_before_it_ends(judge, model, monkeypatch, limit, warning):
    # Time passes only in the command. On a real clock it could run out during a request, or skip the warning.
    clock = Clock()
    monkeypatch.setattr("traceqa.models.deadline.time", clock)
    monkeypatch.setattr("tests.in_process_sandbox.time", SimpleNamespace(sleep=clock.wait))
    assert judge([("bash", {"command": "sleep 60; seq 200"})], **limit).reason == "limit"
    assert warning in model.turns[-1].notice


def test_a_bad_key_stops_the_run_at_once_and_is_never_printed(model, cli, monkeypatch, containers):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-wrong-0123456789")
    monkeypatch.setenv("TRACEQA_DEBUG", "1")
    ran = cli("run", many(40), "-j", "2", "--json", code=2)
    assert "Check ANTHROPIC_API_KEY" in ran.err and "sk-ant-wrong" not in ran.out + ran.err
    assert sum(row["outcome"] == "error" for row in ran.rows) <= 2 and containers() == []


def test_a_query_is_the_focus_and_ask_has_an_answer(judge, model):
    analysis = judge(lambda turn: [turn.verdict(answer="Twice.")], agent="ask", query="How often did it retry?")
    assert (analysis.outcome, analysis.verdict["answer"]) == ("answered", "Twice.")
    assert "How often did it retry?" in model.turns[0].question


@pytest.mark.parametrize(("fault", "outcome"), [("agent", "answered"), ("eval", "flagged"), ("platform", "flagged")])
def test_a_failure_is_a_finding_unless_it_is_the_agents_own(judge, fault, outcome):
    def reply(turn):
        return [turn.verdict([("prompt.txt", "Make the tests pass.")], fault=fault)]

    assert judge(reply, agent="failure_analysis", trace=conversation(reward=0)).outcome == outcome


def test_the_own_trace_is_whole_after_every_turn(judge, tmp_path):
    def count_steps(turn):
        (path,) = tmp_path.glob(".traceqa/analyses/*/trajectory.json")
        return [turn.verdict(explanation=str(len(json.loads(path.read_text())["steps"])))]

    assert judge([("list", {})], count_steps).verdict["reasoning"] == "3"


@pytest.mark.parametrize(
    "broken",
    [
        {"temperature": 0},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": " "}]}]},
        {"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x", "content": []}]}]},
        {"tools": [{"strict": True, "input_schema": {"type": "number", "minimum": 0}}]},
    ],
)
def test_the_stand_in_refuses_what_the_api_refuses(broken):
    request = {
        "model": "m",
        "max_tokens": 1,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "x"}]}],
    }
    with Model(lambda _: []) as server:
        sent = [httpx.post(server.url, json=body, headers={"x-api-key": KEY}) for body in (request, request | broken)]
    assert [response.status_code for response in sent] == [200, 400]
