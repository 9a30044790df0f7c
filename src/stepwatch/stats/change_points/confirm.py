"""A second look at each step, against the noise just around it.

Real machines have restless weeks. Judged by the whole series' noise, those are full of steps.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from stepwatch.stats.change_points.noise import Floats, SeriesNoise, jitter, quantile

_SIDE_POINTS = 75
_MIN_POINTS = 30  # fewer cannot tell one stretch's noise from another's
_PLAIN_SIGMAS = 8
_BANDWIDTH = 0.8
# A brief stretch that is then undone is usually the machine, so it pays up to this many more
# penalties. The newest stretch pays none: it may be brief only because it is new.
_BRIEF_POINTS = 40
_EPISODE_PENALTIES = 4.0


def confirm_steps(
    series: Floats,
    edges: list[int],
    level: Callable[[int, int], float],
    noise: SeriesNoise,
    penalty: float,
) -> tuple[list[int], list[float]]:
    """The edges that hold up, and their levels. `level` gives that of any stretch."""
    edges = list(edges)
    levels = [level(start, stop) for start, stop in pairwise(edges)]
    support = [np.inf] * len(edges)
    stale = range(1, len(levels) if len(series) >= _MIN_POINTS else 0)
    while True:
        for i in stale:
            price = penalty * (1 + _surcharge(edges, levels, i - 1) + _surcharge(edges, levels, i))
            support[i] = _evidence(series, edges, levels, i, noise) / price
        if support[weakest := int(np.argmin(support))] >= 1:
            return edges, levels
        del edges[weakest], levels[weakest], support[weakest]
        levels[weakest - 1] = level(edges[weakest - 1], edges[weakest])
        stale = range(max(1, weakest - 2), min(len(levels), weakest + 2))


def _surcharge(edges: list[int], levels: list[float], i: int) -> float:
    brevity = max(0, 1 - (edges[i + 1] - edges[i]) / _BRIEF_POINTS)
    if i == 0:
        return brevity
    is_undone = i + 1 < len(levels) and (levels[i] > levels[i - 1]) == (levels[i] > levels[i + 1])
    return _EPISODE_PENALTIES * brevity if is_undone else 0.0


def _evidence(
    series: Floats, edges: list[int], levels: list[float], i: int, noise: SeriesNoise
) -> float:
    """How much likelier the points near `edges[i]` are with the step than as noise of any shape."""
    cut = edges[i]
    start, stop = max(edges[i - 1], cut - _SIDE_POINTS), min(edges[i + 1], cut + _SIDE_POINTS)
    values = series[start:stop]
    apart = values - np.repeat(levels[i - 1 : i + 1], [cut - start, stop - cut])
    if abs(levels[i] - levels[i - 1]) > _PLAIN_SIGMAS * max(apart.std(), noise.sigma):
        return np.inf
    width = _BANDWIDTH * max(noise.sigma, jitter(values))
    together = noise.innovations(values - quantile(values))
    return _surprise(together / width) - _surprise(noise.innovations(apart) / width)


def _surprise(values: Floats) -> float:
    """The negative log likelihood of the values, each under a density fitted to the others."""
    kernels = 1 / (1 + (values[:, None] - values) ** 2 / 5)
    # A tenth of the point's own kernel stays in, which bounds the cost of an outlier.
    return -float(np.log((kernels * kernels * kernels).sum(axis=0) - 0.9).sum())
