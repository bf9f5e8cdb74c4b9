"""The verdict cache, the purposes of analyses, and pruning."""

from pathlib import Path

import pytest

from traceqa.core.records import Analysis, RunInfo
from traceqa.core.trace import Grading, Trace
from traceqa.store.search import TraceQuery
from traceqa.store.store import Store


@pytest.fixture
def store():
    with Store(Path("store"), create=True) as opened:
        for run_id in ("old", "new"):
            opened.save_run(RunInfo(run_id=run_id))
        yield opened


def analysis(run_id="new", **fields):
    return Analysis(**{"run_id": run_id, "agent": "judge", "trace_id": "t1", "outcome": "clean"} | fields)


def transcript(store, name):
    path = store.transcripts / name / "trace.json"
    path.parent.mkdir()
    path.write_text("{}")
    return path


def test_the_cache_gives_the_newest_result_under_any_of_the_keys(store):
    store.save(analysis("old", detail="first"), "a")
    store.save(analysis("new", detail="second"), "b")
    newest = store.cache.find(["a", "b", "c"])
    assert (newest.reuse_key, newest.detail) == ("b", "second")
    assert store.cache.find(["a"]).detail == "first"
    assert store.cache.find(["c"]) is None
    assert store.cache.find([]) is None


def test_a_verdict_stays_cached_when_its_analysis_is_replaced_or_deleted(store):
    store.save(analysis(detail="replaced"), "a")
    store.save(analysis(detail="deleted"), "b")
    store.columns.delete("new", "judge")
    assert list(store.analyses("new")) == []
    assert [store.cache.find([key]).detail for key in "ab"] == ["replaced", "deleted"]


@pytest.mark.parametrize("query", [{"outcome": "flagged"}, {"agent": "audit"}, {"text": "leaks"}])
def test_a_search_finds_the_traces_of_a_task_by_its_result(store, query):
    for trace_id, task_id in {"t1": "sound", "t2": "broken"}.items():
        store.save_trace("new", Trace(trace_id, "chat", task_id), workspace=None)
        store.save(analysis(trace_id=trace_id, task_id=task_id))
    store.save(analysis(agent="audit", trace_id=None, task_id="broken", outcome="flagged", detail="It leaks."))
    page = store.search.traces("new", TraceQuery(**query), offset=0, limit=10)
    assert [trace.trace_id for trace in page.traces] == ["t2"]


@pytest.mark.parametrize(("text", "total"), [('said "done"', 1), ("CLEAN", 1), ("reasoning", 0), ("null", 0)])
def test_a_search_reads_a_verdicts_values_and_not_its_json(store, text, total):
    store.save_trace("new", Trace("t1", "chat"), workspace=None)
    store.save(analysis(verdict={"reasoning": 'It said "done".', "step": None}))
    assert store.search.traces("new", TraceQuery(text), offset=0, limit=10).total == total


def test_the_list_of_runs_has_the_cost_of_replaced_analyses_too(store, cli):
    for cost in (1.5, 0.25):
        store.save(analysis(cost_usd=cost))
        store.spend("new", cost)
    rows = cli("runs", "--store", "store", "--json").rows
    costs = {row["run_id"]: (row["cost_usd"], row["spent_usd"]) for row in rows}
    assert costs == {"new": (0.25, 1.75), "old": (0, 0)}
    assert "$1.75" in cli("runs", "--store", "store").out


def test_only_the_purpose_decides_what_is_a_result(store):
    store.save(analysis(agent="_odd"))
    store.save(analysis(agent="asked", purpose="question"))
    store.save(analysis(agent="namer", trace_id=None, purpose="patterns"))
    store.cache.add(analysis(agent="cached", outcome="flagged"), "key")
    assert [found.agent for found in store.load(store.run("new")).analyses] == ["_odd"]
    assert store.patterns("new").agent == "namer"
    assert store.search.flagged_by_run() == {}


def test_pruning_removes_a_cached_verdict_and_its_transcript_with_the_last_run_that_used_it(store):
    paths = {key: transcript(store, key) for key in ("unused", "reused", "only-cached")}
    store.save(analysis("old", trace_id="t2", analysis_trace=paths["unused"]), "unused")
    for run_id in ("old", "new"):
        store.save(analysis(run_id, analysis_trace=paths["reused"]), "reused")
    store.cache.add(analysis(analysis_trace=paths["only-cached"]), "only-cached")

    planned = store.prune(keep=1, older_than_days=0, dry_run=True)
    assert store.cache.find(["unused"]).analysis_trace.exists()
    assert store.prune(keep=1, older_than_days=0) == planned
    assert planned.runs == ["old"]
    assert [key for key in paths if store.cache.find([key])] == ["reused", "only-cached"]
    assert [key for key, path in paths.items() if path.exists()] == ["reused", "only-cached"]


def test_a_failed_transaction_undoes_both_the_analysis_and_its_cache_entry(store):
    with pytest.raises(ZeroDivisionError), store.transaction():
        store.save(analysis(), "key")
        raise ZeroDivisionError
    assert list(store.analyses("new")) == []
    assert store.cache.find(["key"]) is None


def test_a_trace_comes_back_as_a_record(store):
    grading = Grading(is_expected=True, sample="s1", reducer="max")
    store.save_trace("new", Trace("t1", "inspect", "task", reward=3, full_marks=5, grading=grading), "key")
    (record,) = store.traces_of_task("new", "task")
    assert (record.trace_id, record.reward, record.full_marks, record.workspace) == ("t1", 3, 5, "key")
    assert record.grading == grading
