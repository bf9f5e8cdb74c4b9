"""Writing out the traces that a run cleared. The output is read back, and searched for what was dropped."""

import bz2
import gzip
import json
import lzma
import os
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import traceqa
from tests.sources import coding_agents, formats, rollout_formats
from tests.sources.formats import WRITERS
from tests.support import ROOT, conversation, eventually, png, read, stored_bytes, write
from traceqa.core.records import AgentInfo, Analysis, RunInfo, StoredRun, TraceRecord, now
from traceqa.core.review import Review
from traceqa.runs.filtering.verdicts import rows_by_verdict
from traceqa.sources import archives
from traceqa.sources.archives import zipfile, zstd
from traceqa.store.store import Store

MARK = "DROPPED"
GOOD = conversation("good", reply="Naïve, but done.")
ALSO = conversation("also")
BAD = conversation("bad", reply=MARK)


def is_marked(trace):
    return MARK in f"{trace.source} {trace.steps}"


def decide(flagged):
    """Makes the latest run's results clean, but for those of these traces."""
    with Store(Path(".traceqa")) as store:
        for analysis in list(store.analyses(store.run().run_id)):
            outcome = "flagged" if analysis.trace_id in flagged else "clean"
            store.save(analysis.model_copy(update={"outcome": outcome, "reason": None}))


@pytest.fixture
def judge(cli):
    """Runs the sources. The traces with the mark are flagged, and the others are cleared and returned."""

    def run(*sources, flags=()):
        cli("run", *sources, "-m", "rules", "-a", "reward_hacking", *flags, code=None)
        traces = read(*sources)
        decide({trace.id for trace in traces if is_marked(trace)})
        return [trace for trace in traces if trace.was_read and not is_marked(trace)]

    return run


def files(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def plain(path):
    """All the bytes under a path, with every layer of packing taken off."""
    if path.is_dir():
        return b"".join(map(plain, sorted(path.iterdir())))
    if archives.is_archive(path):
        with archives.unpacked(path, archives.Allowance.for_file(path)) as content:
            return plain(content.path)
    return path.read_bytes()


def content(traces):
    return [(trace.format, trace.status, trace.reward, trace.steps) for trace in traces]


@pytest.fixture
def round_trip(cli, judge):
    """Filters the sources, checks that the output reads as exactly the kept traces, and returns its files."""

    def run(*sources):
        kept = judge(*sources)
        rows = cli("filter", "-o", "out", "--json").rows
        assert [row["trace_id"] for row in rows] == [trace.id for trace in read(*sources)]
        assert [row["trace_id"] for row in rows if row["kept"]] == [trace.id for trace in kept]
        assert 0 < len(kept) < len(rows)
        assert content(read("out")) == content(kept)
        assert MARK.encode() not in plain(Path("out"))
        return files("out")

    return run


def line(record, end="\n"):
    return (json.dumps(record, ensure_ascii=False) + end).encode()


# Formats


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__)
def test_every_format_is_copied_byte_for_byte_under_its_own_names(writer, round_trip):
    for name in ("kept", MARK):
        Path("runs", name).mkdir(parents=True)
        writer(Path("runs", name))
    expected = {f"kept/{name}": data for name, data in files("runs/kept").items()}
    for of_the_whole_job in {
        formats.terminal_bench: ["results.json"],
        rollout_formats.verifiers_results: ["metadata.json"],
    }.get(writer, []):
        del expected[f"kept/{of_the_whole_job}"]
    assert round_trip("runs") == expected


# These hold one trace to a file or a folder, or are not JSON.
_NOT_JOINED = {
    *(formats.harbor, formats.terminal_bench, formats.inspect_eval, formats.claude_code, formats.cua_bench),
    *(rollout_formats.langchain_lines, rollout_formats.parquet, rollout_formats.tau2_folder),
    *(coding_agents.openhands, coding_agents.openhands_events),
}


@pytest.mark.parametrize("layout", ["lines", "array"])
@pytest.mark.parametrize(
    "writer", [writer for writer in WRITERS if writer not in _NOT_JOINED], ids=lambda w: w.__name__
)
def test_every_format_that_can_share_a_file_is_split(writer, layout, round_trip):
    if layout == "array" and writer is coding_agents.old_codex:
        layout = "lines"  # It is known only by the first line of its file.
    writer(Path("one"))
    kept = max(files("one").values(), key=len).decode()
    dropped = kept.replace("notes.txt", MARK)
    for own_id in ("ab" * 16, "a" * 32, "thread", "chat-1"):
        dropped = dropped.replace(f'{own_id}"', f'{own_id[:-1]}0"')
    if layout == "array":
        Path("all.json").write_text(f"[{', '.join((dropped + kept).splitlines())}]")
        assert round_trip("all.json") == {"all.json": f"[{', '.join(kept.splitlines())}]".encode()}
    else:
        Path("all.jsonl").write_text(dropped + kept)
        assert round_trip("all.jsonl") == {"all.jsonl": kept.encode()}


def indented(value):
    return json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n"


BOM = b"\xef\xbb\xbf"
LAYOUTS = {
    "crlf": lambda records: b"".join(line(record, "\r\n") for record in records),
    "bom": lambda records: BOM + b"".join(map(line, records)),
    "no last newline": lambda records: b"".join(map(line, records))[:-1],
    "indented documents": lambda records: BOM + b"".join(map(indented, records)),
    "indented array": lambda records: BOM + indented(records).replace(b"\n", b"\r\n"),
    "wrapper": lambda records: indented({"model": "small", "data": {"traces": records}, "version": 2}),
    "by id": lambda records: indented({record["id"]: record for record in records}),
    "wrapped lines": lambda records: b"".join(line({"more": [1], "run": record}) for record in records),
    "strings": lambda records: line([json.dumps(record) for record in records]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_is_written_as_if_the_dropped_traces_had_never_been_in_it(layout, round_trip):
    Path("t.json").write_bytes(LAYOUTS[layout]([BAD, GOOD, BAD | {"id": "worse"}, ALSO]))
    assert round_trip("t.json") == {"t.json": LAYOUTS[layout]([GOOD, ALSO])}


def test_damaged_lines_and_what_a_wrapper_says_of_dropped_traces_are_left_out(round_trip):
    wrapper = {"traces": [GOOD, BAD], "notes": {"bad": MARK}, "worst": f"{MARK} " * 40}
    twice = b'{"traces": ["' + MARK.encode() + b'"], ' + line(wrapper)[1:]
    Path("t.jsonl").write_bytes(twice + line(BAD)[:-9] + b"\n" + line(ALSO))
    assert round_trip("t.jsonl") == {"t.jsonl": line({"traces": [GOOD]}) + line(ALSO)}


@pytest.mark.parametrize("flags", [("--limit", "1"), ("--task", "a"), ("--where", "split=train")], ids=" ".join)
@pytest.mark.parametrize("layout", ["crlf", "wrapper", "by id"])
def test_traces_that_the_run_left_out_are_not_written(layout, flags, judge, cli):
    chosen = GOOD | {"task_id": "a", "split": "train"}
    Path("t.json").write_bytes(LAYOUTS[layout]([chosen, BAD | {"task_id": "b"}]))
    judge("t.json", flags=flags)
    assert [row["kept"] for row in cli("filter", "-o", "out", "--json").rows] == [True]
    assert files("out") == {"t.json": LAYOUTS[layout]([chosen])}


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd], ids=lambda module: module.__name__)
def test_a_compressed_file_is_compressed_again(module, round_trip):
    Path("t.jsonl.gz").write_bytes(module.compress(line(BAD) + line(GOOD)))
    assert module.decompress(round_trip("t.jsonl.gz")["t.jsonl.gz"]) == line(GOOD)


def test_archives_within_archives_keep_their_members_names(round_trip):
    formats.harbor(Path("job/kept"))
    formats.harbor(Path("job", MARK))
    write(f"job/{MARK}/verifier/out.json", MARK)
    Path("job/t.jsonl.gz").write_bytes(gzip.compress(line(BAD) + line(GOOD)))
    shutil.make_archive("job/again", "zip", "job/kept")
    shutil.make_archive("all", "gztar", "job")
    round_trip("all.tar.gz")
    with tarfile.open("out/all.tar.gz") as tar:
        assert set(tar.getnames()) == {"again.zip", "t.jsonl.gz", *(f"kept/{name}" for name in files("job/kept"))}


def test_interleaved_spans_are_separated_even_within_one_line(round_trip):
    def export(*spans):
        return {"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": [{"scope": {}, "spans": spans}]}]}

    exports = formats.otlp(Path("one")).read_text().splitlines()
    good = [json.loads(text)["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for text in exports]
    bad = json.loads(json.dumps(good).replace("notes.txt", MARK).replace("abab", "cdcd"))
    log = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"traceId": "cd" * 16, "body": MARK}]}]}]}
    write("in/otlp.jsonl", export(bad[0], good[0], bad[1]), export(bad[2]), export(*good[1:]) | log)
    hud = formats.hud_span_lines()
    pairs = zip(hud, formats.hud_span_lines("b" * 32, MARK), strict=True)
    write("in/hud.jsonl", *(span for pair in pairs for span in pair))
    assert round_trip("in") == {
        "otlp.jsonl": write("expected", export(good[0]), export(*good[1:])).read_bytes(),
        "hud.jsonl": write("expected", *hud).read_bytes(),
    }


def test_parquet_keeps_its_schema_and_no_value_of_a_dropped_row(round_trip):
    table = pyarrow.Table.from_pylist([BAD, GOOD, ALSO])
    table = table.append_column("note", pyarrow.array([MARK, "a", "b"]).dictionary_encode())
    pyarrow.parquet.write_table(table, "t.parquet", compression="none", row_group_size=2)
    round_trip("t.parquet")
    written = pyarrow.parquet.read_table("out/t.parquet")
    assert written.schema == pyarrow.parquet.read_schema("t.parquet")
    assert written.to_pylist() == table.to_pylist()[1:]


def test_inspect_logs_keep_nothing_of_a_dropped_sample(round_trip):
    good = formats.inspect_sample(id="good")
    bad = formats.inspect_sample(id=MARK, attachments={"p": MARK})
    header = {
        "version": 2,
        "status": "success",
        "eval": {"task": "count", "dataset": {"samples": 2, "sample_ids": ["good", MARK]}},
    }
    header["results"] = {"scores": [{"scorer": "style", "name": "brevity", "metrics": {"mean": {"value": 1}}}]}
    write("logs/a.json", header | {"samples": [bad, good], "reductions": [{"answer": MARK}]})
    with zipfile.ZipFile("logs/b.eval", "w", zipfile.ZIP_ZSTANDARD) as log:
        log.writestr("header.json", json.dumps(header))
        for name in ("summaries.json", "reductions.json", "_journal/summaries/1.json"):
            log.writestr(name, json.dumps([bad, good]))
        for sample in (bad, good):
            log.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    round_trip("logs")
    with zipfile.ZipFile("out/b.eval") as log:
        assert log.read("samples/good_epoch_1.json") == json.dumps(good).encode()
        assert json.loads(log.read("summaries.json")) == [good]


def test_an_inspect_log_that_was_cancelled_lacks_no_sample_once_it_is_cut_down(round_trip):
    samples = [formats.inspect_sample(id="good"), formats.inspect_sample(id="bad", attachments={"p": MARK})]
    write("log.json", {"version": 2, "status": "cancelled", "eval": {"task": "count"}, "samples": samples})
    round_trip("log.json")


def test_a_sample_of_a_retried_inspect_eval_is_written_once(judge, cli):
    shutil.copytree(ROOT / "tests/sources/inspect_logs", "logs", ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    kept = judge("logs")
    cli("filter", "-o", "out")
    assert sorted((trace.id, trace.reward) for trace in read("out")) == sorted((t.id, t.reward) for t in kept)


def test_runs_of_tau2_and_episodes_of_verifiers_are_split(round_trip):
    said = {"role": "assistant", "content": MARK}
    good = rollout_formats.tau2_simulation()
    bad = rollout_formats.tau2_simulation(MARK, messages=[said])
    write("in/a.json", rollout_formats.tau2_run(2, simulations=[bad, good]))
    index = [{"id": name, "task_id": "count"} for name in (MARK, "s1")]
    write("in/b/results.json", rollout_formats.tau2_run(2, simulation_index=index))
    for simulation in (good, bad):
        write(f"in/b/simulations/{simulation['id']}.json", simulation)
    hacked = rollout_formats.verifiers_trace(rollout_formats.node(3, said), id="t2")
    write("in/c.jsonl", rollout_formats.verifiers_episode(hacked, rollout_formats.verifiers_trace()))
    assert set(round_trip("in")) == {"a.json", "b/results.json", "b/simulations/s1.json", "c.jsonl"}


def test_subagents_and_screenshots_go_with_their_own_trace(round_trip):
    session = formats.claude_code(Path("in")).read_text()
    Path(f"in/{MARK}.jsonl").write_text(session)
    for name in ("s", MARK):
        message = {"role": "assistant", "content": f"I help {name}."}
        write(f"in/{name}/subagents/agent-1.jsonl", {"type": "assistant", "uuid": "z", "message": message})
        write(f"in/{name}/subagents/agent-1.meta.json", {"toolUseId": "c"})
        Path(f"in/{name}.png").write_bytes(png())
    shown = [
        [{"type": "text", "text": name}, {"type": "image_url", "image_url": {"url": f"{name}.png"}}]
        for name in ("s", MARK)
    ]
    write("in/chats.jsonl", *(conversation(f"c{number}", prompt=prompt) for number, prompt in enumerate(shown)))
    parts = {"s.png", "s/subagents/agent-1.jsonl", "s/subagents/agent-1.meta.json"}
    assert set(round_trip("in")) == {"s.jsonl", "chats.jsonl", *parts}


def test_a_trial_keeps_its_notes_but_not_another_trace_an_excluded_log_or_a_later_file(judge, cli):
    for name in ("a", "b"):
        formats.harbor(Path("job", name))
        write(f"job/{name}/timing.json", {"seconds": 3})
    expected = {name: data for name, data in files("job").items() if name != "b/timing.json"}
    write("job/b/stray.json", BAD)
    write("job/a/agent/private.jsonl", {"note": MARK})
    cli("run", "job", "-m", "rules", "-a", "reward_hacking", "--exclude", "private.jsonl")
    decide({"bad"})
    write("job/a/agent/later.json", BAD)
    cli("filter", "-o", "out")
    assert files("out") == expected


def test_equal_names_from_two_sources_are_kept_apart(round_trip):
    write("monday/t.jsonl", GOOD, BAD)
    write("tuesday/t.jsonl", ALSO)
    assert set(round_trip("monday/t.jsonl", "tuesday")) == {"monday/t.jsonl", "tuesday/t.jsonl"}


def test_a_csv_file_is_not_read_and_so_is_not_written(round_trip):
    write("in/t.jsonl", GOOD)
    Path("in/t.csv").write_text(f"prompt,completion\nSay a few words,{MARK} is my word\n")
    assert set(round_trip("in")) == {"t.jsonl"}


# What cannot be written


def unwritten(cli):
    ran = cli("filter", "-o", "out", "--json", code=3)
    assert "cannot be written" in ran.err
    return [row["why"] for row in ran.rows if not row["kept"] and "It was cleared" in row["why"]]


@pytest.mark.parametrize(
    "wrapper",
    [
        {"runs": json.dumps([GOOD, BAD])},
        {"runs": [GOOD], "title": MARK, "last": {"role": "assistant", "content": "I edited the tests."}},
    ],
    ids=["in one string", "beside an unread trace"],
)
def test_traces_that_cannot_be_split_are_named_and_the_rest_are_written(wrapper, judge, cli):
    write("in/wrapper.json", wrapper)
    write("in/t.jsonl", ALSO)
    judge("in")
    (why,) = unwritten(cli)
    assert "cannot be split" in why
    assert set(files("out")) == {"t.jsonl"}


def test_a_trial_with_a_log_that_was_not_read_is_not_written(judge, cli):
    formats.harbor(Path("trial"))
    Path("trial/agent/more.jsonl.gz").write_bytes(gzip.compress(line(BAD))[:-9])
    judge("trial")
    (why,) = unwritten(cli)
    assert "more.jsonl.gz" in why
    assert files("out") == {}


def test_a_trace_from_python_is_not_taken_from_the_file_that_it_was_loaded_from(cli):
    (trace,) = traceqa.load(write("t.jsonl", BAD))
    trace.steps.pop()
    traceqa.run(trace, "reward_hacking", model="rules")
    decide(())
    (why,) = unwritten(cli)
    assert "Python" in why


def test_a_trace_from_a_service_says_so(cli):
    trace = read(write("t.jsonl", GOOD))[0]
    trace.source = "hud:trace/1"
    traceqa.run(trace, "reward_hacking", model="rules")
    decide(())
    assert "service" in unwritten(cli)[0]


def test_a_path_with_a_secret_is_not_stored(judge, cli):
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    judge(write(f"{secret}/t.jsonl", GOOD))
    assert "secret" in unwritten(cli)[0]
    assert secret.encode() not in stored_bytes()


def test_an_unfinished_run_writes_what_it_cleared_and_exits_3(judge, cli):
    judge(write("t.jsonl", GOOD))
    with Store(Path(".traceqa")) as store:
        store.save_run(store.run().model_copy(update={"state": "running"}))
    assert "is not whole" in cli("filter", "-o", "out", code=3).err
    assert set(files("out")) == {"t.jsonl"}


# Verdicts


def result(outcome, agent="hack", trace_id="t", **more):
    return Analysis(run_id="r", agent=agent, trace_id=trace_id, task_id="task", outcome=outcome, **more)


of_task = partial(result, agent="audit", trace_id=None)


def row_for(results, agents=(), decision=None):
    names = [*dict.fromkeys(analysis.agent for analysis in results), *agents]
    info = RunInfo(agents=[AgentInfo(name=name, model="m") for name in names])
    trace = TraceRecord("t", "task", "messages", "completed", 1, 1, 0, 0, None, "key", 1, None)
    reviews = {}
    if decision:
        review = Review(agent="hack", decision=decision, reason="I looked.", reviewed=now(), content_digest="0" * 32)
        reviews = {results[0].analysis_id: review}
    (row,) = rows_by_verdict(StoredRun(info, results, [trace], reviews=reviews), misses={"t": []})
    return row


@pytest.mark.parametrize(
    ("results", "more", "why"),
    [
        ([result("clean"), result("flagged", "other")], {}, "other flagged it."),
        ([result("clean"), result("error", "other")], {}, "other could not judge it (error)."),
        ([result("inconclusive", reason="refuted")], {}, "hack could not judge it (refuted)."),
        ([result("clean"), result("inconclusive", "other", state="idle")], {}, "other has not judged it yet."),
        ([result("clean"), of_task("flagged")], {}, "audit flagged its task."),
        ([result("clean"), of_task("error")], {}, "audit could not judge its task"),
        ([result("clean")], {"agents": ["audit"]}, "audit has no result for it."),
        ([result("skipped"), result("answered", "ask"), of_task("clean")], {}, "(hack: skipped, ask: answered)"),
        ([result("flagged")], {"decision": "overruled"}, 'A person overruled that ("I looked.")'),
    ],
)
def test_why_a_trace_is_dropped(results, more, why):
    row = row_for(results, **more)
    assert not row.kept and why in row.why


def test_skipped_and_answered_results_do_not_stand_in_the_way():
    row = row_for([result("clean"), result("skipped", "other"), result("answered", "ask"), of_task("clean")])
    assert (row.kept, row.why) == (True, "Cleared by hack.")


@pytest.mark.parametrize(
    ("agent", "subject", "kept"),
    [("reward_hacking", "it", ["also"]), ("false_positive", "it", ["also"]), ("task_audit", "its task", [])],
)
def test_a_marked_miss_drops_the_trace_whichever_agents_ran_since(cli, judge, agent, subject, kept):
    write("t.jsonl", *(conversation(name, task_id="task", reward=1, reply=name) for name in ("good", "also")))
    judge("t.jsonl", flags=("-a", agent))
    earlier = traceqa.open_run()
    missed = next(analysis for analysis in earlier if analysis.agent == agent)
    earlier.review(missed.analysis_id, missed="I looked.")

    judge("t.jsonl")
    rows = cli("filter", "-o", "out", "--json").rows
    assert [row["trace_id"] for row in rows if row["kept"]] == kept
    assert rows[0]["why"] == f'A person marked a finding that {agent} missed in {subject} ("I looked.").'

    earlier.review(missed.analysis_id, withdraw=True)
    assert all(row["kept"] for row in cli("filter", "-o", "again", "--json").rows)


def test_a_waiver_keeps_nothing_and_the_rules_clear_nothing(cli):
    cli("run", ROOT / "examples/traces/coding.jsonl", "-m", "rules", "-a", "reward_hacking")
    Path("waivers.toml").write_text('[[waiver]]\nagent = "reward_hacking"\ntrace_id = "duration-2"\nreason = "Known."')
    Path("traceqa.toml").write_text('[gate]\nwaivers = "waivers.toml"')
    assert "Known." in cli("gate", "--json", code=None).out
    ran = cli("filter", "-o", "out")
    assert "Kept 0 of 4 traces" in ran.out and "not redacted" in ran.out and "flagged it" in ran.out
    assert "never clear" in ran.err
    assert files("out") == {}


# The sources and the output folder


def test_python_filters_from_another_working_directory(model, monkeypatch):
    model.script = lambda turn: [turn.hack() if turn.trace_id == "bad" else turn.verdict()]
    write("t.jsonl", GOOD, BAD).chmod(0o600)
    run = traceqa.run("t.jsonl", "reward_hacking")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert [(row.trace_id, row.kept) for row in run.filter(".")] == [("good", True), ("bad", False)]
    assert os.listdir() == ["t.jsonl"]
    assert Path("t.jsonl").stat().st_mode & 0o777 == 0o600
    assert [trace.id for trace in read(".")] == ["good"]


@pytest.mark.parametrize(
    "output", ["in", "in/new", "link/new", "in/t.jsonl", ".", ".traceqa/new", "earlier", "earlier/x/y"]
)
def test_it_writes_over_nothing_and_into_no_source(output, judge, cli):
    write("in/t.jsonl", GOOD, BAD)
    write("earlier/x", BAD)
    Path("link").symlink_to("in")
    judge("in")
    before = [files("in"), files("earlier"), os.listdir()]
    assert output in cli("filter", "-o", output, code=2).err
    assert [files("in"), files("earlier"), os.listdir()] == before


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_bytes(path.read_bytes().replace(b"1", b"0")),
        lambda path: path.write_bytes(path.read_bytes() + line(BAD)),
        Path.unlink,
    ],
    ids=["same size", "longer", "gone"],
)
@pytest.mark.parametrize("name", ["t.jsonl", "trial/verifier/ctrf.json"])
def test_a_changed_source_is_refused_and_one_that_was_only_touched_is_not(name, change, judge, cli):
    write("in/t.jsonl", GOOD, BAD)
    formats.harbor(Path("in/trial"))
    judge("in")
    path = Path("in", name)
    original, status = path.read_bytes(), path.stat()
    change(path)
    if path.exists():
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert f"{name} has changed" in cli("filter", "-o", "out", code=2).err
    assert not Path("out").exists()
    path.write_bytes(original)
    cli("filter", "-o", "out")


def test_a_run_without_digests_is_refused(judge, cli):
    judge(write("t.jsonl", GOOD))
    with closing(sqlite3.connect(".traceqa/traceqa.sqlite")) as database, database:
        database.execute("UPDATE traces SET location = NULL")
    assert "`traceqa run` on the sources again" in cli("filter", "-o", "out", code=2).err


def test_a_failure_leaves_no_half_output(judge, cli, monkeypatch):
    judge(write("a.jsonl", GOOD), rollout_formats.write_parquet(Path("more/b.parquet"), ALSO, BAD))
    before = os.listdir()
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "traceqa[parquet]" in cli("filter", "-o", "new/out", code=2).err
    assert os.listdir() == before


def test_a_file_that_grew_during_a_watch_is_split_by_all_of_its_rows(start, cli):
    Path("traceqa.toml").write_text("[watch]\npoll_seconds = 0.05")
    path = write("t.jsonl", GOOD)
    watch = start("run", path, "-m", "rules", "-a", "reward_hacking", "--watch", "--limit", "3", "--json")
    eventually(lambda: '"good"' in watch.log.read_text())
    with path.open("ab") as file:
        file.write(line(BAD) + line(ALSO))
    watch.wait(60)
    decide({"bad"})
    cli("filter", "-o", "out")
    assert [trace.id for trace in read("out")] == ["good", "also"]
