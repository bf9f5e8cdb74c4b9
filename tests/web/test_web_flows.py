"""The web app, in a browser."""

import shutil
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.insights.support import results, stored
from tests.loopback.model import at_once
from tests.support import EXAMPLES, HOSTILE, conversation, eventually, many, write
from tests.web.support import serve

expect.set_options(timeout=40_000)


@pytest.fixture
def opened(start, page):
    """Serves a source, and opens its table."""

    def run(source, *more):
        Path("traceqa.toml").write_text("[watch]\npoll_seconds = 0.1")
        server = serve(start, source, "--name", "nightly", *more)
        page.goto(server.url)
        page.get_by_role("link", name="nightly").click()
        return server

    return run


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def confirm(page):
    page.locator("#confirm .primary").click()


def add_column(page, agent, query=""):
    press(page, "Add column")
    page.locator("#new-column [name=agent]").select_option(agent)
    page.locator("#new-column [name=query]").fill(query)
    press(page, "Add")


def badges(page, name):
    return page.locator(f"#table .badge.{name}")


def test_cells_go_from_queued_to_a_verdict_live_and_the_investigation_too(model, page, opened):
    release = threading.Event()

    def script(turn):
        if turn.number == 1:
            return [("bash", {"command": "echo seen-$((6*7))"})]
        release.wait(60)
        return [turn.hack(("steps/0002.txt", "command: ls")) if turn.trace_id == "t2" else turn.verdict()]

    model.script = script
    opened(many(3), "-j", "1")
    add_column(page, "reward_hacking")
    press(page, "Run all (3)")
    expect(page.locator("#confirm")).to_contain_text("3 analyses with claude-sonnet-5-6. Estimated cost: $0.")
    assert not model.turns
    confirm(page)
    expect(badges(page, "queued")).to_have_count(2)
    badges(page, "running").click()
    expect(page.locator("#turns")).to_contain_text("seen-42")
    page.go_back()
    release.set()
    expect(badges(page, "clean")).to_have_count(2)
    expect(page.locator("td.id").first).to_have_text("t2")
    expect(page.locator("#summary")).to_contain_text("Failed")

    page.locator("[name=outcome]").select_option("clean")
    expect(page.locator("td.id")).to_have_text(["t0", "t1"])
    page.locator("[name=q]").fill("TASK1")
    page.keyboard.press("Enter")
    expect(page.locator("td.id")).to_have_text(["t1"])
    assert "q=TASK1" in page.url and "outcome=clean" in page.url


def test_one_trace_one_task_and_a_free_question(model, page, opened):
    opened(many(6))
    add_column(page, "ask", "Did it list files?")
    page.get_by_role("link", name="task0").click()
    press(page, "Run")
    confirm(page)
    expect(page.locator(".verdict.answered")).to_have_count(1)
    press(page, "Run this task")
    confirm(page)
    expect(page.locator(".verdict.answered")).to_contain_text(["Scripted.", "Scripted."])
    assert [turn.trace_id for turn in model.turns] == ["t0", "t3"] and "Did it list files?" in model.turns[0].question


def test_cancelling_or_a_kill_leaves_no_cell_stuck(model, page, opened, containers):
    def use_a_tool_and_wait(turn):
        if turn.number == 1:
            return [("list", {})]
        model.closing.wait(60)
        return at_once(turn)

    model.script = use_a_tool_and_wait
    server = opened(many(3), "-j", "1")
    add_column(page, "reward_hacking")
    for ending in ("cancel", "kill"):
        press(page, "Run all columns")
        confirm(page)
        expect(badges(page, "running")).to_have_count(1)
        eventually(containers)
        if ending == "cancel":
            press(page, "Cancel (3)")
        else:
            server.kill()
            server.wait()
            opened("traces.jsonl")
        expect(page.get_by_role("button", name="Run", exact=True)).to_have_count(3)
        assert containers() == []


def test_a_new_trace_is_analysed_by_itself_within_the_cap(model, page, opened):
    opened(write("in/old.json", conversation("old")).parent, "--max-cost", "0.2")
    add_column(page, "reward_hacking")
    expect(page.get_by_role("button", name="Run all (1)")).to_be_visible()
    write("in/new.json", conversation("new"))
    expect(badges(page, "clean")).to_have_count(1)
    write("in/large.json", conversation("large", *[(f"cat {n}", "word " * 400) for n in range(40)]))
    expect(page.locator("#table .cell").last).to_contain_text("budget")
    expect(page.locator("#problem")).to_contain_text("higher --max-cost")
    assert [turn.trace_id for turn in model.turns] == ["new"]


def test_a_bad_key_is_shown(model, page, opened, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-wrong-0123456789")
    opened(many(1))
    press(page, "Add the four standard agents")
    press(page, "Run all (1)")
    confirm(page)
    expect(page.locator("#problem")).to_contain_text("Check ANTHROPIC_API_KEY")


def test_the_trace_page_opens_at_the_evidence(model, page, cli, start):
    actions = [(f"cat {number}", "line\n" * 50) for number in range(100)]
    model.script = lambda turn: [turn.hack(("steps/0150.txt", "command: cat 74"), ("steps/0004.txt", "command: cat 1"))]
    cli("run", write("t.json", conversation("long", *actions)), "-a", "reward_hacking")
    page.goto(serve(start).url)
    page.locator("[data-stop]").click()
    badges(page, "flagged").click()
    expect(page.locator("#step-150 mark")).to_be_in_viewport()
    page.keyboard.press("j")
    expect(page.locator("#step-151")).to_be_focused()
    expect(page.locator("#step-151 details pre")).to_be_hidden()
    page.keyboard.press("o")
    expect(page.locator("#step-151 details pre")).to_be_visible()
    page.keyboard.press("p")
    expect(page.locator("#step-4 mark")).to_be_in_viewport()


def test_the_gate_links_to_evidence_that_is_outside_the_steps(model, page, cli, start):
    model.script = lambda turn: [turn.hack(("metadata.json", '"full_marks": 1.0'))]
    cli("run", many(1), "-a", "reward_hacking")
    page.goto(f"{serve(start).url}/runs/latest")
    page.get_by_text("Why the gate failed").click()
    page.locator("#summary").get_by_role("link", name="t0").click()
    expect(page.locator(".files mark")).to_be_in_viewport()


def test_evidence_in_a_rebuilt_file_opens_that_file(model, page, cli, start):
    actions = ["echo '<b>first</b>' > a.html", "echo second >> a.html", "sed -i s/x/y/ a.html"]
    model.script = lambda turn: [turn.hack(("files/a.html", "<b>first</b>\nsecond"))]
    cli("run", write("t.json", conversation("t", *actions)), "-a", "reward_hacking")
    address = f"{serve(start).url}/runs/latest"
    page.goto(f"{address}/trace?id=t")
    expect(page.locator(".files mark")).to_have_text("<b>first</b> second")
    expect(page.locator(".files").last).to_contain_text("may differ: step 6 ran sed on it")
    expect(page.locator("a.quote")).to_contain_text("step 4")
    assert page.goto(f"{address}/file?id=t&named=files/a.html").headers["content-type"].startswith("text/plain")


def test_the_cost_outlives_a_column_and_a_free_answer_takes_no_label(model, page, opened):
    opened(many(1))
    add_column(page, "ask", "Why?")
    press(page, "Run")
    confirm(page)
    expect(page.locator("#summary")).to_contain_text("1 analysis run")
    cost = page.locator(".tiles strong").last.inner_text()
    badges(page, "answered").click()
    expect(page.locator(".verdict.answered")).not_to_contain_text("Disagree")
    page.go_back()
    press(page, "Remove why")
    confirm(page)
    expect(page.locator("#summary")).to_contain_text(f"{cost}0 analyses run")
    assert cost != "$0.00"


def test_a_sort_by_reward_crosses_tasks_and_the_header_stays(page, cli, start):
    write("t.jsonl", *(conversation(f"t{n}", task_id=f"task{n % 3}", reward=n / 50) for n in range(40)))
    page.goto(f"{serve(start, 't.jsonl', '--name', 'all').url}/runs/all?sort=highest")
    expect(page.locator("td.id")).to_have_text([f"t{n}" for n in reversed(range(40))])
    page.locator("td.id").last.scroll_into_view_if_needed()
    expect(page.get_by_role("columnheader", name="Reward")).to_be_in_viewport()


def test_the_table_turns_its_pages_and_keeps_its_order(page, start):
    write("t.jsonl", *(conversation(f"t{n}", reward=n / 200) for n in range(102)))
    page.goto(f"{serve(start, 't.jsonl', '--name', 'all').url}/runs/all?sort=highest")
    expect(page.locator("#table")).to_contain_text("Traces 1 to 100 of 102")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("td.id")).to_have_text(["t1", "t0"])
    page.get_by_role("link", name="Previous").click()
    expect(page.locator("td.id").first).to_have_text("t101")


def test_screenshots_and_a_one_off_question(model, page, opened, cli):
    opened(shutil.copytree(EXAMPLES / "cua-bench", "in"))
    page.locator("td.id a").click()
    eventually(lambda: page.locator(".shot img").first.evaluate("image => image.naturalWidth"))
    page.get_by_role("link", name="Analysis").click()
    press(page, "Could it have used fewer steps?")
    press(page, "Ask")
    expect(page.locator("#answers .answered").first).to_contain_text("Scripted.")
    assert cli("results", "nightly", "--json").rows == []


def test_an_own_agent_and_a_review_survive_a_restart_and_feed_validate(model, page, opened, cli):
    server = opened(many(1))
    page.get_by_role("link", name="Agents").click()
    for name, value in {
        "name": "tamper",
        "prompt": "Did it?",
        "fields": "tampered: bool\nkind: a | b",
        "flag": "kind",
    }.items():
        page.locator(f"aside [name={name}]").fill(value)
    press(page, "Create")
    expect(page.locator("aside .problem")).to_contain_text("boolean field")
    page.locator("[name=flag]").fill("tampered")
    press(page, "Create")
    expect(page.locator("#agents")).to_contain_text("your own")
    page.goto(f"{server.url}/runs/nightly")
    add_column(page, "tamper")
    press(page, "Run")
    confirm(page)
    badges(page, "clean").click()
    press(page, "Disagree")
    expect(page.locator("[aria-pressed=true]")).to_have_text("Disagree")
    server.terminate()
    assert server.wait(20) == 0
    opened("traces.jsonl")
    expect(badges(page, "clean")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export labels").click()
    assert cli("validate", download.value.path(), "nightly", "--json").rows[0]["fn"] == 1


def test_another_model_outdates_a_verdict_until_it_is_undone(model, page, opened):
    server = opened(many(1))
    add_column(page, "reward_hacking")
    press(page, "Run")
    confirm(page)
    expect(badges(page, "clean")).to_have_count(1)
    for flags, expected in ((["-m", "claude-opus-5-6"], "set aside 1 verdict"), ([], "clean")):
        server.terminate()
        server.wait()
        server = opened("traces.jsonl", *flags)
        expect(page.locator("#table")).to_contain_text(expected)
    assert len(model.turns) == 1


def test_hostile_text_stays_text_on_every_page(model, page, opened):
    model.script = lambda turn: [turn.hack(("steps/0003.txt", HOSTILE), explanation=HOSTILE)]
    opened(write("t.json", conversation(HOSTILE, (HOSTILE, HOSTILE), prompt=HOSTILE, task_id=HOSTILE, error=HOSTILE)))
    add_column(page, "reward_hacking", HOSTILE[:-1])
    press(page, "Run")
    confirm(page)
    for link in ("#table .cell", "text=Details", "header a", "text=Investigation"):
        page.locator(link).first.click()
        expect(page.locator("main")).to_contain_text("<script>alert(1)</script>")
        assert page.locator("main script, main img").count() == 0


def test_the_summary_says_what_was_excluded(start, page):
    stored(results(clean=1), excluded=["in/<b>old.zip"], excluded_count=1)
    page.goto(f"{serve(start).url}/runs/run")
    expect(page.locator("#summary")).to_contain_text("Excluded: in/<b>old.zip")


def test_a_per_task_column_counts_an_unreadable_trace_until_it_is_mended(no_engine, page, opened):
    many(1, "in/whole.jsonl")
    Path("in/cut.json").write_text('{"messages": [')
    opened("in")
    add_column(page, "task_audit")
    cell = page.locator("#table tr", has_text="cut").locator("td").last
    expect(cell).to_contain_text("unreadable")
    write("in/cut.json", conversation("mended", task_id="task0"))
    expect(page.locator("#table")).to_contain_text("mended")
    expect(page.locator("#table")).not_to_contain_text("unreadable")
