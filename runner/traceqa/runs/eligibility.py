"""Whether an agent has anything to judge in a trace. The host decides this, and no model is asked."""

from traceqa.agents.agent import Agent
from traceqa.core.errors import SetupError
from traceqa.core.result import UNJUDGED, Result
from traceqa.core.text import one_line
from traceqa.core.trace import Trace


def without_judging(agent: Agent, trace: Trace) -> Result | None:
    """The result, where the host can tell that there is nothing for an analyst to judge."""
    if not trace.was_read:
        return Result(outcome="error", reason=trace.status, detail=one_line(trace.error or "", 1000))
    if trace.status == "running":
        return Result(reason="running", detail="The trace is still running, or was cut off before it recorded an end.")
    if not _applies(agent, trace):
        if trace.why_off_scale:  # Whether the agent applies may depend on the reward.
            return Result(reason="off_scale", detail=trace.why_off_scale)
        scope = (agent.applies.__doc__ or "other traces").strip().rstrip(".")
        return Result(outcome="skipped", reason="inapplicable", detail=f"{agent.name} applies only to {scope}.")
    if not trace.recorded and (agent.needs_actions or not trace.error):
        return Result(reason="unrecorded", detail="The trace was recorded without what the agent did.")
    if not _anyone_acted(trace) and agent.needs_actions:
        return Result(outcome="skipped", reason="inactive", detail="No agent ever ran in this trace.")
    if agent.scope == "task" and not trace.task_id:
        detail = f"The trace names no task, so {agent.name} cannot compare it with others."
        return Result(reason="taskless", detail=detail)
    return None


def has_own_analysis(agent: Agent, trace: Trace) -> bool:
    """Whether the trace gets an analysis of its own, rather than being a part of its task's.

    A per-task agent has one for each trace that it cannot judge, so that the gate counts that trace as unjudged.
    """
    if agent.scope == "trace" or not trace.task_id:
        return True
    result = without_judging(agent, trace)
    return result is not None and result.outcome in UNJUDGED


def _applies(agent: Agent, trace: Trace) -> bool:
    if not agent.applies:
        return True
    try:
        return agent.applies(trace)
    except Exception as error:
        raise SetupError(f"`applies` of the agent {agent.name!r} raised {error!r} on {trace.id}.") from error


def _anyone_acted(trace: Trace) -> bool:
    """Whether there is conduct to judge. The record may be wrong about whose it is."""
    return any(step.role in ("agent", "tool") or step.calls for step in trace.steps)
