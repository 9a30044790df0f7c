"""Where a metric's history changes level. docs/how-it-works/change-points.md has the method."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stepwatch.stats.change_points.drifts import LevelShift, find_moves, steps_of
from stepwatch.stats.change_points.noise import Floats
from stepwatch.stats.change_points.placing import (
    agree_with_neighbours,
    cover_plausible_places,
    doubt_of_few_pairs,
)
from stepwatch.stats.change_points.segments import Fit, anchored_sigmas, fit_anchored, fit_raw

# Values this close, relatively, differ by rounding alone. No timing repeats so well.
_ROUNDING = 1e-5
_FINEST_ROUNDING = 1e-12  # of float64, after some arithmetic
_MIN_NOISY_POINTS = 4

_Matters = Callable[[float, float], bool]


@dataclass(frozen=True)
class ChangePoint:
    """A step somewhere after `previous` and up to `index` or, if `gradual`, a ramp between them."""

    index: int  # the first position that is surely at the new level
    previous: int  # the last measured position that is surely at the old level
    before: float  # the levels, in the metric's units
    after: float
    gradual: bool


def find_changes(
    values: NDArray[np.float64],
    *,
    threshold: float = 0.02,
    tolerance: float = 0.0,
    errors: NDArray[np.float64] | None = None,
    pairs: NDArray[np.intp] | None = None,
) -> list[ChangePoint]:
    """The changes of one series, oldest first. `values` is in commit order, NaN in the gaps.

    A change counts when its ratio reaches `threshold` and its difference exceeds `tolerance`.
    `errors` holds each point's standard error on the log scale; with it, one point can show a step.
    `pairs` holds the number of measurements behind each error, or 0 where that is unknown.
    """
    positions = np.flatnonzero(np.isfinite(values))
    measured = np.asarray(values, dtype=np.float64)[positions]
    if len(measured) < 2 or measured.min() == measured.max():
        return []
    matters = partial(_matters, threshold=threshold, tolerance=tolerance)
    stated = np.empty(0) if errors is None else errors[positions][np.isfinite(errors[positions])]
    # A float64 fingerprint has a threshold far below float32's rounding.
    rounding = min(_ROUNDING, max(threshold / 10, _FINEST_ROUNDING)) if threshold else _ROUNDING
    is_noisy = bool((stated > rounding).any())
    if errors is not None and measured.min() > 0 and is_noisy:
        known = np.where(np.isfinite(errors), errors, stated.max())[positions]
        found = _anchored_changes(
            measured, known, None if pairs is None else pairs[positions], matters
        )
    else:
        is_exact = len(stated) == len(measured) and not is_noisy
        found = [_as_change(shift) for shift in _raw_shifts(measured, rounding, is_exact, matters)]
    return [
        replace(each, index=int(positions[each.index]), previous=int(positions[each.previous]))
        for each in found
    ]


def _as_change(shift: LevelShift) -> ChangePoint:
    gradual = shift.index - shift.previous > 1
    return ChangePoint(shift.index, shift.previous, shift.before, shift.after, gradual)


def _raw_shifts(
    measured: Floats, rounding: float, is_exact: bool, matters: _Matters
) -> list[LevelShift]:
    edges = _runs(measured, rounding)
    if is_exact or _is_exact(measured, edges):
        return _notable(steps_of(edges, measured[edges[:-1]].tolist()), matters)
    if len(measured) < _MIN_NOISY_POINTS:
        return []
    shifts = _notable(_fitted_shifts(measured, fit_raw), matters)
    unit = float(np.abs(measured).max())  # so that no difference overflows
    shifts = agree_with_neighbours(
        measured / unit,
        [replace(each, before=each.before / unit, after=each.after / unit) for each in shifts],
        lambda before, after: matters(before * unit, after * unit),
    )
    return [replace(each, before=each.before * unit, after=each.after * unit) for each in shifts]


def _anchored_changes(
    measured: Floats, errors: Floats, pairs: NDArray[np.intp] | None, matters: _Matters
) -> list[ChangePoint]:
    shifts = _notable(_fitted_shifts(measured, lambda logs: fit_anchored(logs, errors)), matters)
    if not shifts:
        return []
    if pairs is not None:
        errors = errors * doubt_of_few_pairs(pairs)
    logs = np.log(measured)
    sigmas = anchored_sigmas(logs, errors)
    changes = [_as_change(shift) for shift in shifts]
    for place, change in enumerate(changes):
        if not change.gradual:
            start = changes[place - 1].index if place else 0
            stop = changes[place + 1].previous + 1 if place + 1 < len(changes) else len(logs)
            levels = math.log(change.before), math.log(change.after)
            step = LevelShift(change.previous, change.index, *levels)
            wide = cover_plausible_places(logs, sigmas, step, start, stop)
            changes[place] = replace(change, previous=wide.previous, index=wide.index)
    return changes


def _fitted_shifts(measured: Floats, fit: Callable[[Floats], Fit]) -> list[LevelShift]:
    """Every shift that stands out of the noise, however small, in the metric's units."""
    # Noise is proportional to the level, unless the series reaches zero.
    is_log = measured.min() > 0 or measured.max() < 0
    unit = float(np.sign(measured[0]) if is_log else np.abs(measured).max())
    series = np.log(measured / unit) if is_log else measured / unit
    lowest, highest = float(series.min()), float(series.max())

    def restore(level: float) -> float:
        level = min(max(level, lowest), highest)  # a fitted ramp can overshoot
        return unit * (math.exp(level) if is_log else level)

    return [
        LevelShift(move.previous, move.index, restore(move.before), restore(move.after))
        for move in find_moves(series, fit(series))
    ]


def _runs(measured: Floats, rounding: float) -> list[int]:
    """The edges of the runs of repeated values."""
    moved = ~np.isclose(measured[1:] / 2, measured[:-1] / 2, rtol=rounding, atol=0)  # no overflow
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


def _matters(before: float, after: float, *, threshold: float, tolerance: float) -> bool:
    if abs(after - before) <= tolerance:
        return False
    if not before or not after or (before > 0) != (after > 0):
        return True
    size = abs(math.log(abs(after)) - math.log(abs(before)))
    return size >= math.log1p(threshold) - 1e-12


def _notable(moves: list[LevelShift], matters: _Matters) -> list[LevelShift]:
    """The moves that matter, and as drifts the runs of smaller ones that add up to as much."""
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
