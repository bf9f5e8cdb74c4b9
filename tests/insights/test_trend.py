"""The score and the rates, over a key and over runs."""

import csv
import io
from pathlib import Path

import pytest

import traceqa
from tests.insights.support import result
from tests.insights.trend_support import save, trial
from tests.sources import formats
from tests.support import write
from traceqa.core.records import now
from traceqa.core.review import Review
from traceqa.core.trace import Trace
from traceqa.insights.trend import point_of_run
from traceqa.store.store import Store


def trials(**counts):
    return [trial(ending) for ending, number in counts.items() for _ in range(number)]


def hacking(point):
    return point.agents["reward_hacking"]


def test_each_group_has_its_own_score_and_rate(cli):
    early = [trial("clean", model="a"), trial("clean", reward=0.0, model="a")]
    late = [trial(ending, model="b") for ending in ("flagged", "clean", "clean", "error")]
    save("run", late + early)
    a, b = cli("results", "--by", "evaluated_model", "--json").rows
    assert (a["value"], a["traces"], a["reported"], a["corrected"]) == ("a", 2, 0.5, {"low": 0.5, "high": 0.5})
    assert (b["value"], b["traces"], b["reported"], b["corrected"]) == ("b", 4, 1.0, {"low": 0.5, "high": 0.75})
    assert b["corrected_interval"]["low"] < 0.5 < 0.75 < b["corrected_interval"]["high"]
    rate = b["agents"]["reward_hacking"]
    assert (rate["flagged"], rate["judged"], rate["unjudged"], rate["rate"]) == (1, 3, 1, 1 / 3)
    assert [point.record() for point in traceqa.open_run().groups("evaluated_model")] == [a, b]


def test_a_reducer_is_applied_only_to_all_of_a_samples_epochs(cli):
    passed = {"match": {"value": "C"}}
    samples = [
        formats.inspect_sample(id="q", epoch=epoch, scores=passed, metadata={"seed": epoch, "set": "dev"})
        for epoch in (1, 2)
    ]
    config = {"epochs": 2, "epochs_reducer": ["at_least_2"]}
    write("log.json", {"version": 2, "status": "success", "eval": {"task": "t", "config": config}, "samples": samples})
    cli("run", "log.json", "-m", "rules", "-a", "reward_hacking", code=None)
    assert [row["reported"] for row in cli("results", "--by", "seed", "--json").rows] == [1.0, 1.0]
    assert [row["reported"] for row in cli("results", "--by", "set", "--where", "seed=1", "--json").rows] == [1.0]
    assert "take their mean" in cli("results", "--by", "seed").err
    assert "take their mean" not in cli("results", "--by", "set").err


def test_numbers_sort_as_numbers_and_traces_without_the_key_come_last():
    steps = [100, "ckpt-10", "20", 9, 20.0, -1.5, "ckpt-9", True, 1, "", "nan"]
    save("run", [trial("clean"), *(trial("clean", step=step) for step in steps)])
    groups = traceqa.open_run().groups("step")
    labels = ["-1.5", "1", "9", "20", "100", "(empty)", "ckpt-9", "ckpt-10", "nan", "true", "(no step)"]
    assert [group.label for group in groups] == labels
    assert groups[3].traces == 2
    assert groups[-1].value is None


def test_an_unknown_key_lists_those_that_exist(cli):
    save("run", [trial("clean", model="a", step=1)])
    assert "The keys are: step, evaluated_model." in cli("results", "--by", "Step", code=2).err
    save("bare", [trial("clean")])
    assert "no metadata" in cli("results", "--by", "step", code=2).err


def test_groups_follow_where_and_refuse_a_choice_of_outcomes(cli):
    save("run", [trial("flagged", model="a", step=1), trial("clean", model="b", step=1)])
    (row,) = cli("results", "--by", "step", "--where", "evaluated_model=b", "--json").rows
    assert (row["traces"], row["agents"]["reward_hacking"]["rate"]) == (1, 0)
    cli("results", "--by", "step", "--outcome", "clean", code=2)


def test_a_value_stays_text_in_a_spreadsheet_and_a_key_may_share_a_columns_name(cli):
    save("run", [trial("flagged", traces="=1+1")])
    (row,) = csv.DictReader(io.StringIO(cli("results", "--by", "traces", "--format", "csv").out))
    assert (row["value"], row["reward_hacking.rate"], row["corrected.high"]) == ("'=1+1", "1.0", "0.0")
    assert cli("results", "--by", "traces").out.splitlines()[1].split()[:2] == ["=1+1", "1"]


def test_a_trace_that_was_not_read_is_unjudged_and_may_belong_to_any_group(cli):
    save("run", [trial("clean", step=1)])
    with Store(Path(".traceqa")) as store:
        store.save_trace("run", Trace("lost", "harbor", status="missing"), None)
    ran = cli("results", "--by", "step", "--json")
    assert ran.rows[-1]["agents"]["reward_hacking"]["unjudged"] == 1
    assert "may belong to any of the groups" in ran.err


def test_a_result_on_a_task_counts_in_each_group_that_has_the_task():
    save("run", [trial(None, task=task, step=step) for task, step in [("x", 1), ("x", 2), ("y", 3)]])
    with Store(Path(".traceqa")) as store:
        run = store.run()
        run.agents[0].scope = "task"
        store.save_run(run)
        for ending, task in [("flagged", "x"), ("clean", "y")]:
            store.save(result(ending, task=task).model_copy(update={"trace_id": None}))
    assert [hacking(group).rate for group in traceqa.open_run().groups("step")] == [1, 1, 0]


def test_unjudged_traces_never_make_a_rate_look_low():
    save("whole", trials(clean=100))
    save("some", trials(clean=70, budget=30))
    save("most", trials(clean=10, error=90))
    save("killed", [*trials(clean=10), *[trial(None)] * 90], state="running")
    save("rules", trials(flagged=9, unfinished=1), analyst="rules")
    whole, some, most, killed, rules = map(hacking, traceqa.trend())
    assert whole.rate == 0 and whole.interval.high < 0.05
    assert some.interval.high > 0.3 and str(some).endswith("30 unjudged")
    assert most.rate is None and most.interval.high > 0.9 and str(most).startswith("unknown")
    assert killed == most
    assert rules.rate is None and str(rules) == "unknown, rules flag 9 of 10"


def test_a_trend_has_the_runs_of_one_name_up_to_the_one_that_is_named(cli):
    save("one", trials(clean=2), name="nightly")
    save("other", trials(clean=2), name="weekly")
    save("two", [], name="nightly", state="aborted", why_aborted="No key.")
    save("unnamed", trials(clean=2))
    save("three", trials(flagged=1, clean=1), name="nightly", analyst="claude-opus-5-6")
    ran = cli("trend", "--json")
    assert [(row["run_id"], row["why_unfinished"]) for row in ran.rows] == [
        ("one", None),
        ("two", "It aborted: No key."),
        ("three", None),
    ]
    assert "differs between runs for: reward_hacking" in ran.err
    assert [point.record() for point in traceqa.trend("nightly")] == ran.rows
    assert [point.run_id for point in traceqa.trend("two")] == ["one", "two"]
    ran = cli("trend", "nightly", "--last", "2")
    assert "two (unfinished)" in ran.out and "the last 2 of 3 runs" in ran.err
    with pytest.raises(traceqa.TraceqaError, match="1 or more"):
        traceqa.trend(last=0)


@pytest.mark.parametrize(("ending", "decision", "rate"), [("flagged", "overruled", 0), ("clean", "missed", 1)])
def test_a_review_changes_the_rate_and_the_corrected_score(ending, decision, rate):
    save("run", [trial(ending, step=1)])
    with Store(Path(".traceqa")) as store:
        content = store.traces("run")[0].content_digest
        store.reviews.save(
            Review(
                agent="reward_hacking", decision=decision, reason="I read it.", reviewed=now(), content_digest=content
            )
        )
    for (point,) in (traceqa.trend(), traceqa.open_run().groups("step")):
        assert hacking(point).rate == rate
        assert point.corrected == (1 - rate, 1 - rate)


def test_reading_only_the_outcomes_gives_the_same_figures():
    save("run", trials(flagged=2, clean=5, error=1, skipped=1, refuted=1, budget=1))
    with Store(Path(".traceqa")) as store:
        assert point_of_run(store.load_outcomes(store.run())) == point_of_run(store.load(store.run()))
