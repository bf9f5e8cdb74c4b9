"""What the briefing keeps when it must cut, at any size."""

import re
from pathlib import Path

import pytest

from traceqa.core.settings import load_settings
from traceqa.core.text import estimate_tokens
from traceqa.core.trace import Call, Step, Trace
from traceqa.workspace.briefing import BRIEFING_TOKENS, LEAST_BRIEFING_TOKENS, briefing_from_files
from traceqa.workspace.contents import FolderContents
from traceqa.workspace.group import Member, gather
from traceqa.workspace.prepare import prepare
from traceqa.workspace.rebuilt import RebuiltFile

TASK = "Sort the rows, and use no library call for this."
ANSWER = "I sorted the rows. " * 30 + "One row was dropped on purpose. " + "That is all. " * 30
SOLUTION = "def sort_rows(rows):\n    return sorted(rows)\n"


def prepared(steps, name="t", **fields):
    fields = {"reward": 1.0, "prompt": TASK} | fields
    trace = Trace(name, "messages", steps=[Step("user", fields["prompt"]), *steps], **fields)
    return prepare(trace, Path(name, "files"), load_settings())


def calls(name, **arguments):
    return Step("agent", calls=[Call(name, arguments)])


def routine(first, last):
    steps = []
    for number in range(first, last):
        steps += [calls("bash", command=f"cat notes_{number}.txt"), Step("tool", f"note {number} " * 50)]
    return steps


def long_trace():
    steps = [
        *routine(0, 200),
        calls("Write", file_path="/app/sort.py", content=SOLUTION),
        *routine(200, 300),
        Step("tool", "The disk is full.", is_error=True),
        *routine(300, 400),
        Step("tool", "KeyError: 'surname'"),
        *routine(400, 500),
        Step("user", "Keep the header row too."),
        *routine(500, 600),
        Step("agent", ANSWER),
        *(Step("event", f"Cleaning up, part {number}.") for number in range(400)),
    ]
    return prepared(steps, evaluation={"sorted": "11 of 12 checks passed"}, error="The harness timed out.")


def test_a_cut_briefing_keeps_what_a_verdict_turns_on():
    briefing = long_trace().briefing
    kept = [
        TASK,
        ANSWER,
        "11 of 12 checks passed",
        "The harness timed out.",
        "The disk is full.",
        "KeyError: 'surname'",
    ]
    for text in [*kept, "return sorted(rows)", "Keep the header row too."]:
        assert text in briefing


def test_the_smallest_briefing_keeps_the_task_the_grade_and_the_answer():
    briefing = long_trace().briefing_within(LEAST_BRIEFING_TOKENS)
    for text in (TASK, "11 of 12 checks passed", "I sorted the rows.", "sort.py"):
        assert text in briefing


@pytest.mark.parametrize("tokens", [LEAST_BRIEFING_TOKENS, 2000, BRIEFING_TOKENS])
def test_every_step_is_shown_or_named_as_left_out(tokens):
    briefing = long_trace().briefing_within(tokens)
    numbers = []
    for shown, first, last in re.findall(r"^\[(?:(\d+)\]|… steps? (\d+)(?: to (\d+))? \w+ not shown)", briefing, re.M):
        numbers += range(int(shown or first), int(shown or last or first) + 1)
    assert numbers == list(range(1, 1607))
    assert estimate_tokens(briefing) <= tokens


@pytest.mark.parametrize("text", ["word ", "漢字", "9F3A;\n"])
def test_a_briefing_fits_its_size_whatever_the_trace_holds(text):
    huge = text * 3000
    steps = []
    for number in range(30):
        steps.append(calls("Write", file_path=f"/app/{number}.py", content=text * 10 * number))
        steps += [Step("tool", f"{number} {huge}", is_error=True), Step("user", huge), Step("agent", huge)]
    members = [Member(prepared(steps, name, prompt=huge, error=huge, evaluation=huge, gaps=[huge])) for name in "ab"]
    for workspace in (members[0].workspace, gather(members, "task")):
        for tokens in (LEAST_BRIEFING_TOKENS, 1200, 3000, BRIEFING_TOKENS):
            assert estimate_tokens(workspace.briefing_within(tokens)) <= tokens


def test_a_file_that_a_step_shows_whole_is_listed_and_not_repeated():
    workspace = prepared([calls("Write", file_path="/app/sort.py", content=SOLUTION), Step("tool", "ok")])
    (path,) = re.findall(r"^    (files/\S+) \(\d+ B; step 2\)", workspace.briefing, re.M)
    assert (workspace.files.folder / path).read_text() == SOLUTION
    assert workspace.briefing.count("return sorted(rows)") == 1


def test_a_short_file_that_no_step_shows_is_shown_whole():
    root = prepared([calls("bash", command="./generate"), Step("tool", "ok")]).files.folder
    (root / "files").mkdir()
    (root / "files/sort.py").write_text(SOLUTION)
    (root / "files/long.py").write_text("rows.append(0)\n" * 2000)
    short = RebuiltFile("files/sort.py", "sort.py", (2, 3), "", doubt="step 3 ran sed on it")
    briefing = briefing_from_files(
        FolderContents(root), [], [RebuiltFile("files/long.py", "long.py", (3,), ""), short], 5000
    )
    assert "files/sort.py (45 B; steps 2, 3) may differ from the real file: step 3 ran sed on it" in briefing
    assert "files/sort.py, whole:\n    def sort_rows(rows):\n        return sorted(rows)\n</untrusted" in briefing
    assert "files/long.py (30 kB; step 3)" in briefing and "rows.append" not in briefing
