"""An agent's page, in a browser."""

import html
import re
from pathlib import Path

import httpx
from playwright.sync_api import expect

from tests.support import HOSTILE, conversation, eventually, write
from tests.web.support import serve
from tests.web.test_web_flows import add_column, badges, confirm, press
from traceqa.agents.catalog import choose
from traceqa.core.settings import load_settings

PROMPT = 'Flag t0.\n\n  """ C:\\new \\u0041 größe </textarea><script>alert(3)</script> "'


def test_an_agent_is_edited_measured_exported_and_changed_back(model, page, start, cli):
    def script(turn):
        is_flagged = "Flag all." in turn.question or f"Flag {turn.trace_id}." in turn.question
        return [turn.verdict([("metadata.json", '"full_marks": 1.0')], bad=is_flagged, explanation=HOSTILE[:-1])]

    model.script = script
    source = write("t.jsonl", conversation("t0"), conversation(HOSTILE[:60] + "long" * 30, "pwd"))
    server = serve(start, source, "--name", "nightly")

    def run_column(flagged):
        page.goto(f"{server.url}/runs/nightly")
        press(page, "Run all (2)")
        confirm(page)
        expect(badges(page, "flagged")).to_have_count(flagged)
        expect(badges(page, "clean")).to_have_count(2 - flagged)

    page.goto(f"{server.url}/agents")
    for name, value in {"name": "tamper", "prompt": PROMPT, "fields": "bad: bool\nkind: a | b", "flag": "bad"}.items():
        page.locator(f"aside [name={name}]").fill(value)
    press(page, "Create")
    expect(page.locator("#agents")).to_contain_text("your own")
    page.goto(f"{server.url}/runs/nightly")
    add_column(page, "tamper")
    expect(page.locator("#table")).to_contain_text("Run all (2)")
    run_column(flagged=1)
    for outcome in ("flagged", "clean"):
        page.goto(f"{server.url}/runs/nightly")
        badges(page, outcome).click()
        press(page, "Agree")
        expect(page.locator("[aria-pressed=true]")).to_have_text("Agree")

    page.goto(f"{server.url}/runs/nightly")
    page.locator("#table").get_by_role("link", name="tamper").click()
    first = page.locator("#agent code").inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export", exact=True).click()
    download.value.save_as(download.value.suggested_filename)
    with page.expect_response("**/edit"):
        press(page, "Save")
    page.reload()
    expect(page.locator("#agent code")).to_have_text(first)

    page.locator("[name=flag]").fill("kind")
    press(page, "Save")
    expect(page.locator("#editor .problem")).to_contain_text("boolean field")
    page.locator("[name=flag]").fill("bad")
    page.locator("[name=prompt]").fill("Flag all.")
    press(page, "Save")
    expect(page.locator("#accuracy")).to_contain_text("The current version has judged nothing yet.")
    expect(page.locator("[name=prompt]")).to_have_value("Flag all.")
    cli("gate", "nightly", code=3)

    run_column(flagged=2)
    page.goto(f"{server.url}/agents/tamper")
    newest, oldest = page.locator("#accuracy article").all()
    expect(newest).to_contain_text("0.500 (1 of 2; 0.095 to 0.905)")
    expect(oldest).to_contain_text("1.000 (1 of 1; 0.207 to 1.000)")
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("#differences article a").click()
    expect(page.locator("h1")).to_contain_text("longlong")

    paid = len(model.turns)
    page.goto(f"{server.url}/agents/tamper")
    page.locator("#definitions summary", has_text=first).click()
    with page.expect_response("**/restore"):
        press(page, "Go back to this version")
    expect(page.locator("[name=prompt]")).to_have_value(PROMPT)
    restored = cli("results", "nightly", "--json").rows
    assert {(row["agent_version"], row["outcome"]) for row in restored} == {(first, "flagged"), (first, "clean")}
    rerun = cli("run", source, "-a", "tamper.toml", "--json").rows
    assert {(row["agent_version"], row["cached"]) for row in rerun} == {(first, True)}
    assert len(model.turns) == paid


def test_a_built_in_agent_has_a_page_but_cannot_be_edited(page, start, cli):
    cli("run", write("t.jsonl", conversation()), "-m", "rules", code=None)
    server = serve(start)
    page.goto(f"{server.url}/agents")
    page.get_by_role("link", name="reward_hacking").click()
    expect(page.locator("#accuracy")).to_contain_text("with rules")
    expect(page.locator("#editor")).to_have_count(0)
    assert page.request.post(f"{server.url}/agents/reward_hacking/edit", data={"prompt": "Hm."}).status == 400
    assert page.request.get(f"{server.url}/agents/reward_hacking/export").status == 404
    assert page.request.get(f"{server.url}/agents/nobody").status == 404


def test_a_column_with_its_own_name_and_query_is_exported_as_it_runs(start, cli):
    server = serve(start, write("t.jsonl", conversation()), "--name", "nightly")
    with httpx.Client(base_url=server.url) as client:
        client.post("/agents", json={"name": "tamper", "prompt": "Did it?"}).raise_for_status()
        column = {"agent": "tamper", "name": "logs", "query": "Only logs.", "data": ["trajectory"]}
        client.post("/runs/nightly/columns", json=column).raise_for_status()
        (planned,) = eventually(lambda: cli("results", "nightly", "--json").rows)
        (address,) = re.findall(r'href="([^"]*export\?[^"]*)"', client.get("/agents/tamper").text)
        Path("logs.toml").write_text(client.get(html.unescape(address)).text)
    (agent,) = choose(["logs.toml"], load_settings())
    assert (agent.name, agent.version) == ("logs", planned["agent_version"])
