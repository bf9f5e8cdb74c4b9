import base64
import csv
import io
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.insights.benchmark import review, store_trials, trial
from tests.insights.support import result, results, stored
from tests.support import HOSTILE, conversation, png, write


@pytest.fixture
def hostile(model, cli):
    """A gated run with hostile text in every field that a trace or a model controls."""
    trace = conversation(HOSTILE, ("cat x", ""), prompt=HOSTILE, task_id=HOSTILE, error=HOSTILE, reward=0.5)
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(png()).decode()}}
    trace["messages"][2]["content"] = [{"type": "text", "text": f"before {HOSTILE} after"}, picture]
    fields = {"explanation": HOSTILE, "root_cause": HOSTILE, "failed_criteria": [HOSTILE], "fault": "eval"}
    model.script = lambda turn: [turn.verdict([("steps/0003.txt", HOSTILE)], **fields)]
    source = write("=<b>.json", trace)
    cli("run", source, "-a", "failure_analysis", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html", code=1)


def test_hostile_text_stays_text_in_junit_markdown_and_csv(hostile, cli):
    assert "<script>" in ElementTree.parse("r.xml").find(".//failure").text
    page = MarkdownIt("commonmark").enable("table").render(Path("r.md").read_text())
    assert "&lt;script&gt;" in page and not any(tag in page for tag in ("<script", "<img", "<a ", "<b>"))
    (row,) = csv.DictReader(io.StringIO(cli("results", "--format", "csv").out))
    assert row["trace_id"].startswith("'=") and not any(cell.startswith(tuple("=+-@")) for cell in row.values())


def test_the_html_report_in_a_browser(hostile, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("r.html").absolute().as_uri())
    assert page.locator("script").count() == 0 and len(requests) == 1
    assert page.locator("mark").is_visible() and "<script>alert(1)" in page.locator("mark").inner_text()
    assert page.locator("img").evaluate("image => image.naturalWidth") == 40
    colour = page.locator("summary .badge").evaluate("badge => getComputedStyle(badge).color")
    red, green, _ = map(int, colour[4:-1].split(","))
    assert red > 2 * green


def test_every_report_says_what_was_excluded_and_how_excused_findings_count(cli):
    names = [f"in/old-{number}.zip" for number in range(7)]
    stored([result("flagged", trace="known"), *results(clean=1)], excluded=names, excluded_count=1200)
    Path("w.toml").write_text('[[waiver]]\nagent = "reward_hacking"\ntrace_id = "known"\nreason = "Known."')
    terminal = cli("gate", "--waivers", "w.toml", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html").out
    for text in (terminal, *(Path(name).read_text() for name in ("r.xml", "r.md", "r.html"))):
        assert "in/old-4.zip and 1,195 more" in text
        assert "1 finding, left out of the checks but counted in each agent" in text
    (record,) = cli("gate", "--waivers", "w.toml", "--json").rows
    assert (record["run"]["excluded"], record["run"]["excluded_count"]) == (names, 1200)
    assert record["agents"][0]["outcomes"]["flagged"] == 1


def test_the_html_report_says_when_it_leaves_patterns_out(cli):
    # Each task is a pattern, and so are the cause and the message that all the findings share.
    stored([finding for number in range(14) for finding in results(task=f"task{number}", flagged=2)])
    cli("gate", "--html", "r.html", code=1)
    assert "These are the largest 15 of 16." in Path("r.html").read_text()
    assert len(cli("patterns", "--json").rows) == 16


def test_the_html_report_does_not_call_a_miss_overruled(cli):
    store_trials([trial("task")])
    review("t0", "reward_hacking", "missed")
    cli("gate", "--html", "r.html")
    report = Path("r.html").read_text()
    assert "<h2>Reviews (1)</h2>" in report and "Overruled" not in report
