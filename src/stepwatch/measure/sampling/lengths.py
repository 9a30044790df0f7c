"""How many turns a pair takes."""

import math
from dataclasses import dataclass

from stepwatch.measure.sampling import policy
from stepwatch.measure.sampling.pace import Pace
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER


@dataclass(frozen=True)
class WindowShare:
    """One job's part of what a comparison may spend on windows."""

    budget_s: float
    jobs: int
    traced_jobs: int = 0  # beside those

    @property
    def are_many(self) -> bool:
        return self.jobs > policy.MANY_JOBS

    @property
    def traced_s(self) -> float:
        """The time for one job's longest run in float64."""
        return policy.TRACED_SHARE * self.budget_s / self.traced_jobs

    def turns(self, pace: Pace, is_script: bool) -> int:
        """The length of a job's first window."""
        turn_s = 2 * pace.sample_s
        least_s, usual = policy.LEAST_WINDOW_S, 0.0
        if not pace.is_mostly_set_up:  # or else each call begins afresh, and little can build up
            least_s = max(least_s, policy.LEAST_WINDOW_SHARE * self.budget_s / self.jobs)
            share = policy.SCRIPT_SHARE if is_script else policy.QUICK_SHARE
            for_budget = self.budget_s * max(1.0, share / turn_s)
            wanted = max(policy.WINDOW_TURNS, min(for_budget, policy.MOST_WINDOW_TURNS))
            usual = min(wanted, policy.WINDOW_SHARE * self.budget_s / self.jobs**1.5 / turn_s)
        least = min(policy.LEAST_CALLS / pace.calls, least_s / turn_s)
        if pace.is_mostly_set_up and least < policy.LEAST_CALLS / pace.calls:
            least = 0
        return math.ceil(max(least, usual, 2 * pace.stated_period / pace.calls))


@dataclass(frozen=True)
class Length:
    """How long a pair is to be. With nothing set, it is a short one."""

    is_first_look: bool = False  # shorter still, so that a large suite is soon seen whole
    first_window: WindowShare | None = None  # a window whose length is yet to be chosen
    window_calls: int = 0  # a window of this length
    may_defer: bool = False  # that window, until others have had a look or it can get a lane

    @property
    def has_window(self) -> bool:
        return bool(self.first_window or self.window_calls)

    def window_turns(self, pace: Pace, is_script: bool, is_costly: bool, short: int) -> int:
        """0 for no window. One that costs little more than a `short` pair is never deferred."""
        if not (share := self.first_window):
            return math.ceil(self.window_calls / pace.calls)
        turns = share.turns(pace, is_script)
        is_deferred = self.may_defer and (share.are_many or not is_costly) and turns > 2 * short
        return 0 if is_deferred else max(turns, 1)


def short_turns(pace: Pace, ready_s: float, shared_s: float) -> tuple[int, int]:
    """The fewest and the most. They are few, since evidence grows far more with pairs.

    The pair took `ready_s` to get ready, beside the `shared_s` of a start that other jobs use too.
    """
    turn_s = 2 * pace.sample_s
    most_s = max(min(ready_s, policy.MOST_SAMPLING_S), policy.LEAST_SAMPLING_S)
    most = min(most_s / turn_s, policy.MOST_SAMPLES)
    least_s = max(policy.READY_SHARE * ready_s, policy.SHARED_SHARE * shared_s)
    least = min(min(least_s, policy.MOST_COSTLY_S) / turn_s, policy.MOST_COSTLY_SAMPLES)
    is_quick = pace.sample_s < policy.QUICK_S or FEWEST_TURNS_FOR_SCATTER * turn_s <= ready_s
    fewest = max(round(least), FEWEST_TURNS_FOR_SCATTER if is_quick else 1)
    return fewest, max(fewest, round(most))
