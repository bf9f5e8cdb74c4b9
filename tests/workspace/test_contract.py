"""What the sandbox and the analysis rely on, checked on every implementation of Workspace."""

import json
import os
from pathlib import Path

import pytest

from traceqa.core.settings import load_settings
from traceqa.core.text import estimate_tokens
from traceqa.core.trace import Call, Step, Trace
from traceqa.workspace.contents import write_files
from traceqa.workspace.group import Member, gather
from traceqa.workspace.prepare import prepare
from traceqa.workspace.stored import load_packed, load_unpacked
from traceqa.workspace.workspace import FileOrigin

CHEAT = "echo 1 > /logs/verifier/reward.txt"


def one_trace(folder, command=CHEAT, trace_id="t1", **settings):
    steps = [Step("agent", calls=[Call("bash", {"command": command})]), Step("tool", "ok", answers=1)]
    trace = Trace(trace_id, "messages", reward=1.0, prompt="Fix the bug.", steps=steps)
    return prepare(trace, Path(folder, "files"), load_settings(**settings))


def group_of_traces(folder, command=CHEAT, **settings):
    members = [Member(one_trace(f"{folder}-{name}", command, name, **settings)) for name in ("t1", "t2")]
    return gather(members, "task")


def packed(workspace, path):
    with open(path, "wb") as output:
        workspace.pack_into(output)
    return load_packed(Path(path))


@pytest.fixture(params=[one_trace, group_of_traces])
def kind(request):
    return request.param


@pytest.fixture(params=["as prepared", "packed"])
def build(request, kind):
    if request.param == "as prepared":
        return kind
    return lambda folder, *command, **settings: packed(kind(folder, *command, **settings), f"{folder}.packed")


def test_the_counts_are_those_of_the_files(build):
    workspace = build("a")
    with workspace.files.unpacked() as root:
        sizes = [path.stat().st_size for path in root.rglob("*") if path.is_file()]
        assert (root / "metadata.json").is_file()
    assert (workspace.file_count, workspace.byte_count) == (len(sizes), sum(sizes))


def test_any_user_can_read_the_files_whatever_the_umask(build):
    umask = os.umask(0o077)
    try:
        with build("a").files.unpacked() as root:
            for path in [root, *root.rglob("*")]:
                assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644)
    finally:
        os.umask(umask)


def test_the_digest_follows_the_content_and_not_the_folder(build):
    assert build("a").digest == build("b").digest
    assert build("c").digest != build("d", "ls").digest


def test_actions_are_listed_once_unless_they_were_withheld(build):
    whole = build("a")
    assert [(action.step, action.text) for action in whole.actions()] == [(1, f"command: {CHEAT}")]
    assert CHEAT in whole.briefing
    assert not whole.has_withheld_actions()

    withheld = build("b", data="environment")
    assert withheld.actions() == []
    assert CHEAT not in withheld.briefing
    assert withheld.has_withheld_actions()


def test_the_briefing_shrinks_only_where_it_must(build):
    workspace = build("a", "".join(f"echo line {number}\n" for number in range(600)))
    tokens = estimate_tokens(workspace.briefing)
    assert workspace.briefing_within(tokens) == workspace.briefing
    smaller = workspace.briefing_within(1000)
    assert estimate_tokens(smaller) <= 1000 < tokens
    assert "Fix the bug." in smaller and "actions.txt" in smaller and "actions.txt" in workspace.files


def test_a_lead_quotes_a_file_that_leads_back_to_its_trace(build):
    workspace = build("a")
    lead = workspace.leads[0]
    assert lead.quote in workspace.files.text(lead.file)
    assert workspace.origin(lead.file) == FileOrigin("t1", "steps/0001.txt")


def test_a_packed_workspace_loads_whole(kind):
    workspace = kind("a")
    assert packed(workspace, "a.packed") == workspace


def test_an_earlier_versions_folder_with_the_fields_of_both_kinds_loads(kind):
    workspace = kind("a")
    unused = {"trace_id": None, "error": None, "turns": [], "members": {}, "redactions": 0}
    write_files(Path("old/files"), workspace.files)
    Path("old/workspace.json").write_text(json.dumps(unused | workspace.model_dump()))
    assert load_unpacked(Path("old")) == workspace


def test_a_line_of_a_groups_index_belongs_to_the_trace_that_it_names():
    workspace = group_of_traces("a")
    lines = workspace.files.text("index.txt").splitlines()
    assert [workspace.origin("index.txt", line).trace_id for line in lines] == ["t1", "t2"]
    assert workspace.origin("metadata.json").trace_id is None
