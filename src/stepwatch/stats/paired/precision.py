"""The stopping rule for recording a history: measure until the ratio is known well enough."""

import math
from collections.abc import Sequence

from stepwatch.stats.paired.estimate import Pair, estimate_change

FEWEST_PAIRS = 5


def need_for_precision(pairs: Sequence[Pair], precision: float, tolerance: float = 0.0) -> float:
    """0 once the 95% interval is within `precision` of the estimate, and otherwise 1."""
    estimate = estimate_change(pairs)
    if estimate.pairs < (2 if estimate.constant else FEWEST_PAIRS):
        return 1.0
    half_width = estimate.bounds()[1] - estimate.change
    size = max(abs(estimate.base), abs(estimate.head))
    if estimate.relative:
        return float(half_width > math.log1p(max(precision, tolerance / 2 / size)))
    return float(half_width > max(precision * size, tolerance / 2))
