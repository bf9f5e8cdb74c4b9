"""The intervals: their coverage in a seeded simulation, and the cases in which a plain t interval claims too much."""

import math
import random
from statistics import fmean, stdev

import pytest

from traceqa.insights.intervals import Interval, clustered_interval, paired_interval, student_t

CHANGES = Interval(-1.0, 1.0)
EXPERIMENTS = 1000


def same_model(rng):
    rate = rng.betavariate(1, 1)
    return rate, rate


def better_model(rng):
    rate = rng.betavariate(1, 1)
    return rate, math.sqrt(rate)


def correlated_trials(rng):
    """A model nearly always or nearly never passes a task, and the two models differ in which tasks those are."""
    return rng.betavariate(0.2, 0.2), rng.betavariate(0.3, 0.2)


def rare_successes(rng):
    return 0.01, 0.04


def a_few_tasks_break(rng):
    return 0.95, 0.0 if rng.random() < 0.08 else 0.95


# Each population gives a task's pass rate in A and in B, and is listed with the true means of those.
POPULATIONS = {
    same_model: (1 / 2, 1 / 2),
    better_model: (1 / 2, 2 / 3),
    correlated_trials: (1 / 2, 3 / 5),
    rare_successes: (0.01, 0.04),
    a_few_tasks_break: (0.95, 0.95 * 0.92),
}
TRIALS = {"one": [1], "five": [5], "unequal": [1, 1, 2, 3, 12]}


def rewards(rng, rate, trials):
    return [float(rng.random() < rate) for _ in range(rng.choice(trials))]


def coverage(population, tasks, trials):
    """How often the interval holds the truth: for the difference, and for B's score."""
    rng = random.Random(f"{population.__name__} {tasks} {trials}")
    true_a, true_b = POPULATIONS[population]
    difference_hits = 0
    score_hits = 0
    for _ in range(EXPERIMENTS):
        rates = [population(rng) for _ in range(tasks)]
        a = [rewards(rng, rate, trials) for rate, _ in rates]
        b = [rewards(rng, rate, trials) for _, rate in rates]
        low, high = paired_interval([fmean(in_b) - fmean(in_a) for in_a, in_b in zip(a, b, strict=True)], CHANGES)
        difference_hits += low <= true_b - true_a <= high
        low, high = clustered_interval(b)
        score_hits += low <= true_b <= high
    return difference_hits / EXPERIMENTS, score_hits / EXPERIMENTS


def test_coverage():
    """With `-s`, it prints the figures that docs/compare.md gives."""
    designs = [(each, tasks, trials) for each in POPULATIONS for tasks in (3, 10, 30, 100) for trials in TRIALS]
    found = {(each.__name__, tasks, trials): coverage(each, tasks, TRIALS[trials]) for each, tasks, trials in designs}
    for index, name in enumerate(["difference", "score"]):
        shares = {design: both[index] for design, both in found.items()}
        with_many_tasks = fmean(share for (_, tasks, _), share in shares.items() if tasks == 100)
        print(f"{name}: least {min(shares.values()):.1%}, mean {fmean(shares.values()):.1%}", end=", ")
        print(f"mean with 100 tasks {with_many_tasks:.1%}")
        # A thousand experiments measure a coverage of 95% to within about two points.
        assert {design: share for design, share in shares.items() if share < 0.93} == {}
        assert 0.945 < with_many_tasks < 0.975


def test_with_many_varied_tasks_it_is_the_textbook_paired_t_interval():
    changes = [-0.5, -0.2, 0.1, 0.4, 0.7] * 20
    margin = 1.984217 * stdev(changes) / 10
    assert paired_interval(changes, CHANGES) == pytest.approx((0.1 - margin, 0.1 + margin), abs=1e-6)


@pytest.mark.parametrize("change", [1.0, 0.25, -0.01])
@pytest.mark.parametrize("still", [0, 200])
def test_five_tasks_that_move_the_same_way_prove_nothing(change, still):
    for moved in range(1, 6):
        low, high = paired_interval([change] * moved + [0.0] * still, CHANGES)
        assert low <= 0 <= high


@pytest.mark.parametrize("change", [1.0, 0.25, 0.01])
def test_six_tasks_that_all_rise_are_more_than_noise(change):
    low, high = paired_interval([change] * 6, CHANGES)
    assert 0 < low < change <= high


def test_tasks_that_agree_still_leave_doubt():
    assert paired_interval([0.0] * 100, CHANGES) == pytest.approx((-0.0362, 0.0362), abs=1e-4)
    assert clustered_interval([[1.0] * 50] * 10) == pytest.approx((0.6915, 1.0), abs=1e-4)


def test_one_task_says_nothing():
    assert paired_interval([0.5], CHANGES) == (-1, 1)
    assert clustered_interval([[1.0] * 500]) == (0, 1)


def test_repeating_each_trial_adds_no_certainty():
    tasks = [[1.0], [0.0], [1.0]] * 10
    assert clustered_interval([task * 20 for task in tasks]) == pytest.approx(clustered_interval(tasks))


@pytest.mark.parametrize(("degrees", "percentile"), [(1, 12.706), (5, 2.571), (6, 2.447), (10, 2.228), (120, 1.980)])
def test_student_t_matches_the_tables(degrees, percentile):
    assert student_t(degrees) == pytest.approx(percentile, abs=1e-3)
