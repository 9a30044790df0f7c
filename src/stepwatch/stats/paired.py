"""From samples to an estimate of the change. The process pair is the unit of replication."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]
Pair = tuple[float, float]  # base, head

_SAMPLE_TRIM = 0.25
_PAIR_TRIM = 0.1


def summarize_turns(leader: Sequence[float], follower: Sequence[float]) -> tuple[float, float]:
    """Reduce the samples of two processes that took turns to a value for each, in that order.

    Each sample is compared with the other side's just before and just after it, so that drift
    cancels, and the changes are trimmed, so that bursts do.
    """
    first, second = np.asarray(leader, dtype=float), np.asarray(follower, dtype=float)
    if np.array_equal(first, second) or np.ptp(first) == np.ptp(second) == 0:
        return float(np.median(first)), float(np.median(second))
    first, second = np.r_[first, first[1:]], np.r_[second, second[:-1]]
    if _one_sign(first, second):
        half = _trimmed_mean(np.log(second / first), _SAMPLE_TRIM) / 2
        level = _trimmed_mean(first * np.sqrt(second / first), _SAMPLE_TRIM)
        return level * math.exp(-half), level * math.exp(half)
    half = _trimmed_mean(second - first, _SAMPLE_TRIM) / 2
    level = _trimmed_mean((first + second) / 2, _SAMPLE_TRIM)
    return level - half, level + half


@dataclass(frozen=True)
class Estimate:
    """The change from base to head. It is positive where head is the greater number.

    It is a log ratio where `relative`, and otherwise a difference in the metric's units.
    """

    base: float
    head: float
    relative: bool
    change: float
    standard_error: float
    pairs: int
    kept_pairs: int
    constant: bool

    def bounds(self, confidence: float = 0.95) -> tuple[float, float]:
        if self.pairs < 2:
            return -math.inf, math.inf
        half = float(stdtrit(self.kept_pairs - 1, (1 + confidence) / 2)) * self.standard_error
        return self.change - half, self.change + half

    def head_after(self, change: float) -> float:
        """The value that head would have after a change on this estimate's scale."""
        if self.relative:
            return self.base * math.exp(min(change * math.copysign(1, self.base), 600))
        return self.base + change


def estimate_change(pairs: Sequence[Pair], *, absolute: bool = False) -> Estimate:
    """A trimmed mean over process pairs, with Yuen's standard error."""
    base, head = np.asarray(pairs, dtype=float).T
    relative = not absolute and _one_sign(base, head)
    changes = np.sign(base) * np.log(head / base) if relative else head - base
    count = len(changes)
    cut = int(count * _PAIR_TRIM)
    kept = count - 2 * cut
    ordered = np.sort(changes)
    winsorized = np.clip(ordered, ordered[cut], ordered[-1 - cut])
    if count < 2:
        error = math.inf
    elif np.ptp(winsorized) == 0:
        error = 0.0
    else:
        error = math.sqrt(winsorized.var() * count / (kept * (kept - 1)))
    change = _trimmed_mean(changes, _PAIR_TRIM)
    constant = bool(np.ptp(base) == 0 and np.ptp(head) == 0)
    if constant:
        levels = float(base[0]), float(head[0])
    elif relative:
        middle = float(np.median(base * np.sqrt(head / base)))
        half = math.exp(math.copysign(1, middle) * change / 2)
        levels = middle / half, middle * half
    elif np.ptp(base) == 0:  # keeps a base of exactly zero at zero, where a ratio has no meaning
        levels = float(base[0]), float(base[0]) + change
    elif np.ptp(head) == 0:
        levels = float(head[0]) - change, float(head[0])
    else:
        middle = float(np.median((base + head) / 2))
        levels = middle - change / 2, middle + change / 2
    return Estimate(*levels, relative, change, error, count, kept, constant)


def _one_sign(first: Floats, second: Floats) -> bool:
    both = np.concatenate([first, second])
    return bool((both > 0).all() or (both < 0).all())


def _trimmed_mean(values: Floats, share: float) -> float:
    cut = int(len(values) * share)
    return float(np.sort(values)[cut : len(values) - cut].mean())
