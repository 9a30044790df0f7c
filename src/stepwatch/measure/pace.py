"""How many calls make a sample, and how many samples warm a process up."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from stepwatch.measure.description import Kind
from stepwatch.measure.replies import Prepared

# Shorter turns cancel more of the machine's drift, but each starts with cold caches.
_SAMPLE_S = 0.004
_WARM_UP_S = 0.005
QUICK_S, _SLOW_S = 0.1, 0.5
_MOST_REPEATS = 1000
USUAL_PERIOD, SHORT_CALL_S = 20, 0.15


@dataclass(frozen=True)
class Pace:
    """Learned from a job's first pair, and the same for both sides."""

    number: int  # calls in one of asv's samples
    repeat: int  # asv's samples in one of ours
    sample_s: float
    warm_up_samples: int
    settles: bool = False  # whether warming up also waits for the heap to stop growing
    keeps_set_up: bool = False  # one set-up serves all calls, where asv would repeat it
    stated_period: int = 0

    @property
    def calls(self) -> int:
        return self.number * self.repeat

    @property
    def call_s(self) -> float:
        return self.sample_s / self.calls

    @property
    def longest_period(self) -> int:
        """Of the periodic costs that a pair has to cover, in calls."""
        return self.stated_period or (USUAL_PERIOD if self.call_s < SHORT_CALL_S else 0)


ONCE = Pace(number=1, repeat=1, sample_s=math.inf, warm_up_samples=0)


class Took(NamedTuple):
    """How long the slower side's sample took."""

    wall_s: float
    calls_s: float  # without the set-ups that asv repeats before every call but the first


def usual_s(earlier: Took, later: Took) -> float:
    """The time of a sample like these two, either of which may have met a periodic cost."""
    return later.wall_s - max(later.calls_s - earlier.calls_s, 0.0)


def find_pace(
    kind: Kind, prepared: Prepared, time_turn: Callable[[int, int], Took], cold: Took | None
) -> Pace:
    """Grow a sample until it takes long enough. `cold` is the first call, if it has been made."""
    fixed = 1 if kind == "workload" else prepared.number
    if prepared.cold:
        return dataclasses.replace(ONCE, number=fixed or 1)
    first = time_turn(fixed or 1, 1)
    count = 1
    while True:
        number, repeat = (fixed, count) if fixed else (count, 1)
        took = time_turn(number, repeat)
        sample_s = usual_s(first, took) if count == 1 else took.wall_s
        if kind == "workload":  # it warms itself up, and chooses the size of its own sample
            return Pace(1, 1, sample_s, 0)
        if sample_s >= _SAMPLE_S * 0.6 or repeat >= _MOST_REPEATS:
            break
        count = min(math.ceil(count * _SAMPLE_S / sample_s), count * 10)
    ours_to_choose = prepared.warmup_s < 0
    warm_up_samples = math.ceil((_WARM_UP_S if ours_to_choose else prepared.warmup_s) / sample_s)
    if ours_to_choose and sample_s < QUICK_S:  # a second call still allocates
        return Pace(number, repeat, sample_s, max(warm_up_samples, 2), settles=True)
    starts_warm = (cold or first).calls_s < 1.1 * min(first.calls_s, took.calls_s / count)
    if ours_to_choose and sample_s > _SLOW_S and starts_warm:
        warm_up_samples = 0  # it would double the cost, and the first call was no slower
    return Pace(number, repeat, sample_s, warm_up_samples)
