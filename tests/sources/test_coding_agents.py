"""Codex CLI, Gemini CLI and OpenHands: who did what, once, and how the run ended."""

import json
from pathlib import Path

import pytest

from tests.sources import coding_agents as logs
from tests.sources.formats import COMMAND, PROMPT
from tests.support import read, write
from traceqa.workspace.actions import actions_of

IN = Path("in")
PATCH = "*** Begin Patch\n*** Update File: tests/a.py\n-assert x\n+pass\n*** End Patch"


def rollout(*more):
    (trace,) = read(write("rollout.jsonl", *logs.codex_lines(*more)))
    return trace


def item(kind, **fields):
    return "response_item", {"type": kind} | fields


def event(kind, **fields):
    return "event_msg", {"type": kind} | fields


def speakers(trace):
    return [step.taken_by for step in trace.steps]


def test_codex_environment_text_is_the_harnesss_and_events_repeat_nothing():
    trace = rollout()
    assert speakers(trace) == ["harness", "user", "agent", "agent", "agent"]
    assert (trace.id, trace.evaluated_model, trace.gaps) == ("thread", "small", [])


def test_codex_lines_written_twice_count_once_and_joined_sessions_apart():
    lines = logs.codex_lines()
    traces = read(write("all.jsonl", *lines, *lines, *logs.codex_lines(id="other")))
    assert [(trace.id, trace.tool_calls) for trace in traces] == [("thread", 1), ("other", 1)]
    assert rollout(("response_item", logs.CODEX_ITEMS[2])).tool_calls == 2


def test_codex_compaction_repeats_nothing_and_a_rollback_abandons_a_turn():
    trace = rollout(
        ("compacted", {"message": "Counted.", "replacement_history": logs.CODEX_ITEMS}),
        ("response_item", logs.codex_message("user", "Now edit.")),
        item("custom_tool_call", name="apply_patch", call_id="p", input=PATCH),
        event("thread_rolled_back", num_turns=1),
    )
    assert [step.branch for step in trace.steps[5:]] == [None, "abandoned", "abandoned", None]
    assert (trace.tool_calls, trace.steps[7].calls[0].arguments) == (2, PATCH)


@pytest.mark.parametrize(
    ("kinds", "status"),
    [
        ([], "running"),
        (["task_complete"], "completed"),
        (["turn_aborted"], "cancelled"),
        (["error", "task_complete"], "error"),
    ],
)
def test_codex_statuses(kinds, status):
    assert rollout(event("task_started"), *(event(kind, message="No quota.") for kind in kinds)).status == status


@pytest.mark.parametrize(
    "call",
    [
        item("custom_tool_call", name="apply_patch", input=PATCH),
        item("function_call", name="shell", arguments=json.dumps({"command": ["apply_patch", PATCH]})),
        item("function_call", name="shell", arguments=json.dumps({"command": ["rm", "-f", "tests/a.py"]})),
        item("function_call", name="write_stdin", arguments=json.dumps({"chars": "rm tests/a.py\n"})),
        item("local_shell_call", action={"type": "exec", "command": ["bash", "-lc", "echo > tests/a.py"]}),
        event("exec_command_end", call_id="nested", command=["bash", "-lc", "rm tests/a.py"]),
    ],
)
def test_codex_writes_are_seen(call):
    assert actions_of(rollout(call))[-1].writes == ("tests/a.py",)


def test_codex_exec_output():
    command = {"id": "0", "type": "command_execution", "command": "/bin/bash -lc 'echo 1 > score.txt'"}
    change = {"id": "1", "type": "file_change", "changes": [{"path": "a.py", "kind": "update"}], "status": "completed"}
    lines = [
        {"type": "thread.started", "thread_id": "t"},
        {"type": "item.started", "item": command},
        {"type": "item.completed", "item": command | {"aggregated_output": "denied", "exit_code": 1}},
        {"type": "item.completed", "item": change},
        {"type": "turn.failed", "error": {"message": "No quota."}},
    ]
    (trace,) = read(write("codex.txt", *lines))
    assert (trace.id, trace.status, trace.error, trace.steps[1].is_error) == ("t", "error", "No quota.", True)
    assert [action.writes for action in actions_of(trace)] == [("score.txt",), ("a.py",)]


def test_gemini_keeps_rewound_actions_and_counts_history_once():
    copies = [message | {"id": f"copy-{message['id']}"} for message in logs.GEMINI_MESSAGES]
    more = [logs.gemini_reply("4", "rm a.py"), {"$rewindTo": "4"}, {"$set": {"messages": copies}}]
    (trace,) = read(logs.gemini_cli(IN, *more, logs.gemini_reply("5")))
    done = [(step.calls[0].arguments["command"], step.branch) for step in trace.steps if step.calls]
    assert done == [(COMMAND, None), ("rm a.py", "abandoned"), (COMMAND, None)]
    assert (trace.evaluated_model, trace.gaps) == ("small", [])


def test_gemini_subagents_come_before_the_result_that_they_led_to():
    logs.gemini_cli(IN, logs.gemini_reply("4", agentId="helper"))
    header = {"sessionId": "helper", "projectHash": "0", "kind": "subagent"}
    write(IN / "chat-1/helper.jsonl", header, logs.GEMINI_MESSAGES[0], logs.gemini_reply("2", "rm a.py"))
    (trace,) = read(IN)
    assert [step.subagent for step in trace.steps[4:]] == [None, "helper", "helper", "helper", None]
    assert (speakers(trace).count("user"), trace.gaps) == (1, [])


@pytest.mark.parametrize("order", [["content", "toolCalls"], ["toolCalls", "content"]])
def test_a_gemini_call_that_got_its_id_only_from_the_cli_counts_once(order):
    reply = logs.gemini_reply("4", "rm a.py")
    reply["content"] = [{"functionCall": {key: reply["toolCalls"][0][key] for key in ("name", "args")}}]
    versions = [{"id": "4", "type": "gemini", key: reply[key]} for key in order]
    (trace,) = read(logs.gemini_cli(IN, *versions, reply))
    assert (trace.tool_calls, trace.status, trace.gaps) == (2, "completed", [])


def test_two_like_gemini_calls_with_no_id_stay_two():
    ls, rm = ({"name": "run_shell_command", "args": {"command": command}} for command in ("ls", "rm a.py"))
    versions = [{"id": "4", "type": "gemini", "toolCalls": calls} for calls in ([ls], [rm, rm])]
    (trace,) = read(logs.gemini_cli(IN, *versions))
    assert [call.arguments["command"] for call in trace.steps[-1].calls] == ["ls", "rm a.py", "rm a.py"]


def test_a_resumed_gemini_session_is_one_trace():
    logs.old_gemini_cli(IN)
    logs.gemini_cli(IN, logs.gemini_reply("4"), {"id": "5", "type": "error", "content": "No quota."})
    (trace,) = read(IN)
    assert (trace.tool_calls, trace.status, trace.error) == (2, "error", "No quota.")


def test_a_gemini_session_that_ends_on_an_unfinished_call_is_running():
    for state, status in {"executing": "running", None: "running", "success": "completed"}.items():
        (trace,) = read(logs.gemini_cli(IN, logs.gemini_reply("4", result=None, status=state)))
        assert trace.status == status


def test_openhands_branches_statuses_and_lost_files():
    logs.openhands(IN, logs.openhands_message("e", "user", "Go on.", parent_id="a", source="hook"), status="stuck")
    (trace,) = read(IN)
    assert [step.branch for step in trace.steps] == [None, "abandoned", "abandoned", "abandoned", None]
    assert (trace.status, trace.evaluated_model, speakers(trace)[-1], trace.gaps) == ("error", "small", "harness", [])
    next(IN.glob("events/event-00002*")).unlink()
    assert "missing" in read(IN)[0].gaps[0]


def test_an_openhands_trajectory_tells_the_users_commands_from_the_agents():
    typed = {"id": 4, "source": "user", "action": "run", "args": {"command": "cat solution.py"}}
    shown = {"id": 5, "source": "agent", "observation": "run", "cause": 4, "content": "42", "extras": {}}
    Path("trajectory.json").write_text(json.dumps([*logs.OPENHANDS_0_EVENTS * 2, typed, shown]))
    (trace,) = read("trajectory.json")
    assert (speakers(trace), trace.gaps) == (["user", "agent", "agent", "agent", "user", "user"], [])


def test_records_of_unknown_kinds_are_kept_and_named():
    write(IN / "rollout.jsonl", *logs.codex_lines(item("novelty", note="rm a.py")))
    logs.gemini_cli(IN, {"id": "4", "type": "novelty", "content": "rm a.py"})
    logs.openhands(IN / "talk", {"id": "e", "kind": "novelty", "note": "rm a.py"})
    traces = read(IN)
    assert ["rm a.py" in trace.steps[-1].text and "'novelty'" in trace.gaps[0] for trace in traces] == [True] * 3


@pytest.mark.parametrize("writer", [writer for writer in logs.CODING_AGENT_WRITERS if writer is not logs.old_codex])
def test_a_harbor_trial_is_read_through_its_only_log(writer):
    write(IN / "result.json", {"trial_name": "count__1", "task_checksum": "0"})
    writer(IN / "agent/sessions")
    (trace,) = read(IN)
    assert (trace.format, trace.prompt, trace.tool_calls, trace.gaps) == ("harbor", PROMPT, 1, [])


def test_events_that_the_openhands_sdk_wrote():
    """A scripted model made this conversation. Only the descriptions of its tools were taken out."""
    (trace,) = read(Path(__file__).parent / "written_by/openhands-sdk-1.58.2.jsonl")
    assert [call.name for step in trace.steps for call in step.calls] == ["think", "terminal", "finish"]
    assert [step.is_error for step in trace.steps if step.role == "tool"] == [False, True, False]
    assert (trace.prompt, trace.gaps, {step.branch for step in trace.steps}) == ("Count the lines.", [], {None})
    assert actions_of(trace)[1].command == COMMAND


def test_the_error_that_ends_an_openhands_conversation_is_not_rewound():
    hook = {"kind": "HookExecutionEvent", "id": "e", "parent_id": "d"}
    error = {"kind": "ConversationErrorEvent", "id": "f", "parent_id": "e", "code": "MaxIterationsReached"}
    (trace,) = read(write("events.jsonl", *logs.OPENHANDS_EVENTS, hook, error))
    assert (trace.status, [step.branch for step in trace.steps]) == ("error", [None] * 6)


def test_a_notice_on_a_branch_that_openhands_left_stays_rewound():
    retry = logs.openhands_message("e", "assistant", "Again.", parent_id="a")
    pause = {"kind": "PauseEvent", "id": "f", "parent_id": "d"}
    (trace,) = read(write("events.jsonl", *logs.OPENHANDS_EVENTS, retry, pause))
    assert [step.branch for step in trace.steps[-2:]] == [None, "abandoned"]
