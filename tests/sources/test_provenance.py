"""Where a trace came from, which model it is of, and choosing traces by that."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

import traceqa
from tests.loopback.hud import JOB
from tests.loopback.model import failure
from tests.sources import formats
from tests.support import conversation, read, stored_bytes, write

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3
RULES = ("-a", "reward_hacking", "-m", "rules")


@pytest.fixture
def rollouts():
    return write(
        "rollouts.jsonl",
        conversation("a", model="small", step=10, is_eval=True, rate=0.5),
        conversation("b", model="large", step=100, is_eval=False, source="gsm8k"),
        conversation("c", metadata={"step": 10.0, "model": "large"}),
    )


def ids(ran):
    return sorted(row["trace_id"] for row in ran.rows)


def test_ls_gives_the_source_and_the_model(cli, rollouts):
    assert [(row["source"], row["evaluated_model"]) for row in cli("ls", rollouts, "--json").rows] == [
        ("rollouts.jsonl:1", "small"),
        ("rollouts.jsonl:2", "large"),
        ("rollouts.jsonl:3", "large"),
    ]


def claude_line(model, **more):
    message = {"role": "assistant", "model": model, "content": f"From {model}."}
    return {"type": "assistant", "sessionId": "s", "message": message, **more}


REPLY = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Done."}]}])
MESSAGES = conversation()["messages"]
NAMING_THE_MODEL = {
    "atif": [formats.atif_document(agent={"name": "a", "model_name": "m1"})],
    "claude-code": [claude_line("<synthetic>"), claude_line("helper", isSidechain=True), claude_line("m1")],
    "mini-swe-agent": [
        {
            "trajectory_format": "mini-swe-agent-1",
            "messages": MESSAGES,
            "info": {"config": {"model": {"model_name": "m1"}}},
        }
    ],
    "swe-agent": [
        {"trajectory": [{"action": "ls", "observation": "a"}], "replay_config": '{"agent": {"model": {"name": "m1"}}}'}
    ],
    "otlp": [formats.otlp_line(1, **{"gen_ai.request.model": "m1", "gen_ai.output.messages": REPLY})],
}


@pytest.mark.parametrize("format", NAMING_THE_MODEL)
def test_each_format_gives_its_model(format):
    (trace,) = read(write("run.jsonl", *NAMING_THE_MODEL[format]))
    assert (trace.format, trace.evaluated_model) == (format, "m1")


def test_a_harbor_trial_gives_its_model():
    formats.harbor(Path("job"))
    (result,) = Path("job").rglob("result.json")
    write(result, json.loads(result.read_text()) | {"agent_info": {"name": "a", "model_info": {"name": "m1"}}})
    assert [trace.evaluated_model for trace in read("job")] == ["m1"]


def test_a_terminal_bench_trial_has_the_model_of_its_run():
    formats.terminal_bench(Path("run"))
    write("run/run_metadata.json", {"agent_name": "terminus", "model_name": "m1", "task_ids": ["count"]})
    assert [trace.evaluated_model for trace in read("run")] == ["m1"]


def test_results_carry_short_scalars_with_their_types(cli, no_engine):
    many = {f"key{number}": number for number in range(80)}
    values = {"step": 10, "rate": 0.5, "is_eval": False, "tag": "10"}
    cli("run", write("t.json", conversation(**values, essay="x " * 500, nested={"a": 1}, **many)), *RULES)
    (row,) = cli("results", "--json").rows
    assert json.dumps(dict(list(row["metadata"].items())[:4])) == json.dumps(values)
    assert len(row["metadata"]) == 50
    assert not {"essay", "nested"} & row["metadata"].keys()
    (analysis,) = traceqa.open_run()
    assert (analysis.source, analysis.metadata) == ("t.json", row["metadata"])


def test_csv_has_the_new_columns_last_and_no_formula(cli, no_engine):
    cli("run", write("=t.json", conversation(model="@evil()", step=3)), *RULES)
    (row,) = csv.DictReader(io.StringIO(cli("results", "--format", "csv").out))
    assert list(row)[-5:] == ["source", "evaluated_model", "metadata", "agent_version", "proof"]
    assert row["agent_version"] == traceqa.open_run().rows()[0]["agent_version"] is not None
    assert (row["source"], row["evaluated_model"], json.loads(row["metadata"])["step"]) == ("'=t.json", "'@evil()", 3)


def test_no_secret_is_shown_or_stored(cli, no_engine):
    path = write(f"{SECRET}/t.json", conversation(model=SECRET, note=SECRET, password="hunter2-Xy9!pq"))
    shown = cli("ls", path, "--json").out + cli("run", path, *RULES, "--where", f"note={SECRET}", "--json").out
    shown += cli("ls", path, "--where", "password=x", "--where", "source=x", code=2).err
    (row,) = cli("results", "--json").rows
    shown += cli("show", row["analysis_id"]).out
    stored = stored_bytes().decode("latin-1")
    assert "REDACTED" in row["source"]
    assert [secret for secret in (SECRET, "hunter2") if secret in shown + stored] == []


def test_a_moved_trace_reuses_its_verdict_under_its_new_source(cli, model):
    write("old/t.jsonl", conversation("a", model="m1"), conversation("b"))
    cli("run", "old", "-a", "reward_hacking")
    shutil.move("old", SECRET)
    shutil.copytree(SECRET, "new")
    model.script = lambda turn: failure(400, "No call was expected.")
    assert all(row["cached"] for row in cli("run", SECRET, "-a", "reward_hacking", "--json").rows)
    rows = cli("run", "new", "-a", "reward_hacking", "--json").rows
    assert [(row["cached"], row["source"]) for row in rows] == [(True, "new/t.jsonl:1"), (True, "new/t.jsonl:2")]
    assert "source new/t.jsonl:1\nevaluated model m1" in cli("show", rows[0]["analysis_id"]).out


@pytest.mark.parametrize(
    ("conditions", "chosen"),
    [
        (["step=10"], "ac"),
        (["step = 1e1"], "ac"),
        (["rate=.50"], "a"),
        (["is_eval=False"], "b"),
        (["step=10", "evaluated_model=large"], "c"),
        (["step=10", "step=100"], "abc"),
        (["source=*.jsonl:[13]"], "ac"),
        (["source=gsm8k"], "b"),
    ],
)
def test_where_chooses_the_same_before_and_after_a_run(cli, no_engine, rollouts, conditions, chosen):
    flags = [part for condition in conditions for part in ("--where", condition)]
    assert ids(cli("ls", rollouts, "--json", *flags)) == list(chosen)
    cli("run", rollouts, *RULES)
    assert ids(cli("results", "--json", *flags)) == list(chosen)


def test_where_is_recorded_and_never_hides_what_was_not_read(cli, no_engine, rollouts):
    Path("cut.json").write_text('{"messages": [{"role": "assistant", "content": "I')
    ran = cli("run", rollouts, "cut.json", *RULES, "--where", "step=100", "--json", "--markdown", "r.md", code=3)
    assert ids(ran) == ids(cli("results", "--where", "step=100", "--json")) == ["b", "cut.json"]
    assert "where step=100" in Path("r.md").read_text().replace("\\", "")
    nothing = cli("ls", rollouts, "cut.json", "--where", "step=7", "--json", code=3)
    assert ids(nothing) == ["cut.json"]
    assert "No trace matches --where" in nothing.err


@pytest.mark.parametrize(
    ("condition", "message"),
    [("step=7", "have step=10, step=100"), ("stpe=10", "source, evaluated_model, model, step"), ("step", "KEY=VALUE")],
)
def test_a_condition_that_chooses_nothing_is_an_error(cli, no_engine, rollouts, condition, message):
    cli("run", rollouts, *RULES)
    for command in (["ls", rollouts], ["results"]):
        assert message in " ".join(cli(*command, "--where", condition, code=2).err.split())


def test_where_in_python(no_engine, rollouts):
    assert [trace.id for trace in traceqa.load(rollouts, where={"step": [10, 7], "is_eval": True})] == ["a"]
    (row,) = traceqa.run(rollouts, "reward_hacking", where={"step": 100}).rows()
    assert (row["source"], row["evaluated_model"], row["metadata"]["step"]) == ("rollouts.jsonl:2", "large", 100)


def test_a_services_traces_have_a_uri_and_are_chosen_before_the_limit(cli, hud):
    hud.add()
    wanted = f"hud:trace/{hud.add()}"
    (row,) = cli("ls", f"hud:job/{JOB}", "--where", f"source={wanted}", "--limit", 1, "--json").rows
    assert row["source"] == wanted
