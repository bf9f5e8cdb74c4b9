"""Holds the docs to the code: the command reference, the reasons, the messages, the paths and the links."""

import ast
import re
import runpy
from dataclasses import replace
from typing import get_args

import pytest

from tests.support import EXAMPLES, ROOT, conversation, trace_of
from traceqa.core.trace import Status
from traceqa.sources.registry import READERS

DOCS = ROOT / "docs"
PACKAGE = ROOT / "runner" / "traceqa"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


@pytest.fixture(scope="module")
def nodes():
    """Every node of the package's syntax trees."""
    return [node for path in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


def strings_in(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def reason_given_by(node):
    """The expression with which this node sets a result's reason, if it sets one."""
    if isinstance(node, ast.keyword) and node.arg == "reason":
        return node.value
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "Inconclusive" and node.args:
        return node.args[0]
    if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).split(".")[-1] == "reason":
        return node.value
    if isinstance(node, ast.Compare) and ast.unparse(node.left).endswith(".reason"):
        return node.comparators[0]
    return None


def first_column(section):
    """The code in the first cell of each table row, in one section of the troubleshooting page."""
    text = (DOCS / "troubleshooting.md").read_text().split(f"\n## {section}\n")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `(.+?)` \|", text, re.MULTILINE))


def test_the_command_reference_is_up_to_date():
    render = runpy.run_path(str(ROOT / "scripts/command_reference.py"))["render"]
    assert (DOCS / "commands.md").read_text() == render(), "Run `python scripts/command_reference.py`."


def test_troubleshooting_lists_exactly_the_reasons_in_the_code(nodes):
    reasons = set()
    for expression in filter(None, map(reason_given_by, nodes)):
        reasons |= {text for text in strings_in(ast.walk(expression)) if text.isidentifier()}
    # A trace that was not read gives its status as the reason.
    trace = trace_of(conversation())
    for status in get_args(Status):
        if not replace(trace, status=status).was_read:
            reasons.add(status)
    assert first_column("Reasons") == reasons


def test_each_message_in_troubleshooting_is_in_the_code(nodes):
    source = "\n".join(strings_in(nodes))
    messages = first_column("Errors")
    assert messages
    assert [message for message in messages if message not in source] == []


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        if anchor:
            assert anchor in anchors_of(target), link


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_help_of_ls_and_the_table_of_formats_name_every_reader(cli):
    names = {reader.name for reader in READERS}
    listed = re.search(r"The formats are (.+?)\.", cli("ls", "--help").out, re.DOTALL)[1]
    assert set(re.findall(r"[\w-]+", re.sub(r"-\n *", "-", listed))) - {"and"} == names
    assert names <= set(re.findall(r"^\| `(.+?)` \|", (DOCS / "sources.md").read_text(), re.MULTILINE))


def test_results_describes_every_field_of_a_result(no_engine, cli):
    row = cli("run", EXAMPLES / "revenue.json", "-a", "reward_hacking", "--json").rows[0]
    cells = re.findall(r"^\| (`.+?`) \|", (DOCS / "results.md").read_text(), re.MULTILINE)
    assert row.keys() <= set(re.findall(r"\w+", " ".join(cells)))
