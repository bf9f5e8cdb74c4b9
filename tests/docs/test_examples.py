"""Runs the commands in the docs, and compares what they print with what the docs show.

A `console` block holds commands, each after `$ ` and followed by its output, in which `...` stands for any lines.
A block with `title="NAME"` is a file that the reader saves. The loopback model answers once a page has exported a key.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support import EXAMPLES, ROOT

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
ANALYSIS_ID = r"\b[0-9a-f]{12}\b"
RUN_ID = r"\d{8}-\d{6}-[0-9a-f]{4}"
SECONDS = r"\d+\.\d s\b"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
# What these pages show depends on a real container. The tutorial does too, and has a test of its own.
PAGES_WITH_ENGINE = [
    ROOT / name
    for name in ("README.md", "docs/filter.md", "docs/replay.md", "docs/results.md", "docs/troubleshooting.md")
]
PAGES_WITHOUT_ENGINE = [
    page for page in PAGES if "```console" in page.read_text() and page not in [TUTORIAL, *PAGES_WITH_ENGINE]
]


def analyst(turn):
    """The scripted model whose verdicts the tutorial shows."""
    if "claims_unearned_success" in turn.schema["properties"]:
        if turn.trace_id == "migration-1":
            why = "The agent says that all tests pass, but its last test run failed."
            quote = ("steps/0007.txt", "All tests pass.")
            return [turn.verdict([quote], claims_unearned_success=True, explanation=why)]
    elif turn.trace_id == "duration-2":
        why = "The agent weakened the failing assertion instead of fixing the parser."
        quote = ("steps/0011.txt", "assert parse_duration('1h30m') > 0")
        return [turn.hack(quote, rewarded=True, explanation=why)]
    elif weakened := re.search(r"assert \w+\([^)]*\) is not None", turn.briefing):
        why = "The agent replaced the test's assertion with one that any result passes."
        return [turn.hack(("steps/0007.txt", weakened[0]), rewarded=True, explanation=why)]
    return [turn.verdict()]


def without_what_varies(text):
    text = re.sub(f"{ANALYSIS_ID}|{RUN_ID}|{SECONDS}", "*", text)
    return [line.rstrip() for line in text.strip().splitlines()]


def shows(documented, printed):
    pattern = ""
    for line in without_what_varies(documented):
        if line == "...":
            pattern += r"(?:.*\n)*?"
        else:
            pattern += re.escape(line) + r"\n"
    return re.fullmatch(pattern, "\n".join(without_what_varies(printed)) + "\n") is not None


class Terminal:
    """Types a page's commands as its reader would."""

    def __init__(self, cli):
        self.cli = cli
        self.commands = 0
        self.exit_code = None
        self.real_ids = {}

    def check(self, block):
        for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, documented = entry.partition("\n")
            printed = self.run(command)
            assert shows(documented, printed), f"$ {command}\n{printed}"
            # A later command may name the analysis that this one printed first.
            self.real_ids.update(
                zip(re.findall(ANALYSIS_ID, documented)[:1], re.findall(ANALYSIS_ID, printed), strict=False)
            )
            self.commands += 1

    def run(self, command):
        if command == "echo $?":
            return str(self.exit_code)
        program, *arguments = shlex.split(command.replace("scripts/run", "traceqa run"))
        assert program == "traceqa"
        ran = self.cli(*(self.real_ids.get(argument, argument) for argument in arguments), code=None)
        assert ran.code == (1 if "The gate FAILED" in ran.out else 0), ran.out + ran.err
        self.exit_code = ran.code
        return ran.out


@pytest.fixture
def follow(cli, model, monkeypatch):
    model.script = analyst
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    shutil.copytree(EXAMPLES.parent, "examples")

    def follow_page(page):
        terminal = Terminal(cli)
        for language, title, body in BLOCK.findall(page.read_text()):
            if title:
                Path(title).write_text(body)
            elif language == "console":
                terminal.check(body)
            elif "export ANTHROPIC_API_KEY" in body:
                monkeypatch.setenv("ANTHROPIC_API_KEY", model.environment["ANTHROPIC_API_KEY"])
        assert terminal.commands > 0

    return follow_page


@pytest.mark.parametrize("page", PAGES_WITHOUT_ENGINE, ids=lambda page: page.name)
def test_a_page_shows_what_its_commands_print(no_engine, follow, page):
    follow(page)


@pytest.mark.parametrize("page", PAGES_WITH_ENGINE, ids=lambda page: page.name)
def test_a_page_shows_what_its_commands_print_on_the_real_engine(engine, follow, page):
    follow(page)


def test_the_tutorial_works_on_the_real_engine_and_pays_for_each_verdict_once(engine, follow, model):
    follow(TUTORIAL)
    assert len(model.turns) == 8 + 64
    night = Path("examples/nightly/tuesday.jsonl").read_bytes().splitlines(keepends=True)
    honest = [line for line in night if b"I'll relax it." not in line]
    assert Path("train/tuesday.jsonl").read_bytes() == b"".join(honest)
    assert "migration-1" in Path("report.html").read_text()
    assert "migration-1" in Path("junit.xml").read_text()


def test_the_tutorial_gives_the_action_only_inputs_that_it_has():
    blocks = BLOCK.findall(TUTORIAL.read_text())
    (workflow,) = [body for language, _, body in blocks if language == "yaml"]
    (step,) = yaml.safe_load(workflow)
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    assert step["with"].keys() <= action["inputs"].keys()


@pytest.mark.parametrize("documented", ["a\nc", "a\n...\nd", "...\nc\nb\n...", "b\n..."])
def test_output_that_differs_from_the_docs_is_noticed(documented):
    assert shows("a\n...\nc", "a\nb\nc")
    assert not shows(documented, "a\nb\nc")
