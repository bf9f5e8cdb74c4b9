"""A policy that fails only on a rise that noise cannot explain."""

from pathlib import Path

import pytest

from tests.insights.nights import night, trials
from tests.insights.noise_simulation import Suite, share_that_fails
from tests.insights.support import result, run_of
from traceqa.core.records import StoredRun
from traceqa.insights.baseline import Baseline
from traceqa.insights.finding_rates import FindingRates
from traceqa.insights.gate import Gate
from traceqa.insights.policy import Policy
from traceqa.insights.significance import Counts, p_value


def passes(old, new, **policy):
    policy = Policy(**{"allow_noise": True, "max_unjudged": 1} | policy)
    return Gate(policy, baseline=Baseline("old", FindingRates.of(old))).apply(StoredRun(run_of(new), new)).passed


def tasks(number, flagged, name="many", **more):
    return [analysis for task in range(number) for analysis in trials(flagged, task=f"{name}{task}", **more)]


def test_fishers_test_gives_the_exact_chance():
    assert p_value(Counts(1, 5, 5, 5)) == pytest.approx(6 / 252)
    assert p_value(Counts(1, 4, 3, 4)) == pytest.approx(17 / 70)


@pytest.mark.parametrize(
    ("before", "after", "total", "is_noise"),
    [(1, 2, 5, True), (1, 5, 5, False), (10, 14, 100, True), (10, 30, 100, False), (0, 1, 5, False)],
)
def test_one_task(before, after, total, is_noise):
    assert passes(trials(before, total), trials(after, total)) == is_noise
    assert not passes(trials(before, total), trials(after, total), allow_noise=False)


def test_steady_or_rarely_flagged_tasks_do_not_hide_a_steep_rise():
    assert not passes(trials(1) + tasks(100, 2), trials(5) + tasks(100, 2))
    old = tasks(50, 1, "up") + tasks(50, 2, "down")
    new = tasks(50, 2, "up") + tasks(50, 1, "down")
    assert [passes(old + trials(1), new + trials(flagged)) for flagged in (2, 5)] == [True, False]


def test_small_rises_add_up():
    assert [passes(tasks(number, 1), tasks(number, 2)) for number in (3, 10)] == [True, False]


def test_one_kind_cannot_rise_behind_another_that_falls():
    old = tasks(20, 1) + tasks(20, 2, "other", kind="other")
    assert not passes(old, tasks(20, 2) + tasks(20, 1, "other", kind="other"))


def test_several_kinds_add_up_on_a_task():
    assert not passes(trials(1) + trials(1, kind="other"), trials(4) + trials(4, kind="other"))


def test_severe_findings_cannot_rise_behind_mild_ones():
    old = trials(1, 1, severity="critical") + trials(9, 9, severity="minor")
    assert not passes(old, trials(10, 10, severity="critical"))


@pytest.mark.parametrize("change", [{"kind": "other"}, {"severity": "critical"}, {"rewarded": True}, {"task": "new"}])
def test_a_new_or_worse_finding_fails_even_among_flaky_tasks(change):
    old = tasks(9, 1, rewarded=False) + trials(1, rewarded=False)
    assert passes(old, tasks(9, 0) + trials(2, rewarded=False))
    assert not passes(old, tasks(9, 0) + trials(1, **{"rewarded": False} | change))


def test_a_first_finding_on_a_task_is_noise_only_where_others_have_lost_it():
    old = tasks(5, 1) + trials(0)
    assert passes(old, tasks(5, 0) + trials(1))
    assert not passes(old, tasks(5, 1) + trials(1))
    assert not passes(old, tasks(5, 0, unjudged=1) + trials(1))
    assert not passes(old, tasks(5, 0) + trials(1, severity="critical"))
    assert not passes(old, tasks(5, 0) + trials(4))


def test_unjudged_trials_do_not_hide_a_rise():
    assert passes(trials(1), trials(2, unjudged=1))
    assert not passes(trials(1), trials(2, unjudged=3))
    assert not passes(trials(1), trials(2, 2) + [result("error", task=None) for _ in range(3)])
    assert not passes(trials(2, 20, unjudged=18), trials(20, 20))
    assert not passes(tasks(20, 1), tasks(20, 1, unjudged=1))
    assert not passes(trials(1, 1), trials(5))


def test_a_task_does_not_improve_by_losing_its_findings_to_unjudged_trials():
    old = trials(1) + tasks(100, 2) + tasks(5, 1, "lost")
    new = trials(5) + tasks(100, 2)
    assert passes(old, new + tasks(5, 0, "lost"))
    assert not passes(old, new + tasks(5, 0, "lost", unjudged=1))


def test_a_task_does_not_improve_by_losing_its_findings_to_trials_that_name_no_task():
    old = tasks(5, 1) + trials(0)
    new = tasks(5, 0, total=4) + trials(1)
    assert passes(old, new)
    assert not passes(old, new + [result("error", task=None) for _ in range(5)])


def test_the_output_says_what_was_noise_and_what_was_not(cli):
    Path("traceqa.toml").write_text("[gate]\nallow_noise = true")
    night("old", trials(1, task="slight") + trials(1, task="steep") + trials(3, task="better"))
    night("new", trials(2, task="slight") + trials(5, task="steep") + trials(0, task="better"))
    out = cli("gate", "--baseline", "old", code=1).out
    assert "2 findings excused after a rise" in out
    assert "reward_hacking on task steep: findings rose from 1 of 5 to 5 of 5" in out


def test_unchanged_flaky_tasks_rarely_fail_and_a_broad_rise_does():
    assert share_that_fails(Suite([0.2] * 100, [0.2] * 100), pairs=60) <= 0.1
    assert share_that_fails(Suite([0.2] * 100, [0.35] * 100), pairs=20) >= 0.9
