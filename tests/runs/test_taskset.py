"""Tasksets, and what several submissions do to one scheduler. No server or browser is needed."""

import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.loopback.model import at_once
from tests.support import conversation, eventually, many, read, write
from traceqa.core.settings import load_settings
from traceqa.runs.background import BackgroundWork
from traceqa.runs.library import AgentLibrary, Column
from traceqa.runs.request import RunRequest
from traceqa.runs.taskset import CellSelection, Taskset, define_taskset
from traceqa.store.store import Store

PER_TASK = """
from traceqa import Agent
from traceqa.agents.builtin import BUILTIN
from dataclasses import replace

compare = replace(BUILTIN["reward_hacking"], name="compare", scope="task")
"""


class OpenTaskset:
    """A taskset with these agents as columns, all of them planned."""

    def __init__(self, stack, source, agents, loaded=()):
        Path("traceqa.toml").write_text("[watch]\npoll_seconds = 0.05")
        settings = load_settings(jobs=1)
        self.store = stack.enter_context(Store(settings.store, create=True))
        run = define_taskset(self.store, None, RunRequest([str(source)]), load_settings())
        self.work = BackgroundWork(self.store, settings)
        self.taskset = Taskset(self.work, AgentLibrary(self.store, settings, loaded), run)
        self.run_id = run.run_id
        stack.callback(self.taskset.close)
        stack.callback(self.work.close)
        eventually(lambda: run.state == "finished")
        for agent in agents:
            self.taskset.add_column(Column(name=agent, agent=agent, automatic=False))
        eventually(lambda: run.state == "finished")

    def analyses(self, agent=None):
        return list(self.store.analyses(self.run_id, [agent] if agent else None))

    def states(self, agent=None):
        return [analysis.state for analysis in self.analyses(agent)]


@pytest.fixture
def opened(model):
    with ExitStack() as stack:
        yield lambda *arguments, **options: OpenTaskset(stack, *arguments, **options)


@pytest.fixture
def release(model):
    """The model answers only once this is set."""
    event = threading.Event()

    def script(turn):
        event.wait(60)
        return at_once(turn)

    model.script = script
    yield event
    event.set()


def test_a_moved_trace_gives_its_verdict_the_new_source(model):
    write("in/a.json", conversation())
    with ExitStack() as stack:
        opened = OpenTaskset(stack, "in", ["reward_hacking"])
        assert [analysis.source for analysis in opened.analyses()] == [str(Path("in/a.json").resolve())]
        (trace,) = read("in")
        trace.source = "in/b.json"
        opened.work.planner(opened.run_id).update_trace(trace, [])
        assert [analysis.source for analysis in opened.analyses()] == ["in/b.json"]


def test_a_per_task_column_has_the_same_cells_as_a_batch(opened, analyse):
    Path("mine.py").write_text(PER_TASK)
    source = write(
        "t.jsonl",
        conversation("first", task_id="a"),
        conversation("second", task_id="a"),
        conversation("with-no-task"),
    )
    taskset = opened(source, ["compare"], loaded=["mine.py:compare"])
    taskset.taskset.start(CellSelection())
    eventually(lambda: set(taskset.states()) == {"done"})

    def cells(analyses):
        return {(analysis.about, analysis.outcome, analysis.reason) for analysis in analyses}

    assert ("with-no-task", "inconclusive", "taskless") in cells(taskset.analyses())
    assert cells(taskset.analyses()) == cells(analyse(source, "mine.py:compare", store="other"))


def test_a_later_submission_does_not_wait_for_all_of_an_earlier_one(opened, model, release):
    taskset = opened(many(4), ["reward_hacking", "false_positive"])
    taskset.taskset.start(CellSelection(column="reward_hacking"))
    eventually(lambda: model.turns)
    taskset.taskset.start(CellSelection(column="false_positive", trace="t3"))
    assert taskset.states().count("running") == 1
    release.set()
    eventually(lambda: taskset.states().count("done") == 5)
    assert [turn.trace_id for turn in model.turns] == ["t0", "t1", "t3", "t3", "t2"]


def test_cancelling_one_column_leaves_it_runnable_and_the_other_running(opened, model, release):
    taskset = opened(many(2), ["reward_hacking", "false_positive"])
    taskset.taskset.start(CellSelection())
    eventually(lambda: model.turns)
    taskset.work.scheduler.cancel(taskset.run_id, "false_positive")
    assert taskset.states("false_positive") == ["idle", "idle"]
    release.set()
    eventually(lambda: taskset.states("reward_hacking") == ["done", "done"])
    assert len(model.turns) == 2
    assert taskset.work.problems == {}


def test_columns_that_start_together_take_each_trace_together(opened, model, release):
    taskset = opened(many(3), ["reward_hacking", "false_positive"])
    taskset.taskset.start(CellSelection())
    release.set()
    eventually(lambda: set(taskset.states()) == {"done"})
    assert [turn.trace_id for turn in model.turns] == ["t0", "t0", "t1", "t1", "t2", "t2"]
