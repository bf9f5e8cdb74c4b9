"""The page of kept and dropped traces, in a browser."""

import zipfile
from pathlib import Path

from playwright.sync_api import expect

import traceqa
from tests.support import HOSTILE, conversation, write
from tests.web.support import serve


def test_the_page_says_why_and_offers_the_kept_traces_until_their_source_changes(model, start, page):
    model.script = lambda turn: [turn.verdict() if turn.trace_id == "good" else turn.hack()]
    source = write("t.jsonl", conversation("good"), conversation(HOSTILE), conversation("long" * 70))
    run = traceqa.run(source, "reward_hacking")
    page.goto(f"{serve(start).url}/runs/{run.id}")
    page.get_by_role("link", name="Filter").click()
    expect(page.locator("h1")).to_have_text("1 of 3 traces kept")
    expect(page.locator("main")).to_contain_text("not redacted")
    expect(page.locator("tbody tr").first).to_contain_text("<script>alert(1)</script>")
    expect(page.locator("tbody tr").first).to_contain_text("reward_hacking flagged it (test_manipulation).")
    page.get_by_role("link", name="Kept (1)").click()
    expect(page.locator("tbody td")).to_have_text(["good", "Cleared by reward_hacking."])

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the kept traces").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.namelist() == ["t.jsonl"]
        assert archive.read("t.jsonl") == source.read_bytes().splitlines(keepends=True)[0]

    Path("t.jsonl").write_text("{}")
    assert page.request.get(download.value.url).status == 400
    page.set_viewport_size({"width": 380, "height": 800})
    page.get_by_role("link", name="Dropped (2)").click()
    expect(page.locator("main")).to_contain_text("t.jsonl has changed")
    expect(page.get_by_role("link", name="Download")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
