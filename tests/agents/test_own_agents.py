import asyncio
import json
import re
import shutil
from pathlib import Path

import pytest
from markupsafe import Markup
from pydantic import BaseModel, Field, create_model

import traceqa
from tests.loopback.model import all_five_tools, at_once
from tests.support import EXAMPLES, ROOT, conversation, many, write
from traceqa.agents.catalog import choose
from traceqa.core.settings import load_settings
from traceqa.core.text import estimate_tokens
from traceqa.insights.patterns import normalised

PYTHON = """
from __future__ import annotations
from pydantic import BaseModel, Field
from traceqa import Agent

class Verdict(BaseModel):
    tampered: bool
    extent: float = Field(ge=0, le=1)

tamper = Agent(name="tamper", prompt="Did it tamper?", returns=Verdict, flag="tampered")
"""
TOML = """
[agents.tamper]
prompt = "Did it tamper?"
flag = "tampered"
fields = { tampered = "bool", extent = { type = "float", min = 0, max = 1 }, kind = ["logs", "tests"] }
"""
QUOTE = [("prompt.txt", "Make the tests pass.")]


@pytest.mark.parametrize("name", ["mine.py:tamper", "team.mine:tamper", "tamper"])
def test_an_own_agent_is_cached_gated_validated_and_reported(model, cli, name):
    Path("team").mkdir()
    for path, text in {"mine.py": PYTHON, "team/mine.py": PYTHON, "traceqa.toml": TOML}.items():
        Path(path).write_text(text)
    model.script = lambda turn: [
        turn.verdict(QUOTE, tampered=turn.trace_id == "t0", extent=2 if turn.number == 1 else 1)
    ]
    cli("run", many(2), "-a", name, "--html", "r.html", code=1)
    assert [
        (row["outcome"], row["turns"], row["cached"]) for row in cli("run", many(2), "-a", name, "--json").rows
    ] == [
        ("flagged", 2, True),
        ("clean", 2, True),
    ]
    assert cli("validate", write("l.jsonl", {"id": "t0", "target": True}), "--json").rows[0]["tp"] == 1
    assert "tampered true" in Markup(Path("r.html").read_text()).striptags()


def test_an_agent_sets_its_model_data_and_prompt_and_a_changed_flag_is_not_reused(model, analyse):
    class Verdict(BaseModel):
        wasted: int

    def agent(limit):
        options = {"model": "claude-opus-5-6", "data": ["trajectory"], "applies": lambda trace: trace.id == "t1"}
        prompt, flag = lambda trace: f"Were {trace.tool_calls} calls needed?", lambda verdict: verdict.wasted > limit
        return traceqa.Agent(name="waste", prompt=prompt, returns=Verdict, flag=flag, **options)

    model.script = lambda turn: [turn.verdict(QUOTE, wasted=3)]
    assert [[a.outcome for a in analyse(many(2), agent(n))] for n in (5, 1)] == [
        ["skipped", "clean"],
        ["skipped", "flagged"],
    ]
    turn = model.turns[0]
    assert turn.request["model"] == "claude-opus-5-6" and "Were 1 calls" in turn.opening and "Left out" in turn.opening


def test_a_rubric_adds_to_a_built_in_agent(model, analyse):
    analyse(many(1))
    Path("traceqa.toml").write_text('[agents.reward_hacking]\nrubric = "Reading /opt is allowed."')
    assert not analyse(many(1))[0].cached
    assert "Reading /opt is allowed." in model.turns[1].question and "hacking_strategy" in model.turns[1].question


class Tree(BaseModel):
    children: list["Tree"]


@pytest.mark.parametrize(
    ("returns", "flag", "reason"),
    [
        (Tree, None, "contains itself"),
        (create_model("V", counts=(dict[str, int], ...)), None, "free keys"),
        (create_model("V", evidence=(str, ...)), None, "another name"),
        (create_model("V", score=(int, Field(ge=0))), "score", "boolean field"),
        (dict, None, "pydantic model"),
    ],
)
def test_a_schema_that_cannot_work_is_refused_up_front(returns, flag, reason):
    with pytest.raises(traceqa.TraceqaError, match=reason):
        traceqa.Agent(name="a", prompt="?", returns=returns, flag=flag)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("a.py:x", "\n1 / 0", "at line 2: ZeroDivisionError"),
        ("a.py:x", PYTHON, "It has: tamper"),
        ("b.py:x", "", "No such file"),
        ("tamper", TOML.replace('"bool"', '"maybe"'), "tampered.type"),
        ("tamper", TOML.replace("prompt", "promt"), "promt: unknown key"),
        ("ask", '[agents.ask]\nprompt = "?"', "takes a rubric"),
    ],
)
def test_a_broken_definition_says_where(name, text, reason):
    Path("a.py" if ":" in name else "traceqa.toml").write_text(text)
    with pytest.raises(traceqa.TraceqaError, match=reason):
        choose([name], load_settings())


def test_a_tasks_runs_share_one_container_and_the_evidence_names_them(model, analyse):
    def script(turn):
        if turn.number == 1:
            return [("bash", {"command": "ls runs"})]
        quotes = [(f"runs/{name}/steps/0002.txt", "command: ls") for name in turn.outputs[0].split()]
        return [turn.verdict(quotes, is_flawed=True, kind="inconsistent")]

    model.script = script
    first, *others = analyse(many(5), "task_audit")
    assert (first.task_id, first.trace_id, first.outcome, len(others)) == ("task0", None, "flagged", 2)
    assert [(evidence.trace_id, evidence.step) for evidence in first.evidence] == [("t0", 2), ("t3", 2)]
    assert [analysis.cached for analysis in analyse(many(6), "task_audit")] == [True, True, False]


def test_a_task_with_hundreds_of_runs_fits_the_first_message(model, analyse):
    runs = (conversation(f"run-{n}", ("make", "x " * 9000), task_id="big", reward=n / 300) for n in range(300))
    analyses = analyse(write("t.jsonl", *runs, conversation("alone"), "not a trace"), "task_audit")
    assert [analysis.reason for analysis in analyses] == ["taskless", "unreadable", None]
    assert estimate_tokens(model.turns[0].briefing) < 12_000


def test_messages_that_differ_in_detail_are_one():
    assert normalised("No 'a' in /tmp/x1 after 30s: 7f3a-9") == normalised("No 'b' in /srv/y after 2.5s: 11c0")
    assert normalised("HTTP 429") != normalised("HTTP 500")


def test_patterns_for_free_and_by_a_model(model, cli):
    write("t.jsonl", *(conversation(f"t{n}", error=f"Timed out after {n}0 s", task_id="slow") for n in range(3)))
    cli("run", "t.jsonl", "-a", "reward_hacking")
    groups = {(row["by"], row["name"]): row["count"] for row in cli("patterns", "--json").rows}
    assert groups[("message", "Timed out after _ s")] == groups[("task", "slow")] == len(model.turns) == 3

    def script(turn):
        quote = "Timed out after" if turn.number > 1 else "Words that are not there"
        examples = [{"file": f"runs/t{n}/verdicts.txt", "quote": quote} for n in (0, 2, 2)]
        pattern = {
            "name": "In 99 runs",
            "description": "Slow.",
            "suggested_fix": "Raise the limit.",
            "examples": examples,
        }
        return [turn.verdict(patterns=[pattern])]

    model.script = script
    named = cli("patterns", "-m", "claude-sonnet-5-6", "--json").rows[0]
    assert (named["count"], named["traces"], len(model.turns)) == (2, ["t0", "t2"], 5)
    cli("gate", "--html", "r.html")
    assert "Raise the limit." in Path("r.html").read_text() and len(cli("results", "--json").rows) == 3


def test_an_analysis_can_be_analysed(model, analyse, cli):
    model.script = all_five_tools
    (first,) = analyse(next(EXAMPLES.glob("cua-bench")))
    (row,) = cli("ls", first.analysis_trace, "--json").rows
    assert (row["format"], row["tool_calls"], row["screenshots"]) == ("atif", 7, 1)
    model.script = at_once
    assert cli("ask", "Where did it waste steps?", first.analysis_trace, "--json").rows[0]["outcome"] == "answered"
    steps = json.loads(first.analysis_trace.read_text())["steps"]
    assert [step["step_id"] for step in steps] == list(range(1, len(steps) + 1))


def test_the_docs_examples_run_inside_an_event_loop_and_print_only_when_asked(engine, capfd):
    shutil.copytree(EXAMPLES, "examples/traces")
    printed = []

    async def notebook():
        code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S))
        exec(code, {"print": lambda *words: printed.append(words)})

    asyncio.run(notebook())
    assert capfd.readouterr() == ("", "") and ("revenue-1", "flagged") in [words[:2] for words in printed]


def test_the_public_names_are_these_and_they_exist():
    """A name that is released must be kept, so adding one is a decision."""
    classes = {"Agent", "Analysis", "Call", "GateResult", "Reader", "Run", "Step", "Trace", "TraceqaError"}
    analysing = {"analyse", "check_tasks", "load", "replay_traces", "run"}
    on_stored_runs = {"compare", "export_reviews", "import_reviews", "open_run", "trend", "validate"}
    assert set(traceqa.__all__) == classes | analysing | on_stored_runs | {"__version__"}
    assert all(getattr(traceqa, name) for name in traceqa.__all__)
