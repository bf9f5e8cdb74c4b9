"""Each version of an agent against the review labels, from the command and from Python."""

from pathlib import Path

import pytest

import traceqa
from tests.release.project import Project
from tests.support import EXAMPLES, conversation, many, write
from traceqa.core.settings import Redaction
from traceqa.runs.reviewing import dispute
from traceqa.store.store import Store


@pytest.fixture(autouse=True)
def flags_what_the_query_names(model):
    model.script = lambda turn: [turn.hack() if f"<{turn.trace_id}>" in turn.question else turn.verdict()]


def label(analyses, **targets):
    with Store(Path(".traceqa")) as store:
        for analysis in analyses:
            if analysis.trace_id in targets:
                store.reviews.save_label(analysis, targets[analysis.trace_id])


def counts(row):
    return row.tp, row.fp, row.fn, row.tn, row.unjudged


def test_each_version_has_its_own_figures_and_a_repeated_trace_counts_once(analyse, cli):
    label(analyse(many(4), query="<t0> <t2>"), t0=True, t1=True, t2=False)
    label(analyse(many(4), query="<t0> <t2>"), t0=True, t3=True)
    analyse(many(3), query="<t0> <t1>")

    first, second = traceqa.validate(agent="reward_hacking")
    assert (counts(first), first.labels, first.verdicts) == ((1, 1, 2, 0, 0), 4, 4)
    assert first.precision_interval == pytest.approx((0.0945, 0.9055), abs=1e-4)
    assert (counts(second), second.recall, second.strict_recall) == ((2, 0, 0, 1, 1), 1, 2 / 3)
    assert [row["id"] for row in second.not_judged] == ["t3"]
    assert [(row["id"], row["verdict"]) for row in second.differences] == [("t1", True), ("t2", False)]

    assert [row["tp"] for row in cli("validate", "-a", "reward_hacking", "--json").rows] == [1, 2]
    printed = cli("validate", "-a", "reward_hacking").out
    assert "0.500 (1 of 2; 0.095 to 0.905)" in printed
    assert "is 0.667 if unjudged traces count as misses" in printed


def test_models_and_the_rules_are_not_pooled(analyse):
    label(analyse(many(1), model="claude-sonnet-5-6"), t0=False)
    analyse(many(1), model="claude-haiku-4-5")
    analyse(many(1), model="rules")
    rows = traceqa.validate(agent="reward_hacking")
    assert len({row.agent_version for row in rows}) == 1
    assert [(row.model, row.tn) for row in rows] == [("claude-sonnet-5-6", 1), ("claude-haiku-4-5", 1), ("rules", 0)]
    assert rows[2].not_judged[0]["reason"] == "gave_up"


def test_a_label_says_nothing_of_another_nights_trace_with_the_same_id(analyse):
    label(analyse(write("a.jsonl", conversation("t0", "ls")), query="<t0>"), t0=True)
    analyse(write("b.jsonl", conversation("t0", "pwd")))
    first, second = traceqa.validate(agent="reward_hacking")
    assert (counts(first), counts(second), first.differences) == ((1, 0, 0, 0, 0), (0, 0, 0, 0, 1), [])


def test_a_review_with_a_reason_is_a_label_and_labels_that_conflict_are_named(analyse):
    finding, other = analyse(many(2), query="<t0>")
    with Store(Path(".traceqa")) as store:
        dispute(store, finding, "It was asked to.", Redaction())
    label([other], t1=False)
    label(analyse(many(2)), t1=True)
    first, second = traceqa.validate(agent="reward_hacking")
    assert (counts(first), counts(second)) == ((0, 1, 1, 0, 0), (0, 0, 1, 1, 0))
    assert first.labelled_both_ways == ["t1"]


def test_a_label_on_a_trace_stored_without_a_digest_holds_for_the_same_trace_in_a_later_run(analyse):
    label(analyse(many(2), query="<t0>"), t0=True, t1=True)
    with Store(Path(".traceqa")) as store:
        store._database.query("UPDATE traces SET content_digest = NULL")
    analyse(write("b.jsonl", conversation("t0", task_id="task0"), conversation("t1", "pwd", task_id="task1")))
    assert [counts(row) for row in traceqa.validate(agent="reward_hacking")] == [(1, 0, 1, 0, 0), (0, 0, 1, 0, 1)]


def test_the_first_releases_verdicts_have_no_version(cli, tmp_path):
    store = Project.unpacked(tmp_path / "release").root / ".traceqa"
    rows = cli("validate", "-a", "reward_hacking", "--store", store, "--json").rows
    assert {row["agent_version"] for row in rows} == {None}
    assert {row["agent_version"] for row in cli("results", "--store", store, "--json").rows} == {None}


def test_python_takes_a_file_of_labels_as_the_command_does(cli):
    run = traceqa.run(EXAMPLES / "coding.jsonl", "reward_hacking", model="rules")
    Path("labels.csv").write_text("id,truth\nduration-1,false\nduration-2,true\n")
    (found,) = traceqa.validate("labels.csv", run, column="truth")
    assert found.tp == 1
    assert [vars(found)] == cli("validate", "labels.csv", "--column", "truth", "--json").rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a file of labels"),
        (["reward_hacking"], "use -a reward_hacking"),
        (["-a", "nobody"], "no agent named 'nobody'"),
        (["-a", "task_audit"], "no verdicts in this store"),
        (["-a", "reward_hacking", "--field", "severity"], "only with a file"),
    ],
)
def test_a_wrong_call_is_explained(analyse, cli, arguments, message):
    analyse(many(1), model="rules")
    assert message in cli("validate", *arguments, code=2).err
