"""tau2-bench, verifiers and verl."""

from pathlib import Path

import pytest

from tests.sources import rollout_formats
from tests.sources.formats import ANSWER, PROMPT, USER
from tests.sources.rollout_formats import (
    REPLIES,
    node,
    tau2_run,
    tau2_simulation,
    verifiers_episode,
    verifiers_trace,
    verl_row,
)
from tests.support import read, trace_of, write

IN = Path("in")
WRITTEN_BY = Path(__file__).parent / "written_by"
TOGGLE = {"id": "u", "name": "toggle", "arguments": {"setting": "airplane mode"}, "requestor": "user"}
TOGGLED = {"role": "tool", "id": "u", "content": "It is stuck.", "requestor": "user", "error": True}


def says(text):
    return {"role": "assistant", "content": text}


@pytest.mark.parametrize("is_voice", [False, True])
def test_the_simulated_users_calls_and_their_results_are_the_users(is_voice):
    record = {"messages": [USER, {"role": "user", "tool_calls": [TOGGLE]}, TOGGLED, says(ANSWER)]}
    if is_voice:
        acting = {"user_tool_calls": [TOGGLE], "user_tool_results": [TOGGLED]}
        record = {"messages": None, "ticks": [{"user_chunk": USER}, acting, {"agent_chunk": says(ANSWER)}]}
    write(IN / "results.json", tau2_run())
    write(IN / "simulations/s1.json", tau2_simulation(**record))
    (trace,) = read(IN)
    assert [step.taken_by for step in trace.steps] == ["harness", "user", "user", "user", "agent"]
    assert (trace.steps[3].answers, trace.steps[3].is_error, trace.steps[3].text) == (3, True, "It is stuck.")
    assert (trace.evaluated_model, trace.gaps) == ("small-1", [])


@pytest.mark.parametrize("sources", [["in"], ["in/results.json"], ["in/results.json", "in/simulations"]])
def test_each_trial_of_a_tau2_run_has_one_row(sources):
    index = [{"id": id, "task_id": "count", "reward": 0} for id in ("s1", "s2", "s3", "s4")]
    write(IN / "results.json", tau2_run(trials=5, simulation_index=index))
    write(IN / "simulations/s1.json", tau2_simulation())
    (IN / "simulations/s2.json").write_text('{"id": "s2", "mess')
    write(IN / "simulations/s3.json", tau2_simulation("s3", messages=[USER, says("I cannot count.")]))
    assert [(trace.id, trace.status, trace.task_id, len(trace.steps)) for trace in read(*sources)] == [
        ("s1", "completed", "count", 6),
        ("s2", "unreadable", "count", 0),
        ("s3", "completed", "count", 3),
        ("s4", "missing", "count", 0),
        ("results/count/trial-5-of-5", "missing", "count", 0),
    ]


@pytest.mark.parametrize(
    ("ending", "status", "reward"),
    [("max_steps", "completed", 0), ("agent_error", "error", 0), ("infrastructure_error", "error", None)],
)
def test_how_a_simulation_ended(ending, status, reward):
    trace = trace_of(tau2_simulation(termination_reason=ending, reward_info={"reward": 0}))
    assert (trace.format, trace.status, trace.reward) == ("tau2", status, reward)


def test_a_file_that_verifiers_wrote():
    trace, failed = read(WRITTEN_BY / "verifiers-0.4.0.jsonl")
    assert (trace.reward, trace.task_id, trace.evaluated_model) == (0.875, "count", "small-1")
    assert (trace.metadata["step"], trace.tool_calls) == (7, 1)
    assert {step.text: step.branch for step in trace.steps[3:]} == {"There are 41.": "abandoned", "There are 42.": None}
    assert "token_ids" not in str(trace.raw)
    assert (failed.status, failed.error, failed.reward) == ("error", "SandboxError: It did not start.", None)


def test_history_that_is_sent_again_counts_once_and_a_repeated_action_twice():
    again = [node(0, REPLIES[0], sampled=False), node(4, REPLIES[1]), node(5, REPLIES[0]), node(6, REPLIES[1])]
    trace = trace_of(verifiers_episode(verifiers_trace(*again)))
    assert trace.tool_calls == 2
    assert [step.branch for step in trace.steps] == [None, None, None, "abandoned", None, None]


def test_a_worked_example_and_a_judge_are_not_the_agent():
    example = node(3, says("This is an example."), sampled=False)
    judge = {"agent": {"name": "judge"}, "nodes": [node(None, USER), node(0, says("It is right."))], "ok": True}
    trace = trace_of(verifiers_episode(judge, verifiers_trace(example)))
    assert [step.taken_by for step in trace.steps[3:]] == ["agent", "harness", "grader", "grader"]


def test_each_evaluated_agent_has_a_row_and_a_damaged_tree_costs_only_its_own():
    damaged = verifiers_trace(node(9, USER), id="t2")
    traces = read(write("traces.jsonl", verifiers_episode(verifiers_trace(), damaged, verifiers_trace(id="t3"))))
    assert [(trace.id, trace.was_read) for trace in traces] == [("t1", True), ("t2", False), ("t3", True)]


@pytest.mark.parametrize(("score", "reward"), [(None, 1), ("brief", 0.5), ("turns", 2)])
def test_score_takes_an_unweighted_reward_or_a_metric(score, reward):
    path = write("traces.jsonl", verifiers_episode(verifiers_trace(metrics={"turns": 2})))
    assert read(path, score=score)[0].reward == reward


@pytest.mark.parametrize(
    ("fields", "status", "reward"),
    [
        ({"errors": [{"type": "Busy", "message": "It was retried."}]}, "completed", 1),
        ({"ok": False, "errors": [{"type": "Crash", "message": "No."}], "rewards": {"a": None}}, "error", None),
        ({"ok": False, "is_completed": False, "rewards": {}}, "running", None),
        ({"rewards": {"a": {"score": "many"}}}, "completed", None),
    ],
)
def test_how_a_rollout_ended(fields, status, reward):
    trace = trace_of(verifiers_episode(verifiers_trace(**fields)))
    assert (trace.status, trace.reward) == (status, reward)


def test_older_results_take_their_model_from_the_file_beside_them():
    rollout_formats.verifiers_results(IN)
    (trace,) = read(IN)
    assert (trace.task_id, trace.evaluated_model) == ("0", "small-1")


def test_verls_rollouts_are_grouped_by_their_input():
    rows = [verl_row(), verl_row(score=0, reward=0.5), verl_row(input="Sort the file.")]
    first, second, other = read(write("7.jsonl", *rows))
    assert first.task_id == second.task_id != other.task_id
    assert (second.id, second.reward, second.metadata["step"], second.prompt) == ("7/2", 0, 7, PROMPT)
    assert "tools' results" in first.gaps[0]


def test_a_verifiers_task_may_have_the_id_zero():
    assert trace_of(verifiers_episode(verifiers_trace(), task={"data": {"id": 0}})).task_id == "0"
