"""Finding one's way through the pages of a run, in a browser."""

from pathlib import Path

from playwright.sync_api import expect

from tests.insights.benchmark import HACK, store_trials, trial
from tests.insights.support import result, results, stored
from tests.support import conversation, many, write
from tests.web.support import serve
from traceqa.core.result import Evidence
from traceqa.store.store import Store

expect.set_options(timeout=40_000)


def save(*analyses):
    with Store(Path(".traceqa")) as store, store.transaction():
        for analysis in analyses:
            store.save(analysis)


def store_an_audited_task():
    """A task of two traces, on which only a per-task agent ran."""
    audit = result("clean", "task_audit").model_copy(update={"trace_id": None})
    store_trials([trial("task")] * 2, agents=[])
    stored([audit])
    return audit


def test_a_task_asks_for_a_column_only_if_the_run_has_none(start, page):
    store_an_audited_task()
    url = serve(start, many(1), "--name", "empty").url
    page.goto(f"{url}/runs/run/task?id=task")
    expect(page.locator(".verdict")).to_have_count(1)
    assert "No agent has a column" not in page.locator("#task").inner_text()
    page.goto(f"{url}/runs/empty")
    page.get_by_role("link", name="task0").click()
    expect(page.locator("#task")).to_contain_text("No agent has a column")


def test_the_investigation_of_a_task_links_to_the_task(start, page):
    audit = store_an_audited_task()
    page.goto(f"{serve(start).url}/analyses/{audit.analysis_id}")
    page.locator("header").get_by_role("link").click()
    expect(page.locator("#task h2")).to_have_text(["t0", "t1"])


def test_a_trace_tells_the_verdict_on_its_task_from_its_own(start, page):
    store_an_audited_task()
    save(result("error", "task_audit", trace="t0"))
    page.goto(f"{serve(start).url}/runs/run/trace?id=t0")
    expect(page.locator(".verdict.clean")).to_contain_text("on the whole task")
    expect(page.locator(".verdict.error")).not_to_contain_text("on the whole task")


def test_the_evidence_keys_reach_the_quotes_of_every_verdict(start, page):
    store_trials([trial("task")], agents=[])
    quote = Evidence(trace_id="t0", file="steps/0001.txt", line=1, step=1, quote="t0")
    of_no_trace = Evidence(trace_id=None, file="index.txt", line=1, step=None, quote="t0")
    findings = [result("flagged", agent, "t0") for agent in ("reward_hacking", "false_positive", "prompt_alignment")]
    for finding in findings:
        finding.evidence = [quote]
    findings[-1].evidence.append(of_no_trace)
    stored(findings)
    page.goto(f"{serve(start).url}/runs/run/trace?id=t0")
    for key in "np":
        reached = set()
        for _ in findings:
            with page.expect_navigation():
                page.keyboard.press(key)
            reached.add(page.locator(".verdict h3").first.inner_text())
        assert reached == {finding.agent for finding in findings}


def test_after_going_back_a_menu_says_what_the_page_shows(start, page):
    url = serve(start, write("t.jsonl", conversation(step=1)), "--name", "run").url
    page.goto(f"{url}/runs/run")
    expect(page.locator("td.id")).to_have_count(1)
    for address, menu, choice in [("", "outcome", "error"), ("/trend", "by", "step")]:
        page.goto(f"{url}/runs/run{address}")
        with page.expect_navigation():
            page.locator(f"[name={menu}]").select_option(choice)
        page.go_back()
        assert page.locator(f"[name={menu}]").input_value() == ""


def test_the_patterns_stay_open_while_findings_arrive(start, page):
    stored(results(flagged=8))
    page.goto(f"{serve(start).url}/runs/run")
    patterns = page.locator("details", has_text="Patterns (")
    patterns.locator("summary").click()
    save(result("flagged"))
    expect(page.locator(".tiles")).to_contain_text("9 flagged")
    assert patterns.evaluate("details => details.open")


def test_a_pattern_links_to_traces_that_no_agent_has_judged(start, page):
    source = write("t.jsonl", *(conversation(name, status="error", error="Timeout") for name in ("a", "b")))
    page.goto(f"{serve(start, source, '--name', 'new').url}/runs/new")
    page.get_by_text("Patterns (2)").click()
    page.locator("#summary").get_by_role("link", name="b", exact=True).first.click()
    expect(page.locator("h1")).to_have_text("b")


def test_j_moves_through_the_rows_of_the_filter(start, page):
    store_trials([trial("task", reward_hacking=HACK)] * 2)
    page.goto(f"{serve(start).url}/runs/run/filter")
    for name in ("t0", "t1"):
        page.keyboard.press("j")
        expect(page.get_by_role("link", name=name)).to_be_focused()


def test_a_page_past_the_end_says_so(start, page):
    store_trials([trial("task")] * 2)
    page.goto(f"{serve(start).url}/runs/run/task?id=task&skip=25")
    expect(page.locator("#task")).to_contain_text("There are no more traces.")
    page.get_by_role("link", name="Previous").click()
    expect(page.locator("#task h2")).to_have_text(["t0", "t1"])
