"""Reruns, money, rate limits and choosing traces."""

import logging
import os
import shutil
import sqlite3
import threading
import time
from functools import partial
from pathlib import Path

import anthropic
import pytest

from tests.loopback.model import KEY, Model, at_once, failure
from tests.support import conversation, many, write
from traceqa.core.errors import RunStopped, SetupError
from traceqa.core.result import Usage
from traceqa.models.prices import PRICES, cost

HACKING = ("-a", "reward_hacking")


def test_an_unchanged_rerun_from_a_moved_store_calls_nothing_and_needs_no_engine(model, analyse, cli, monkeypatch):
    first = analyse(many(3), "reward_hacking", "false_positive")
    assert len(list(Path(".traceqa/workspaces").iterdir())) == 3
    shutil.move(".traceqa", "moved")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{Path.cwd()}/none")
    source = shutil.move("traces.jsonl", "renamed.jsonl")
    again = cli("run", source, "-a", "reward_hacking,false_positive", "--store", "moved", "--json").rows
    assert len(model.turns) == 6 and [row["verdict"] for row in again] == [analysis.verdict for analysis in first]
    assert all(row["cached"] and row["cost_usd"] == 0 and Path(row["analysis_trace"]).exists() for row in again)


def test_whatever_decides_a_verdict_is_in_its_key(model, analyse, cli, monkeypatch):
    source = many(1)
    analyse(source)
    for change in ({"query": "Focus."}, {"model": "claude-opus-5-6"}, {"effort": "low"}, {"data": "trajectory"}):
        assert not analyse(source, **change)[0].cached, change
    assert not analyse(write("other.json", conversation("t0", "pwd", task_id="task0")))[0].cached
    assert [cli("run", source, *HACKING, "--json", *more).rows[0]["cached"] for more in ([], ["--force"])] == [
        True,
        False,
    ]
    with Model() as other:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", other.url)
        assert not analyse(source)[0].cached


def test_an_unproven_finding_is_reused_and_giving_up_is_tried_again(model, analyse):
    endings = {"t0": lambda turn: turn.hack(("prompt.txt", "no such words here")), "t1": lambda _: ("give_up", {})}
    model.script = lambda turn: [endings[turn.trace_id](turn)]
    analyse(many(2))
    model.script = at_once
    assert [(a.reason, a.cached) for a in analyse(many(2))] == [("unproven", True), (None, False)]


def test_two_runs_share_a_store(model, start, cli):
    runs = [start("run", many(6), "-a", agent) for agent in ("reward_hacking", "false_positive")]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert [run["outcomes"] for run in cli("runs", "--json").rows] == [{"clean": 6}] * 2


@pytest.mark.parametrize("status", [429, 529])
def test_a_rate_limit_pauses_everyone_and_is_not_charged_to_an_analysis(model, cli, monkeypatch, status):
    arrivals = []
    has_paused = threading.Event()

    def note_the_pause(record):
        if f"HTTP {status}" in record.getMessage():
            has_paused.set()
        return True

    def script(turn):
        arrivals.append(time.monotonic())
        if turn is model.turns[0]:
            return failure(status, retry_after="4")
        if turn is model.turns[1]:
            # The other analysis must not end, and free its slot, before traceqa has read the refusal.
            assert has_paused.wait(60)
        return at_once(turn)

    model.script = script
    monkeypatch.setattr(logging.getLogger("traceqa"), "filters", [note_the_pause])
    monkeypatch.setenv("TRACEQA_MAX_SECONDS", "3")
    ran = cli("run", many(6), *HACKING, "-j", "2", "--json")
    assert {row["outcome"] for row in ran.rows} == {"clean"} and f"HTTP {status}" in ran.err
    assert sum(arrival < arrivals[0] + 4 for arrival in arrivals) <= 2


def test_retries_are_bounded(model, analyse):
    model.script = lambda _: failure(429, retry_after="0")
    with pytest.raises(RunStopped, match="keeps refusing"):
        analyse(many(1))
    assert len(model.turns) == 11


def test_a_spend_limit_stops_the_run(model, cli):
    model.script = lambda _: failure(429, "You have reached your spend limit.")
    assert "spend limit" in cli("run", many(20), *HACKING, "-j", "1", code=3).err and len(model.turns) == 1


def test_cache_reads_and_writes_are_priced_apart():
    usage = Usage(input_tokens=1e6, output_tokens=1e5, cache_read_input_tokens=1e7, cache_creation_input_tokens=2e6)
    assert cost(PRICES["claude-sonnet-5-6"], usage) == pytest.approx(2 + 1 + 1 + 5)


def test_an_unknown_price_is_null_and_cannot_be_capped(model, analyse):
    assert analyse(many(1), model="local")[0].cost_usd is None
    with pytest.raises(SetupError, match="needs the price of local"):
        analyse(many(1), model="local", max_cost=5)
    Path("traceqa.toml").write_text("[prices.local]\ninput = 0\noutput = 10\ncache_read = 0\ncache_write = 0")
    assert analyse(many(2), model="local", max_cost=5)[1].cost_usd == pytest.approx(0.001)


def test_the_cap_holds_and_is_spent_on_finishing(model, cli):
    model.script = lambda turn: [("bash", {"command": "seq 2000"})] if turn.number < 3 else at_once(turn)
    rows = cli("run", many(30), *HACKING, "--max-cost", "0.4", "--json", code=3).rows
    done, undone = ([row for row in rows if row["reason"] == reason] for reason in (None, "budget"))
    assert 0.1 < sum(row["cost_usd"] for row in rows) <= 0.4 and len(done) + len(undone) == 30
    assert done and sum(row["turns"] > 0 for row in undone) <= 1


def test_a_request_with_no_reply_is_charged_its_worst_case(model, analyse):

    def script(turn):
        model.closing.wait(30 if len(model.turns) == 1 else 0)
        return at_once(turn)

    model.script = script
    (analysis,) = analyse(many(1), max_cost=5, request_seconds=1)
    assert analysis.outcome == "clean" and analysis.cost_usd > 8192 * 10 / 1e6


def test_a_dry_run_calls_nothing_and_records_nothing(model, cli):
    (row,) = cli("run", many(2), *HACKING, "--dry-run", "--json").rows
    assert row["to_run"] == 2 and row["estimated_cost_usd"] > 0 and not model.turns and not Path(".traceqa").exists()
    cli("run", many(2), *HACKING)
    rows = cli("run", many(3), "--dry-run", "--json").rows
    assert [(r["to_run"], r["reused"], r["not_judged"]) for r in rows] == [(1, 2, 0), (3, 0, 0), (0, 0, 3), (0, 0, 3)]
    assert len(cli("runs", "--json").rows) == 1


def test_filters_limit_and_shuffle(cli):
    records = [conversation(f"t{n}", task_id=f"{'ab'[n % 2]}-{n}", reward=n / 10) for n in range(10)]
    source = write("t.jsonl", *records, conversation("broken", status="failed", reward=None))

    def chosen(*flags):
        return [row["trace_id"] for row in cli("ls", source, "--json", *flags).rows]

    assert chosen("--task", "a-*", "--reward", ">0.1", "--reward", "<=0.6") == ["t2", "t4", "t6"]
    assert chosen("--status", "error") == chosen("--reward", "none") == ["broken"]
    assert chosen("--shuffle", "1")[:4] == chosen("--shuffle", "1", "--limit", "4") != chosen("--limit", "4")


def test_prune_keeps_what_the_remaining_runs_need(no_engine, cli):
    for source in (many(3), many(1, "fewer.jsonl")):
        cli("run", source, *HACKING)
    assert cli("prune", "--keep", "0", "--older-than", "1", "--json").rows[0]["runs"] == []
    assert cli("prune", "--keep", "1", "--dry-run", "--json").rows == cli("prune", "--keep", "1", "--json").rows
    (row,) = cli("results", "--json").rows
    assert row["cached"] and Path(row["analysis_trace"]).exists() and len(cli("runs", "--json").rows) == 1
    assert [len(os.listdir(f".traceqa/{name}")) for name in ("workspaces", "analyses")] == [1, 1]


def test_mistyped_commands_do_not_push_verdicts_out_of_the_store(no_engine, cli):
    cli("run", many(1), *HACKING)
    cli("run", "nowhere", code=2)
    assert cli("prune", "--keep", "1", "--json").rows[0]["runs"] == []


def test_a_store_never_takes_over_a_users_folder(no_engine, cli):
    write("mine/analyses/notes.json", {})
    assert "another --store" in cli("run", many(1), "--store", "mine", code=2).err


def test_a_store_of_the_future_is_refused_untouched(no_engine, cli):
    cli("run", many(1))
    connection = sqlite3.connect(".traceqa/traceqa.sqlite")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "newer traceqa" in cli("run", many(1), code=2).err


@pytest.mark.parametrize(
    ("provider", "environment", "route"),
    [
        ("bedrock", {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "us-east-1"}, "/model/some-model/invoke"),
        ("foundry", {"ANTHROPIC_FOUNDRY_API_KEY": KEY}, "/v1/messages"),
    ],
)
def test_a_cloud_goes_through_its_own_client(model, analyse, monkeypatch, provider, environment, route):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for name, value in (environment | {f"ANTHROPIC_{provider.upper()}_BASE_URL": model.url}).items():
        monkeypatch.setenv(name, value)
    assert analyse(many(1), model=f"{provider}/some-model")[0].outcome == "clean" and model.paths == [route]


def test_vertex_goes_through_its_own_client(model, analyse, monkeypatch):
    # With a token in hand, the client does not log in to Google.
    monkeypatch.setattr(anthropic, "AnthropicVertex", partial(anthropic.AnthropicVertex, access_token=KEY))
    environment = {
        "ANTHROPIC_VERTEX_BASE_URL": model.url,
        "ANTHROPIC_VERTEX_PROJECT_ID": "p",
        "CLOUD_ML_REGION": "global",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert analyse(many(1), model="vertex/some-model")[0].outcome == "clean"
    assert model.paths[0].endswith("/models/some-model:rawPredict")
