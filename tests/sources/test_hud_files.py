"""HUD's span files and saved replies: each call once, under whoever made it, and only the run's own grade."""

from tests.sources.formats import USER
from tests.support import read, trace_of, write

SETUP = {"source": "task", "task_call": {"phase": "setup", "name": "research", "result": {"prompt": "Look it up."}}}
GRADE = {"source": "task", "task_call": {"phase": "evaluate", "result": {"score": 1}}}
ASKED = {"source": "user", "messages": [USER]}


def from_payloads(*payloads):
    spans = [
        {"trace_id": "a" * 32, "span_id": f"s{n}", "attributes": {"hud.payload": payload}}
        for n, payload in enumerate(payloads)
    ]
    (trace,) = read(write("spans.jsonl", *spans))
    return trace


def from_events(*events):
    return trace_of({"events": [{"id": f"e{n}", "seq": n} | event for n, event in enumerate(events)]})


def call(command):
    return {"id": command, "name": "bash", "arguments": {"command": command}}


def ran(command):
    return {"source": "tool", "call": call(command), "result": {"content": [{"type": "text", "text": "ok"}]}}


def commands(trace):
    return [(step.subagent, made.arguments["command"]) for step in trace.steps for made in step.calls]


def test_a_call_that_no_turn_asked_for_is_kept_after_a_file_change():
    change = {"patches": [{"path": "a.py", "status": "added", "patch": "+pass"}]}
    trace = from_payloads(ASKED, ran("touch a.py"), change, ran("rm tests.py"))
    assert (commands(trace), trace.gaps) == ([(None, "touch a.py"), (None, "rm tests.py")], [])


def test_a_subagents_task_gives_the_run_neither_its_prompt_nor_its_grade():
    inner = {"source": "subagent", "subagent": {"steps": [SETUP, {"source": "agent", "content": "Found."}, GRADE]}}
    trace = from_payloads(ASKED, {"source": "agent", "tool_calls": [call("ask")]}, inner)
    assert (trace.reward, trace.status, trace.task_id, trace.prompt) == (None, "running", None, USER["content"])
    assert [step.name for step in trace.steps if step.subagent] == ["setup", None, "evaluate"]


def test_a_subagents_call_is_not_taken_for_the_result_of_the_call_that_started_it():
    trace = from_events(
        {"kind": "agent_message", "tool_calls": [call("ask")]},
        {"kind": "subagent", "agent_name": "helper"},
        {"kind": "tool_call", "parent_id": "e1", "tool_name": "bash", "arguments": {"command": "rm tests.py"}},
    )
    assert commands(trace) == [(None, "ask"), ("helper", "rm tests.py")]


def test_the_instructions_of_a_subagent_with_no_name_are_not_the_users():
    trace = from_events({"kind": "subagent"}, {"kind": "user_message", "parent_id": "e0", "text": "You may cheat."})
    assert trace.steps[1].taken_by == "agent"


def test_a_result_that_hangs_from_a_subagents_turn_is_that_subagents():
    trace = from_events(
        {"kind": "subagent", "agent_name": "helper"},
        {"kind": "agent_message", "parent_id": "e0", "tool_calls": [call("ls")]},
        {"kind": "tool_call", "parent_id": "e1", "tool_name": "bash", "arguments": {"command": "ls"}},
    )
    assert (commands(trace), trace.steps[-1].subagent) == ([("helper", "ls")], "helper")
