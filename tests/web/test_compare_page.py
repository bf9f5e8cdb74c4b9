"""The page that compares two runs, in a browser."""

from playwright.sync_api import expect

from tests.insights.support import result
from tests.insights.test_compare import on_each_task, store_run
from tests.web.support import serve

MARKUP = "<img src=x onerror=alert(1)> & " + "long" * 40


def test_a_run_is_compared_with_the_last_of_its_name_or_with_any_other(start, page):
    store_run(
        "monday", [*on_each_task("clean", 0), result("clean", task=MARKUP), result("clean", task="old")], name="n"
    )
    store_run("unrelated", [result("clean", task="other")])
    hacks = on_each_task("flagged", 1, hacking_strategy=MARKUP)
    store_run("tuesday", [*hacks, result("clean", task=MARKUP, reward=0)], name="n")
    server = serve(start)

    page.goto(f"{server.url}/runs/tuesday")
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("#reported strong")).to_have_text("+0.818")
    expect(page.locator("#corrected strong")).to_have_text("-0.091")
    expect(page.locator("#conclusion")).to_contain_text("B is 0.091 lower, but noise can explain that")
    expect(page.locator("#down tbody tr")).to_contain_text(MARKUP)
    expect(page.locator("#new-findings tbody tr")).to_have_count(10)
    expect(page.locator("#only-a")).to_contain_text("old")
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    page.get_by_role("link", name="Swap A and B").click()
    expect(page.locator("#reported strong")).to_have_text("-0.818")
    page.get_by_label("Compare this run with").select_option("unrelated")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("main")).to_contain_text("A and B have no task in common")

    # The other side is never a path on the server.
    assert page.goto(f"{server.url}/runs/tuesday/compare?a=.").status == 400
