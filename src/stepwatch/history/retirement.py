"""Telling what is no longer measured from what is only measured less often."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from stepwatch.history.commits import Timeline
from stepwatch.history.storage.benchmarks import Benchmark
from stepwatch.history.storage.columns import Integers
from stepwatch.history.storage.reader import ResultFile

Retirement = Literal["benchmark", "parameters", "environment", "machine"]

_QUIET_S = 30 * 86_400
_FEWEST_MISSED = 3
# A machine may be down through a busy week. One that runs, and leaves something out, chose to.
_MANY_MISSED_BY_A_MACHINE, _MANY_MISSED = 100, 10
_RECENT_GAPS, _USUAL_GAPS = 5, 3


class Retirements:
    """Tells which series have stopped. A lane is a machine's environment, with its successors."""

    def __init__(
        self, timeline: Timeline, files: Sequence[ResultFile], positions: Integers, lanes: Integers
    ) -> None:
        """`positions` and `lanes` have an item for each of `files`, which are in commit order."""
        self._times_s = np.maximum.accumulate([c.date.timestamp() for c in timeline.measured])
        self._positions: dict[int, Integers] = {}
        self._lanes: dict[int, Retirement | None] = {}
        machines = np.array([file.machine for file in files])
        for lane in np.unique(lanes).tolist():
            own = self._positions[lane] = positions[lanes == lane]
            machine = np.unique(positions[machines == machines[lanes == lane][0]])
            if self._has_stopped(machine, np.unique(positions), _MANY_MISSED_BY_A_MACHINE):
                self._lanes[lane] = "machine"
            elif self._has_stopped(own, machine, _MANY_MISSED):
                self._lanes[lane] = "environment"

    def of(
        self, benchmark: Benchmark, params: tuple[str, ...], lane: int, positions: Integers
    ) -> Retirement | None:
        if benchmark.removed:
            return "benchmark"
        # benchmarks.json has the parameters of whichever machine wrote it last.
        is_behind = positions[-1] < self._positions[lane][-1]
        if benchmark.attributes and params not in benchmark.cases and is_behind:
            return "parameters"
        if whole_lane := self._lanes.get(lane):
            return whole_lane
        # benchmarks.json is merged by union, so it still lists a benchmark that was deleted.
        stopped = self._has_stopped(positions, self._positions[lane], _MANY_MISSED)
        return "benchmark" if stopped else None

    def _has_stopped(self, own: Integers, among: Integers, many: int) -> bool:
        """Whether `among` has gone on without `own`, for far longer than `own` used to pause."""
        places = np.searchsorted(among, own[-_RECENT_GAPS - 1 :])
        missed = len(among) - 1 - int(places[-1])
        if missed < max(_FEWEST_MISSED, _USUAL_GAPS * _usual_gap(places)):
            return False
        times_s = self._times_s[among[places]]
        quiet_s = self._times_s[among[-1]] - times_s[-1]
        return bool(missed >= many or quiet_s > max(_QUIET_S, _USUAL_GAPS * _usual_gap(times_s)))


def _usual_gap(marks: Integers) -> float:
    return float(np.median(np.diff(marks))) if len(marks) > 1 else 0.0
