import io
import tarfile

import pytest

from tests.loopback.hud import JOB, KEY, TASK, Files
from tests.loopback.server import Response
from tests.support import png, read
from traceqa.core.errors import SetupError


@pytest.fixture
def files():
    with Files() as server:
        yield server


def test_a_trace_comes_with_every_page_its_logs_and_its_grader(hud):
    (trace,) = read(f"https://hud.ai/trace/{hud.add(task_slug='cron')}?tab=logs")
    assert (len(trace.steps), trace.tool_calls, trace.reward, trace.task_id) == (5, 1, 1.0, "cron")
    assert trace.prompt == "Get cron running again." and "cron: started" in trace.environment_logs
    assert "is_running" in trace.task_files["scenario_code.py"] and trace.gaps == []


@pytest.mark.parametrize("source", [f"hud:job/{JOB}", f"hud:task/{TASK}", "hud:taskset/night shift"])
def test_every_page_of_a_list_is_read_once(hud, source):
    ids = [hud.add() for _ in range(5)]
    assert [trace.id for trace in read(source, f"hud:trace/{ids[0]}")] == ids


def test_the_key_goes_neither_to_a_screenshot_link_nor_to_a_redirect(hud, files):
    files.files = {"/shot": png(), "/moved": b'{"worker_logs": "from elsewhere"}'}
    hud.overrides["/analysis-context"] = [Response(b"", 307, {"location": f"{files.url}/moved"})]
    (trace,) = read(f"hud:trace/{hud.add(screenshot=f'{files.url}/shot?signature=abc')}")
    assert (trace.screenshots, trace.worker_logs, files.authorizations) == (1, "from elsewhere", [None, None])
    assert "signature" not in repr(trace.raw)


def test_what_could_not_be_fetched_is_told(hud, files):
    hud.overrides = {"/analysis-context": [Response({}, 403)], "/env-logs": [Response({}, 500)]}
    (trace,) = read(f"hud:trace/{hud.add(screenshot=f'{files.url}/expired')}")
    gaps = " ".join(trace.gaps)
    assert all(what in gaps for what in ("screenshot of step 3", "grader's code", "environment's logs"))
    assert trace.worker_logs == "worker: done"


def test_a_passing_fault_is_retried_and_a_lasting_one_costs_one_trace(hud):
    first, second = hud.add(), hud.add()
    busy = Response({}, 503, {"retry-after": "0"})
    hud.overrides = {f"{first}/events": [busy] * 2, f"{second}/events": [busy] * 9}
    assert [trace.status for trace in read(f"hud:job/{JOB}")] == ["completed", "unreadable"]


def test_a_bad_key_names_the_remedy_and_not_the_key(hud, monkeypatch):
    monkeypatch.setenv("HUD_API_KEY", KEY + "x")
    with pytest.raises(SetupError, match="Check HUD_API_KEY") as raised:
        read(f"hud:job/{JOB}")
    assert KEY not in str(raised.value)


def test_the_environments_source_stays_inside_task(hud, files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in ("env/grader.py", "../escape.py", "/absolute.py", "analysis.json"):
            member = tarfile.TarInfo(name)
            member.size = 4
            tar.addfile(member, io.BytesIO(b"pass"))
    files.files["/source"], hud.source_link = archive.getvalue(), f"{files.url}/source"
    (trace,) = read(f"hud:trace/{hud.add()}", hud_source=True)
    assert sorted(trace.task_files) == ["env/grader.py", "scenario_code.py"]


@pytest.mark.parametrize("source", ["hud:job/12", "hud:nothing", "https://example.invalid/trace.json"])
def test_a_malformed_source_is_refused_before_any_request(hud, source):
    with pytest.raises(SetupError):
        read(source)
    assert not hud.methods


def test_a_page_of_events_in_another_shape_does_not_end_the_trace_early(hud):
    trace_id = hud.add()
    first_page = {"events": hud.events[trace_id][:2], "next_seq": 1, "has_more": True}
    hud.overrides["/events"] = [Response(first_page), Response({"detail": "Try later."})]
    (trace,) = read(f"hud:trace/{trace_id}")
    assert trace.status == "unreadable" and "'events'" in trace.error


def test_a_job_whose_list_has_another_shape_is_not_taken_for_empty(hud):
    kept = hud.add()
    hud.overrides["/traces"] = [Response({"detail": "Try later."})]
    with pytest.raises(SetupError, match="'items'"):
        read(f"hud:job/{JOB}", f"hud:trace/{kept}")


def test_a_job_that_a_taskset_counts_but_does_not_list_has_a_row(hud):
    hud.add()
    hud.overrides["/jobs"] = [Response({"items": items, "total": 2}) for items in ([{"id": JOB}], [])]
    assert [trace.status for trace in read("hud:taskset/night shift")] == ["completed", "missing"]


def test_the_listed_reward_of_a_missing_trace_does_not_stand_for_a_subscore(hud):
    hud.overrides[f"/trace/{hud.add()}"] = [Response({}, 404)]
    (trace,) = read(f"hud:job/{JOB}", score="tests")
    assert (trace.status, trace.reward) == ("missing", None)


def test_a_filter_on_the_reward_tests_the_subscore_that_was_chosen(hud, cli):
    failed, passed = hud.add(reward=0.5), hud.add(reward=0.5)
    for value, trace_id in enumerate([failed, passed]):
        hud.events[trace_id][-1]["result"] = {"score": 0.5, "subscores": [{"name": "tests", "value": value}]}
    for condition, chosen in {"<1": failed, "1": passed}.items():
        listed = cli("ls", f"hud:job/{JOB}", "--score", "tests", "--reward", condition, "--json")
        assert [row["trace_id"] for row in listed.rows] == [chosen]
    hud.overrides[f"/trace/{passed}"] = [Response({}, 404)] * 2
    listed = cli("ls", f"hud:job/{JOB}", "--score", "tests", "--reward", "1", "--json", code=None)
    assert [(row["trace_id"], row["status"]) for row in listed.rows] == [(passed, "missing")]


def test_a_list_that_gives_the_same_page_for_ever_is_an_error(hud):
    hud.overrides["/traces"] = [Response({"items": [hud.rows[hud.add()]]})] * 2
    with pytest.raises(SetupError, match="pages do not end"):
        read(f"hud:job/{JOB}")
