"""How many calls make a sample, and how many samples warm a process up."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from stepwatch.measure.processes.replies import Prepared
from stepwatch.measure.sampling import policy
from stepwatch.measure.suite.description import Kind


@dataclass(frozen=True)
class Pace:
    """Learned from a job's first pair, and the same for both sides."""

    number: int  # calls in one of asv's samples
    repeat: int  # asv's samples in one of ours
    sample_s: float
    warm_up_samples: int
    settles: bool = False  # whether warming up also waits for the heap to stop growing
    keeps_set_up: bool = False  # one set-up serves all calls, where asv would repeat it
    stated_period: int = 0  # of a periodic cost, in calls
    is_mostly_set_up: bool = False  # that asv repeats before each call

    @property
    def calls(self) -> int:
        return self.number * self.repeat

    @property
    def young_turns(self) -> int:
        """The turns in which the growth of a heap still counts as warming up."""
        if not self.settles:
            return 0
        affordable = min(round(policy.YOUNG_S / self.sample_s), policy.MOST_YOUNG_TURNS)
        return max(affordable, policy.FEWEST_YOUNG_TURNS)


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
        if sample_s >= policy.SAMPLE_S * 0.6 or repeat >= policy.MOST_REPEATS:
            break
        count = min(math.ceil(count * policy.SAMPLE_S / sample_s), count * 10)
    pace = Pace(number, repeat, sample_s, 0, is_mostly_set_up=2 * took.calls_s < took.wall_s)
    starts_warm = (cold or first).calls_s < 1.1 * min(first.calls_s, took.calls_s / count)
    return _with_warm_up(pace, prepared.warmup_s, starts_warm)


def _with_warm_up(pace: Pace, stated_s: float, starts_warm: bool) -> Pace:
    if stated_s >= 0:
        return dataclasses.replace(pace, warm_up_samples=math.ceil(stated_s / pace.sample_s))
    samples = math.ceil(policy.WARM_UP_S / pace.sample_s)
    if pace.sample_s < policy.QUICK_S:
        samples = max(samples, 2)  # a second call still allocates
        if pace.calls > 1:  # the first call is timed by itself, in a sample that comes before these
            samples -= 1
        return dataclasses.replace(pace, warm_up_samples=samples, settles=True)
    if pace.sample_s > policy.SLOW_S and starts_warm:
        return pace  # it would double the cost, and the first call was no slower
    return dataclasses.replace(pace, warm_up_samples=samples)
