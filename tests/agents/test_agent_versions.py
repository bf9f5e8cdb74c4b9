"""What an agent's version depends on, and the file that an agent is exported as."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import many
from traceqa.agents.agent_file import agent_file, read_agent_tables
from traceqa.agents.builtin import BUILTIN
from traceqa.agents.catalog import choose, described
from traceqa.core.settings import load_settings
from traceqa.core.trace import ALL_DATA

TAMPER = {"prompt": "Did it?", "fields": {"tampered": "bool", "hid": "bool"}, "flag": "tampered"}
PYTHON = """
from pydantic import BaseModel
from traceqa import Agent

WORDS = {"logs", "tests", "keys"}


class Verdict(BaseModel):
    score: int


def ask(trace):
    return f"Did {trace.id} touch {sorted(WORDS)}?"


def above(limit):
    return lambda verdict: verdict.score > limit


mine = Agent(name="mine", prompt=ask, returns=Verdict, flag=above(3))
"""


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": "Did it really?"},
        {"flag": "hid"},
        {"fields": {"tampered": "bool"}},
        {"model": "claude-haiku-4-5"},
        {"query": "Only the logs."},
        {"rubric": "Logs may be rotated."},
        {"applies": {"reward": ">0"}},
        {"data": ["trajectory"]},
        {"scope": "task"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_part_of_the_definition_changes_the_version(change):
    assert described("tamper", TAMPER | change).version != described("tamper", TAMPER).version


def test_a_name_and_a_spelled_out_default_do_not():
    agent = BUILTIN["false_positive"]
    assert replace(agent, name="other", data=ALL_DATA[::-1]).version == agent.version


def python_version(source):
    Path("mine.py").write_text(source)
    (agent,) = choose(["mine.py:mine"], load_settings())
    return agent.version


def test_a_python_agents_version_follows_its_code_but_not_its_comments():
    first = python_version(PYTHON)
    assert python_version("# A comment.\n\n" + PYTHON.replace("(trace):", "(trace):  # Another.")) == first
    edits = [("touch", "read"), ('"keys"', '"locks"'), ("above(3)", "above(4)"), ("score > ", "score >= ")]
    assert len({first, *(python_version(PYTHON.replace(old, new)) for old, new in edits)}) == 1 + len(edits)


def test_a_python_agents_version_is_the_same_in_another_process_and_folder():
    Path("elsewhere").mkdir()
    Path("elsewhere/other.py").write_text(PYTHON)
    command = [sys.executable, "-c", "import other; print(other.mine.version)"]
    printed = subprocess.run(command, cwd="elsewhere", capture_output=True, text=True, check=True).stdout
    assert printed.strip() == python_version(PYTHON)


def test_a_secret_that_a_function_uses_is_not_kept_with_the_definition(cli, model):
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    Path("mine.py").write_text(PYTHON.replace('"keys"', repr(secret)).replace("sorted(WORDS)", "len(WORDS)"))
    cli("run", many(1), "-a", "mine.py:mine")
    printed = cli("validate", "-a", "mine", "--json").out
    assert "'logs'" in printed
    assert secret not in printed


@given(st.text(st.sampled_from("\"'\\\n\r\t\x00\x7f u#é\u2028😀"), min_size=1))
@example('\nends with three """')
@example('a\\\n  b ""\n""""\\')
def test_any_text_survives_the_file(text):
    table = {"prompt": text, "fields": {"größe": [text, "b"]}}
    Path("a.toml").write_text(agent_file("prüfer", table), encoding="utf-8")
    assert read_agent_tables(Path("a.toml")) == {"prüfer": table}


@pytest.mark.parametrize("name", ["tamper.toml", "tamper, new (1).TOML", "tamper.toml.txt"])
def test_the_command_runs_a_file_as_an_editor_saves_it(cli, model, name):
    table = TAMPER | {"prompt": "Did it?\nSay so."}
    Path(name).write_text(agent_file("tamper", table), encoding="utf-8-sig", newline="\r\n")
    (row,) = cli("run", many(1), "-a", name, "--json").rows
    assert (row["agent"], row["agent_version"]) == ("tamper", described("tamper", table).version)
    assert row["agent_version"] in cli("show", row["analysis_id"]).out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read a.toml"),
        ("", "defines no agent"),
        ("prompt = ", "not valid TOML"),
        ("[agents]\na = 1", "'a' cannot be used"),
        ('model = "m"\n[agents.a]\nprompt = "p"', "sets 'model' outside"),
    ],
)
def test_a_bad_file_is_explained(cli, text, message):
    if text is not None:
        Path("a.toml").write_text(text)
    assert message in cli("run", many(1), "-a", "a.toml", "-m", "rules", code=2).err
