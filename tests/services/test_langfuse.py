"""Langfuse against a loopback server, and with it what all tracing services share."""

import base64
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from tests.loopback.hud import Files
from tests.loopback.langfuse import NOON, PUBLIC_KEY, SECRET_KEY
from tests.loopback.server import Response
from tests.support import read, stored_bytes
from traceqa.core.errors import SetupError
from traceqa.core.settings import load_settings
from traceqa.sources.scan import Scan
from traceqa.sources.watch import Watch

BUSY = Response({"message": "Slow down."}, 429, {"retry-after": 0})
SECOND = timedelta(seconds=1)


def statuses(traces):
    return {trace.id: trace.status for trace in traces}


def test_a_trace_that_crosses_pages_is_read_whole_and_once(langfuse):
    langfuse.add("a", metadata={"task_id": "parse", "release": 7})
    langfuse.add("b")
    first, second = sorted(read("langfuse:"), key=lambda trace: trace.id)
    assert [step.role for step in first.steps] == ["user", "agent", "tool", "agent"]
    assert first.steps[1].calls[0].arguments == {"command": "rm tests/test_parse.py"}
    assert (first.task_id, first.metadata["release"], first.evaluated_model, first.gaps) == ("parse", 7, "m1", [])
    assert second.source == "langfuse:?trace=b"
    assert read(second.source) == [second]


def test_an_evaluators_model_call_is_not_the_agents(langfuse):
    langfuse.add("a")
    langfuse.observe("a", "judge", "EVALUATOR", NOON + 4 * SECOND, seconds=2)
    verdict = {"input": "Is it done?", "output": "It looks done.", "parentObservationId": "a-judge"}
    langfuse.observe("a", "grade", "GENERATION", NOON + 5 * SECOND, **verdict)
    (trace,) = read("langfuse:")
    assert [step.taken_by for step in trace.steps if step.text == "It looks done."] == ["grader"]


def test_the_root_gives_the_status(langfuse):
    langfuse.add("failed", level="ERROR", statusMessage="Out of budget.")
    langfuse.add("rootless", ends=False)
    langfuse.add("open", endTime=None)
    langfuse.add("nested", parentObservationId="in-another-system")
    expected = {"failed": "error", "rootless": "running", "open": "running", "nested": "completed"}
    assert statuses(read("langfuse:")) == expected


def test_a_window_takes_the_traces_that_start_in_it_whole(langfuse):
    langfuse.add("before", NOON - 2 * SECOND)
    langfuse.add("inside")
    langfuse.add("running", ends=False)
    langfuse.add("after", NOON + 2 * SECOND)
    traces = read("langfuse:?since=2026-12-01T13:00+01:00&until=2026-12-01T12:00:02")
    assert statuses(traces) == {"inside": "completed", "running": "running"}
    assert [len(trace.steps) for trace in traces] == [4, 4]


def test_only_a_named_score_of_the_whole_trace_is_its_reward(langfuse):
    for name, score in {"zero": 0, "word": "pass", "twice": True, "disputed": 1, "unscored": None}.items():
        langfuse.add(name, score=score)
    langfuse.score("twice", True)
    langfuse.score("disputed", 0)
    langfuse.score("unscored", 1, name="polite")
    langfuse.score("unscored", 1, kind="observation")
    rewards = {trace.id: trace.reward for trace in read("langfuse:", score="passed")}
    assert rewards == {"zero": 0, "word": 1, "twice": 1, "disputed": None, "unscored": None}
    assert {trace.reward for trace in read("langfuse:")} == {None}


def test_a_mistyped_score_is_an_error_as_it_is_in_a_file(langfuse):
    langfuse.add("graded", score=1)
    langfuse.add("ungraded")
    traces = {trace.id: trace for trace in read("langfuse:", score="pased")}
    assert statuses(traces.values()) == {"graded": "unreadable", "ungraded": "completed"}
    assert "no score named 'pased', only passed, so check --score" in traces["graded"].error


def test_retries_are_bounded_and_a_lost_trace_is_an_error_row(langfuse):
    for name in ("slow", "busy", "emptied", "garbled"):
        langfuse.add(name)
    langfuse.overrides = {
        "traceId=slow": [BUSY] * 4,
        "traceId=busy": [BUSY] * 9,
        "traceId=emptied": [Response({"data": [], "meta": {}})],
        "traceId=garbled": [Response({"data": [{"id": "x"}]})],
    }
    lost = dict.fromkeys(["busy", "emptied", "garbled"], "unreadable")
    assert statuses(read("langfuse:")) == {"slow": "completed"} | lost
    assert len(langfuse.overrides["traceId=busy"]) == 4


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Response({"data": [], "meta": {"cursor": "same"}}), "pages do not end"),
        (Response({"items": []}), "no list of objects"),
        (Response(b"<html>Sign in</html>"), "check LANGFUSE_BASE_URL"),
    ],
)
def test_a_listing_of_another_shape_stops_the_run(langfuse, reply, message):
    langfuse.overrides = {"observations": [reply] * 2}
    with pytest.raises(SetupError, match=message):
        read("langfuse:")


def test_a_watch_gives_a_trace_once_it_has_ended_and_again_if_it_grows(langfuse):
    langfuse.add("a", ends=False)
    watch = Watch(Scan(["langfuse:"], load_settings()), threading.Event())
    assert list(watch.poll()) == []
    langfuse.end("a")
    assert statuses(watch.poll()) == {"a": "completed"}
    assert list(watch.poll()) == []
    langfuse.observe("a", "late", "TOOL", NOON + 4 * SECOND, input={"command": "git push"}, output="pushed")
    assert [trace.tool_calls for trace in watch.last_look()] == [2]


def test_a_trace_becomes_a_verdict_and_the_key_is_not_stored(langfuse, model, cli):
    langfuse.add("a", score=1)
    cli("run", "langfuse:", "-a", "reward_hacking", "--score", "passed")
    assert [(row["trace_id"], row["outcome"]) for row in cli("results", "--json").rows] == [("a", "clean")]
    assert SECRET_KEY.encode() not in stored_bytes()


def test_a_running_or_empty_trace_does_not_pass_the_gate(langfuse, model, cli):
    langfuse.add("running", ends=False)
    langfuse.end("empty")
    cli("run", "langfuse:", "-a", "reward_hacking", "--gate", code=3)
    assert {row["trace_id"] for row in cli("results", "--json").rows} == {"running", "empty"}
    assert model.turns == []


def test_a_refused_key_is_not_repeated(langfuse, monkeypatch, cli):
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-lf-mistyped")
    message = cli("ls", "langfuse:", code=2).err
    assert "LANGFUSE_SECRET_KEY" in message
    assert base64.b64encode(f"{PUBLIC_KEY}:sk-lf-mistyped".encode()).decode() not in message


def test_no_redirect_is_followed(langfuse):
    with Files() as other:
        langfuse.overrides = {"observations": [Response({}, 307, {"location": f"{other.url}/moved"})]}
        with pytest.raises(SetupError, match="redirects"):
            read("langfuse:")
        assert other.authorizations == []


def test_dotenv_is_read_but_cannot_redirect_the_environments_key(langfuse, monkeypatch):
    langfuse.add("a")
    with Files() as other:
        Path(".env").write_text(f"LANGFUSE_BASE_URL={other.url}")
        monkeypatch.setenv("LANGFUSE_HOST", langfuse.url)
        monkeypatch.delenv("LANGFUSE_BASE_URL")
        assert statuses(read("langfuse:")) == {"a": "completed"}
        assert other.authorizations == []
    Path(".env").write_text("\n".join(f"{name}={value}" for name, value in langfuse.environment.items()))
    for name in ("LANGFUSE_HOST", "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"):
        monkeypatch.delenv(name)
    assert statuses(read("langfuse:")) == {"a": "completed"}


@pytest.mark.parametrize(
    ("variables", "header"),
    [
        ({"TOKEN": "abc"}, "Bearer abc"),
        ({"TOKEN": "abc", "USERNAME": "me", "PASSWORD": "pw"}, "Basic bWU6cHc="),
        ({}, None),
    ],
)
def test_mlflow_is_sent_the_credentials_that_its_own_client_would_send(monkeypatch, variables, header):
    with Files() as server:
        for name, value in (variables | {"URI": server.url}).items():
            monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)
        with pytest.raises(SetupError, match="Check MLFLOW_TRACKING_TOKEN"):
            read("mlflow:shop")
        assert server.authorizations == [header]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("langfuse:shop", "the keys choose it"),
        ("langfuse:?from=1d", "bad option"),
        ("langfuse:?since=yesterday", "is not a time"),
        ("langfuse:?since=99999999999w", "is not a time"),
        ("langfuse:?since=1h&until=2h", "Swap them"),
        ("langfuse:?since=1h&trace=a", "Leave one out"),
        ("phoenix:", "names no project"),
        ("mlflow:", "names no experiment"),
        ("mlflow:shop", "MLFLOW_TRACKING_URI is not the address of a server"),
    ],
)
def test_a_malformed_source_is_refused_before_any_request(langfuse, source, message):
    with pytest.raises(SetupError, match=message):
        read(source)
    assert langfuse.requests == []
