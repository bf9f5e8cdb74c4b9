"""The chart, in the web app and in the HTML report."""

from pathlib import Path

from playwright.sync_api import expect

from tests.insights.trend_support import save, trial
from tests.web.support import serve

HOSTILE = '</title></svg><script>alert(1)</script><img src=x onerror="alert(1)">'


def nights():
    save("first", [trial("clean")] * 4, name="nightly")
    save("rules", [trial("unfinished")] * 4, name="nightly", analyst="rules")
    save("killed", [trial("clean")] * 4, name="nightly", state="running")
    last = [trial("flagged" if n >= 250 else "clean", step=n, **{HOSTILE: f"{HOSTILE}{n % 2}"}) for n in range(500)]
    save("last", last, name="nightly")


def heights(marks):
    return [mark.bounding_box()["y"] for mark in marks.all()]


def test_the_page_plots_runs_and_keys(page, start):
    nights()
    page.goto(serve(start).url)
    page.get_by_role("link", name="nightly").first.click()
    page.get_by_role("link", name="Trend").click()
    rates = page.get_by_role("img", name="reward_hacking, share flagged")
    # The run of the rules has a bar and no dot, and the last run's dot is the highest.
    expect(rates.locator("circle")).to_have_count(3)
    first, _, last = heights(rates.locator("circle"))
    assert last < first
    assert rates.locator(".unknown").bounding_box()["height"] >= rates.bounding_box()["height"] * 0.8
    expect(rates.locator(".unfinished")).to_have_count(1)
    expect(page.get_by_role("row", name="killed")).to_contain_text("unfinished")

    page.get_by_label("Plot over").select_option("step")
    expect(rates.locator("circle")).to_have_count(50)
    expect(page.get_by_role("row")).to_have_count(501)

    page.get_by_label("Plot over").select_option(HOSTILE)
    expect(page.get_by_role("rowheader")).to_have_text([f"{HOSTILE}0", f"{HOSTILE}1"])
    expect(page.locator("main img, main script")).to_have_count(0)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.goto(page.url.partition("?")[0] + "?by=nothing")
    expect(page.locator("main")).to_contain_text("The keys are:")


def test_the_report_has_the_runs_up_to_its_own_and_the_likeliest_keys(page, cli):
    nights()
    save("later", [trial("clean")], name="nightly")
    cli("gate", "last", "--html", "report.html", code=1)
    page.goto(Path("report.html").resolve().as_uri())
    charts = page.locator("#trend > details")
    expect(charts.locator("> summary")).to_have_text(["Runs named nightly", "By step", f"By {HOSTILE}"])
    expect(charts.first.locator("tbody th")).to_have_text(["first", "rules", "killed unfinished", "last"])
    expect(charts.first.get_by_role("img", name="Score")).to_be_visible()
    expect(page.locator("#trend img, script")).to_have_count(0)
