"""Stalls that belong to the code, such as logging every tenth step, and not to the machine.

Both sides make the same calls in every pair. So a stall that returns at the same turn, or that
keeps falling on one side, is code. Nothing here depends on which side is called head.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stepwatch.stats.paired.estimate import Floats

_SMALLEST_STALL = 0.08  # of a turn. A smaller one matters only if it is too frequent to be trimmed
_SLIGHT = 0.01  # of the whole time
_SLIGHT_WANDERING = 0.03


class TurnTimes(NamedTuple):
    """The times of one pair's turns."""

    times: Floats  # a row for base, and one for head
    first_turn: int  # counted from the set-up


class Stall(NamedTuple):
    turn: int
    base: float  # what it adds, in usual turns
    head: float


def share_of_stalls(pairs: Sequence[TurnTimes]) -> float:
    """The share of the time that stalls took in every one of two or more pairs; 0 if slight."""
    excess = _excess_by_turn(pairs)
    sizes = _recurring(excess)
    recurring = float(np.nanmean(sizes, axis=1).max()) if np.isfinite(sizes).any() else 0.0
    return max(recurring * (recurring >= _SLIGHT), _one_sided(excess))


def recurring_stalls(pairs: Sequence[TurnTimes]) -> list[Stall]:
    """Neighbouring turns count as one stall."""
    sizes = np.nan_to_num(_recurring(_excess_by_turn(pairs)))
    turns = np.flatnonzero(sizes.any(axis=0))
    runs = np.split(turns, np.flatnonzero(np.diff(turns) > 1) + 1) if len(turns) else []
    return [Stall(int(run[0]), *sizes[:, run].sum(axis=1).tolist()) for run in runs]


def share_without(stall: Stall, pairs: Sequence[TurnTimes]) -> float:
    """As `share_of_stalls`, had this stall not happened."""
    smoothed = []
    for times, first_turn in pairs:
        near = abs(np.arange(times.shape[1]) + first_turn - stall.turn - 1) <= 1
        smoothed.append(TurnTimes(np.where(near, _usual(times), times), first_turn))
    return share_of_stalls(smoothed)


def long_run_mean(times: Floats) -> Floats:
    """Each row's mean. Tapered ends make it matter little where in a period the series is cut."""
    means: Floats = np.average(times, axis=1, weights=np.hanning(times.shape[1] + 2)[1:-1])
    return means


def _usual(times: Floats) -> Floats:
    """The second fastest of five neighbours, which follows drift and is blind to stalls."""
    windows = sliding_window_view(np.pad(times, ((0, 0), (2, 2)), mode="reflect"), 5, axis=1)
    return np.sort(windows, axis=2)[..., 1]


def _excess_by_turn(pairs: Sequence[TurnTimes]) -> Floats:
    """By pair, side and turn. NaN for a turn that a pair did not measure."""
    end = max(first_turn + times.shape[1] for times, first_turn in pairs)
    excess = np.full((len(pairs), 2, end), np.nan)
    for row, (times, first_turn) in zip(excess, pairs, strict=True):
        row[:, first_turn : first_turn + times.shape[1]] = times / _usual(times) - 1
    return excess


def _recurring(excess: Floats) -> Floats:
    """By side and turn, the least stall of any pair."""
    measured = np.isfinite(excess).sum(axis=0) >= max(2, len(excess) - 1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        least = np.nanmin(excess, axis=0)
    return np.where(measured, least * (least >= _SMALLEST_STALL), np.nan)


def _one_sided(excess: Floats) -> float:
    base, head = np.nanmean(excess, axis=2).T
    gaps = np.log((1 + head) / (1 + base))
    least = float(max(gaps.min(), -gaps.max()))
    return least if least >= _SLIGHT_WANDERING else 0.0
