"""From samples to an estimate of the change. The process pair is the unit of replication."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_SAMPLE_TRIM = 0.25
_PAIR_TRIM = 0.1
FEWEST_TURNS_FOR_SCATTER = 4


class Pair(NamedTuple):
    """What one pair of processes measured."""

    base: float
    head: float
    scatter: float = 0.0  # the error of head − base that the samples suggest; 0 if too few


def summarize_turns(base: Sequence[float], head: Sequence[float], *, base_leads: bool) -> Pair:
    """Reduce the samples of two processes that took turns.

    Each sample is compared with the other side's just before and just after it, so that drift
    cancels, and the changes are trimmed, so that bursts do.
    """
    old, new = np.asarray(base, dtype=float), np.asarray(head, dtype=float)
    if np.array_equal(old, new) or np.ptp(old) == np.ptp(new) == 0:
        return Pair(_median(old), _median(new))
    later, earlier = slice(1, None), slice(-1)
    old = np.concatenate([old, old[later if base_leads else earlier]])
    new = np.concatenate([new, new[earlier if base_leads else later]])
    relative = _one_sign(old, new)
    changes = np.log(new / old) if relative else new - old
    half = _trimmed_mean(changes, _SAMPLE_TRIM) / 2
    telling = len(base) >= FEWEST_TURNS_FOR_SCATTER
    scatter = _error_of_trimmed_mean(changes, _SAMPLE_TRIM) if telling else 0.0
    if relative:
        level = _trimmed_mean(old * np.sqrt(new / old), _SAMPLE_TRIM)
        return Pair(level * math.exp(-half), level * math.exp(half), scatter * abs(level))
    level = _trimmed_mean((old + new) / 2, _SAMPLE_TRIM)
    return Pair(level - half, level + half, scatter)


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
    kept_pairs: int  # how many count, after trimming and weighing
    constant: bool

    def bounds(self, confidence: float = 0.95) -> tuple[float, float]:
        if self.pairs < 2:
            return -math.inf, math.inf
        quantile = float(scipy.special.stdtrit(self.kept_pairs - 1, (1 + confidence) / 2))
        half = quantile * self.standard_error
        return self.change - half, self.change + half

    def head_after(self, change: float) -> float:
        """The value that head would have after a change on this estimate's scale."""
        if self.relative:
            return self.base * math.exp(min(change * math.copysign(1, self.base), 600))
        return self.base + change


def estimate_change(pairs: Sequence[Pair], *, absolute: bool = False) -> Estimate:
    """A trimmed mean over process pairs, in which those measured in calm count for more."""
    base, head, *rest = np.asarray(pairs, dtype=float).T
    relative = not absolute and _one_sign(base, head)
    changes = changes_between(base, head, relative)
    count = len(changes)
    if rest and rest[0].all():
        scatter = rest[0] / np.abs(base * np.sqrt(head / base)) if relative else rest[0]
        change, error, kept = _weighted_average(changes, scatter)
    else:
        change = _trimmed_mean(changes, _PAIR_TRIM)
        error = _error_of_trimmed_mean(changes, _PAIR_TRIM)
        kept = count - 2 * int(count * _PAIR_TRIM)
    constant = bool(np.ptp(base) == 0 and np.ptp(head) == 0)
    if constant:
        levels = float(base[0]), float(head[0])
    elif relative:
        middle = _median(base * np.sqrt(head / base))
        half = math.exp(math.copysign(1, middle) * change / 2)
        middle = _within_both(middle, base * half, head / half)
        levels = middle / half, middle * half
    elif np.ptp(base) == 0:  # keeps a base of exactly zero at zero, where a ratio has no meaning
        levels = float(base[0]), float(base[0]) + change
    elif np.ptp(head) == 0:
        levels = float(head[0]) - change, float(head[0])
    else:
        middle = _within_both(_median((base + head) / 2), base + change / 2, head - change / 2)
        levels = middle - change / 2, middle + change / 2
    return Estimate(*levels, relative, change, error, count, kept, constant)


def changes_between(base: Floats, head: Floats, relative: bool) -> Floats:
    """Each pair's change, on an estimate's scale."""
    changes: Floats = np.sign(base) * np.log(head / base) if relative else head - base
    return changes


def _weighted_average(changes: Floats, scatter: Floats) -> tuple[float, float, int]:
    """The change, its standard error, and how many pairs it rests on.

    Scatter says nothing of which side was slower, so it cannot favour one. No pair gets more than
    twice the median's weight, since calm samples may be those of an unlucky process.
    """
    count = len(changes)
    cut = int(count * _PAIR_TRIM)
    weights = 1 / (1 + (scatter / _median(scatter)) ** 2)
    weights /= weights.mean()
    change = _median(changes)
    for _ in range(3):  # the pairs that pull hardest are trimmed, and that depends on the centre
        pulls = weights * (changes - change)
        middle = np.argsort(pulls)[cut : count - cut]
        change += float(pulls[middle].sum() / weights[middle].sum())
    if count > 1:  # a heavy pair draws the centre towards itself, which hides part of its pull
        pulls *= (count - 1) / (count - weights)
    error = _error_of_trimmed_mean(pulls, _PAIR_TRIM) / float(weights[middle].mean())
    # A few pairs can agree by luck, and more closely than their own samples allow.
    least_error = float(np.linalg.norm(weights * scatter)) / count
    # Kish's effective size: a pair of little weight is no witness for the others.
    effective = max(2, round(len(middle) / float(np.mean(weights**2))))
    return change, max(error, least_error), min(len(middle), effective)


def _median(values: Floats) -> float:
    """Several times quicker than numpy's on a few values, and the judge asks after every pair."""
    return float(statistics.median(values.tolist()))


def _within_both(middle: float, first: Floats, second: Floats) -> float:
    """Or one side's noise would give the other a level that none of its pairs had."""
    return float(min(max(middle, first.min(), second.min()), first.max(), second.max()))


def _one_sign(first: Floats, second: Floats) -> bool:
    both = np.concatenate([first, second])
    return bool((both > 0).all() or (both < 0).all())


def _trimmed_mean(values: Floats, share: float) -> float:
    cut = int(len(values) * share)
    return float(np.sort(values)[cut : len(values) - cut].mean())


def _error_of_trimmed_mean(values: Floats, share: float) -> float:
    """Yuen's standard error."""
    count = len(values)
    if count < 2:
        return math.inf
    cut = int(count * share)
    kept = count - 2 * cut
    ordered = np.sort(values)
    if ordered[cut] == ordered[-1 - cut]:
        return 0.0
    winsorized = np.clip(ordered, ordered[cut], ordered[-1 - cut])
    return math.sqrt(winsorized.var() * count / (kept * (kept - 1)))
