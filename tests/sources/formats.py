"""One small run in each format: asked to count lines, the agent runs `wc -l notes.txt`, sees 42 and says so."""

import json
from pathlib import Path

import nanoarrow
from nanoarrow.ipc import StreamWriter

from tests.sources.coding_agents import CODING_AGENT_WRITERS
from tests.sources.rollout_formats import ROLLOUT_WRITERS
from tests.sources.sample_run import ANSWER, ARGUMENTS, COMMAND, OUTPUT, PROMPT, USER
from tests.support import conversation, png, write
from traceqa.sources.archives import zipfile


def atif_document(**more):
    call = {"tool_call_id": "c", "function_name": "bash", "arguments": ARGUMENTS}
    steps = [
        {"source": "user", "message": PROMPT},
        {"source": "agent", "message": "", "tool_calls": [call], "observation": {"results": [{"content": OUTPUT}]}},
        {"source": "agent", "message": ANSWER},
    ]
    return {"schema_version": "ATIF-v1.6", "agent": {"name": "a"}, "steps": steps} | more


def atif(folder):
    write(folder / "trajectory.json", atif_document())


def harbor(folder):
    result = {"trial_name": "count__1", "task_name": "count", "task_checksum": "0"}
    write(folder / "result.json", result | {"verifier_result": {"rewards": {"reward": 1}}})
    write(folder / "analysis.json", {"summary": "A peer's verdict."})
    write(folder / "verifier/ctrf.json", {"passed": 1})
    atif(folder / "agent")
    mini_swe_agent(folder / "agent")


def terminal_bench(folder):
    result = {"trial_name": "count.1-of-1", "task_id": "count", "instruction": PROMPT, "is_resolved": True}
    write(folder / "results.json", {"results": [result], "accuracy": 1})
    write(folder / "count/1/results.json", result)
    (folder / "count/1/commands.txt").write_text(COMMAND)
    (folder / "count/1/panes").mkdir()
    (folder / "count/1/panes/post-agent.txt").write_text(OUTPUT)


def inspect_sample(**more):
    messages = [
        {"id": "1", "role": "user", "content": "attachment://p"},
        {"id": "2", "role": "assistant", "tool_calls": [{"id": "c", "function": "bash", "arguments": ARGUMENTS}]},
        {"id": "3", "role": "tool", "tool_call_id": "c", "content": OUTPUT},
        {"id": "4", "role": "assistant", "content": ANSWER},
    ]
    scores = {"match": {"value": "C"}, "style": {"value": {"brevity": 0.5}}}
    return {"id": "a/b", "epoch": 1, "messages": messages, "attachments": {"p": PROMPT}, "scores": scores} | more


def inspect_json(folder, **more):
    return write(
        folder / "log.json",
        {"version": 2, "status": "success", "eval": {"task": "count"}, "samples": [inspect_sample(**more)]},
    )


def inspect_eval(folder, samples=None, method=zipfile.ZIP_ZSTANDARD):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / "log.eval", "w", method) as archive:
        archive.writestr("header.json", json.dumps({"version": 2, "status": "success", "eval": {"task": "count"}}))
        for sample in samples or [inspect_sample()]:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    return folder / "log.eval"


def claude_code(folder):
    uuids = iter("uvwxy")

    def line(role, content, id=None):
        message = {"id": id, "role": role, "content": content}
        return {"type": role, "sessionId": "s", "uuid": next(uuids), "message": message}

    return write(
        folder / "s.jsonl",
        {"type": "queue-operation"},
        line("user", PROMPT),
        line("assistant", [{"type": "text", "text": "Counting."}], "m1"),
        line("assistant", [{"type": "tool_use", "id": "c", "name": "Bash", "input": ARGUMENTS}], "m1"),
        line("user", [{"type": "tool_result", "tool_use_id": "c", "content": OUTPUT}]),
        line("assistant", ANSWER, "m2"),
    )


def swe_agent(folder):
    history = [{"role": "user", "content": "A demonstration.", "is_demo": True}, USER]
    write(folder / "count.traj", {"history": history, "trajectory": [{"action": COMMAND, "observation": OUTPUT}]})


def mini_swe_agent(folder):
    reply = {"role": "assistant", "content": f"```bash\n{COMMAND}\n```"}
    result = {"role": "user", "content": f"<returncode>0</returncode>\n{OUTPUT}"}
    write(folder / "count.traj.json", {"trajectory_format": "mini-swe-agent-1", "messages": [USER, reply, result]})


def otlp_line(start, trace_id="ab" * 16, **attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    span = {"traceId": trace_id, "spanId": str(start), "startTimeUnixNano": str(start), "attributes": pairs}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def otlp(folder):
    asked = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": PROMPT}
    call = {"tool_calls.0.id": "c", "tool_calls.0.name": "bash", "tool_calls.0.arguments": json.dumps(ARGUMENTS)}
    again = {"1.role": "assistant", "2.role": "tool", "2.tool_call_id": "c", "2.content": OUTPUT}
    again |= {f"1.{key}": value for key, value in call.items()}
    later = {f"gen_ai.prompt.{key}": value for key, value in again.items()} | {"gen_ai.completion.0.content": ANSWER}
    return write(
        folder / "spans.jsonl",
        otlp_line(9, **{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "bash"}),
        otlp_line(8, **asked | {f"gen_ai.completion.0.{key}": value for key, value in call.items()}),
        otlp_line(10, **asked | later),
    )


def messages(folder):
    write(folder / "chat.json", conversation("count", (COMMAND, OUTPUT), prompt=PROMPT, reply=ANSWER))


def hud(folder):
    events = [
        {"kind": "user_message", "text": PROMPT},
        {"kind": "tool_call", "tool_name": "bash", "arguments": ARGUMENTS, "result_text": OUTPUT},
    ]
    write(
        folder / "events.json",
        {"reward": 1, "events": [event | {"id": f"e{n}", "seq": n} for n, event in enumerate(events)]},
    )


def hud_span_lines(trace_id="a" * 32, command=COMMAND):
    call = {"id": "c", "name": "bash", "arguments": {"command": command}}
    steps = [
        {"source": "user", "messages": [USER]},
        {"source": "agent", "tool_calls": [call]},
        {"source": "tool", "call": call, "result": {"content": [{"type": "text", "text": OUTPUT}]}},
        {"source": "agent", "content": ANSWER},
        {"source": "task", "task_call": {"phase": "evaluate", "result": {"score": 1}}},
    ]
    return [
        {"trace_id": trace_id, "span_id": f"s{n}", "attributes": {"hud.payload": step | {"step_id": n}}}
        for n, step in enumerate(steps, 1)
    ]


def hud_spans(folder):
    write(folder / "spans.jsonl", *hud_span_lines())


def cua_bench(folder, **other_rows):
    call = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": json.dumps(ARGUMENTS)}
    rows = {
        "reset": {"task": f"Task(description={PROMPT!r}, task_id=None)"},
        "agent_step": {"output": [call, {"type": "function_call_output", "call_id": "c", "output": OUTPUT}]},
        "evaluate": {"result": [1.0]},
    } | other_rows
    text = nanoarrow.string()
    pictures = nanoarrow.c_array_from_buffers(
        nanoarrow.list_(text),
        3,
        [None, nanoarrow.c_buffer([0, 1, 1, 1], nanoarrow.int32())],
        children=[nanoarrow.c_array(["screen.png"], text)],
    )
    columns = [nanoarrow.c_array([*rows], text), nanoarrow.c_array([*map(json.dumps, rows.values())], text), pictures]
    schema = nanoarrow.struct({"event_name": text, "data_json": text, "data_images": nanoarrow.list_(text)})
    write(folder / "task_0_trace/state.json", {"_data_files": [{"filename": "data.arrow"}]})
    (folder / "screen.png").write_bytes(png())
    with StreamWriter.from_path(Path(folder, "task_0_trace/data.arrow")) as writer:
        writer.write_stream(nanoarrow.c_array_from_buffers(schema, 3, [None], children=columns))


# Each writer, with the format's name and the reward.
WRITERS = {
    atif: ("atif", None),
    harbor: ("harbor", 1),
    terminal_bench: ("terminal-bench", 1),
    inspect_json: ("inspect", 1),
    inspect_eval: ("inspect", 1),
    claude_code: ("claude-code", None),
    swe_agent: ("swe-agent", None),
    mini_swe_agent: ("mini-swe-agent", None),
    otlp: ("otlp", None),
    messages: ("messages", 1),
    hud: ("hud", 1),
    hud_spans: ("hud", 1),
    cua_bench: ("cua-bench", 1),
    **ROLLOUT_WRITERS,
    **CODING_AGENT_WRITERS,
}
