"""The 95% intervals of rates and means."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_Z_95 = 1.959964
# The 97.5th percentile of Student's t, for 1 to 5 degrees of freedom. The series is not accurate for so few.
_T_95 = (12.706205, 4.302653, 3.182446, 2.776445, 2.570582)


class Interval(NamedTuple):
    """The two ends of an interval, or of a scale."""

    low: float
    high: float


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

    It is Student's t interval with a cluster-robust standard error. That alone has no width when the clusters agree,
    and misses too often when they are few or successes are rare. So one imagined cluster is added at each end of the
    scale, as Agresti and Coull do for a rate. With fewer than two clusters, the interval is the whole scale.
    """
    observed = [cluster for cluster in clusters if cluster]
    values = [value for cluster in observed for value in cluster]
    least = min([scale[0], *values])
    most = max([scale[1], *values])
    if len(observed) < 2:
        return Interval(least, most)

    usual_size = len(values) / len(observed)
    sizes = [*(len(cluster) for cluster in observed), usual_size, usual_size]
    totals = [*(math.fsum(cluster) for cluster in observed), least * usual_size, most * usual_size]
    total_size = sum(sizes)
    centre = math.fsum(totals) / total_size
    variance = 0.0
    for size, total in zip(sizes, totals, strict=True):
        residual = (total - size * centre) / total_size
        # A large cluster pulls the centre towards itself, which makes its residual too small.
        variance += residual * residual / (1 - size / total_size)
    margin = student_t(len(observed) - 1) * math.sqrt(variance)
    return Interval(max(least, centre - margin), min(most, centre + margin))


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
