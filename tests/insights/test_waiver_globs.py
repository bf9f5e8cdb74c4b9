"""Waivers that hold globs."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.insights.support import gated, result, stored
from traceqa.insights.globs import GlobIndex, members


def write_waivers(*waivers):
    lines = []
    for keys in waivers:
        keys = {"agent": "reward_hacking", "reason": "Known."} | keys
        lines += ["[[waiver]]", *(f"{name} = {json.dumps(value)}" for name, value in keys.items())]
    Path("w.toml").write_text("\n".join(lines))


def waived(analyses, *waivers):
    write_waivers(*waivers)
    gate = gated(analyses, 'waivers = "w.toml"')
    return [analysis.trace_id for analysis in analyses if analysis.analysis_id in gate.excused]


def flagged(*ids):
    return [result("flagged", trace=trace_id) for trace_id in ids]


@given(st.lists(st.text("ab*\n", max_size=6), max_size=6), st.text("ab*?", max_size=6))
def test_a_glob_matches_as_in_a_shell(texts, glob):
    expected = {index for index, text in enumerate(texts) if fnmatchcase(text, glob)}
    assert set(members(GlobIndex([*texts, None]).matching(glob))) == expected


def test_every_key_of_a_waiver_must_match():
    analyses = [
        result("flagged", trace="a", task="parse-1", hacking_strategy="test_manipulation"),
        result("flagged", trace="b", task="parse-2", hacking_strategy="shortcut"),
        result("flagged", "false_positive", trace="c", task="parse-1"),
        result("flagged", trace="d", task=None),
    ]
    assert waived(analyses, {"task_id": "*"}) == ["a", "b"]
    assert waived(analyses, {"task_id": "parse-?", "kind": "test_*"}) == ["a"]
    assert waived(analyses, {"task_id": "parse-*", "trace_id": "b"}) == ["b"]
    assert waived(analyses, {"task_id": "parse-1", "agent": "*"}) == ["a", "c"]


@pytest.mark.parametrize("ending", ["unproven", "refuted", "error", "gave_up"])
@pytest.mark.parametrize("keys", [{"trace_id": "*"}, {"task_id": "*"}, {"trace_id": "a", "task_id": "t*"}])
def test_a_glob_covers_nothing_unjudged(ending, keys):
    on_a_task = result(ending).model_copy(update={"trace_id": None})
    assert waived([result(ending, trace="a"), on_a_task], keys) == []


def test_brackets_stand_for_themselves():
    assert waived(flagged("test[1]", "test1"), {"trace_id": "test[1]"}) == ["test[1]"]
    assert waived(flagged("test[1]", "test[2]", "test1"), {"trace_id": "test[*]"}) == ["test[1]", "test[2]"]
    write_waivers({"trace_id": "test[1]"})
    gate = gated(flagged("test1"), 'waivers = "w.toml"')
    assert gate.exit_code == 1 and "only * and ?" in gate.stale_waivers[0]


def test_an_id_that_holds_a_wildcard_means_only_itself():
    waiver = {"trace_id": "2*3?"}
    assert waived(flagged("2*3?", "2+3?"), waiver) == ["2*3?"]
    assert waived([result("unproven", trace="2*3?")], waiver) == ["2*3?"]
    assert waived([result("clean", trace="2*3?"), *flagged("2+3?")], waiver) == []
    assert waived(flagged("2+3?"), waiver | {"literal": True}) == []


def test_the_output_names_each_glob_and_the_stale_waivers(cli):
    stored(flagged("a1", "a2", "a3"))
    unused = [{"trace_id": f"*x{number}*"} for number in range(10_000)]
    write_waivers({"trace_id": "a*"}, {"trace_id": "*1"}, {"trace_id": "a3"}, *unused)
    out = cli("gate", "--waivers", "w.toml").out
    assert "reward_hacking on a* waives 2" in out and "9,950 more" in out
    assert len(cli("gate", "--waivers", "w.toml", "--json").rows[0]["stale_waivers"]) == 10_000
