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
    if old.tolist() == new.tolist() or (_is_constant(old) and _is_constant(new)):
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
    base, head, *rest = np.array(list(zip(*pairs, strict=True)), dtype=float)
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
    constant = _is_constant(base) and _is_constant(head)
    if constant:
        levels = float(base[0]), float(head[0])
    elif relative:
        middle = _median(base * np.sqrt(head / base))
        half = math.exp(math.copysign(1, middle) * change / 2)
        middle = _within_both(middle, base * half, head / half)
        levels = middle / half, middle * half
    elif _is_constant(base):  # keeps a base of exactly zero at zero, where a ratio has no meaning
        levels = float(base[0]), float(base[0]) + change
    elif _is_constant(head):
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
    weights *= count / weights.sum()
    change = _median(changes)
    for _ in range(3):  # the pairs that pull hardest are trimmed, and that depends on the centre
        pulls = weights * (changes - change)
        middle = pulls.argsort()[cut : count - cut]
        change += float(pulls[middle].sum() / weights[middle].sum())
    if count > 1:  # a heavy pair draws the centre towards itself, which hides part of its pull
        pulls *= (count - 1) / (count - weights)
    error = _error_of_trimmed_mean(pulls, _PAIR_TRIM) * len(middle) / float(weights[middle].sum())
    # A few pairs can agree by luck, and more closely than their own samples allow.
    least_error = math.hypot(*(weights * scatter).tolist()) / count
    # Kish's effective size: a pair of little weight is no witness for the others.
    effective = max(2, round(len(middle) * count / float(weights @ weights)))
    return change, max(error, least_error), min(len(middle), effective)


# On so few values, plain Python is several times quicker than numpy. These run after every pair.


def _median(values: Floats) -> float:
    return float(statistics.median(values.tolist()))


def _is_constant(values: Floats) -> bool:
    return len(set(values.tolist())) == 1


def _within_both(middle: float, first: Floats, second: Floats) -> float:
    """Clip a level, or one side's noise would give the other one that none of its pairs had."""
    one, other = first.tolist(), second.tolist()
    return float(min(max(middle, min(one), min(other)), max(one), max(other)))


def _one_sign(first: Floats, second: Floats) -> bool:
    both = [*first.tolist(), *second.tolist()]
    return bool(min(both) > 0 or max(both) < 0)


def _trimmed_mean(values: Floats, share: float) -> float:
    cut = int(len(values) * share)
    kept = sorted(values.tolist())[cut : len(values) - cut]
    return float(sum(kept) / len(kept))


def _error_of_trimmed_mean(values: Floats, share: float) -> float:
    """Yuen's standard error."""
    count = len(values)
    if count < 2:
        return math.inf
    cut = int(count * share)
    kept = sorted(values.tolist())[cut : count - cut]
    if kept[0] == kept[-1]:
        return 0.0
    winsorized = kept + [kept[0], kept[-1]] * cut
    spread = math.dist(winsorized, [sum(winsorized) / count] * count)
    return spread / math.sqrt(len(kept) * (len(kept) - 1))
