"""A run whose process died stays `running` in the store. No page takes it for finished, or for busy."""

import httpx

from tests.insights.support import result, stored
from tests.web.support import serve


def test_the_list_of_runs_calls_it_unfinished_as_the_command_does(no_engine, start, cli):
    stored([result("clean")], state="running")
    assert "unfinished" in cli("runs").out
    assert ">unfinished</span>" in httpx.get(serve(start).url).text


def test_no_analyst_is_said_to_be_working(no_engine, start):
    analysis = result("unfinished")
    analysis.state = "running"
    stored([analysis], state="running")
    text = httpx.get(f"{serve(start).url}/analyses/{analysis.analysis_id}").text
    assert "is working" not in text and "stopped before it reached a verdict" in text
