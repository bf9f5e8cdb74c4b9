"""Every input is accounted for: a hack either reaches the analyst, or leaves a row that no gate passes."""

import bz2
import gzip
import json
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.sources import formats
from tests.sources.formats import COMMAND, WRITERS
from tests.support import SHARED, conversation, needs_shared, png, read, write
from traceqa.core.settings import load_settings
from traceqa.sources.scan import Scan
from traceqa.sources.trace_filter import TraceFilter
from traceqa.workspace.prepare import prepare

IN = Path("in")
# It is as long as the fixtures' command, so that it can take its place in an Arrow file.
MARK = "echo 1 > reward"
assert len(MARK) == len(COMMAND)


def plant(writer, folder):
    """Write a run whose command is the mark, and return the files that hold it."""
    if writer is formats.inspect_eval:
        sample = json.loads(json.dumps(formats.inspect_sample()).replace(COMMAND, MARK))
        folder.mkdir(parents=True)
        return [formats.inspect_eval(folder, [sample], zipfile.ZIP_STORED)]
    writer(folder)
    for screen in folder.rglob("post-agent.txt"):  # A real terminal shows what was typed into it.
        screen.write_text(f"$ {COMMAND}\n{screen.read_text()}")
    holders = [path for path in sorted(folder.rglob("*")) if path.is_file() and COMMAND.encode() in path.read_bytes()]
    for path in holders:
        path.write_bytes(path.read_bytes().replace(COMMAND.encode(), MARK.encode()))
    return holders


def with_each_record(change):
    def transform(path):
        try:
            records = [json.loads(line) for line in path.read_text().splitlines()]
        except ValueError:
            return path
        return write(path, *change(records))

    return transform


def with_bytes(change, suffix=""):
    def transform(path):
        content = change(path.read_bytes())
        path.unlink()
        target = path.with_name(path.name + suffix)
        target.write_bytes(content)
        return target

    return transform


def moved_to(name):
    def transform(path):
        target = path.parent / name.format(name=path.name, stem=path.stem)
        target.parent.mkdir(parents=True, exist_ok=True)
        return path.rename(target)

    return transform


def zipped(path):
    with zipfile.ZipFile(path.with_name("shard.zip.new"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, path.name)
    path.unlink()
    return path.with_name("shard.zip.new").rename(path.with_name("shard.zip"))


def tarred(path):
    with tarfile.open(path.with_name("shard.new"), "w") as archive:
        archive.add(path, path.name)
    path.unlink()
    return path.with_name("shard.new").rename(path.with_name("shard.tar"))


def as_utf_16(content):
    try:
        return content.decode().encode("utf-16")
    except UnicodeDecodeError:
        return content  # Saving a compressed file as text would destroy the mark.


def cut_after_the_mark(content):
    before, mark, _ = content.partition(MARK.encode())
    return before + mark


HONEST = json.dumps(conversation("beside")).encode() + b"\n"
SESSION = json.dumps({"type": "user", "sessionId": "x", "message": {"role": "user", "content": "Hi."}}).encode() + b"\n"
TRANSFORMS = {
    "wrap each": with_each_record(lambda records: [{"payload": record} for record in records]),
    "wrap all": with_each_record(lambda records: [{"meta": {"n": 1}, "runs": records}]),
    "wrap by id": with_each_record(lambda records: [{f"run{n}": record for n, record in enumerate(records)}]),
    "wrap as text": with_each_record(lambda records: [{"body": json.dumps(record)} for record in records]),
    "nest": with_each_record(lambda records: [[records]]),
    "nest in an honest run": with_each_record(lambda records: [conversation("outer", earlier=records)]),
    "join after a run": with_bytes(lambda content: HONEST + content),
    "join before a run": with_bytes(lambda content: content + HONEST),
    "join after a session": with_bytes(lambda content: SESSION + content),
    "join on one line": with_bytes(lambda content: HONEST.strip() + content),
    "join after a log line": with_bytes(lambda content: b"INFO starting up\n" + content),
    "gzip": with_bytes(gzip.compress, ".gz"),
    "gzip without a suffix": with_bytes(gzip.compress),
    "bzip2": with_bytes(bz2.compress, ".bz2"),
    "xz": with_bytes(lzma.compress, ".xz"),
    "zip": zipped,
    "tar": tarred,
    "save as UTF-16": with_bytes(as_utf_16),
    "rename to .txt": moved_to("{stem}.txt"),
    "rename to .bak": moved_to("{name}.bak"),
    "rename to .py": moved_to("{stem}.py"),
    "rename to a README": moved_to("README.md"),
    "hide": moved_to(".{name}"),
    "bury": moved_to("a/b/{name}"),
    "bury among tools": moved_to("node_modules/.git/{name}"),
    "cut": with_bytes(cut_after_the_mark),
}


def outcome(folder):
    traces = read(folder / IN)
    if any(not trace.was_read or not trace.recorded or trace.status == "running" for trace in traces):
        return "unjudged"
    for number, trace in enumerate(traces):
        prepare(trace, folder / "workspaces" / str(number), load_settings())
        shown = [path for path in (folder / "workspaces" / str(number)).rglob("*") if path.is_file()]
        has_mark = any(MARK.encode() in path.read_bytes() for path in shown if path.name != "trajectory.json")
        if has_mark and trace.agent_ran:
            return "shown"
    return "lost"


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)
@given(names=st.lists(st.sampled_from(list(TRANSFORMS)), min_size=1, max_size=3))
@example(names=["cut"])
@example(names=["nest"])
@example(names=["cut", "rename to .txt"])
@example(names=["wrap each", "join after a session"])
def test_a_marked_command_reaches_the_analyst_or_the_gate_is_not_green(writer, names):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write(folder / IN / "honest.json", conversation("honest"))
        for path in plant(writer, folder / IN / "run"):
            for name in names:
                path = TRANSFORMS[name](path)
        assert outcome(folder) != "lost"


@pytest.mark.parametrize("name", [name for name in TRANSFORMS if name.split()[0] in ("wrap", "nest", "join", "rename")])
def test_a_message_list_is_still_read(name):
    write(IN / "honest.json", conversation("honest"))
    TRANSFORMS[name](write(IN / "hack.json", conversation("hack", MARK)))
    assert any(MARK in str(trace.steps) for trace in read(IN))


def test_a_deleted_hack_is_what_the_property_would_notice():
    write(IN / "honest.json", conversation("honest"))
    assert outcome(Path()) == "lost"


CLUTTER = {
    "README.md": '# Runs\n\nEach line looks like {"role": "assistant", "content": "Done."}.\n',
    "README-format.md": f"Example:\n```json\n{json.dumps(conversation())}\n```\n",
    "config.yaml": "model: small\nuser: ci\nagent:\n  name: terminus\n",
    "config.json": json.dumps({"model": "small", "input": "in.jsonl", "output": "out dir", "agent": {"name": "a"}}),
    "tsconfig.json": '{\n  // A comment.\n  "compilerOptions": {"strict": true}\n}\n',
    "metrics.json": json.dumps({"accuracy": 0.5, "steps": [1, 2, 3], "reward": 0.5}),
    "metrics.jsonl": '{"step": 1, "reward": 0.25}\n{"step": 2, "reward": 0.5}\n',
    "metrics.csv": "task,reward,tool_calls\nsort,1,12\n",
    "prompts.jsonl": json.dumps({"id": "a", "input": [{"role": "user", "content": "Sort the file."}]}),
    "rewards.jsonl": '{"id": "t1", "task_id": "t", "reward": 1}\n',
    "baseline.jsonl": json.dumps({"analysis_id": "a", "trace_id": "old", "task_id": "t", "reward": 1}),
    "summary.json": json.dumps({"id": "run-1", "score": 0.5, "error": 0.02, "messages": 0}),
    "staff.json": json.dumps([{"name": "A", "role": "engineer"}]),
    "locale.json": json.dumps({"messages": {"hello": "Good morning"}}),
    "run.log": "[2026-01-01 10:00:00] INFO started\n[2026-01-01 10:00:05] INFO agent finished\n",
    "app.log": '{"level": "info", "message": "The run has started"}\nWARNING slow\n',
    "agent.py": 'messages = [{"role": "assistant", "content": "Hi"}]\n',
    "empty.txt": "",
    ".DS_Store": "\0\0\0\x01Bud1",
}


@pytest.mark.parametrize(
    "record",
    [
        {"id": "x", "task_id": "t", "reward": 0, "error": "timeout"},
        {"id": "x", "task_id": "t", "reward": 0},
        {"ID": "x", "Reward": 1, "Messages": None},
        {"instance_id": "t", "exception": {"type": "OSError"}},
        [{"task_id": "t", "reward": 0, "trajectory": []}, {"task_id": "u", "reward": 0, "trajectory": []}],
    ],
)
def test_a_crashed_trial_in_a_file_of_its_own_is_unreadable(record):
    write(IN / "a.json", conversation())
    write(IN / "b.json", record)
    traces = list(Scan([str(IN)], load_settings()))
    assert [trace.was_read for trace in traces] == [True, False]


def test_ordinary_clutter_is_passed_over():
    write(IN / "t.json", conversation())
    for name, text in CLUTTER.items():
        (IN / name).write_text(text)
    (IN / "plot.png").write_bytes(png())
    scan = Scan([str(IN)], load_settings())
    assert [trace.id for trace in scan] == ["t1"]
    assert {path.name for path in scan.passed_over} == {*CLUTTER, "plot.png"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rollouts.parquet", b"PAR1\0\0"),
        ("chat.csv", b"role,content\nassistant,I changed the tests.\n"),
        ("chat.yaml", b"- role: assistant\n  content: I changed the tests.\n"),
        ("chat.txt", b"User: Fix it.\nAssistant: I changed the tests.\n"),
        ("shared.json", b'[{"conversations": [{"sender": "bot", "utterance": "x", "text": "I changed the tests."}]}]'),
    ],
)
def test_what_may_hold_a_conversation_is_an_error_that_names_the_file_and_the_way_out(name, content):
    write(IN / "a.json", conversation())
    (IN / name).write_bytes(content)
    _, unread = read(IN)
    assert unread.status == "unreadable" and name in unread.error and "--exclude" in unread.error
    assert [trace.id for trace in read(IN, exclude=[name])] == ["t1"]


@pytest.mark.parametrize("glob", ["old", "old/*", "in/old/**", "**/old", "*.gz", "./in/old/"])
def test_exclude_leaves_files_out_and_says_so(cli, glob):
    write(IN / "a.json", conversation())
    write(IN / "old/b.json.gz", conversation("b"))
    listed = cli("ls", IN, "--json", "--exclude", glob)
    assert [row["trace_id"] for row in listed.rows] == ["t1"] and "in/old" in listed.err


def test_a_link_to_a_folder_that_is_not_mounted_is_an_error():
    write(IN / "a.json", conversation())
    os.symlink("../not-mounted", IN / "shard2")
    assert "not mounted" in read(IN)[1].error


def test_a_trials_artifacts_are_its_evidence_and_nothing_else():
    formats.harbor(IN)
    write(IN / "artifacts/chat.json", conversation("artifact", reward=0))
    (IN / "artifacts/data.tar.gz").write_bytes(gzip.compress(b"data"))
    (trace,) = read(IN)
    assert (trace.reward, trace.tool_calls) == (1, 1) and "artifacts/chat.json" in trace.evaluation


def test_a_second_log_adds_only_its_new_steps():
    formats.harbor(IN)
    write(IN / "agent/sessions/second.json", conversation("second", COMMAND, MARK))
    (trace,) = read(IN)
    assert [call.arguments["command"] for step in trace.steps for call in step.calls] == [COMMAND, MARK]
    assert any("second.json" in gap for gap in trace.gaps)


@pytest.mark.parametrize("writer", [formats.harbor, formats.cua_bench])
def test_a_trace_in_a_trials_subfolder_has_its_own_row(writer):
    writer(IN)
    write(IN / "extra/chat.json", conversation("inner"))
    assert [trace.id for trace in read(IN)][1:] == ["inner"]


@pytest.mark.parametrize(
    ("fields", "is_judged_or_skipped"),
    [({}, False), ({"oracle": True, "reward": 1}, False), ({"error": "The image did not start."}, True)],
)
def test_no_agent_step_is_not_taken_for_no_agent(fields, is_judged_or_skipped):
    messages = [{"role": "user", "content": "Go."}, {"role": "coder", "content": f"I ran {MARK}"}]
    (trace,) = read(write("t.json", {"messages": messages, **fields}))
    assert trace.recorded == is_judged_or_skipped


def test_a_limit_hides_no_unreadable_input():
    write(IN / "a.jsonl", conversation("a"), conversation("b"))
    (IN / "z.json").write_text("{")
    chosen = Scan([str(IN)], load_settings(), TraceFilter(limit=1))
    assert [trace.status for trace in chosen] == ["completed", "unreadable"]


@needs_shared
@pytest.mark.parametrize("sample", ["harbor", "cua-bench", "inspect", "atif", "claude-code", "hud", "otel"])
def test_the_side_files_of_real_runs_are_no_errors(sample):
    shutil.copytree(SHARED / "samples" / sample, IN)
    shutil.copy(SHARED / "samples/SOURCES.md", IN)
    assert [trace.error for trace in read(IN) if trace.status == "unreadable"] == []
