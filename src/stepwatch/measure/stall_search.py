"""Whether a metric has periodic costs, which trimming would take for noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from stepwatch.measure.pace import Pace
from stepwatch.stats.paired.stalls import (
    Stall,
    TurnTimes,
    recurring_stalls,
    share_of_stalls,
    share_without,
)

_PAIRS_TO_CONFIRM, _LONG_PAIRS_TO_CHECK = 4, 3
_PERIODS_IN_A_MEAN, _FEWEST_TURNS_IN_A_MEAN = 3, 16


@dataclass
class StallSearch:
    """Early pairs cover one period. If stalls keep returning, later pairs cover several."""

    stage: Literal["searching", "checking", "periodic", "steady"] = "searching"
    share: float = 0.0  # of the time, in stalls that are suspected and not yet well measured
    lone_stall: Stall | None = None  # it returns in every pair, and only once in each
    _pairs: list[TurnTimes] = field(default_factory=list)

    @property
    def counts_stalls(self) -> bool:
        return self.stage in ("checking", "periodic")

    def fewest_turns(self, pace: Pace) -> int:
        if self.stage == "steady":
            return 0
        # With room to spare, since pairs differ in the turn at which their warm-up ends.
        period = math.ceil(1.25 * pace.longest_period / pace.calls)
        if self.stage == "searching":
            return period
        return max(_PERIODS_IN_A_MEAN * period, _FEWEST_TURNS_IN_A_MEAN)

    def add(self, pair: TurnTimes, pace: Pace) -> None:
        if self.stage in ("periodic", "steady"):
            return
        self._pairs.append(pair)
        if len(self._pairs) == 1:  # a stall has to be in every pair, so one can rule it out
            is_whole = pair.times.shape[1] >= self.fewest_turns(pace)
            if is_whole and not share_of_stalls([pair, pair]):
                self.stage = "steady"
        elif self.stage == "searching":
            self.share = share_of_stalls(self._pairs)
            if not self.share:
                self.stage = "steady"
            elif len(self._pairs) >= _PAIRS_TO_CONFIRM:
                self.stage = "checking"
        if self.stage == "checking":
            long = [p for p in self._pairs if p.times.shape[1] >= self.fewest_turns(pace)]
            if len(long) >= _LONG_PAIRS_TO_CHECK:
                self._check(long)

    def _check(self, long: Sequence[TurnTimes]) -> None:
        stalls = recurring_stalls(long)
        largest = max(stalls, key=lambda stall: max(stall.base, stall.head), default=None)
        periodic = share_without(largest, long) if largest else share_of_stalls(long)
        self.stage, self.share = "periodic" if periodic else "steady", 0.0
        self.lone_stall = None if periodic else largest
