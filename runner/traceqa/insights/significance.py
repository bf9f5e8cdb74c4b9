"""One-sided tests of whether a rate has risen. Each gives a p-value: the chance that noise alone does as much."""

import math
from collections.abc import Iterable
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

# A rise is beyond noise at this p-value or less, which is the upper side of a 95% interval.
SIGNIFICANT = 0.025
_TOLERANCE = 1e-9  # Allows for floating-point error between two p-values that are the same.


class Counts(NamedTuple):
    """The findings and the trials of one task, in an old run and in a new one."""

    old: int
    old_trials: int
    new: int
    new_trials: int

    @property
    def has_risen(self) -> bool:
        return self.new * self.old_trials > self.old * self.new_trials

    @property
    def has_fallen(self) -> bool:
        return self.new * self.old_trials < self.old * self.new_trials

    def __str__(self) -> str:
        return f"from {self.old:,} of {self.old_trials:,} to {self.new:,} of {self.new_trials:,}"


def p_value(counts: Counts) -> float:
    """Fisher's exact test."""
    return _p_values(counts.old + counts.new, counts.old_trials, counts.new_trials)[counts.new]


@lru_cache(maxsize=4096)
def chance_of_p_value(counts: Counts, at_most: float) -> float:
    """How likely noise is to give this task so small a p-value. With few findings or trials, it cannot."""
    possible = _p_values(counts.old + counts.new, counts.old_trials, counts.new_trials).values()
    return max((value for value in possible if value <= at_most * (1 + _TOLERANCE)), default=0.0)


def pooled_p_value(tasks: Iterable[Counts]) -> float:
    """The Cochran-Mantel-Haenszel test, which adds up the tasks' rises and compares each task only with itself."""
    excess = 0.0
    variances = []
    for counts in tasks:
        findings = counts.old + counts.new
        trials = counts.old_trials + counts.new_trials
        if 0 < findings < trials:
            new_share = counts.new_trials / trials
            excess += counts.new - findings * new_share
            variances.append(findings * (trials - findings) * new_share * (1 - new_share) / (trials - 1))
    if len(variances) < 2:
        return 1.0  # This test is an approximation, and a single task has an exact one.
    return 1 - NormalDist().cdf(excess / math.sqrt(sum(variances)))


@lru_cache(maxsize=4096)
def _p_values(findings: int, old_trials: int, new_trials: int) -> dict[int, float]:
    """For each number of the findings that could be in the new run, the chance that at least so many are."""
    log_of_all_ways = _log_comb(old_trials + new_trials, findings)
    most = min(findings, new_trials)
    least = max(0, findings - old_trials)
    values = {}
    tail = 0.0
    for new in range(most, least - 1, -1):
        tail += math.exp(_log_comb(new_trials, new) + _log_comb(old_trials, findings - new) - log_of_all_ways)
        values[new] = tail
    return values


def _log_comb(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
