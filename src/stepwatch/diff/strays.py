"""Results that both neighbours contradict, and what they imply for a result with one neighbour."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stepwatch.history.series import Floats, Integers

_NEAR_AN_END = 100
ENDS = (slice(_NEAR_AN_END), slice(-_NEAR_AN_END, None))
_BEYOND = 1.1  # A machine breaks its own record too, but seldom by much.
_LONE_RECORD = 1.5  # How far the worst commit is believed to exceed the next, as a factor.


def stray_sizes(levels: Floats) -> Floats:
    """For each level but the two ends, how far it lies beyond both of its neighbours."""
    steps = np.diff(levels)
    turns = steps[:-1] * steps[1:] < 0
    sizes: Floats = np.minimum(np.abs(steps[:-1]), np.abs(steps[1:])) * turns
    return sizes


class SeriesStrays(NamedTuple):
    sizes: Floats  # on the log scale
    positions: Integers
    scatter: float  # above zero


class MachineStrays(NamedTuple):
    """The worst that one machine has done near one end of its history, on the log scale.

    A series of 100 results breaks its own record once in 100 commits, so among thousands of series
    dozens do so at every commit. How far they may break it shows in how far records were broken.
    """

    largest: float
    lead: float  # The most by which a series' largest stray exceeds its next, as a factor.

    @classmethod
    def of(cls, series: Iterable[SeriesStrays], end: slice) -> "MachineStrays":
        sizes, leads = [], []
        for each in series:
            strays = each.sizes[end]
            *_, second, first = np.argsort(strays)
            position = int(each.positions[end][first])
            sizes.append((strays[first], position))
            leads.append((strays[first] / max(strays[second], each.scatter), position))
        return cls(_record(sizes), _record(leads))

    def reach(self, own: float) -> float:
        """How far a series may stray, given its `own` largest."""
        return max(own, min(own * self.lead, self.largest * _BEYOND))


def _record(feats: Sequence[tuple[float, int]]) -> float:
    """The largest size, as far as another position bears it out.

    A spike at one commit alone may be a regression that was reverted at once. Taken for noise, it
    would hide every smaller change in every series of the machine.
    """
    worst, position = max(feats, default=(0.0, 0))
    next_worst = max((size for size, other in feats if other != position), default=0.0)
    return float(min(worst, next_worst * _LONE_RECORD))
