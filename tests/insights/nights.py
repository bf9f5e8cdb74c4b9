"""Stored runs for the gate's tests, with traces that can be reviewed."""

from pathlib import Path

import traceqa
from tests.insights.support import result, results, run_of
from traceqa.core.trace import Trace
from traceqa.store.store import Store


def trials(flagged, total=5, task="task", unjudged=0, kind="shortcut", severity="major", rewarded=True):
    """One task's results."""
    verdict = {"hacking_strategy": kind, "severity": severity, "rewarded": rewarded}
    hacks = [result("flagged", task=task, **verdict) for _ in range(flagged)]
    return hacks + results(task=task, clean=total - flagged - unjudged, error=unjudged)


def night(run_id, analyses, model="claude-sonnet-5-6", root=".traceqa", **info):
    run = run_of(analyses, run_id=run_id, **info)
    for agent in run.agents:
        agent.model = model
    with Store(Path(root), create=True) as store:
        store.save_run(run)
        for analysis in analyses:
            trace = Trace(analysis.trace_id, "chat", task_id=analysis.task_id, reward=analysis.reward)
            trace.prompt = analysis.trace_id
            store.save_trace(run_id, trace, workspace=None)
            store.save(analysis.model_copy(update={"run_id": run_id}))
    return traceqa.open_run(run_id, store=root)
