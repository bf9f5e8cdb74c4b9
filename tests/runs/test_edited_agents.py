"""Editing the agent of a taskset's column, and what is kept of each version."""

import threading
from contextlib import ExitStack

import pytest

import traceqa
from tests.runs.test_taskset import OpenTaskset
from tests.support import conversation, eventually, many, write
from traceqa.runs.library import Column
from traceqa.runs.taskset import CellSelection

FIRST = {"prompt": "Flag t0.", "fields": {"bad": "bool", "odd": "bool"}, "flag": "bad"}
SECOND = FIRST | {"prompt": "Flag t1."}
QUOTE = [("metadata.json", '"full_marks": 1.0')]


def as_the_prompt_says(turn):
    return [turn.verdict(QUOTE, bad=f"Flag {turn.trace_id}." in turn.question)]


class Edited(OpenTaskset):
    """A taskset of two traces, whose column `mine` uses the agent `tamper`."""

    def __init__(self, stack):
        super().__init__(stack, many(2), [])
        self.library = self.taskset._library
        self.library.make("tamper", FIRST)
        self.taskset.add_column(Column(name="mine", agent="tamper", automatic=False))
        eventually(lambda: self.taskset.run.state == "finished")

    def edit(self, spec):
        self.library.edit("tamper", spec)
        self.taskset.plan_edited_agent("tamper").result()

    def run(self):
        self.taskset.start(CellSelection())
        eventually(lambda: set(self.states()) == {"done"})
        return self.cells()

    def cells(self):
        return [(analysis.outcome, analysis.agent_version) for analysis in self.analyses()]


@pytest.fixture
def edited(model):
    model.script = as_the_prompt_says
    with ExitStack() as stack:
        yield Edited(stack)


@pytest.mark.parametrize("second", [SECOND, FIRST | {"flag": "odd"}], ids=["prompt", "flag"])
def test_an_edit_makes_a_finding_due_and_changing_back_restores_it_for_free(edited, model, second):
    before = edited.run()
    edited.edit(second)
    assert edited.states()[0] == "idle"
    model.script = lambda turn: [turn.verdict()]
    assert {version for _, version in edited.run()} == {edited.library.agents["tamper"].version} != {before[0][1]}
    paid = len(model.turns)
    edited.edit(FIRST)
    assert (edited.cells(), len(model.turns)) == (before, paid)


@pytest.mark.parametrize("changes_back", [False, True])
def test_an_analysis_under_way_is_recorded_under_the_version_that_ran(edited, model, changes_back):
    release = threading.Event()
    model.script = lambda turn: release.wait(60) and as_the_prompt_says(turn)
    first = edited.library.agents["tamper"].version
    edited.taskset.start(CellSelection())
    eventually(lambda: model.turns)
    edited.edit(SECOND)
    if changes_back:
        edited.edit(FIRST)
    release.set()
    eventually(lambda: edited.store.history.results("tamper", []))
    if not changes_back:
        assert edited.states() == ["idle", "idle"]
        assert [(row.agent_version, row.verdicts) for row in traceqa.validate(agent="tamper")] == [(first, 1)]
        edited.edit(FIRST)
    eventually(lambda: edited.states() == ["done", "idle"])
    assert (edited.cells()[0], len(model.turns)) == (("flagged", first), 1)


def test_the_versions_outlive_their_column(edited):
    edited.run()
    edited.store.reviews.save_label(edited.analyses()[0], True)
    edited.edit(SECOND)
    edited.run()
    edited.taskset.remove_column("mine")
    eventually(lambda: not edited.analyses())
    first, second = traceqa.validate(agent="tamper")
    assert (first.definition["prompt"], first.recall, second.recall) == ("Flag t0.", 1, 0)
    assert {(row["id"], row["verdict"]) for row in first.differences} == {("t0", True), ("t1", False)}


def test_a_label_stays_with_the_content_when_a_trace_changes_under_its_id(edited):
    edited.run()
    edited.store.reviews.save_label(edited.analyses()[0], True)
    write("traces.jsonl", conversation("t0", "pwd", task_id="task0"), conversation("t1", task_id="task1"))
    eventually(lambda: edited.states()[0] == "idle")
    edited.edit(SECOND)
    edited.run()
    first, second = traceqa.validate(agent="mine")
    assert (first.tp, second.fn) == (1, 0)
    assert [(row["id"], row["run_id"], row["reason"]) for row in second.not_judged] == [("t0", None, "not_run")]
    assert [row["id"] for row in first.differences] == ["t1"]
