"""A run that is refused, fails or is interrupted leaves no earlier pass behind, in the store or in a report."""

import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import traceqa
from tests.insights.support import results, stored
from tests.support import HOSTILE, eventually, many
from traceqa.report.unfinished import UNFINISHED_REPORTS

REPORTS = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
RUN = ("run", "traces.jsonl", "-m", "rules")
# The command is held at its slow imports until a signal has come, so that it cannot finish first.
HELD_UNTIL_A_SIGNAL = """
import signal, sys, time

def hold(event, values):
    if event == "import" and values[0] == "traceqa.cli.commands":
        while not signal.sigpending():
            time.sleep(0.01)

sys.addaudithook(hold)
from traceqa.cli import main
main()
"""


@pytest.fixture
def green(no_engine):
    """A store whose latest run passes, and the reports of a pass."""
    many(1)
    stored(results(clean=1))
    assert traceqa.open_run().gate().passed
    Path("r.xml").write_text('<testsuites tests="1" failures="0" errors="0"/>')
    for name in ("r.md", "r.html"):
        Path(name).write_text("traceqa gate: passed")


def assert_reports_have_no_result(why):
    assert why in ElementTree.parse("r.xml").find(".//error").get("message")
    assert all("no result" in Path(name).read_text() for name in ("r.md", "r.html"))


def latest_gate(store=None):
    return traceqa.open_run(store=store).gate()


@pytest.mark.parametrize(
    ("mistake", "why"),
    [
        (["--gaet"], "--gaet"),
        (["--jobs", "many"], "--jobs"),
        (["--data", "nothing"], "data"),
        (["--policy", "absent.toml"], "absent.toml"),
        (["-a", "reward_haking"], "reward_haking"),
        (["--dry-run"], "nothing to gate"),
    ],
)
def test_a_refused_command_replaces_the_pass(green, cli, mistake, why):
    cli(*RUN, *REPORTS, *mistake, code=2)
    assert_reports_have_no_result(why)
    assert latest_gate().exit_code == 3 and why in latest_gate().run.why_aborted


@pytest.mark.parametrize("mistake", ["jobs = 0", "jobs = = 1"])
def test_the_store_is_found_in_settings_that_cannot_be_loaded(green, cli, mistake):
    stored(results(clean=1), "elsewhere")
    Path("traceqa.toml").write_text(f'store = "elsewhere"\n{mistake}')
    cli(*RUN, *REPORTS, code=2)
    Path("traceqa.toml").unlink()
    assert_reports_have_no_result("")
    assert [latest_gate(store).exit_code for store in ("elsewhere", ".traceqa")] == [3, 0]


@pytest.mark.parametrize("mistake", [["no-such-run"], ["--polcy", "p.toml"]])
def test_a_refused_gate_replaces_the_reports_and_leaves_the_store_alone(green, cli, mistake):
    cli("gate", *REPORTS, *mistake, code=2)
    assert_reports_have_no_result(mistake[0])
    assert latest_gate().passed


def test_one_report_that_cannot_be_written_does_not_keep_the_others_green(green, cli):
    Path("folder").mkdir()
    cli("gate", "--junit", "folder", "--markdown", "r.md", code=2)
    assert "no result" in Path("r.md").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_as_the_command_starts_replaces_the_pass(green, start, number):
    run = start(*RUN, *REPORTS, command=[sys.executable, "-c", HELD_UNTIL_A_SIGNAL])
    eventually(lambda: "no result" in Path("r.html").read_text())
    run.send_signal(number)
    assert run.wait(60) != 0
    assert ElementTree.parse("r.xml").find(".//error") is not None
    assert latest_gate().run.state != "finished"


@pytest.mark.parametrize("mistake", [{"jobs": 0}, {"jbos": 2}, {"agents": "reward_haking"}, {"sources": 7}])
def test_a_call_that_python_refuses_replaces_the_pass(green, mistake):
    with pytest.raises((traceqa.TraceqaError, TypeError)):
        traceqa.run(**{"sources": "traces.jsonl"} | mistake)
    assert latest_gate().run.state == "aborted" and latest_gate().exit_code == 3


def test_help_and_a_dry_run_change_nothing(green, cli):
    cli(*RUN, *REPORTS, "--help")
    cli(*RUN, "--dry-run")
    assert latest_gate().passed and "passed" in Path("r.md").read_text()


def test_a_source_that_is_taken_for_the_report_is_not_overwritten(green, cli):
    before = Path("traces.jsonl").read_text()
    cli("run", "--junit", "traces.jsonl", code=2)
    assert Path("traces.jsonl").read_text() == before


def test_the_reason_stays_text():
    written = {form: render(HOSTILE).encode() for form, render in UNFINISHED_REPORTS.items()}
    assert "<script>" in ElementTree.fromstring(written["junit"]).find(".//error").get("message")
    assert b"<script" not in written["html"] and written["markdown"].count(b"`") == 2
