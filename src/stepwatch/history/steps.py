"""Running the detector on a part of a series, and telling an upgrade from the machine's speed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stepwatch.history.setups import is_other_hardware
from stepwatch.history.storage.columns import Floats, Integers
from stepwatch.stats.change_points.detect import ChangePoint, find_changes
from stepwatch.stats.change_points.noise import MEDIAN_STEP

if TYPE_CHECKING:
    from stepwatch.history.series import Series

_NEARBY_RESULTS = 3
_NOISE_SIGMAS = 3.0


class AnchorMove(NamedTuple):
    """The anchor's code is fixed, so what moves its value is the environment."""

    point: ChangePoint  # Its levels are factors: a raw value ÷ the chained one.
    is_upgrade: bool  # Or else it is the machine's speed, which anchors are there to cancel.


def detect(
    series: "Series", entries: Integers, values: Floats, errors: Floats | None = None
) -> Iterator[ChangePoint]:
    """The detector's changes among `entries`, numbered as entries of the whole series."""
    rule = series.rule
    for found in find_changes(
        values[entries],
        threshold=rule.threshold,
        tolerance=rule.tolerance,
        errors=None if errors is None else errors[entries],
        pairs=series.pairs[entries],
    ):
        yield replace(found, index=int(entries[found.index]), previous=int(entries[found.previous]))


def detect_with_environment(
    series: "Series", entries: Integers, values: Floats, *, is_exact: bool
) -> Iterator[tuple[ChangePoint, bool]]:
    """Each change in values that the environment moves, and whether it came with a new set-up."""
    for found in detect(series, entries, values, np.zeros(len(values)) if is_exact else None):
        found = _snap(series, entries, values, found)
        # One upgrade somewhere along a long ramp does not explain the ramp.
        ramp = int(np.count_nonzero((found.previous < entries) & (entries <= found.index)))
        yield found, ramp <= _NEARBY_RESULTS and bool(series.causes(found.previous, found.index))


def anchor_moves(series: "Series", members: Integers) -> list[AnchorMove]:
    """The moves of the anchor's value along `members`, the entries of one piece."""
    usual = float(np.median(series.chained[members]))
    values, is_exact = series.values / series.chained * usual, series.repeats_exactly(members)
    moves = []
    for found, is_explained in detect_with_environment(series, members, values, is_exact=is_exact):
        is_hardware = is_other_hardware(*map(series.file_at, (found.previous, found.index)))
        point = replace(found, before=found.before / usual, after=found.after / usual)
        # No speed moves an exact value, so something was upgraded, even if nothing recorded it.
        moves.append(AnchorMove(point, is_exact or (is_explained and not is_hardware)))
    return moves


def _snap(series: "Series", entries: Integers, values: Floats, found: ChangePoint) -> ChangePoint:
    """Move a step onto a nearby change of environment, if the noise allows that it was there."""
    if found.gradual or series.causes(found.previous, found.index):
        return found
    at = int(np.searchsorted(entries, found.index))
    nearby = range(max(1, at - _NEARBY_RESULTS), min(len(entries), at + _NEARBY_RESULTS + 1))
    for other in sorted(nearby, key=lambda place: abs(place - at)):
        if not series.causes(entries[other - 1], entries[other]):
            continue
        moved = values[entries[min(at, other) : max(at, other)]]
        own, new = (found.before, found.after) if other < at else (found.after, found.before)
        noise = np.median(np.abs(np.diff(values[entries]))) / MEDIAN_STEP
        if np.sum((moved - new) ** 2 - (moved - own) ** 2) <= (_NOISE_SIGMAS * noise) ** 2:
            return replace(found, previous=int(entries[other - 1]), index=int(entries[other]))
    return found
