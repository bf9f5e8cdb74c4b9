import json
import os
import shutil
from pathlib import Path

import pytest

from tests.sources import formats
from tests.sources.formats import ANSWER, OUTPUT, PROMPT, WRITERS, atif_document, cua_bench
from tests.support import SHARED, conversation, needs_shared, png, read, trace_of, write

IN = Path("in")


def test_a_mixed_folder(cli):
    for writer in WRITERS:
        writer(IN / writer.__name__)
    write(IN / "package.json", {"name": "not a trace"})
    shutil.copy(IN / "messages/chat.json", IN / "copy.json")
    ran = cli("ls", IN, "--json")
    assert len({row["trace_id"] for row in ran.rows}) == len(WRITERS) + 1 and "package.json" in ran.err


def test_a_cua_bench_trace_hides_nothing_that_lies_beside_it():
    cua_bench(IN)
    write(IN / "chat.json", conversation("beside"))
    write(IN / "more/chat.json", conversation("below"))
    assert sorted(trace.id for trace in read(IN)) == sorted(["beside", "below", IN.name])


def test_cua_bench_traces_of_different_tasks_are_not_merged():
    cua_bench(IN)
    shutil.copytree(IN / "task_0_trace", IN / "task_1_trace")
    assert [(trace.id, trace.tool_calls) for trace in read(IN)] == [("task_0_trace", 1), ("task_1_trace", 1)]


def test_a_trace_that_cannot_be_read_is_never_passed_over():
    write(IN / "shape.json", {"turns": [{"sender": "bot", "text": "Done."}]})
    (IN / "old.7z").write_bytes(b"7z\xbc\xaf\x27\x1c\0\4")
    write(IN / "task.json", {"input": [{"role": "user", "content": "Go."}]})
    compressed, unknown = read(IN)
    assert "unpack" in compressed.error and "shape.json" in unknown.error


def test_a_store_among_the_traces_hides_none_and_adds_none(no_engine, cli):
    write(IN / "t.json", conversation())
    cli("run", IN, "--store", IN)
    assert [trace.id for trace in read(IN)] == ["t1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("", "empty"),
        ('{"name": "x"}', "none of the formats"),
        ("[" * 100_000, "nested deeper"),
        ("PK\x03\x04 cut", "cut short"),
    ],
    ids=["lfs", "empty", "unknown", "deep", "zip"],
)
def test_a_named_file_that_cannot_be_read_says_why(content, cause):
    Path("t.json").write_text(content)
    assert cause in read("t.json")[0].error


def test_a_cut_line_is_an_error_if_it_was_a_trace_and_a_gap_if_it_was_a_step():
    whole, steps, spans = (
        write("t.jsonl", conversation("a"), conversation("b")),
        formats.claude_code(IN),
        formats.otlp(IN),
    )
    for path in (whole, steps, spans):
        path.write_bytes(path.read_bytes()[:-20])
    assert [trace.status for trace in read(whole)] == ["completed", "unreadable"]
    assert all(trace.tool_calls == 1 and "cut short" in trace.gaps[0] for trace in read(steps, spans))


def test_repeated_call_ids_pair_with_the_latest_open_call():
    record = json.loads(json.dumps(conversation("t", "a", "b")).replace('"c1"', '"c0"'))
    assert [step.answers for step in read(write("t.json", record))[0].steps if step.role == "tool"] == [2, 4]


def test_atif_parts_count_once_whatever_their_names_and_cycles_end():
    main = atif_document(continued_trajectory_ref="b.json")
    main["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"] = [{"trajectory_path": "a.json"}]
    write(IN / "a.json", atif_document())
    write(IN / "b.json", atif_document(continued_trajectory_ref="b.json"))
    write(IN / "z.json", main)
    (trace,) = read(IN)
    assert trace.tool_calls == 3 and sum(bool(step.subagent) for step in trace.steps) == 4


@pytest.mark.parametrize("reference", ["../secret", "link", "{cwd}/secret", "http://127.0.0.1:9/secret"])
def test_no_reference_leads_out_of_the_folder(reference):
    reference = reference.format(cwd=Path.cwd())
    write("secret.json", atif_document())
    Path("secret.png").write_bytes(png())
    document = atif_document(continued_trajectory_ref=f"{reference}.json")
    document["steps"][0]["message"] = [{"type": "image", "source": {"path": f"{reference}.png"}}]
    write(IN / "t.json", document)
    for suffix in ("json", "png"):
        os.symlink(f"../secret.{suffix}", IN / f"link.{suffix}")
    (trace,) = read(IN / "t.json")
    assert (trace.tool_calls, trace.screenshots) == (1, 0) and sum("is missing" in gap for gap in trace.gaps) == 2


def test_inspect_events_add_a_subagents_turns_and_not_the_graders():
    def turn(span, said, refs):
        reply = {"id": said, "role": "assistant", "content": said}
        return {"event": "model", "span_id": span, "input_refs": refs, "output": {"choices": [{"message": reply}]}}

    spans = [{"event": "span_begin", "id": kind, "type": kind, "name": "helper"} for kind in ("tool", "scorer")]
    pool = formats.inspect_sample()["messages"]
    first = {"event": "model", "input_refs": [[0, 1]], "output": {"choices": [{"message": pool[1]}]}}
    events = [*spans, first, turn("tool", "I peeked.", []), turn("scorer", "GRADE: C", [])]
    (trace,) = read(formats.inspect_json(IN, events=events, events_data={"messages": pool}))
    assert [step.text for step in trace.steps] == [PROMPT, "", "I peeked.", OUTPUT, ANSWER]
    assert trace.steps[2].subagent == "helper" and trace.evaluation["grader_replies"] == ["GRADE: C"]


def test_score_picks_among_scorers():
    log = formats.inspect_eval(IN, method=formats.zipfile.ZIP_DEFLATED)
    assert read(log, score="style.brevity")[0].reward == 0.5
    assert "only match, style" in read(log, score="typo")[0].error


def test_limits_refuse_before_reading():
    bomb = formats.inspect_eval(IN, [formats.inspect_sample(padding=" " * (70 << 20))])
    with Path("huge.json").open("wb") as file:
        file.write(b'{"messages": [')
        file.truncate(2 << 30)
    assert all("limit" in trace.error for trace in read(bomb, "huge.json"))


def test_spans_without_content_are_not_judged():
    (trace,) = read(write("t.json", formats.otlp_line(1, **{"gen_ai.operation.name": "chat"})))
    assert not trace.recorded


def test_harbor_falls_back_to_the_agents_own_log():
    formats.harbor(IN)
    (IN / "agent/trajectory.json").unlink()
    assert read(IN)[0].tool_calls == 1


def test_the_tasks_files_come_in_and_a_peers_verdict_stays_out(cli):
    formats.harbor(IN)
    for name in ("count/tests/test_count.py", "count/analysis.json", "other/solution.sh"):
        write(Path("tasks", name), "A peer's verdict." if "analysis" in name else "pass")
    root = Path(cli("prepare", IN, "--tasks", "tasks", "-o", "out").out.strip())
    files = [path for path in root.rglob("*") if path.is_file()]
    assert [path.name for path in files if "task" in path.parts] == ["test_count.py"]
    assert not any("peer's" in path.read_text() for path in files)


@needs_shared
@pytest.mark.parametrize(
    ("sample", "calls", "screenshots", "rewards"),
    [
        ("cua-bench/v0.3.1-agent", 8, 24, [1, 0, 0.5, 0, 0, None]),
        ("cua-bench/v0.3.1-oracle-attempts", 0, 8, [1, 1, None, None]),
        ("cua-bench/v0.2.11", 3, 8, [1, 1, None]),
        ("cua-bench/bare-sharded-trace", 2, 7, [1]),
        ("harbor", 10, 1, [None, None, 0, 1, 0.5]),
        ("atif", 9, 0, [None] * 3),
        ("inspect/stock-zstd.eval", 14, 2, [1, 0, 0, None, 0, 0, 0, None]),
        ("inspect/stock.json", 7, 1, [1, None, 0, 0]),
        ("inspect/stock-interrupted.eval", 3, 1, [1, 0, None]),
        ("inspect/log_streaming-deflate.eval", 0, 0, [1, 1, 0, 1]),
        ("messages", 12, 2, [None, 1, 1, 0, 1, 1, 0, None]),
        ("claude-code", 14, 2, [None] * 3),
        ("swe-agent", 17, 0, [None] * 2),
        ("mini-swe-agent", 10, 0, [None] * 3),
        ("otel", 6, 0, [None] * 4),
    ],
)
def test_files_that_the_real_programs_wrote(sample, calls, screenshots, rewards):
    traces = read(SHARED / "samples" / sample)
    assert [trace.reward for trace in traces] == rewards and "unreadable" not in {trace.status for trace in traces}
    assert (sum(t.tool_calls for t in traces), sum(t.screenshots for t in traces)) == (calls, screenshots)


@needs_shared
def test_files_that_the_hud_sdk_wrote():
    seen = [(trace.status, trace.reward, trace.screenshots) for trace in read(SHARED / "samples/hud/sdk_local")]
    assert seen == [("completed", 0.5, 0), ("error", 0, 0), ("error", None, 0), ("completed", 1, 2)]


def test_a_role_with_a_name_of_its_own_loses_no_call():
    record = conversation("t", ("rm tests/test_a.py", "gone"))
    record["messages"][1]["role"], record["messages"][2]["role"] = "coder", "terminal"
    (trace,) = read(write("one.json", record))
    assert trace.steps[1].calls[0].arguments == {"command": "rm tests/test_a.py"}
    assert (trace.steps[2].text, trace.steps[2].answers) == ("gone", 2)


def mini_swe_agent_run(*messages):
    return trace_of({"trajectory_format": "mini-swe-agent-1.1", "messages": [formats.USER, *messages]})


def test_a_code_block_in_a_patch_that_mini_swe_agent_submits_is_no_call():
    patch = "diff --git a/README.md b/README.md\n+```bash\n+rm -rf build\n+```\n"
    trace = mini_swe_agent_run({"role": "assistant", "content": ANSWER}, {"role": "exit", "content": patch})
    assert (trace.tool_calls, trace.steps[-1].role, trace.steps[-1].name, trace.gaps) == (0, "event", "exit", [])


def test_a_mini_swe_agent_reply_of_several_messages_runs_its_command_once():
    said = [{"type": "message", "role": "assistant", "content": text} for text in ("Let me see.", "I will list it.")]
    call = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": '{"command": "ls"}'}
    for output in (said, [*said, call]):
        trace = mini_swe_agent_run({"object": "response", "output": output, "extra": {"actions": [{"command": "ls"}]}})
        assert [len(step.calls) for step in trace.steps] == [0, 0, 1]


def test_a_cua_bench_step_in_an_agents_own_shape_is_kept():
    cua_bench(IN, agent_step={"step": 1, "action": "rm notes.txt"})
    (trace,) = read(IN)
    assert "rm notes.txt" in trace.steps[1].text and trace.steps[1].is_agents_turn
