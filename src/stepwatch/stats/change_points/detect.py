"""Where a metric's history changes level. docs/how-it-works/change-points.md has the method."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepwatch.stats.change_points.drifts import LevelShift, find_moves, steps_of
from stepwatch.stats.change_points.noise import Floats
from stepwatch.stats.change_points.segments import fit_anchored, fit_raw

# Values this close, relatively, differ by rounding alone. No timing repeats so well.
_ROUNDING = 1e-5
_MIN_NOISY_POINTS = 4


@dataclass(frozen=True)
class ChangePoint:
    """A step or, if `gradual`, a drift, whose ramp `previous` and `index` bound."""

    index: int  # the first position at the new level
    previous: int  # the last measured position at the old level
    before: float  # the levels, in the metric's units
    after: float
    gradual: bool


def find_changes(
    values: NDArray[np.float64],
    *,
    threshold: float = 0.02,
    tolerance: float = 0.0,
    errors: NDArray[np.float64] | None = None,
) -> list[ChangePoint]:
    """The changes of one series, oldest first. `values` is in commit order, NaN in the gaps.

    A change counts when its ratio reaches `threshold` and its difference exceeds `tolerance`.
    `errors` holds each point's standard error on the log scale; with it, one point can show a step.
    """
    positions = np.flatnonzero(np.isfinite(values))
    measured = np.asarray(values, dtype=np.float64)[positions]
    if len(measured) < 2 or measured.min() == measured.max():
        return []
    moves = _moves(measured, None if errors is None else errors[positions])
    return [
        ChangePoint(
            index=int(positions[move.index]),
            previous=int(positions[move.previous]),
            before=move.before,
            after=move.after,
            gradual=move.index - move.previous > 1,
        )
        for move in _notable(moves, threshold, tolerance)
    ]


def _moves(measured: Floats, errors: Floats | None) -> list[LevelShift]:
    """Every move that stands out of the noise, however small, in the metric's units."""
    is_positive = measured.min() > 0
    stated = np.empty(0) if errors is None else errors[np.isfinite(errors)]
    is_anchored = is_positive and stated.any()
    if not is_anchored:
        edges = _runs(measured)
        if (len(stated) == len(measured) and not stated.any()) or _is_exact(measured, edges):
            return steps_of(edges, measured[edges[:-1]].tolist())
        if len(measured) < _MIN_NOISY_POINTS:
            return []

    # Noise is proportional to the level, unless the series reaches zero.
    is_log = is_positive or measured.max() < 0
    unit = float(np.sign(measured[0]) if is_log else np.abs(measured).max())
    series = np.log(measured / unit) if is_log else measured / unit
    if is_anchored and errors is not None:
        fit = fit_anchored(series, np.where(np.isfinite(errors), errors, stated.max()))
    else:
        fit = fit_raw(series)

    lowest, highest = float(series.min()), float(series.max())

    def restore(level: float) -> float:
        level = min(max(level, lowest), highest)  # a fitted ramp can overshoot
        return unit * (math.exp(level) if is_log else level)

    return [
        LevelShift(move.previous, move.index, restore(move.before), restore(move.after))
        for move in find_moves(series, fit)
    ]


def _runs(measured: Floats) -> list[int]:
    """The edges of the runs of repeated values."""
    moved = ~np.isclose(measured[1:] / 2, measured[:-1] / 2, rtol=_ROUNDING, atol=0)  # no overflow
    return [0, *(np.flatnonzero(moved) + 1).tolist(), len(measured)]


def _is_exact(measured: Floats, edges: list[int]) -> bool:
    """Whether the metric is deterministic: it mostly repeats, and neither flickers nor zigzags.

    A quantised metric repeats too, but it keeps hopping to the same neighbouring values.
    """
    runs, lengths = measured[edges[:-1]], np.diff(edges)
    if len(runs) - 1 > (len(measured) - 1) / 2:
        return False
    _, kinds, visits = np.unique(runs, return_inverse=True, return_counts=True)
    flickers = (visits[kinds] > 1) & (lengths <= 3)
    rises = runs[1:] > runs[:-1]
    zigzags = (rises[1:] != rises[:-1]) & (lengths[1:-1] == 1)
    return bool(flickers[1:-1].sum() <= 1 and zigzags.sum() <= 2 + len(measured) / 20)


def _notable(moves: list[LevelShift], threshold: float, tolerance: float) -> list[LevelShift]:
    """The moves that matter, and as drifts the runs of smaller ones that add up to as much."""

    def matters(before: float, after: float) -> bool:
        if abs(after - before) <= tolerance:
            return False
        if not before or not after or (before > 0) != (after > 0):
            return True
        size = abs(math.log(abs(after)) - math.log(abs(before)))
        return size >= math.log1p(threshold) - 1e-12

    notable: list[LevelShift] = []
    small: list[LevelShift] = []  # since the last notable move
    drifting = False
    for move in moves:
        rises = move.after > move.before
        if matters(move.before, move.after):
            notable.append(move)
            small, drifting = [], False
        elif drifting and rises == (notable[-1].after > notable[-1].before):
            drift = notable[-1]
            if (move.after > drift.after) == rises:
                notable[-1] = LevelShift(drift.previous, move.index, drift.before, move.after)
                small = []
        else:
            small.append(move)
            origin = (min if rises else max)(reversed(small), key=lambda each: each.before)
            if matters(origin.before, move.after):
                notable.append(LevelShift(origin.previous, move.index, origin.before, move.after))
                small, drifting = [], True
    return notable
