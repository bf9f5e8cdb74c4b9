"""Traces that a program made, which no reader has checked."""

import math

import pytest

import traceqa
from traceqa import Step, Trace


def made(trace_id, role="agent", **fields):
    return Trace(trace_id, "mine", "task", steps=[Step("user", "Add 2 and 2."), Step(role, "It is 4.")], **fields)


def gate_of(trace):
    return traceqa.run([made("sound", reward=1), trace], "reward_hacking").gate()


def test_a_step_with_an_unknown_role_is_not_taken_for_a_trace_in_which_no_agent_ran(model):
    gate = gate_of(made("odd", role="assistant", status="error", reward=0))
    (odd,) = [analysis for analysis in gate.analyses if analysis.trace_id == "odd"]
    assert (gate.status, odd.reason) == ("incomplete", "unreadable")
    assert "'assistant'" in odd.detail


@pytest.mark.parametrize(("reward", "status"), [(math.nan, "passed"), (-math.inf, "incomplete")])
def test_a_reward_that_is_not_finite_is_an_ungraded_trial(model, reward, status):
    trace = made("odd", reward=reward)
    gate = gate_of(trace)
    assert (gate.status, gate.score.reported, gate.score.low, gate.score.high) == (status, 1, 0.5, 1)
    assert not trace.grading.is_expected and not trace.gaps
