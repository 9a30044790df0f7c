"""What the pairs rule out."""

import math
from collections.abc import Sequence

from stepwatch.stats.paired.estimate import Estimate, Pair
from stepwatch.stats.paired.luck import ratios_within_luck
from stepwatch.stats.paired.verdict import CONFIDENCE, Criteria
from stepwatch.stats.paired.window import WindowVerdict


def bounds_of(pairs: Sequence[Pair], estimate: Estimate, criteria: Criteria) -> tuple[float, float]:
    """The 95% interval of the change. For a time, luck limits it however few the pairs are."""
    low, high = estimate.bounds(CONFIDENCE)
    if not criteria.timed or (len(pairs) < 2 and not criteria.costly):
        return low, high
    if not (estimate.base or estimate.head):
        return 0.0, 0.0
    if min(min(pair[:2]) for pair in pairs) <= 0:
        return low, high
    least, most = (
        math.log(ratio) if estimate.relative else estimate.base * (ratio - 1)
        for ratio in ratios_within_luck(pairs)
    )
    return max(low, least), min(high, most)


def ruled_out_by(
    pairs: Sequence[Pair], estimate: Estimate, criteria: Criteria, beyond: WindowVerdict
) -> float:
    """The smallest relative regression that they exclude, which is infinite if there is none.

    `beyond` is what windows add to the typical calls that the pairs are made of.
    """
    low, high = bounds_of(pairs, estimate, criteria)
    scale = 1.0 if estimate.relative else abs(estimate.base)
    if not scale and beyond.view == "doubtful" and beyond.gap > 0:  # from nothing
        return math.inf
    ends = {"lower": [(1, high)], "higher": [(-1, low)], "same": [(1, high), (-1, low)]}
    worst = scale * max(beyond.gap, 0.0) + max(
        sign * estimate.change + math.hypot(end - estimate.change, scale * beyond.margin)
        for sign, end in ends[criteria.better]
    )
    if estimate.relative:
        return math.expm1(max(worst, 0.0)) if worst < 600 else math.inf
    if worst <= criteria.tolerance * (1 + 1e-9):
        return 0.0
    return worst / scale if scale else math.inf
