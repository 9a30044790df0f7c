"""The seven verdicts, and when a benchmark has been measured enough."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from stepwatch.stats.direction import Better
from stepwatch.stats.paired.estimate import Estimate, Pair, estimate_change
from stepwatch.stats.paired.luck import Timed, beyond_luck
from stepwatch.stats.paired.sequential import evidence_above_zero, fewest_pairs

FALSE_ALARM_RATE = 0.01  # for a whole comparison
_LUCK_SHARE = 0.1  # of that rate, for times that are called on their size alone
# Measuring stops when the result looks clear, so an interval needs this to hold 95% of the truths.
CONFIDENCE = 0.965
_LEANING = 0.8  # the confidence at which an undecided change is said to look worse
_CLEARLY = 1.5  # times the threshold: no longer a change that may go either way
_NEARLY_CALLED = 8.0  # times the claim of a suspect with no evidence
_ROUNDING = 1e-9  # 100 to 102 reaches a threshold of 2%, whatever the logarithm's last bit says


class Verdict(StrEnum):
    """Worst news first."""

    BROKEN = "broken"
    REGRESSED = "regressed"
    INCONCLUSIVE = "inconclusive"
    IMPROVED = "improved"
    NO_BASELINE = "no-baseline"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"


class Status(Enum):
    """What one side of a benchmark gave."""

    VALUE = auto()
    SKIP = auto()
    FAILURE = auto()


@dataclass(frozen=True)
class Criteria:
    better: Better = "lower"
    threshold: float = 0.02
    tolerance: float = 0.0
    deterministic: bool = False
    timed: Timed | None = None  # how its sides were run, if it is known to be a time
    costly: bool = False  # only a change that seems to matter is worth another pair


class Margin(NamedTuple):
    """The smallest change that matters: a log ratio where `relative`, or else a difference."""

    size: float
    relative: bool


def margin_at(level: float, threshold: float, tolerance: float, relative: bool = True) -> Margin:
    """`level` is the smaller side's size. Where the tolerance is wider, it decides."""
    if relative and tolerance <= threshold * level:
        return Margin(math.log1p(threshold), True)
    return Margin(max(tolerance, threshold * level), False)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    estimate: Estimate
    margin: float  # the smallest change that matters, on the estimate's scale
    settled: bool  # whether more measuring would be wasted
    suspect: bool = False  # undecided, but so far it looks like a regression
    by_size: bool = False  # called on few pairs, because it is larger than luck
    progress: float = 0.0  # of a suspect's evidence, from 0 for none to 1 for enough

    @property
    def looks_worse(self) -> bool:
        """A suspect whose interval does not lean the other way as well."""
        low, high = self.estimate.bounds(_LEANING)
        return self.suspect and (self.estimate.pairs < 2 or not low <= 0 <= high)

    @property
    def need(self) -> float:
        """The metric's claim on the budget. Missing a regression costs most, a wide interval least.

        Suspects that shared the time evenly could all end just short of a verdict.
        """
        if self.verdict is Verdict.INCONCLUSIVE:
            return 8.0 * _NEARLY_CALLED**self.progress if self.suspect else 1.0
        return 0.0 if self.settled else 0.3


def judge_statuses(base: Status, head: Status) -> Verdict | None:
    """The verdict where a side gave no value, and None where both gave one."""
    if head is Status.VALUE:
        return None if base is Status.VALUE else Verdict.NO_BASELINE
    if head is Status.SKIP and base is not Status.VALUE:
        return Verdict.SKIPPED
    return Verdict.BROKEN


def judge(pairs: Sequence[Pair], criteria: Criteria, benchmarks: int = 1) -> Judgement:
    """Judge one of `benchmarks` metrics. It may be called again after every new pair."""
    if criteria.deterministic and len(pairs) == 1 and pairs[0][0] == pairs[0][1]:
        pairs = [*pairs] * 2  # two processes agree, which is all that a second pair could show
    size = statistics.median(min(abs(pair[0]), abs(pair[1])) for pair in pairs)
    limits = (criteria.threshold, criteria.tolerance)
    estimate = estimate_change(pairs, absolute=not margin_at(size, *limits).relative)
    level = size if estimate.relative else min(abs(estimate.base), abs(estimate.head))
    margin = margin_at(level, *limits, relative=estimate.relative).size

    distance = abs(estimate.change)
    # The threshold is the smallest change that matters, the tolerance the largest that does not.
    tolerated = 0 if estimate.relative else criteria.tolerance * (1 + _ROUNDING)
    matters = distance >= margin * (1 - _ROUNDING) and distance > tolerated
    worse = {"lower": estimate.change > 0, "higher": estimate.change < 0, "same": True}[
        criteria.better
    ]
    alpha = FALSE_ALARM_RATE / max(benchmarks, 1)
    verdict = Verdict.REGRESSED if worse else Verdict.IMPROVED
    if matters and surely_moved(estimate, criteria, alpha):
        # A small real change can pass the threshold by luck early on, so pin its size down too.
        half_width = estimate.bounds()[1] - estimate.change
        pinned = half_width <= max(distance - margin, margin / 2)
        return Judgement(verdict, estimate, margin, settled=pinned)
    luck_alpha = alpha * _LUCK_SHARE / (2 if criteria.better == "same" else 1)
    if matters and criteria.timed and beyond_luck(pairs, criteria.timed, luck_alpha):
        return Judgement(verdict, estimate, margin, settled=False, by_size=True)

    def within(limit: float, confidence: float) -> bool:
        return max(map(abs, estimate.bounds(confidence))) <= limit * (1 + _ROUNDING)

    if not matters and criteria.costly:
        return Judgement(Verdict.UNCHANGED, estimate, margin, settled=True)
    if not matters and within(margin, CONFIDENCE) and (estimate.constant or estimate.pairs >= 3):
        # The interval of a few pairs can fit by luck, and hide a clear regression.
        settled = estimate.constant or (estimate.pairs >= 4 and within(_CLEARLY * margin, 0.99))
        return Judgement(Verdict.UNCHANGED, estimate, margin, settled)
    if not (matters and worse):
        return Judgement(Verdict.INCONCLUSIVE, estimate, margin, settled=False)
    evidence = _evidence(estimate) if estimate.kept_pairs > 1 else 1.0
    progress = min(math.log(max(evidence, 1.0), 1 / alpha), 1.0)
    return Judgement(Verdict.INCONCLUSIVE, estimate, margin, False, suspect=True, progress=progress)


def surely_moved(estimate: Estimate, criteria: Criteria, alpha: float) -> bool:
    if estimate.change == 0 or estimate.pairs < 2:
        return False
    if estimate.constant and criteria.deterministic:
        return True
    if criteria.better == "same":
        alpha /= 2  # either direction raises the alarm
    if estimate.kept_pairs < fewest_pairs(alpha):
        return False
    if criteria.timed:
        alpha *= 1 - _LUCK_SHARE
    return estimate.constant or _evidence(estimate) >= 1 / alpha


def _evidence(estimate: Estimate) -> float:
    error = estimate.standard_error
    t = abs(estimate.change) / error if error else math.inf
    return evidence_above_zero(t, estimate.kept_pairs)
