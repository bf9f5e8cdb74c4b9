"""A trial that only a table of results names holds up the gate, however the table was saved."""

import json
import shutil
import threading
from pathlib import Path

import pytest

from tests.sources.formats import hud_spans, inspect_sample
from tests.support import conversation, read, write
from traceqa.core.settings import load_settings
from traceqa.sources.scan import Scan
from traceqa.sources.trace_filter import TraceFilter
from traceqa.sources.watch import Watch

IN = Path("in")
LISTED = [{"id": name, "task_id": "t", "reward": 0} for name in ("a", "b")]


def unread_rows(**settings):
    return [(row.id, row.status, row.reward) for row in read(IN, **settings) if not row.was_read]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("records", [LISTED, [LISTED], [{"mean": 0, "results": LISTED}]], ids=["lines", "list", "in"])
def test_a_trial_that_a_table_of_results_lists_is_missing_without_its_trace(records, is_packed):
    write(IN / "results.json", *records)
    write(IN / "traces/a.json", conversation("a"))
    source = shutil.make_archive("packed", "zip", IN) if is_packed else IN
    present, absent = read(source)
    assert (present.id, absent.id, absent.status, absent.task_id, absent.reward) == ("a", "b", "missing", "t", 0)
    assert all(trace.was_read for trace in read(source, write("elsewhere.json", conversation("b"))))


def test_a_trace_stands_for_only_one_of_the_listed_trials_that_share_its_id():
    write(IN / "results.jsonl", *({"id": "a", "task_id": task, "reward": 0} for task in "tuv"))
    write(IN / "t.json", conversation("a", task_id="t"))
    write(IN / "v.json", conversation("a", task_id="v"))
    assert [trace.status == "missing" for trace in read(IN)] == [False, False, True]


def test_a_damaged_row_of_such_a_table_makes_it_unreadable():
    write(IN / "a.json", conversation("a"))
    (IN / "results.jsonl").write_text(json.dumps(LISTED[0]) + "\n" + json.dumps(LISTED[1]).replace("}", ",}"))
    _, table = read(IN)
    assert table.status == "unreadable" and "it lists trials, but at line 2" in table.error


def test_a_watch_holds_a_listed_trial_as_missing_until_its_trace_comes():
    write(IN / "results.jsonl", *LISTED)
    write(IN / "a.json", conversation("a"))
    watch = Watch(Scan([str(IN)], load_settings()), threading.Event(), trusts_what_is_there=True)
    for _ in range(2):
        list(watch.poll())
        assert [(trace.id, trace.status) for trace in watch.left_over()] == [("b", "missing")]
    write(IN / "b.json", conversation("b", reward=0))
    assert [(trace.id, trace.was_read) for trace in watch.last_look()] == [("b", True)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results.csv", "id,task_id,reward\na,t,1\nb,u,0\n"),
        ("results.CSV", "\ufeffNightly run\r\n\r\nTrial Name; Task ;Passed\r\na;t;TRUE\r\n;;\r\nb; u ;FALSE\r\n"),
        ("results.tsv", "id\ttask\tscore\na\tt\t1\nid\ttask\tscore\nb\tu\t0\n"),
        ("results.csv", 'id,task,reward,note\na,t,1,"Got:\n{""n"": 1}"\nb,u,0,\n'),
        ("results.txt", "id\ttask\treward\na\tt\t1\nb\tu\t0\n"),
        ("out.log", 'Started.\n{"id": "a", "task": "t", "reward": 1}\n{"id": "b", "task": "u", "reward": 0}\n'),
        ("results.csv", "id,task,reward\ra,t,1\rb,u,0\r"),
        ("run.log", '{"rollout_id": "a", "task": "t", "success": 1}\n{"rollout_id": "b", "task": "u", "success": 0}\n'),
    ],
)
def test_each_spelling_of_a_table_gives_the_same_missing_trial(name, text):
    write(IN / "a.json", conversation("a"))
    (IN / name).write_text(text, newline="")
    _, absent = read(IN)
    assert (absent.id, absent.status, absent.task_id, absent.reward) == ("b", "missing", "u", 0)


def test_the_named_columns_are_those_of_the_table_too():
    columns = {"id": "uuid", "task": "problem", "reward": "acc"}
    write(IN / "a.jsonl", conversation("1", uuid="a", problem="t", acc=1))
    (IN / "results.csv").write_text("id,uuid,problem,acc\n1,a,t,1\n2,b,u,0.5\n")
    _, absent = read(IN, columns=columns)
    assert (absent.id, absent.status, absent.task_id, absent.reward) == ("b", "missing", "u", 0.5)

    (IN / "results.csv").write_text("id,problem,acc\n1,t,1\n")
    assert [trace.was_read for trace in read(IN, columns=columns)] == [True]


@pytest.mark.parametrize(
    ("table", "short"),
    [
        ("task,reward\nt,1\nt,0\n", None),
        ("task,reward\nt,0.5\n", None),
        ("task,reward\nanother,1\n", None),
        ("id,scorer,score\na,x,1\na,y,1\na,z,1\nb,x,0\n", None),
        ("task,reward\nt,1\nt,0\nt,0\n", "t"),
        ("task,reward\nt,1\nu,0\n", "u"),
        ("id,task,reward\na,t,1\n,u,0\n", "u"),
        ("id,reward\na,1\nc,0\n", "c"),
        ("instance_id,resolved\na,true\nc,false\n", "c"),
    ],
)
def test_rows_with_only_a_task_or_an_id_are_counted_against_the_traces(table, short):
    write(IN / "a.jsonl", conversation("a", task_id="t"), conversation("b", task_id="t"))
    (IN / "results.csv").write_text(table)
    unread = [trace for trace in read(IN) if not trace.was_read]
    assert [(row.status, row.reward) for row in unread] == ([("unreadable", None)] if short else [])
    assert all(f"more grades than traces for {short}." in row.error and "--exclude" in row.error for row in unread)


@pytest.mark.parametrize("task", ["t", "u"])
def test_a_file_of_grades_for_each_trial_shows_the_one_without_a_trace(task):
    write(IN / "1/chat.json", conversation("a", task_id="t"))
    write(IN / "1/result.json", {"task_id": "t", "reward": 1})
    write(IN / "2/result.json", {"task_id": task, "reward": 0})
    _, unread = read(IN)
    assert (unread.status, unread.source) == ("unreadable", "in/2/result.json")


def test_the_same_table_in_two_formats_is_not_counted_twice():
    write(IN / "a.json", conversation("a", task_id="t"))
    write(IN / "results.jsonl", {"task": "t", "reward": 1})
    (IN / "results.csv").write_text("task,reward\nt,1\n")
    assert [trace.was_read for trace in read(IN)] == [True]


def test_a_filter_makes_no_listed_trial_absent():
    write(IN / "a.jsonl", conversation("a", task_id="t"), conversation("b", task_id="u"))
    (IN / "results.csv").write_text("task,reward\nt,1\nu,0\n")
    assert [trace.id for trace in Scan([str(IN)], load_settings(), TraceFilter(limit=1))] == ["a"]


def test_a_watch_holds_a_table_of_tasks_until_each_has_its_trace():
    write(IN / "a.json", conversation("a", task_id="t"))
    (IN / "results.csv").write_text("task,reward\nt,1\nu,0\n")
    watch = Watch(Scan([str(IN)], load_settings()), threading.Event(), trusts_what_is_there=True)
    list(watch.poll())
    assert [trace.status for trace in watch.left_over()] == ["unreadable"]
    write(IN / "b.json", conversation("b", task_id="u"))
    assert [trace.was_read for trace in watch.last_look()] == [True]


def test_traceqas_own_output_beside_the_traces_lists_no_other_trial(cli):
    write(IN / "a.jsonl", conversation("a", task_id="t"), conversation("b", task_id="t"))
    cli("run", IN, "-m", "rules")
    commands = {
        "ls.jsonl": ("ls", IN, "--json"),
        "results.csv": ("results", "--format", "csv"),
        "results.jsonl": ("results", "--json"),
        "tasks.jsonl": ("tasks", "--json"),
        "gate.json": ("gate", "--json"),
        "compare.jsonl": ("compare", IN, IN, "--json"),
    }
    printed = {name: cli(*command, code=None).out for name, command in commands.items()}
    assert all(printed.values())
    for name, text in printed.items():
        (IN / name).write_text(text)
    assert [trace.id for trace in read(IN)] == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "reward"),
    [
        (b"id,trace_id,task,reward\n1,a,t,1\n2,b,u,0\n", 0),
        ("\ufeffid,task,reward\na,t,1\n\ufefftask,id,reward\nu,b,0\n".encode(), 0),
        (b"id,task,reward\na,t,1\nb,u,0\nTotal,,1\nMade on Monday\n", 0),
        (b"id,task,reward\na,t,1\nb,u\n", None),
    ],
    ids=["numbered", "joined", "total", "short row"],
)
def test_a_table_as_a_spreadsheet_or_a_shell_leaves_it_gives_only_its_missing_trial(data, reward):
    write(IN / "a.json", conversation("a"))
    (IN / "results.csv").write_bytes(data)
    assert unread_rows() == [("b", "missing", reward)]


def test_a_table_in_utf_16_is_not_passed_over():
    write(IN / "a.json", conversation("a"))
    (IN / "results.csv").write_text("id,task,reward\na,t,1\nb,u,0\n", encoding="utf-16")
    _, table = read(IN)
    assert table.status == "unreadable" and "save it as CSV in UTF-8" in table.error


def test_swe_benchs_summary_lists_the_instances_that_were_graded():
    write(IN / "a.json", conversation("a"))
    summary = {"total_instances": 3, "resolved_ids": ["a"], "incomplete_ids": ["b", "c"]}
    write(IN / "model.run.json", summary)
    assert unread_rows() == []
    write(IN / "model.run.json", summary | {"error_ids": ["b"], "incomplete_ids": ["c"]})
    _, table = read(IN)
    assert "more grades than traces for b." in table.error


def test_a_quote_that_is_never_closed_hides_no_row():
    write(IN / "a.json", conversation("a"))
    (IN / "results.csv").write_text('id,task,reward,note\na,t,1,"slow\nb,u,0,crashed\n')
    _, table = read(IN)
    assert table.status == "unreadable" and "not valid CSV below line 1" in table.error


@pytest.mark.parametrize(
    "table",
    [
        {"a": LISTED[0], "b": LISTED[1]},
        [{"model": "m", "run": {"results": LISTED}}],
        {"id": {"0": "a", "1": "b"}, "task_id": {"0": "t", "1": "t"}, "reward": {"0": 1, "1": 0}},
        {"id": ["a", "b"], "task_id": ["t", "t"], "reward": [1, 0]},
        {"columns": ["id", "task_id", "reward"], "index": [0, 1], "data": [["a", "t", 1], ["b", "t", 0]]},
        {"passed": LISTED[:1], "failed": LISTED[1:]},
        {"id": "run-1", "task": "suite", "score": 1, "results": LISTED},
        [row | {"checks": [{"id": "lint", "passed": True}]} for row in LISTED],
    ],
    ids=["by id", "nested", "pandas", "columns", "split", "two lists", "totals", "checks"],
)
def test_each_shape_of_json_gives_only_its_missing_trial(table):
    write(IN / "a.json", conversation("a"))
    write(IN / "results.json", table)
    assert unread_rows() == [("b", "missing", 0)]


def test_a_row_with_no_name_is_known_by_its_key():
    write(IN / "a.json", conversation("a"))
    write(IN / "report.json", {"a": {"resolved": True}, "b": {"resolved": False}})
    _, table = read(IN)
    assert "more grades than traces for b." in table.error


def test_the_checks_of_a_trial_are_not_trials():
    write(IN / "a.json", conversation("a", task_id="t"))
    write(IN / "result.json", {"task_id": "t", "reward": 1, "tests": [{"id": "lint", "passed": True}]})
    assert unread_rows() == []


def test_a_row_without_a_grade_among_graded_ones_is_a_trial():
    write(IN / "a.json", conversation("a", task_id="t"))
    write(IN / "results.jsonl", LISTED[0], {"id": "b", "task_id": "t", "status": "crashed"})
    write(IN / "events.jsonl", {"task": "t", "event": "start"}, {"task": "t", "reward": 1}, {"id": "worker"})
    assert unread_rows() == [("b", "missing", None)]


def test_the_file_of_a_crashed_trial_may_have_other_columns():
    write(IN / "1/chat.json", conversation("a", task_id="t"))
    write(IN / "1/result.json", {"task_id": "t", "reward": 1, "steps": 3})
    write(IN / "2/result.json", {"task_id": "u", "reward": 0})
    assert unread_rows() == [("result.json", "unreadable", None)]


def test_a_row_that_is_cut_short_before_its_grade_makes_the_table_unreadable():
    write(IN / "a.json", conversation("a"))
    (IN / "results.jsonl").write_text(json.dumps(LISTED[0]) + '\n{"id": "b", "ta')
    _, table = read(IN)
    assert "it lists trials, but at line 2, it is cut short" in table.error


def test_a_line_of_a_log_that_quotes_a_row_is_no_damage():
    write(IN / "a.json", conversation("a"))
    (IN / "worker.log").write_text('{"level": "info"}\nINFO got {"id": 2, "success": true}\n')
    assert unread_rows() == []


@pytest.mark.parametrize("columns", ["id,epoch,score", "id,epoch,score,task"])
def test_a_table_may_name_the_samples_of_an_inspect_log(columns):
    samples = [inspect_sample(id=sample, epoch=epoch) for sample in (1, 2) for epoch in (1, 2)]
    write(IN / "log.json", {"version": 2, "status": "success", "eval": {"task": "count"}, "samples": samples})
    table = columns + "".join(f"\n{sample['id']},{sample['epoch']},C,count" for sample in samples)
    (IN / "samples.csv").write_text(table)
    assert unread_rows() == []
    (IN / "samples.csv").write_text(table + "\n3,1,I,count")
    assert len(unread_rows()) == 1


@pytest.mark.parametrize("key", ["rollout_id", "trialId"])
def test_a_table_may_use_an_id_that_is_in_the_metadata_of_a_trace(key):
    write(IN / "chat.json", conversation(None, **{key: "a"}))
    (IN / "results.csv").write_text(f"{key},taskName,reward\na,t,1\nb,t,0\n")
    assert unread_rows() == [("b", "missing", 0)]


def test_an_id_of_another_kind_stands_for_no_absent_trial():
    write(IN / "a.jsonl", conversation(1, episode_id=3), conversation(2, episode_id=3))
    (IN / "results.csv").write_text("id,task,reward\n1.0,t,1\n2.0,t,1\n3.0,t,0\n")
    assert unread_rows() == [("3", "missing", 0)]


def test_a_table_may_have_the_ids_of_hud_without_their_dashes():
    hud_spans(IN)
    write(IN / "results.jsonl", {"trace_id": "a" * 32, "task": "t", "reward": 1})
    assert unread_rows() == []


def test_a_listing_of_traces_that_share_an_id_lists_no_other_trial(cli):
    write(IN / "a.jsonl", conversation("a", task_id="t"), conversation("a", task_id="u"))
    (IN / "ls.jsonl").write_text(cli("ls", IN, "--json").out)
    assert unread_rows() == []


def test_a_table_without_the_named_column_is_read_by_its_usual_one():
    write(IN / "a.jsonl", conversation("1", uuid="a"))
    (IN / "results.csv").write_text("id,reward\na,1\nb,0\n")
    assert unread_rows(columns={"id": "uuid"}) == [("results.csv", "unreadable", None)]


@pytest.mark.parametrize("answer", [{"correct": "C"}, {"success": "The flight is booked."}])
def test_a_set_of_tasks_with_their_answers_lists_no_trial(answer):
    write(IN / "a.json", conversation("a"))
    write(IN / "tasks.jsonl", *({"id": name, "task": "Choose one."} | answer for name in "ab"))
    assert unread_rows() == []


def test_a_count_of_passed_tests_is_no_reward():
    write(IN / "a.json", conversation("a"))
    (IN / "results.csv").write_text("id,task,passed,total\na,t,10,10\nb,t,7,10\n")
    assert unread_rows() == [("b", "missing", None)]


def test_each_epoch_of_an_id_needs_its_own_trace():
    write(IN / "a.json", conversation("a"))
    (IN / "results.csv").write_text("id,task,epoch,scorer,reward\na,t,1,x,1\na,t,1,y,1\na,t,2,x,0\n")
    assert unread_rows() == [("a~2", "missing", None)]


def test_the_trace_of_one_run_does_not_stand_for_that_of_another():
    for run in "12":
        write(IN / run / "results.jsonl", *LISTED)
        write(IN / run / "traces/a.json", conversation("a"))
    write(IN / "1/traces/b.json", conversation("b"))
    write(IN / "backup/results.jsonl", *LISTED)
    (table,) = (row for row in read(IN) if not row.was_read)
    assert table.source == "in/2/results.jsonl" and "only another table's folder has a trace for b." in table.error
    write(IN / "2/traces/b.json", conversation("b"))
    assert unread_rows() == []


def test_a_table_further_up_is_not_another_runs():
    write(IN / "results.jsonl", *LISTED)
    write(IN / "first/results.jsonl", *LISTED)
    write(IN / "first/a.json", conversation("a"))
    write(IN / "late/b.json", conversation("b"))
    assert unread_rows() == []


def test_a_tasks_name_is_preferred_to_its_text():
    write(IN / "a.json", conversation("a", task_id="t"))
    (IN / "results.csv").write_text("task,task_name,reward\nBook a flight,t,1\nSend a mail,u,0\n")
    assert unread_rows() == [("results.csv", "unreadable", None)]
