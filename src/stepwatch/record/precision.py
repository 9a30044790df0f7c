"""Whether a stored ratio is as precise as the configuration asks."""

import math

from scipy.special import stdtrit

from stepwatch.stats.paired.precision import FEWEST_PAIRS


def half_width(log_error: float, pairs: int) -> float:
    """Of the ratio's 95% interval, as a share of it."""
    return math.expm1(min(float(stdtrit(max(pairs, 2) - 1, 0.975)) * log_error, 100))


def is_vague(
    log_error: float, pairs: int, value: float, precision: float, tolerance: float
) -> bool:
    """The stopping rule of `stats/paired/precision.py`, for what was stored of the pairs."""
    if not log_error > 0:  # exact, or unknown
        return False
    wanted = max(precision, tolerance / 2 / abs(value))
    return pairs < FEWEST_PAIRS or half_width(log_error, pairs) > wanted
