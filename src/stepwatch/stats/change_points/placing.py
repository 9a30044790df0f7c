"""Holding each change to the points around it: its levels, and the places where it may lie."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from stepwatch.stats.change_points.drifts import LevelShift
from stepwatch.stats.change_points.noise import Floats, quantile

_NEARBY_POINTS = 10
_LEAST_SLACK = 0.005  # of a level
_MOST_SLACK = 0.2  # of a change
_SLACK_SIGMAS = 3.0
_CLEAN_SPLIT = 0.9  # the share of pairs of points, one from each side, that go the same way
_SURE_PAIRS = 5
_PLAUSIBLE = 3.5  # A place that is less likely than the best by this log likelihood is ruled out.


def agree_with_neighbours(
    values: Floats, shifts: list[LevelShift], matters: Callable[[float, float], bool]
) -> list[LevelShift]:
    """Give each shift the levels of the points beside it, and drop those that they do not show.

    A fitted level is that of a whole stretch, whose ends may lie elsewhere on a restless machine.
    """
    shifts = list(shifts)
    place = 0
    while place < len(shifts):
        start = shifts[place - 1].index if place else 0
        stop = shifts[place + 1].previous + 1 if place + 1 < len(shifts) else len(values)
        if borne_out := _bear_out(values, shifts[place], start, stop, matters):
            shifts[place] = borne_out
            place += 1
        else:
            del shifts[place]
            place = max(place - 1, 0)  # its neighbour now has more points beside it
    return shifts


def cover_plausible_places(
    series: Floats, sigmas: Floats, shift: LevelShift, start: int, stop: int
) -> LevelShift:
    """Widen a step over the points beside it that could belong to either level.

    `shift` is on the scale of `series`, and the points from `start` to `stop` are its own.
    """
    values, weights = series[start:stop], 0.5 / sigmas[start:stop] ** 2
    # What it costs to put the step after each point, up to a constant.
    costs = np.cumsum(weights * ((values - shift.before) ** 2 - (values - shift.after) ** 2))[:-1]
    places = start + np.flatnonzero(costs <= costs[shift.previous - start] + _PLAUSIBLE)
    return replace(shift, previous=int(places[0]), index=int(places[-1]) + 1)


def doubt_of_few_pairs(pairs: NDArray[np.intp] | int) -> Floats:
    """What to widen a standard error by: one from very few pairs may be small by luck."""
    degrees = np.where(np.less(pairs, 2), _SURE_PAIRS, np.minimum(pairs, _SURE_PAIRS)) - 1
    factors: Floats = stdtrit(degrees, 0.975) / stdtrit(_SURE_PAIRS - 1, 0.975)
    return factors


def _bear_out(
    values: Floats,
    shift: LevelShift,
    start: int,
    stop: int,
    matters: Callable[[float, float], bool],
) -> LevelShift | None:
    local = _with_local_levels(values, shift, start, stop)
    if _goes_its_way(values, shift, start, stop):
        if matters(local.before, local.after) and _rises(local) == _rises(shift):
            return local
        if _is_shown(values, shift, start, stop):
            return shift
    moved = _with_local_levels(values, _best_cut(values, shift, start, stop), start, stop)
    for each in (moved, local):
        if matters(each.before, each.after) and _is_clean(values, each, start, stop):
            return each
    # In heavy noise, ten points can hide a step that a hundred show. It may be a point or two off.
    for offset in (-1, 1, -2, 2, -3, 3):
        near = replace(shift, previous=shift.previous + offset, index=shift.index + offset)
        if start <= near.previous and near.index < stop and _is_shown(values, near, start, stop):
            return near
    return None


def _goes_its_way(values: Floats, shift: LevelShift, start: int, stop: int) -> bool:
    old, new = map(quantile, _sides(values, shift, start, stop))
    return new > old if _rises(shift) else new < old


def _is_shown(values: Floats, shift: LevelShift, start: int, stop: int) -> bool:
    """Whether the nearby points go the same way, and each level lies among its own."""
    sides = zip((shift.before, shift.after), _sides(values, shift, start, stop), strict=True)
    is_among = all(nearby.min() <= level <= nearby.max() for level, nearby in sides)
    return is_among and _goes_its_way(values, shift, start, stop)


def _rises(shift: LevelShift) -> bool:
    return shift.after > shift.before


def _sides(values: Floats, shift: LevelShift, start: int, stop: int) -> tuple[Floats, Floats]:
    old = values[max(start, shift.previous + 1 - _NEARBY_POINTS) : shift.previous + 1]
    return old, values[shift.index : min(stop, shift.index + _NEARBY_POINTS)]


def _with_local_levels(values: Floats, shift: LevelShift, start: int, stop: int) -> LevelShift:
    """A fitted level rests on more points, so it stays wherever the nearby ones bear it out."""
    most = _MOST_SLACK * abs(shift.after - shift.before)

    def level(fitted: float, nearby: Floats) -> float:
        middle = quantile(nearby)
        # The standard error of a median, from the median absolute deviation.
        error = 1.86 * quantile(np.abs(nearby - middle)) / len(nearby) ** 0.5
        slack = min(most, max(_SLACK_SIGMAS * error, _LEAST_SLACK * abs(middle)))
        return fitted if abs(fitted - middle) <= slack else middle

    old, new = _sides(values, shift, start, stop)
    return replace(shift, before=level(shift.before, old), after=level(shift.after, new))


def _best_cut(values: Floats, shift: LevelShift, start: int, stop: int) -> LevelShift:
    """The step at the nearby place where most points lie closer to their own level."""
    if shift.index - shift.previous > 1:
        return shift
    first = max(start, shift.index - _NEARBY_POINTS)
    nearby = values[first : min(stop, shift.index + _NEARBY_POINTS)]
    costs = np.cumsum(np.abs(nearby - shift.before) - np.abs(nearby - shift.after))[:-1]
    previous = first + int(costs.argmin())
    return replace(shift, previous=previous, index=previous + 1)


def _is_clean(values: Floats, shift: LevelShift, start: int, stop: int) -> bool:
    old, new = _sides(values, shift, start, stop)
    ordered = new[:, None] > old if _rises(shift) else new[:, None] < old
    return bool(min(len(old), len(new)) >= _NEARBY_POINTS / 2 and ordered.mean() >= _CLEAN_SPLIT)
