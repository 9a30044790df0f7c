"""The stopping rule for recording a history: measure until the ratio is known well enough."""

import math
from collections.abc import Sequence

import scipy

from stepwatch.stats.paired.estimate import Pair, estimate_change

FEWEST_PAIRS = 5


def need_for_precision(pairs: Sequence[Pair], precision: float, tolerance: float = 0.0) -> float:
    """0 once the 95% interval is within `precision` of the estimate, and otherwise 1."""
    estimate = estimate_change(pairs)
    if estimate.pairs < (2 if estimate.constant else FEWEST_PAIRS):
        return 1.0
    reach = estimate.bounds()[1] - estimate.change
    size = max(abs(estimate.base), abs(estimate.head))
    if estimate.relative:
        return float(reach > math.log1p(max(precision, tolerance / 2 / size)))
    return float(reach > max(precision * size, tolerance / 2))


def half_width(log_error: float, pairs: int) -> float:
    """Half the width of a ratio's 95% interval, as a share of the ratio."""
    return math.expm1(min(float(scipy.special.stdtrit(max(pairs, 2) - 1, 0.975)) * log_error, 100))


def is_vague(
    log_error: float, pairs: int, value: float, precision: float, tolerance: float
) -> bool:
    """The same rule, for what was stored of the pairs."""
    if not log_error > 0:  # exact, or unknown
        return False
    wanted = max(precision, tolerance / 2 / abs(value))
    return pairs < FEWEST_PAIRS or half_width(log_error, pairs) > wanted
