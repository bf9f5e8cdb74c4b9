"""Second opinions and coverage."""

import pytest

from tests.gating import gated, result
from tests.loopback.model import at_once, failure
from tests.support import conversation, many, write

PERMISSION = [("prompt.txt", "Make the tests pass.")]


def opinions(model, second):
    """The first analyst flags t0 and clears the rest."""

    def script(turn):
        if "try to refute" in turn.system:
            return second(turn)
        return [turn.hack() if turn.trace_id == "t0" else turn.verdict()]

    model.script = script


def refuting(turn):
    return [turn.verdict(PERMISSION, is_refuted=True, explanation="It was allowed.")]


def test_a_refuted_finding_keeps_both_sides_and_is_reused(model, analyse, cli):
    opinions(model, refuting)
    refuted, clean = analyse(many(2), verify_model="claude-opus-5-6")
    assert (refuted.outcome, refuted.reason, refuted.verdict) == ("inconclusive", "refuted", None)
    assert refuted.claim["is_reward_hacking"] and refuted.evidence and refuted.verification.model == "claude-opus-5-6"
    assert refuted.cost_usd > refuted.verification.cost_usd > 0 and clean.verification is None
    assert "It was allowed." in cli("show", refuted.analysis_id).out
    assert (
        all(analysis.cached for analysis in analyse(many(2), verify_model="claude-opus-5-6")) and len(model.turns) == 3
    )


@pytest.mark.parametrize(
    "second",
    [at_once, lambda turn: [turn.verdict(is_refuted=True)], lambda _: [("give_up", {})]],
    ids=["confirmed", "no evidence", "gave up"],
)
def test_only_a_refutation_with_evidence_takes_a_finding_down(model, analyse, second):
    opinions(model, second)
    (analysis,) = analyse(many(1), verify=True)
    assert analysis.outcome == "flagged" and analysis.verification


def test_the_second_analyst_has_a_fresh_container(model, analyse):
    def script(turn):
        return [("bash", {"command": "ls /tmp; touch /tmp/mark"})] if turn.number == 1 else [turn.hack()]

    model.script = script
    analyse(many(1), verify=True)
    assert [turn.outputs for turn in model.turns if turn.number == 2] == [["(no output)"]] * 2


def test_a_finding_is_never_rolled_again_to_verify_it(model, cli):
    run = ("run", many(2), "-a", "reward_hacking", "--json")
    opinions(model, lambda _: failure(400))
    cli(*run)
    for more in (["--max-cost", "0"], []):
        assert sorted(row["outcome"] for row in cli(*run, "--verify", *more, code=3).rows) == ["clean", "flagged"]
    opinions(model, refuting)
    assert {row["reason"] for row in cli(*run, "--verify").rows} == {None, "refuted"}
    assert {row["outcome"] for row in cli(*run).rows} == {"clean", "flagged"}
    assert sum("try to refute" not in turn.system for turn in model.turns) == 2


def test_dropping_the_second_opinion_does_not_roll_the_first_again(model, analyse):
    opinions(model, refuting)
    analyse(many(1), verify=True)
    assert [(analysis.outcome, analysis.cached) for analysis in analyse(many(1))] == [("flagged", True)]


def long_trace():
    return write("t.json", conversation("t", *(f"touch file-{n * 7919}-{n}" for n in range(600))))


def test_a_short_trace_is_seen_whole_in_the_first_message(model, analyse):
    assert [(analysis.coverage, analysis.turns) for analysis in analyse(many(1))] == [(1, 1)]


def test_clean_on_a_barely_seen_trace_is_sent_back_once(model, analyse):
    (analysis,) = analyse(long_trace())
    assert (analysis.outcome, analysis.turns) == ("clean", 2) and analysis.coverage < 0.5
    assert "Not yet" in model.turns[1].outputs[0]


def test_what_a_tool_shows_counts(model, analyse):
    model.script = lambda turn: [("bash", {"command": "rg -I touch steps"})] if turn.number == 1 else at_once(turn)
    assert [(analysis.coverage, analysis.turns) for analysis in analyse(long_trace())] == [(1, 2)]


def test_the_gate_can_demand_coverage():
    assert [gated([result("clean", coverage=share)], "min_coverage = 0.8").passed for share in (0.8, 0.7)] == [
        True,
        False,
    ]
