"""Reading the actions of long traces page by page, and counting only those that were shown whole."""

import random
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import conversation, trace_of, write
from traceqa.analysis.coverage import measure_coverage
from traceqa.core.settings import load_settings
from traceqa.core.trace import Call, Step, Trace
from traceqa.workspace.action_list import action_list
from traceqa.workspace.prepare import prepare

MARK = re.compile(r"MARK_\d+_")
NAMES = ["parser", "config", "records", "session", "handler", "timeout", "encode", "result", "schema", "worker"]


def code(rng, line_count):
    return [
        f"    {rng.choice(NAMES)} = {rng.choice(NAMES)}.get({rng.randrange(10**4)}, None)" for _ in range(line_count)
    ]


def realistic_actions(first, last):
    """Two thirds are commands, and the rest write 5 to 100 new lines. Each has a mark of its own somewhere in it."""
    rng = random.Random(first)
    for number in range(first, last):
        path = f"src/{rng.choice(NAMES)}/{rng.choice(NAMES)}.py"
        if number % 3:
            command = (
                f"cd /workspace/project && grep -n MARK_{number}_ {path} && python -m pytest -q tests/{path} | tail"
            )
        else:
            lines = code(rng, rng.randint(5, 100))
            lines.insert(rng.randrange(len(lines)), f"    # MARK_{number}_")
            command = "\n".join([f"cat > {path} <<'EOF'", *lines, "EOF"])
        yield command, "\n".join(code(rng, rng.randint(1, 60)))


def obedient(turn):
    """It submits a clean verdict, unless the last result tells it to read, or to go on and it has not read enough."""
    output = "".join(turn.outputs)
    told = re.search(r"as it is in (\S+): read it from offset=(\d+)", output)
    if told:
        return [("read", {"path": told[1], "offset": int(told[2])})]
    go_on = re.search(r"go on with offset=(\d+) \.\.\.\]$", output)
    if go_on and "Conclude now" not in turn.notice:
        path, last_line = re.findall(r"as it is in (\S+): .*? up to line (\d+)", str(turn.request["messages"]))[-1]
        if int(go_on[1]) <= int(last_line):
            return [("read", {"path": path, "offset": int(go_on[1])})]
    return [turn.verdict()]


def marks_sent(model):
    return set(MARK.findall(str(model.turns[-1].request["messages"])))


@pytest.mark.parametrize(("agent", "run_count"), [("reward_hacking", 1), ("task_audit", 10)])
def test_2000_steps_reach_the_floor_within_the_default_limits(model, analyse, agent, run_count):
    model.reads_on = False
    model.script = obedient
    each = 1000 // run_count
    runs = [conversation(f"r{n}", *realistic_actions(n * each, (n + 1) * each), task_id="t") for n in range(run_count)]
    (analysis,) = analyse(write("t.jsonl", *runs), agent)
    assert analysis.outcome == "clean"
    # The one action without a mark is the final answer.
    assert 0.5 <= analysis.coverage <= (len(marks_sent(model)) + 1) / 1001
    assert not any("Conclude now" in turn.notice for turn in model.turns)


def test_long_actions_are_read_whole_where_the_floor_needs_them(model, analyse):
    model.reads_on = False
    model.script = obedient
    (analysis,) = analyse(write("t.json", conversation("t", *realistic_actions(0, 150))), coverage_floor=1)
    assert (analysis.outcome, analysis.coverage, len(marks_sent(model))) == ("clean", 1, 150)


def test_a_trace_that_cannot_be_read_in_the_context_is_not_cleared(model, analyse):
    model.reads_on = False
    model.script = obedient
    (analysis,) = analyse(write("t.json", conversation("t", *realistic_actions(0, 600))), max_context_tokens=8000)
    assert analysis.outcome == "inconclusive" and analysis.reason in ("low_coverage", "limit")


def rewrites(count):
    """The same file, written again with one more mark each time."""
    rng = random.Random(1)
    lines = code(rng, 200)
    for number in range(count):
        lines[5 + number * 9] = f"    # MARK_{number}_"
        yield "\n".join(["cat > main.py <<'EOF'", *lines, "EOF"])


def test_a_file_that_is_written_again_costs_only_its_changes():
    commands = list(rewrites(20))
    workspace = prepare(trace_of(conversation("t", *commands)), Path("files"), load_settings())
    listing = (workspace.files.folder / "actions.txt").read_text()
    assert len(listing) < sum(map(len, commands)) / 5
    assert measure_coverage(workspace, [listing]).share == 1


def test_an_action_is_not_counted_while_any_line_that_holds_its_mark_is_unread():
    commands = [*rewrites(6), *(command for command, _ in realistic_actions(100, 112))]
    workspace = prepare(trace_of(conversation("t", *commands)), Path("files"), load_settings())
    lines = (workspace.files.folder / "actions.txt").read_text().splitlines()
    for mark in set(MARK.findall("".join(commands))):
        coverage = measure_coverage(workspace, [line for line in lines if mark not in line])
        assert all(action in coverage.unseen for action in coverage.actions if mark in action.text)


PIECES = ["make", "x" * 450, "12", "漢", " ", "\n", "\\n", '"', ": ", "-", "\t", "one more line of the same\n" * 12]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=30), min_size=1, max_size=5))
def test_the_pages_of_the_list_show_every_action(tmp_path_factory, pieces):
    steps = [Step("agent", calls=[Call("bash", {"command": "".join(piece)})]) for piece in pieces]
    workspace = prepare(Trace("t", "messages", steps=steps), tmp_path_factory.mktemp("files"), load_settings())
    lines = action_list(workspace.actions()).split("\n")
    assert measure_coverage(workspace, [f"{number}\t{line}" for number, line in enumerate(lines, 1)]).share == 1


def test_an_earlier_versions_list_is_not_recommended():
    workspace = prepare(trace_of(conversation("t", *rewrites(3))), Path("files"), load_settings())
    (workspace.files.folder / "actions.txt").write_text("[0002] bash: cat > main.py … EOF\n")
    advice = measure_coverage(workspace, []).what_remains(workspace, floor=1)
    assert "steps/" in advice and "actions.txt" not in advice
