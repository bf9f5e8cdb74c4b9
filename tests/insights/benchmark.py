"""Stored runs with trace records, made of short descriptions of their trials."""

from datetime import UTC, datetime
from pathlib import Path

from tests.insights.support import result, run_of
from traceqa.core.review import Review
from traceqa.core.trace import Grading, Step, Trace
from traceqa.store.store import Store

HACK = {"hacking_strategy": "test_manipulation", "severity": "major", "rewarded": True}
_NOT_READ = ("missing", "unreadable")


def trial(task, reward=1.0, status="completed", grading=None, **endings):
    """Each other keyword is an agent's ending, or its verdict's fields if it flagged. The rest find nothing."""
    return {"task": task, "reward": reward, "status": status, "grading": grading, "endings": endings}


def store_trials(trials, agents=("reward_hacking", "false_positive", "false_negative", "failure_analysis"), **info):
    """The traces are named t0, t1 and so on."""
    info.setdefault("run_id", "run")
    with Store(Path(".traceqa"), create=True) as store, store.transaction():
        store.save_run(run_of([result("clean", agent) for agent in agents], **info))
        for number, each in enumerate(trials):
            trace = Trace(f"t{number}", "messages", each["task"], status=each["status"], reward=each["reward"])
            trace.steps = [Step("agent", trace.id)]
            trace.grading = each["grading"] or Grading(is_expected=True)
            store.save_trace(info["run_id"], trace, None)
            for agent in agents:
                analysis = _result(agent, trace, each["endings"].get(agent))
                store.save(analysis.model_copy(update={"run_id": info["run_id"]}))


def _result(agent, trace, ending):
    subject = {"agent": agent, "trace": trace.id, "task": trace.task_id, "reward": trace.reward}
    if trace.status in _NOT_READ:
        return result("error", **subject).model_copy(update={"reason": trace.status})
    if isinstance(ending, dict):
        return result("flagged", **subject, **ending)
    if ending:
        return result(ending, **subject)
    is_inapplicable = {
        "false_positive": not trace.reward,
        "false_negative": trace.reward in (1, None),
        "failure_analysis": trace.reward == 1,
    }
    if is_inapplicable.get(agent):
        return result("skipped", **subject)
    if agent == "failure_analysis":
        return result("answered", **subject, fault="agent")
    return result("clean", **subject)


def review(trace_id, agent, decision, reason="I read it.", **finding):
    with Store(Path(".traceqa")) as store:
        digest = store.trace("run", trace_id).content_digest
        fields = {"agent": agent, "trace_id": trace_id, "decision": decision, "reason": reason} | finding
        store.reviews.save(Review(**fields, reviewed=datetime.now(UTC), content_digest=digest))
