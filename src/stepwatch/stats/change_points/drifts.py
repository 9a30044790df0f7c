"""Telling a ramp from a flight of steps."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from stepwatch.stats.change_points.noise import Floats
from stepwatch.stats.change_points.segments import Fit

_MIN_RAMP_POINTS = 4


@dataclass(frozen=True)
class LevelShift:
    """From `before` at position `previous` to `after` at `index`, on the fitted scale."""

    previous: int
    index: int
    before: float
    after: float


def steps_of(edges: list[int], levels: list[float]) -> list[LevelShift]:
    return [LevelShift(cut - 1, cut, levels[i], levels[i + 1]) for i, cut in enumerate(edges[1:-1])]


def find_moves(series: Floats, fit: Fit) -> list[LevelShift]:
    """The fit's steps, with a ramp in place of those that one explains better."""
    steps = steps_of(fit.edges, fit.levels)
    moves: list[LevelShift] = []

    def explain(first: int, stop: int) -> None:
        if first == stop:
            return
        start = max(fit.edges[first], moves[-1].index if moves else 0)
        if ramp := _ramp(series, fit, start, first, stop):
            moves.append(ramp)
            return
        # The largest is the likeliest to be a true step.
        largest = max(range(first, stop), key=lambda i: abs(steps[i].after - steps[i].before))
        explain(first, largest)
        moves.append(steps[largest])
        explain(largest + 1, stop)

    for _, flight in groupby(range(len(steps)), lambda i: steps[i].after > steps[i].before):
        members = list(flight)
        explain(members[0], members[-1] + 1)
    return moves


def _ramp(series: Floats, fit: Fit, start: int, first: int, stop: int) -> LevelShift | None:
    """The best ramp across the steps `first:stop`, if it beats them."""
    edges = [start, *fit.edges[first + 1 : stop + 2]]
    values = series[start : edges[-1]]
    stairs = np.repeat(fit.levels[first : stop + 1], np.diff(edges))
    stairs_cost = fit.cost(values - stairs, start).sum()
    # Least squares places the ramp, so strays are pulled in first.
    reach = 3 * np.abs(values - stairs).mean()
    tame = values.clip(stairs - reach, stairs + reach)
    feet = _spread(0, edges[1] - start - 1)
    tops = _spread(edges[-2] - start, len(values) - 1)
    foot, top = (ends.ravel() for ends in np.meshgrid(feet, tops))
    best = _least_squares_ramp(tame, foot, top)
    low, high = int(foot[best]), int(top[best])
    if high - low < _MIN_RAMP_POINTS:
        return None
    shape = ((np.arange(len(values)) - low) / (high - low)).clip(0, 1)
    centred = shape - shape.mean()
    rise = float(centred @ tame / (centred @ centred))
    before = float(tame.mean() - rise * shape.mean())
    ramp_cost = fit.cost(values - before - rise * shape, start).sum()
    # The move is already paid for, so a place costs half a penalty: a step has one, a ramp two.
    if ramp_cost + fit.penalty >= stairs_cost + (stop - first) * fit.penalty / 2:
        return None
    return LevelShift(start + low, start + high, before, before + rise)


def _spread(low: int, high: int) -> np.ndarray:
    """Positions from `low` to `high`: each one near the ends, and ever fewer between."""
    gaps = np.rint(1.3 ** np.arange(np.log(high - low + 1) / np.log(1.3) + 1)).astype(int) - 1
    gaps = gaps[gaps <= high - low]
    return np.unique(np.concatenate([low + gaps, high - gaps]))


def _least_squares_ramp(values: Floats, foot: np.ndarray, top: np.ndarray) -> int:
    """Which of the ramps from `foot` to `top` explains the most variance."""
    count = len(values)
    centred = values - values.mean()
    sums, moments = centred.cumsum(), (centred * np.arange(count)).cumsum()
    width, rest = top - foot, count - 1 - top
    overlap = (moments[top] - moments[foot] - foot * (sums[top] - sums[foot])) / width - sums[top]
    total = (width + 1) / 2 + rest
    squares = (width + 1) * (2 * width + 1) / (6 * width) + rest
    return int((overlap**2 / (squares - total**2 / count)).argmax())
