"""What a comparison can see through a given noise, found by running `judge` on simulated pairs.

Changes and margins are on an estimate's scale: log ratios, or else differences.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from stepwatch.stats.paired.estimate import Floats, Pair, changes_between
from stepwatch.stats.paired.verdict import Criteria, Judgement, Verdict, judge

POWER = 0.8  # the share of comparisons that must call a regression
SETTLED_SHARE = 0.9  # the share that must be done with unchanged code
FEWEST_PAIRS_FOR_NOISE, MOST_PAIRS = 4, 400
_RUNS = 100
_COUNTING_RUNS = 50
_PILOT_RUNS = 4
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# Skipping looks saves most of the time, and changes little but the moment of stopping.
_LOOKS = (2, 4, 6, 10, 18, 36, 80, 180)
_CLOSE_LOOKS = (2, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24, 30, 40, 50, 65, 85, 110, 140, 180, 230, 300)
_TINY = 1e-6
_LARGEST_LOG_RATIO = 20.0


@dataclass(frozen=True)
class Noise:
    """How pairs of identical code scatter."""

    pairs: Sequence[Pair]
    criteria: Criteria
    relative: bool
    level: float
    margin: float
    spread: float  # the standard deviation of one pair's change, outliers aside
    offset: float | None  # the mean change, where it is surely not zero

    def changes(self) -> Floats:
        base, head = np.asarray(self.pairs, dtype=float).T[:2]
        return changes_between(base, head, self.relative)


def describe_noise(pairs: Sequence[Pair], criteria: Criteria, benchmarks: int) -> Noise:
    """The noise of at least two pairs of equal code."""
    judgement = judge(pairs, criteria, benchmarks)
    estimate = judgement.estimate
    moved = judge(pairs, _with_margin(criteria, estimate.relative, 0.0), benchmarks)
    offset = estimate.change if moved.verdict in (Verdict.REGRESSED, Verdict.IMPROVED) else None
    noise = Noise(pairs, criteria, estimate.relative, estimate.base, judgement.margin, 0.0, offset)
    if np.ptp(changes := noise.changes()) == 0:
        return noise
    # A value that only flickers now and then has no standard error, but is not exact either.
    spread = estimate.standard_error * math.sqrt(estimate.pairs) or float(changes.std(ddof=1))
    return replace(noise, spread=spread)


class Simulation:
    """Comparisons drawn from measured pairs. The same pairs always give the same answers."""

    def __init__(self, noise: Noise, benchmarks: int) -> None:
        self._noise = noise
        self._benchmarks = benchmarks
        self._middles, self._errors, self._scatters = _draw(noise)
        # Exact values sit on the margin, and a tolerance is the largest change that is let pass.
        self._nudge = _TINY * (noise.margin or (1.0 if noise.relative else abs(noise.level)) or 1.0)

    def smallest_regression(self, pairs: int) -> float | None:
        """The change that `POWER` of comparisons call, or None where `pairs` can call none."""
        noise = self._noise

        def called(run: int, excess: float) -> bool:
            last = self._compare(run, noise.margin + excess, noise.criteria, pairs)
            return last.verdict is Verdict.REGRESSED

        excess = self._least(called, POWER, pairs)
        return None if excess is None else noise.margin + excess

    def finest_margin(self, pairs: int) -> float | None:
        """The margin within which `SETTLED_SHARE` of comparisons find unchanged code unchanged."""

        def cleared(run: int, margin: float) -> bool:
            criteria = _with_margin(self._noise.criteria, self._noise.relative, margin)
            last = self._compare(run, 0.0, criteria, pairs)
            return last.settled and last.verdict is Verdict.UNCHANGED

        return self._least(cleared, SETTLED_SHARE, pairs)

    def pairs_needed(self) -> int | None:
        """Enough to clear unchanged code and to call twice the margin, or None beyond reason."""

        def enough(change: float, verdict: Verdict, share: float) -> float:
            runs, counts = min(len(self._errors), _COUNTING_RUNS), []
            wanted = math.ceil(share * runs)
            for run in range(runs):
                last = self._compare(run, change, self._noise.criteria, MOST_PAIRS, _CLOSE_LOOKS)
                done = last.settled and last.verdict is verdict
                counts.append(last.estimate.pairs if done else math.inf)
                if counts.count(math.inf) > runs - wanted:
                    return math.inf
            return sorted(counts)[wanted - 1]

        if math.isinf(clearing := enough(0.0, Verdict.UNCHANGED, SETTLED_SHARE)):
            return None
        calling = enough(2 * self._noise.margin + self._nudge, Verdict.REGRESSED, POWER)
        return None if math.isinf(calling) else int(max(clearing, calling))

    def _compare(
        self, run: int, change: float, criteria: Criteria, most: int, looks: Sequence[int] = _LOOKS
    ) -> Judgement:
        """Head is worse by `change`. Like the scheduler, it stops once the judge has settled."""
        middle, error = self._middles[run, :most], self._errors[run, :most]
        change *= -1 if criteria.better == "higher" else 1
        if self._noise.relative:
            sign = np.sign(middle)
            base = middle * np.exp(-sign * error / 2)
            head = middle * np.exp(sign * (error / 2 + change))
        else:
            base, head = middle - error / 2, middle + error / 2 + change
        pairs = list(map(Pair, base.tolist(), head.tolist(), self._scatters[run].tolist()))
        for count in [*(look for look in looks if look < most), most]:
            if (judgement := judge(pairs[:count], criteria, self._benchmarks)).settled:
                break
        return judgement

    def _least(
        self, succeeds: Callable[[int, float], bool], share: float, pairs: int
    ) -> float | None:
        """The size at which `share` of the runs succeed, by Robbins and Monro's staircase."""
        spread = self._noise.spread
        if not pairs:
            return None
        if not spread:
            return 0.0 if succeeds(0, self._nudge) else None
        most = min(1000 * spread, _LARGEST_LOG_RATIO if self._noise.relative else math.inf)
        size = spread / math.sqrt(pairs) / 2
        for run in range(_PILOT_RUNS):
            while not succeeds(run, size):
                if (size := size * 1.3) > most:
                    return None
        for run in range(_PILOT_RUNS, _RUNS):
            size *= math.exp(2.5 / (run + 1) * (share - succeeds(run, size)))
        return size


def _draw(noise: Noise) -> tuple[Floats, Floats, Floats]:
    """For each run and pair: the level of the two sides, the error between them, its scatter."""
    base, head, scatters = np.array([Pair(*pair) for pair in noise.pairs], dtype=float).T
    levels = (base + head) / 2
    rng, count = np.random.default_rng(0), len(levels)
    shape = (_RUNS if noise.spread else 1, MOST_PAIRS)
    drawn = rng.integers(count, size=shape)
    middles = levels[drawn]
    if not noise.spread:
        return middles, np.zeros(shape), np.zeros(shape)
    changes = noise.changes()
    errors = (changes - np.median(changes))[drawn] * rng.choice([-1, 1], shape)
    # Drawn as they are, a few values would repeat, and the judge would take that for precision.
    blur = min(1.0, math.sqrt(6 / count))
    errors = math.sqrt(1 - blur**2) * errors + blur * rng.normal(0, noise.spread, shape)
    # The spread is itself an estimate, so each run gets one of the values that it may really have.
    quantiles = (0.5 + _GOLDEN_RATIO * np.arange(_RUNS)) % 1  # evenly spread from the first few on
    errors *= np.sqrt((count - 1) / chdtri(count - 1, quantiles))[:, None]
    if noise.relative:
        errors = errors.clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
    return middles, errors, scatters[drawn]


def _with_margin(criteria: Criteria, relative: bool, margin: float) -> Criteria:
    if relative:
        return replace(criteria, threshold=math.expm1(margin), tolerance=0.0)
    return replace(criteria, threshold=0.0, tolerance=max(margin, math.ulp(0.0)))
