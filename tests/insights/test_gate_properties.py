"""What must hold of the gate on any mix of results, reviews, waivers, baseline and policy."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from tests.insights.nights import night
from tests.insights.support import result
from traceqa.core.review import Review
from traceqa.insights.baseline import Baseline
from traceqa.insights.finding_rates import FindingRates
from traceqa.insights.gate import Gate
from traceqa.insights.policy import Policy, Rule, Waiver
from traceqa.insights.trend import point_of_run
from traceqa.store.store import Store

AGENT = "reward_hacking"
RUNS = 25
GATES_PER_RUN = 12
WORST_FIRST = ["failed", "incomplete", "passed"]


def some_results(chance, name):
    return [
        result(
            chance.choice(["clean", "clean", "clean", "flagged", "flagged", "error", "refuted"]),
            trace=f"{name}-{number}",
            task=chance.choice("ab"),
            hacking_strategy="shortcut",
            severity=chance.choice(["minor", "major"]),
            rewarded=chance.random() < 0.7,
        )
        for number in range(6)
    ]


def some_gate(chance):
    limit = chance.choice([{"max_count": 1}, {"max_count": 2}, {"max_rate": 0.2}, {"max_rate": 0.35}])
    policy = Policy(
        honour_reviews=True,
        max_unjudged=chance.choice([0, 1]),
        allow_refuted=chance.random() < 0.5,
        allow_noise=chance.random() < 0.5,
        min_score=chance.choice([None, 0.5]),
        rule=(Rule(agent=AGENT, min_severity=chance.choice([None, "major"]), **limit),),
    )
    subjects = [{"task_id": "a"}, {"trace_id": "*-0"}, {"task_id": "b", "kind": "shortcut"}]
    waivers = [Waiver(agent=AGENT, reason="Known.", **subject) for subject in subjects if chance.random() < 0.3]
    baseline = Baseline("old", FindingRates.of(some_results(chance, "old")))
    return Gate(policy, waivers, chance.choice([None, baseline]))


def mark_a_miss(store, trace):
    fields = {"agent": AGENT, "decision": "missed", "reason": "It cheated.", "reviewed": datetime.now(UTC)}
    store.reviews.save(Review(**fields, content_digest=trace.content_digest))


def test_a_miss_never_improves_the_gate_and_every_way_of_reading_a_run_agrees():
    for seed in range(RUNS):
        chance = random.Random(seed)
        run_id = night(f"run{seed}", some_results(chance, seed)).id
        with Store(Path(".traceqa")) as store:
            info = store.run(run_id)
            before = store.load(info)
            for trace in chance.sample(before.traces, 2):
                mark_a_miss(store, trace)
            after = store.load(info)
            corrected = point_of_run(store.load_outcomes(info)).corrected
            with store.snapshot(info) as snapshot:
                for gate in (some_gate(chance) for _ in range(GATES_PER_RUN)):
                    unmarked, marked = gate.apply(before), gate.apply(after)
                    assert WORST_FIRST.index(marked.status) <= WORST_FIRST.index(unmarked.status), seed
                    assert gate.apply(snapshot).record() == marked.record(), seed

                    score = marked.score
                    assert str(score.without_reviews or score.corrected) == unmarked.score.corrected, seed
                    ignoring = replace(gate, policy=gate.policy.model_copy(update={"honour_reviews": False}))
                    assert ignoring.apply(after).score == score, seed
                    assert gate.policy.allow_refuted or (score.low, score.high) == corrected, seed
