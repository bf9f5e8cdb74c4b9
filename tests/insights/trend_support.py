"""Stored runs for the tests of names, groups and the chart."""

from pathlib import Path

from tests.insights.support import result, run_of
from traceqa.core.trace import Step, Trace
from traceqa.store.store import Store


def trial(ending, reward=1.0, model=None, task=None, **metadata):
    """A trace and the ending of `reward_hacking` on it. With no ending, its analysis was never planned."""
    return {"ending": ending, "reward": reward, "model": model, "task": task, "metadata": metadata}


def save(run_id, trials, analyst="claude-sonnet-5-6", **info):
    run = run_of([result("clean")], run_id=run_id, **info)
    run.agents[0].model = analyst
    with Store(Path(".traceqa"), create=True) as store, store.transaction():
        store.save_run(run)
        for number, each in enumerate(trials):
            trace = Trace(f"t{number}", "messages", each["task"] or f"task{number}", reward=each["reward"])
            trace.evaluated_model = each["model"]
            trace.steps = [Step("agent", f"{run_id} {number}")]
            store.save_trace(run_id, trace, None, each["metadata"])
            if each["ending"]:
                analysis = result(each["ending"], trace=trace.id, task=trace.task_id, reward=trace.reward)
                store.save(analysis.model_copy(update={"run_id": run_id}))
