"""A snapshot gives what `load` gives, holds still under writes, and keeps a large run out of memory."""

import tracemalloc
from pathlib import Path

import pytest

from tests.insights.support import result, run_of
from traceqa.core.trace import Trace
from traceqa.insights.gate import Gate
from traceqa.insights.policy import Policy, Rule
from traceqa.store.store import Store


@pytest.fixture
def store():
    with Store(Path("store"), create=True) as opened:
        yield opened


def save_run(store, size, usual="clean"):
    """Its last trace is flagged, and only the one before that has little coverage."""
    run = run_of([result("clean")], run_id=f"run-{size}")
    with store.transaction():
        store.save_run(run)
        for number in range(size):
            trace = Trace(f"t{number}", "messages", f"task{number // 10}", reward=1.0)
            ending = "flagged" if number == size - 1 else usual
            coverage = 0.5 if number == size - 2 else 1.0
            analysis = result(ending, trace=trace.id, task=trace.task_id, coverage=coverage)
            store.save_trace(run.run_id, trace, None)
            store.save(analysis.model_copy(update={"run_id": run.run_id}))
    return run


def test_the_gate_decides_the_same_from_a_snapshot_as_from_a_loaded_run(store):
    run = save_run(store, 450)
    on_clean_verdicts = Rule(agent="reward_hacking", where={"confidence": 0.9}, max_rate=0.5)
    gate = Gate(Policy(rule=[Rule(agent="reward_hacking"), on_clean_verdicts], min_coverage=0.9, min_score=1))
    loaded = store.load(run)
    with store.snapshot(run) as stored:
        record = gate.apply(stored).record()
        assert list(stored.analyses) == loaded.analyses
        assert (stored.traces[-1], stored.traces[3:5]) == (loaded.traces[-1], loaded.traces[3:5])
    assert record == gate.apply(loaded).record()
    failed = [check["traces"] for check in record["checks"] if check["status"] == "failed"]
    assert failed == [["t449"], [f"t{number}" for number in range(450)], ["t448"], []]


def test_what_is_written_during_a_snapshot_does_not_show_in_it(store):
    run = save_run(store, 3)
    before = store.load(run)
    with store.snapshot(run) as stored:
        store.delete_trace(run.run_id, "t2")
        store.save(before.analyses[0].model_copy(update={"outcome": "error"}))
        assert (list(stored.analyses), list(stored.traces)) == (before.analyses, before.traces)
    assert [analysis.outcome for analysis in store.analyses(run.run_id)] == ["error", "clean"]


@pytest.mark.parametrize("usual", ["clean", "flagged", "error"])
def test_gating_a_snapshot_holds_little_more_than_the_id_of_each_trace(store, usual):
    def peak_bytes(size):
        run = save_run(store, size, usual)
        tracemalloc.start()
        try:
            with store.snapshot(run) as stored:
                assert Gate(Policy(min_coverage=0.1)).apply(stored).record()["status"] == "failed"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few, many = peak_bytes(400), peak_bytes(1000)
    assert (many - few) / 600 < 400  # A whole result with its trace's row takes over ten times as much.
