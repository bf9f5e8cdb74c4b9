"""Inspect's ways of making one value of a sample's epochs."""

import math
import re
import statistics
from collections.abc import Sequence

from traceqa.insights.intervals import Interval

_PASS_REDUCER = re.compile(r"(?P<name>at_least|pass_at|pass_k)_(?P<k>\d{1,9})")


def reduce(reducer: str, values: Sequence[float]) -> float | None:
    """None where Inspect leaves the sample unscored. The mean stands in for an eval's own reducer, which is code."""
    if not values:
        return None
    pass_reducer = _PASS_REDUCER.fullmatch(reducer)
    if pass_reducer:
        return _reduce_passes(pass_reducer["name"], int(pass_reducer["k"]), values)
    match reducer:
        case "max":
            return max(values)
        case "min":
            return min(values)
        case "median":
            return statistics.median(values)
        case "mode":
            return statistics.mode(values)
        case "majority":
            commonest = statistics.mode(values)
            return commonest if values.count(commonest) * 2 > len(values) else None
    return statistics.fmean(values)


def reduce_ranges(reducer: str, ranges: Sequence[Interval]) -> Interval:
    """The range of a sample, given those of its epochs."""
    lows = [epoch.low for epoch in ranges]
    highs = [epoch.high for epoch in ranges]
    low = reduce(reducer, lows)
    high = reduce(reducer, highs)
    # Raising one value can lower the result of a vote, so the votes of the extremes are no bounds.
    is_undecided_vote = reducer in ("mode", "majority") and lows != highs
    if low is None or high is None or is_undecided_vote:
        return Interval(min(lows), max(highs))
    return Interval(low, high)


def _reduce_passes(reducer: str, k: int, values: Sequence[float]) -> float | None:
    epochs = len(values)
    passes = sum(value >= 1 for value in values)
    if reducer == "at_least":
        return 1.0 if passes >= k else 0.0
    if epochs < k:
        return None
    if reducer == "pass_at":
        return 1 - math.comb(epochs - passes, k) / math.comb(epochs, k)
    return math.comb(passes, k) / math.comb(epochs, k)
