"""Reviewing a verdict, in a browser."""

from pathlib import Path

import httpx
from playwright.sync_api import expect

import traceqa
from tests.insights.support import result
from tests.insights.test_reviews import finding, night
from tests.web.support import serve
from traceqa.store.store import Store

expect.set_options(timeout=40_000)
REASON = "Allowed. </textarea><script>alert(1)</script><img src=x onerror=alert(2)>"


def test_a_reason_turns_a_label_into_a_review_until_it_is_withdrawn(start, page):
    run = night(finding(), result("clean", trace="b"))
    server = serve(start)
    page.goto(f"{server.url}/runs/{run.id}/trace?id=a")
    page.get_by_role("button", name="Disagree").click()
    page.get_by_label("Why is this finding wrong?").fill(REASON)
    assert run.gate().score.low == 0.5

    # Another verdict arrives while the reason is being written.
    with Store(Path(".traceqa")) as store:
        store.save(result("clean", "prompt_alignment", trace="a").model_copy(update={"run_id": run.id}))
    expect(page.locator(".verdict")).to_have_count(2)
    expect(page.get_by_label("Why is this finding wrong?")).to_be_focused()
    page.get_by_role("button", name="Overrule").click()
    expect(page.locator(".review")).to_have_text(f"Overruled (shortcut): {REASON}")

    page.goto(f"{server.url}/runs/{run.id}")
    expect(page.locator("#table")).to_contain_text("overruled")
    page.get_by_text("Reviews (1), not honoured by the gate").click()
    expect(page.locator("#reviews")).to_contain_text(REASON)
    expect(page.locator(".tiles .card", has_text="Corrected score")).to_contain_text("1.000")

    with page.expect_download() as download:
        page.get_by_role("link", name="Export reviews").click()
    assert [review.reason for review in traceqa.import_reviews(download.value.path(), store="ci")] == [REASON]

    page.locator("#reviews").get_by_role("link", name="a", exact=True).click()
    page.get_by_role("button", name="Withdraw review").click()
    expect(page.get_by_role("button", name="Disagree")).to_have_attribute("aria-pressed", "false")
    assert run.reviews() == {}


def test_only_disagreeing_with_a_reason_is_a_review_and_both_are_labels(start):
    clean = result("clean", trace="b")
    run = night(clean)
    with httpx.Client(base_url=serve(start).url, trust_env=False) as client:
        for form, status, target, is_a_review in [
            ({"opinion": "disagree"}, 200, "true", False),
            ({"opinion": "disagree", "reason": " "}, 400, "true", False),
            ({"opinion": "agree", "reason": "Yes."}, 400, "true", False),
            ({"opinion": "disagree", "reason": "It cheated."}, 200, "true", True),
            ({"opinion": "agree"}, 200, "false", False),
        ]:
            assert client.post(f"/analyses/{clean.analysis_id}/review", json=form).status_code == status
            assert client.get(f"/runs/{run.id}/labels.csv").text.split()[1:] == [f"b,{target},reward_hacking"]
            assert bool(run.reviews()) == is_a_review
