"""The 95% intervals of rates and means."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from traceqa.core.trace import ROUNDING

# Five clusters all move the same way by chance once in 16 times, which is too often for a 95% interval to exclude.
FEWEST_MOVES_TO_TELL = 6
_Z_95 = 1.959964
# The 97.5th percentile of Student's t, for 1 to 5 degrees of freedom. The series is not accurate for so few.
_T_95 = (12.706205, 4.302653, 3.182446, 2.776445, 2.570582)


class Interval(NamedTuple):
    """The two ends of an interval, of a scale, or of what a trial may deserve."""

    low: float
    high: float

    def __str__(self) -> str:
        low = f"{self.low:.3f}"
        high = f"{self.high:.3f}"
        return low if low == high else f"{low} to {high}"


def wilson(hits: int, total: int) -> tuple[float, float]:
    """The Wilson 95% interval of a rate."""
    if not total:
        return 0.0, 1.0
    z_squared = _Z_95 * _Z_95
    centre = hits + z_squared / 2
    spread = _Z_95 * math.sqrt(hits * (total - hits) / total + z_squared / 4)
    low = (centre - spread) / (total + z_squared)
    high = (centre + spread) / (total + z_squared)
    return max(0.0, low), min(1.0, high)


def clustered_interval(clusters: Iterable[Sequence[float]], scale: tuple[float, float] = (0.0, 1.0)) -> Interval:
    """The 95% interval of the mean of all the values, where those of one cluster, such as a task, may be alike.

    With fewer than two clusters, it is the whole scale.
    """
    observed = [cluster for cluster in clusters if cluster]
    values = [value for cluster in observed for value in cluster]
    whole_scale = Interval(min([scale[0], *values]), max([scale[1], *values]))
    return _interval_of_mean(observed, whole_scale, unseen=whole_scale)


def paired_interval(changes: Sequence[float], scale: Interval) -> Interval:
    """The 95% interval of the mean change, given one change for each cluster and the scale that a change is on."""
    clusters = [[change] for change in changes]
    moves = [abs(change) for change in changes if abs(change) > ROUNDING]
    if len(moves) < FEWEST_MOVES_TO_TELL:
        interval = _interval_of_mean(clusters, scale, unseen=scale)
        return Interval(min(interval.low, 0.0), max(interval.high, 0.0))
    # Enough clusters moved to show how large a move can be. One that was not drawn may move as far, either way.
    mean = fmean(changes)
    unseen = Interval(max(scale.low, min(mean, 0.0) - max(moves)), min(scale.high, max(mean, 0.0) + max(moves)))
    return _interval_of_mean(clusters, scale, unseen)


def _interval_of_mean(clusters: Sequence[Sequence[float]], scale: Interval, unseen: Interval) -> Interval:
    """Student's t interval with a cluster-robust standard error, widened in the two cases where that misses too often.

    `unseen` is how low and how high the values of a cluster that was not drawn may be.
    """
    if len(clusters) < 2:
        return scale
    size = sum(len(cluster) for cluster in clusters)
    mean = math.fsum(value for cluster in clusters for value in cluster) / size
    shares = [len(cluster) / size for cluster in clusters]
    # A large cluster pulls the mean towards itself, so its residual is scaled back up.
    residuals = [
        share * (fmean(cluster) - mean) / math.sqrt(1 - share) for cluster, share in zip(clusters, shares, strict=True)
    ]
    variance = math.fsum(residual**2 for residual in residuals)
    # Clusters of unequal sizes tell only as much as a smaller number of equal ones.
    effective_clusters = max(2, round(1 / math.fsum(share**2 for share in shares)))
    margin = student_t(effective_clusters - 1) * math.sqrt(variance)

    # Where successes are rare, the mean is more often too low than too high. This is Johnson's term for such skew.
    skew = 0.0
    if variance:
        skew = (2 * _Z_95**2 + 1) / 6 * math.fsum(residual**3 for residual in residuals) / variance
    low = mean - margin + min(skew, 0.0)
    high = mean + margin + max(skew, 0.0)

    # Clusters that agree have no variance. Yet once in 40 times, all of them would miss a kind as common as this.
    unseen_share = 1 - 0.025 ** (1 / effective_clusters)
    low = min(low, mean + unseen_share * (unseen.low - mean))
    high = max(high, mean + unseen_share * (unseen.high - mean))
    return Interval(max(scale.low, low), min(scale.high, high))


def student_t(degrees_of_freedom: int) -> float:
    """How many standard errors a 95% interval reaches to each side. The series is Abramowitz and Stegun's 26.7.5."""
    if degrees_of_freedom <= len(_T_95):
        return _T_95[degrees_of_freedom - 1]
    z = _Z_95
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / degrees_of_freedom**power for power, term in enumerate(terms))
