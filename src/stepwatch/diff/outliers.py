"""Outliers, which both neighbours contradict, and what they imply for a result at an end."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stepwatch.history.storage.columns import Floats, Integers

_NEAR_AN_END = 100
ENDS = (slice(_NEAR_AN_END), slice(-_NEAR_AN_END, None))
_BEYOND = 1.1  # A machine breaks its own record too, but seldom by much.
_LONE_RECORD = 1.5  # How far the worst commit is believed to exceed the next, as a factor.


def outlier_sizes(levels: Floats) -> Floats:
    """For each level but the two ends, how far it lies beyond both of its neighbours."""
    steps = np.diff(levels)
    turns = steps[:-1] * steps[1:] < 0
    sizes: Floats = np.minimum(np.abs(steps[:-1]), np.abs(steps[1:])) * turns
    return sizes


class SeriesOutliers(NamedTuple):
    sizes: Floats  # on the log scale
    positions: Integers
    scatter: float  # above zero


class MachineOutliers(NamedTuple):
    """The worst that one machine has done near one end of its history, on the log scale.

    A series of 100 results breaks its own record once in 100 commits, so among thousands of series
    dozens do so at every commit. How far they may break it shows in how far records were broken.
    """

    largest: float
    lead: float  # The most by which a series' largest outlier exceeds its next, as a factor.

    @classmethod
    def of(cls, series: Iterable[SeriesOutliers], end: slice) -> "MachineOutliers":
        sizes, leads = [], []
        for each in series:
            outliers = each.sizes[end]
            *_, second, first = np.argsort(outliers)
            position = int(each.positions[end][first])
            sizes.append((outliers[first], position))
            leads.append((outliers[first] / max(outliers[second], each.scatter), position))
        return cls(_record(sizes), _record(leads))

    def reach(self, own: float) -> float:
        """How far a series may jump, given its `own` largest."""
        return max(own, min(own * self.lead, self.largest * _BEYOND))


def _record(sizes: Sequence[tuple[float, int]]) -> float:
    """The largest size, as far as another position bears it out.

    A spike at one commit alone may be a regression that was reverted at once. Taken for noise, it
    would hide every smaller change in every series of the machine.
    """
    worst, position = max(sizes, default=(0.0, 0))
    next_worst = max((size for size, other in sizes if other != position), default=0.0)
    return float(min(worst, next_worst * _LONE_RECORD))
