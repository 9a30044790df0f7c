"""Cutting a series into level stretches, at a price for each cut."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from stepwatch.stats.change_points.confirm import confirm_steps
from stepwatch.stats.change_points.noise import Floats, SeriesNoise, jitter, learn_noise, quantile

_MAX_LEVELS = 160
_MIN_SIGMA = 1e-9
_PILOT_POINTS = 31
# Costs and penalties are log likelihoods. Penalties also grow with the log of the length.
_MAX_POINT_COST = 6.0
_PENALTY = 3.0
_PROPOSAL = 0.7  # the share of the penalty at which a cut is worth a closer look
# What two builds of equally fast code differ by, on the log scale.
_LAYOUT_BIAS = 0.005
_ERROR_INFLATION = 1.2
_ANCHORED_PENALTY = 6.0


@dataclass(frozen=True)
class Fit:
    """Stretch `i` covers `edges[i]:edges[i + 1]` and lies at `levels[i]`."""

    edges: list[int]
    levels: list[float]
    penalty: float
    # The cost of each residual, given the position of the first.
    cost: Callable[[Floats, int], Floats]


def fit_raw(series: Floats) -> Fit:
    """Segment a series of unknown noise, learning the noise and the levels in turn."""
    count = len(series)
    sigma = max(jitter(series), _MIN_SIGMA)
    penalty = _PENALTY + float(np.log(count))
    max_cost = min(_MAX_POINT_COST, 0.75 * penalty)  # so one stray point is never a step
    grid = _level_grid(median_filter(series, 3, mode="nearest"), sigma / 2)
    offsets = series[:, None] - grid
    residuals = series - median_filter(series, min(_PILOT_POINTS, count // 2 | 1), mode="reflect")
    for _ in range(2):
        noise = learn_noise(residuals, sigma, max_cost)
        costs = noise.cost(offsets)
        totals = np.zeros((count + 1, len(grid)))
        np.cumsum(costs, axis=0, out=totals[1:])
        proposed = _cheapest_edges(costs, _PROPOSAL * penalty)
        edges, columns = _prune(proposed, totals, offsets, noise, penalty)
        residuals = series - np.repeat(grid[columns], np.diff(edges))
        if len(edges) == 2:  # the running median understates noise, so this pass was the bolder
            break

    def level(start: int, stop: int) -> float:
        likeliest = grid[(totals[stop] - totals[start]).argmin()]
        return _centre(series[start:stop], likeliest, sigma / (1 - noise.memory))

    edges, levels = confirm_steps(series, edges, level, noise, penalty)
    return Fit(edges, levels, penalty, lambda residuals, _: noise.cost(residuals))


def anchored_sigmas(series: Floats, errors: Floats) -> Floats:
    """How far each log value may be from its level, given the errors that were stated."""
    sigmas: Floats = np.hypot(_ERROR_INFLATION * errors, _LAYOUT_BIAS)
    if len(series) >= 8:  # believe the scatter where it is surely wider than the stated errors
        moves = np.abs(np.diff(series)) / np.hypot(sigmas[1:], sigmas[:-1])
        sigmas *= max(1.0, quantile(moves) / 0.674 / (1 + 2 / len(moves) ** 0.5))
    return sigmas


def fit_anchored(series: Floats, errors: Floats) -> Fit:
    """Segment log values of known standard errors. One point can be a level of its own."""
    sigmas = anchored_sigmas(series, errors)
    weights = sigmas**-2

    def cost(residuals: Floats, start: int) -> Floats:
        costs: Floats = 0.5 * weights[start : start + len(residuals)] * residuals.T**2
        return costs.T

    penalty = _ANCHORED_PENALTY + 0.3 * float(np.log(len(series)))
    means = [uniform_filter1d(series, size) for size in (1, 2, 8)]
    grid = _level_grid(np.concatenate(means), quantile(sigmas) / 5)
    edges = _cheapest_edges(cost(series[:, None] - grid, 0), penalty)
    levels = [float(np.average(series[a:b], weights=weights[a:b])) for a, b in pairwise(edges)]
    return Fit(edges, levels, penalty, cost)


def _level_grid(values: Floats, spacing: float) -> Floats:
    """Levels worth trying: near the values, and coarser where they would be too many."""
    while True:
        cells, first = np.unique(np.rint(values / spacing), return_index=True)
        if len(cells) <= _MAX_LEVELS:
            return values[first]
        spacing *= 1.5


def _cheapest_edges(costs: Floats, penalty: float) -> list[int]:
    """Viterbi's algorithm on a (point, level) table, which it overwrites."""
    ceilings = []
    previous = costs[0]
    ceiling, capped = np.zeros(()), np.empty_like(previous)  # Reused, in the hottest loop.
    for row in costs[1:]:
        ceiling[()] = limit = previous.item(previous.argmin()) + penalty
        ceilings.append(limit)
        row += np.minimum(previous, ceiling, out=capped)
        previous = row
    limits = np.array(ceilings)
    edges = [len(costs)]
    while stop := edges[-1]:
        level = costs[stop - 1].argmin()
        entries = np.flatnonzero(costs[: stop - 1, level] > limits[: stop - 1])
        edges.append(int(entries[-1]) + 1 if len(entries) else 0)
    return edges[::-1]


def _prune(
    edges: list[int], totals: Floats, offsets: Floats, noise: SeriesNoise, penalty: float
) -> tuple[list[int], list[int]]:
    """Move each cut to its best place and drop those that do not pay; also give the levels.

    The table takes a point's predecessor to be at the same level, which is wrong just at a cut.
    Here the jump itself counts, and under wandering noise it is much of the evidence.
    """

    def level(start: int, stop: int) -> int:
        return int((totals[stop] - totals[start]).argmin())

    def settle(i: int) -> float:
        start, cut, stop = edges[i - 1 : i + 2]
        old, new = level(start, cut), level(cut, stop)
        jumps = np.stack([offsets[start : stop - 1, old], offsets[start + 1 : stop, new]])
        split = totals[start + 1 : stop, old] - totals[start + 2 : stop + 1, new]
        split += noise.cost(jumps)[1]
        best = int(split.argmin())
        edges[i] = start + 1 + best
        whole = (totals[stop] - totals[start]).min()
        return float(whole - split[best] - totals[stop, new] + totals[start, old])

    gains = [np.inf, *(settle(i) for i in range(1, len(edges) - 1)), np.inf]
    while gains[weakest := int(np.argmin(gains))] < penalty:
        del edges[weakest], gains[weakest]
        for i in (weakest - 1, weakest):
            if 0 < i < len(edges) - 1:
                gains[i] = settle(i)
    return edges, [level(start, stop) for start, stop in pairwise(edges)]


def _centre(values: Floats, level: float, sigma: float) -> float:
    """The middle of the values that belong to a level, leaving out strays and other modes."""
    near = values[np.abs(values - level) <= 3 * sigma]
    return quantile(near if len(near) else values)
