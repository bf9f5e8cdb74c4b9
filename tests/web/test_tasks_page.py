"""The page that ranks a run's tasks, in a browser."""

from playwright.sync_api import expect

from tests.insights.benchmark import HACK, store_trials, trial
from tests.support import HOSTILE
from tests.web.support import serve


def test_the_most_broken_task_is_first_and_links_to_its_traces(start, page):
    name = HOSTILE.encode(errors="ignore").decode().replace("\0", "") + "W" * 200
    sound = [trial(f"sound-{number}") for number in range(100)]
    hacked = [trial(name, reward_hacking=HACK | {"suggested_fix": name})] * 2
    store_trials([*sound, *hacked, trial(None, None, "unreadable")], agents=["reward_hacking"])
    page.goto(f"{serve(start).url}/runs/run")
    page.get_by_role("link", name="Tasks", exact=True).click()
    expect(page.locator("[aria-current]")).to_have_text("Tasks")
    first = page.locator(".ranking tbody tr").first
    expect(first.locator(".number")).to_have_text(["2", "2 of 2", "2", "?", "?", "?", "0"])
    expect(first).to_contain_text("always passes")
    expect(first.locator(".fix")).to_contain_text("<script>")
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("link", name="Next").click()
    expect(page.locator(".ranking tbody tr").last).to_contain_text("Traces with no task")
    page.go_back()
    first.get_by_role("link").click()
    expect(page.locator("#task h2")).to_have_text(["t100", "t101"])
