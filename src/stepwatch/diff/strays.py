"""Results that both neighbours contradict, and what they imply for a result with one neighbour."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stepwatch.history.series import Floats

_NEAR_AN_END = 100
_BEYOND = 1.1  # A machine breaks its own record too, but seldom by much.


def stray_sizes(levels: Floats) -> Floats:
    """For each level but the two ends, how far it lies beyond both of its neighbours."""
    steps = np.diff(levels)
    turns = steps[:-1] * steps[1:] < 0
    sizes: Floats = np.minimum(np.abs(steps[:-1]), np.abs(steps[1:])) * turns
    return sizes


def two_largest(strays: Floats) -> Floats:
    """The second largest and the largest, as rows. The columns are the first end and the last."""
    return np.sort([strays[:_NEAR_AN_END], strays[-_NEAR_AN_END:]])[:, -2:].T


class MachineStrays(NamedTuple):
    """The worst that one machine has done, on the log scale. Each has an item for either end.

    A series of 100 results breaks its own record once in 100 commits, so among thousands of series
    dozens do so at every commit. How far they may break it shows in how far records were broken.
    """

    largest: Floats
    lead: Floats  # The most by which a series' largest stray exceeds its next, as a factor.

    @classmethod
    def of(cls, series: Iterable[tuple[Floats, float]]) -> "MachineStrays":
        """From each series' strays and its scatter, which is above zero."""
        largest, lead = np.zeros(2), np.ones(2)
        for strays, scatter in series:
            second, first = two_largest(strays)
            largest = np.maximum(largest, first)
            lead = np.maximum(lead, first / np.maximum(second, scatter))
        return cls(largest, lead)

    def reach(self, own: Floats) -> Floats:
        """How far a series may stray, given its `own` largest."""
        return np.minimum(own * self.lead, self.largest * _BEYOND)
