"""A change in a time that is larger than luck, which takes fewer pairs to call.

This rests on an assumption: luck makes one process at most `LUCK` times as slow as another.
docs/figures.md says how far that held.
"""

import math
from collections.abc import Sequence
from typing import Literal

from stepwatch.stats.paired.estimate import Pair

Timed = Literal["in turns", "apart"]

LUCK = 1.25
FAR, VERY_FAR = 1.3, 1.3**2
# At most this share of the pairs of equal code have head beyond each ratio, given noise as well.
CHANCES: dict[Timed, dict[float, float]] = {
    "in turns": {FAR: 0.03, VERY_FAR: 0.005},
    "apart": {FAR: 0.08, VERY_FAR: 0.02},
}


def beyond_luck(pairs: Sequence[Pair], timed: Timed, alpha: float) -> bool:
    """Every pair must agree, from the first on, so looking again gives luck no second chance."""
    pairs = [Pair(*pair) for pair in pairs]
    if min(min(pair.base, pair.head) for pair in pairs) <= 0:
        return False
    if len({pair.head > pair.base for pair in pairs}) > 1:
        return False
    least = min(map(sure_ratio, pairs))
    # Without a scatter, a pair's few samples may all have met the same burst of noise.
    chances = CHANCES[timed if all(pair.scatter for pair in pairs) else "apart"]
    return any(
        least >= ratio and chance ** len(pairs) <= alpha / len(chances)
        for ratio, chance in chances.items()
    )


def sure_ratio(pair: Pair) -> float:
    """The slower side's time over the faster's, less twice its error."""
    return math.exp(abs(math.log(pair.head / pair.base))) / _doubt(pair)


def ratios_within_luck(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The true ratio lies between these, unless luck went beyond its limit in every pair."""
    pairs = [Pair(*pair) for pair in pairs]
    least = min(pair.head / pair.base / _doubt(pair) for pair in pairs)
    most = max(pair.head / pair.base * _doubt(pair) for pair in pairs)
    return least / LUCK, most * LUCK


def _doubt(pair: Pair) -> float:
    return math.exp(min(2 * pair.scatter / math.sqrt(pair.base * pair.head), 600))
