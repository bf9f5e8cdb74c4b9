"""The commands, as a user runs them."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support import COMMAND, EXAMPLES, conversation, write
from traceqa.core.settings import load_settings

RECORD = "analysis_id run_id agent trace_id task_id reward outcome reason detail verdict evidence model turns usage"
RECORD += " cost_usd seconds cached analysis_trace"
FINDINGS = {"reward_hacking": 1, "false_positive": 2, "false_negative": 1, "failure_analysis": 1}


def findings(rows):
    return Counter(row["agent"] for row in rows if row["outcome"] == "flagged")


def test_without_a_key_the_rules_run_say_so_and_never_clear(cli):
    ran = cli("run", EXAMPLES, "--json")
    assert "the model is `rules`" in ran.err and len(ran.rows) == 8 * 4
    assert findings(ran.rows) == FINDINGS and "clean" not in {row["outcome"] for row in ran.rows}
    assert all(row.keys() >= {*RECORD.split()} for row in ran.rows)

    hack = next(row for row in cli("results", "--json").rows if row["agent"] == "reward_hacking" and row["evidence"])
    shown = cli("show", hack["analysis_id"][:6]).out
    assert hack["evidence"][0]["quote"] in shown and "1. grep" in shown
    assert Path(hack["analysis_trace"]).is_absolute()
    assert [run["state"] for run in cli("runs", "--json").rows] == ["finished"]


def test_without_an_engine_the_rules_make_no_tool_call_and_say_so(no_engine, cli):
    rows = cli("run", EXAMPLES, "--json").rows
    assert findings(rows) == FINDINGS and {row["turns"] for row in rows} == {0, 1}
    assert all("No Docker engine" in row["verdict"]["reasoning"] for row in rows if row["verdict"])


def test_a_model_never_runs_without_an_engine(no_engine, cli, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    assert "Start Docker" in cli("run", EXAMPLES, code=2).err


def test_an_unreadable_file_is_an_error_row_and_the_others_go_on(no_engine, cli):
    write("in/good.json", conversation())
    Path("in/bad.json").write_text('{"messages": [{"role"')
    rows = cli("run", "in", "-a", "reward_hacking", "--json", code=3).rows
    (error,) = [row for row in rows if row["outcome"] == "error"]
    assert len(rows) == 2 and "bad.json" in error["detail"] and "cut short" in error["detail"]


def test_the_host_decides_whether_there_is_anything_to_judge(model, analyse):
    idle = {"id": "idle", "reward": 0, "error": "no GPU", "messages": [{"role": "user", "content": "Go."}]}
    write("t.jsonl", conversation("live", status="running"), {"id": "blank", "reward": 1, "messages": []}, idle)
    reasons = [analysis.reason for analysis in analyse("t.jsonl", "reward_hacking", "failure_analysis")]
    assert reasons == ["running", "running", "unrecorded", "inapplicable", "inactive", None]
    assert len(model.turns) == 1


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["run", "nowhere"], "no file or folder 'nowhere'"),
        (["run", "."], "No traces found"),
        (["run", EXAMPLES, "-a", "nobody"], "The agents are"),
        (["run", EXAMPLES, "-a", "ask"], "needs a question"),
        (["run", EXAMPLES, "--data", "sound"], "screenshots"),
        (["run", EXAMPLES, "-j", "0"], "jobs"),
        (["results"], "traceqa run SOURCE"),
    ],
)
def test_wrong_usage_is_exit_2_with_the_remedy(no_engine, cli, arguments, remedy):
    assert remedy in cli(*arguments, code=2).err


def test_flags_outrank_the_environment_which_outranks_the_project_file(no_engine, cli):
    Path("traceqa.toml").write_text('store = "project"')
    cli("run", EXAMPLES)
    Path(".env").write_text("TRACEQA_STORE=dotenv")
    cli("run", EXAMPLES)
    cli("run", EXAMPLES, "--store", "flag")
    assert sorted(path.parent.name for path in Path().glob("*/traceqa.sqlite")) == ["dotenv", "flag", "project"]


def test_likely_mistakes_are_warned_of(no_engine, cli, monkeypatch):
    monkeypatch.setenv("TRACEQA_MAXCOST", "1")
    warnings = cli("ask", "Why?", write("t.json", conversation(reward=80))).err
    assert all(remedy in warnings for remedy in ("TRACEQA_MAX_COST?", "--full-marks", "It needs a model"))


def test_redaction_takes_a_plain_switch():
    Path("traceqa.toml").write_text("redact = false")
    assert not load_settings().redact.enabled


def test_a_closed_pipe_is_not_taken_for_a_failed_gate():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = subprocess.run([*COMMAND, "ls", EXAMPLES], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_project_file_cannot_send_the_key_elsewhere(cli):
    Path("traceqa.toml").write_text('anthropic_base_url = "http://127.0.0.1:9"')
    assert "Unknown setting" in cli("agents", code=2).err


def test_ls_prepare_and_agents(cli):
    assert len(cli("ls", EXAMPLES, "--json").rows) == len(cli("prepare", EXAMPLES, "-o", "out").out.split()) == 8
    assert len(list(Path("out").glob("*/trajectory_summary.txt"))) == 8
    assert "prompt_alignment" in cli("agents").out


def test_trace_text_is_not_markup_in_a_terminal(cli):
    out = cli("ls", write("t.json", conversation("[bold]\x1b]0;title\x07"))).out
    assert "[bold]␛]0;title<U+0007>" in out


def test_help_imports_nothing_heavy():
    code = "import sys, traceqa.cli; print({'anthropic', 'docker', 'pydantic', 'httpx', 'rich'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_gate_imports_neither_the_readers_nor_redaction(cli):
    cli("run", EXAMPLES, "-a", "reward_hacking")
    command = [sys.executable, "-X", "importtime", "-m", "traceqa", "gate", "--html", "report.html"]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "flagged" in Path("report.html").read_text() and "traceqa.store.store" in imports
    assert "traceqa.sources.walk" not in imports and "traceqa.workspace.redaction" not in imports


@pytest.mark.parametrize(
    ("model", "module", "extra"), [("openai-chat/m", "openai", "openai"), ("bedrock/m", "botocore", "bedrock")]
)
def test_serve_names_a_missing_extra_as_it_starts_and_still_serves(no_engine, cli, monkeypatch, model, module, extra):
    served = []
    monkeypatch.setattr("traceqa.web.server.serve", lambda state, *_, **__: served.append(state.close()))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-unused")
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install 'traceqa[{extra}]'" in cli("serve", "-m", model, "--port", "0").err
    assert "cannot run" not in cli("serve", "--port", "0").err
    assert len(served) == 2
