"""The search for the commits behind a change. It measures nothing itself; an oracle does."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from stepwatch.stats.paired.estimate import Estimate, Pair, estimate_change
from stepwatch.stats.paired.verdict import Criteria, surely_moved

Enough = Callable[[Sequence[Pair]], bool]

_ALPHA = 0.002  # of naming one innocent commit
_LOW, _HIGH = 0.3, 0.7  # shares of the change; between them, a commit is part of the way there
_MOST_PROBE_PAIRS = 40
_MOST_CONFIRMING_PAIRS = 120
_WRONG_TURNS = 2
_OVERSHOOT = 1.3


class Unrunnable(Exception):
    """The newer of two commits gives no value."""


class BudgetSpent(Exception):
    pass


class Oracle(Protocol):
    def measure(self, old: str, new: str, purpose: str, enough: Enough) -> Sequence[Pair]:
        """Pairs until `enough` holds. Another `purpose` means other, independent pairs."""

    def merged_branches(self, parent: str, merge: str) -> list[list[str]]:
        """For each branch that `merge` brought in: where it began, then its commits in order."""


@dataclass(frozen=True)
class Step:
    """A confirmed part of the change, between `parent` and the last of `suspects`."""

    parent: str
    suspects: tuple[str, ...]  # more than one where the others cannot run
    pairs: Sequence[Pair]
    share: float
    merged_by: str | None = None


@dataclass
class Located:
    steps: list[Step] = field(default_factory=list)
    spread: list[str] = field(default_factory=list)  # together they change it; none does alone
    unresolved: list[str] = field(default_factory=list)  # the suspects when the search gave up
    undone: list[tuple[str, str]] = field(default_factory=list)  # a step, and what took it back
    unrunnable: set[str] = field(default_factory=set)
    out_of_time: bool = False


class Bisection:
    def __init__(
        self,
        oracle: Oracle,
        ends: Estimate,
        margin: float,
        criteria: Criteria,
        odds: Mapping[str, float] | None = None,
    ) -> None:
        """`ends` is the whole change, and `margin` the smallest that matters, on its scale.

        The commits' `odds` of being the culprit decide only which are measured first.
        """
        self._odds = odds or {}
        self._oracle = oracle
        self._ends = ends
        self._criteria = criteria
        # The smallest share for which a commit is named.
        self._floor = max(0.15, min(margin / abs(ends.change), 1 / 3))
        self._open: list[Sequence[str]] = []
        self.found = Located()

    def run(self, chain: Sequence[str]) -> Located:
        """`chain` runs from the good commit to the bad one."""
        try:
            self._search(chain, 1.0, None)
        except BudgetSpent:
            self.found.out_of_time = True
            named = {commit for step in self.found.steps for commit in step.suspects}
            pending = {commit for part in self._open for commit in part[1:]} - named
            self.found.unresolved += sorted(pending, key=lambda c: c in chain and chain.index(c))
        return self.found

    def _search(self, chain: Sequence[str], size: float, merged_by: str | None) -> None:
        """Account for `size`, the share of the whole change that lies along `chain`."""
        lows, highs = [0], [len(chain) - 1]
        self._open.append(chain)
        for attempt in range(_WRONG_TURNS + 1):
            middle = self._narrow(chain, size, lows, highs, attempt)
            low, high = lows[-1], highs[-1]
            if middle is not None:
                parts = [chain[: middle + 1], chain[middle:]]
                if not self._search_parts(parts, merged_by):
                    self.found.spread += chain[low + 1 : high + 1]
                break
            if step := self._confirm(chain[low : high + 1], merged_by, f"confirm {attempt}"):
                if not self._was_undone(step, size, chain[: low + 1], chain[high:]):
                    self._accept(step)
                if self._leaves_much(step, size):
                    self._search_parts([chain[: low + 1], chain[high:]], merged_by)
                break
            # One of the two commits beside the step was misjudged. Judge both again.
            lows, highs = lows[:-1] or lows, highs[:-1] or highs
        else:
            self.found.unresolved += chain[1:]
        self._open.pop()

    def _narrow(
        self, chain: Sequence[str], size: float, lows: list[int], highs: list[int], attempt: int
    ) -> int | None:
        """Close in on the step. Returns a commit that is part of the way there, if one is met."""
        while True:
            low, high = lows[-1], highs[-1]
            self._open[-1] = chain[low : high + 1]
            if (middle := self._middle(chain, low, high)) is None:
                return None
            try:
                level = self._level(chain[0], chain[middle], size, attempt)
            except Unrunnable:
                self.found.unrunnable.add(chain[middle])
                continue
            if _LOW < level < _HIGH:
                return middle
            (lows if level <= _LOW else highs).append(middle)

    def _level(self, start: str, commit: str, size: float, attempt: int) -> float:
        """How much of `size` has happened by `commit`. A close call gets more pairs."""

        def enough(pairs: Sequence[Pair]) -> bool:
            estimate = self._estimate(pairs)
            if len(pairs) < (2 if estimate.constant else 3 + 2 * attempt):
                return False
            level, low, high = (share / size for share in self._shares(estimate))
            clear = (level <= _LOW and high < _HIGH) or (level >= _HIGH and low > _LOW)
            return clear or high - low < 0.4 or len(pairs) >= _MOST_PROBE_PAIRS

        pairs = self._oracle.measure(start, commit, f"probe {attempt}", enough)
        return self._shares(self._estimate(pairs))[0] / size

    def _confirm(self, chain: Sequence[str], merged_by: str | None, purpose: str) -> Step | None:
        """Measure the two ends of `chain` afresh. None unless they surely differ, and by enough."""

        def holds(estimate: Estimate) -> bool:
            large = self._shares(estimate)[0] >= self._floor
            return large and surely_moved(estimate, self._criteria, _ALPHA)

        def enough(pairs: Sequence[Pair]) -> bool:
            estimate = self._estimate(pairs)
            share, low, high = self._shares(estimate)
            if holds(estimate) and (low > self._floor and high - low < max(0.6, share / 2)):
                return True
            too_small = high < self._floor or (share < self._floor and high - low < self._floor / 2)
            few = len(pairs) < (2 if estimate.constant else 4)
            return (too_small and not few) or len(pairs) >= _MOST_CONFIRMING_PAIRS

        try:
            pairs = self._oracle.measure(chain[0], chain[-1], purpose, enough)
        except Unrunnable:
            return None
        estimate = self._estimate(pairs)
        if not holds(estimate):
            return None
        return Step(chain[0], tuple(chain[1:]), pairs, self._shares(estimate)[0], merged_by)

    def _search_parts(self, parts: Sequence[Sequence[str]], merged_by: str | None) -> bool:
        """Search each part whose ends differ. Returns whether there was one."""
        waiting = [part for part in parts if len(part) > 1]
        below = len(self._open)
        self._open += reversed(waiting)
        any_differs = False
        for part in waiting:
            step = self._confirm(part, merged_by, "ends")
            self._open.pop()
            any_differs = any_differs or step is not None
            if step and len(part) == 2:
                self._accept(step)
            elif step:
                self._search(part, step.share, merged_by)
        del self._open[below:]
        return any_differs

    def _accept(self, step: Step) -> None:
        """Name the commit, unless it is a merge and the change was made on its branch."""
        merge = step.suspects[-1]
        branches = (
            self._oracle.merged_branches(step.parent, merge) if len(step.suspects) == 1 else []
        )
        found = self.found
        found.steps.append(step)  # it stands if the budget ends inside the branch
        before = len(found.steps), len(found.spread), len(found.unresolved)
        self._search_parts(branches, step.merged_by or merge)
        if len(found.steps) > before[0]:
            found.steps.remove(step)
        else:
            del found.spread[before[1] :], found.unresolved[before[2] :]

    def _was_undone(
        self, step: Step, size: float, before: Sequence[str], after: Sequence[str]
    ) -> bool:
        """A step far larger than the whole was taken back, so look for the change around it."""
        if self._shares(self._estimate(step.pairs))[1] < size * _OVERSHOOT:
            return False
        low, high = 0, len(after) - 1
        while (middle := self._middle(after, low, high)) is not None:
            try:
                level = self._level(before[0], after[middle], step.share, 0) * step.share
            except Unrunnable:
                self.found.unrunnable.add(after[middle])
                continue
            low, high = (middle, high) if level > (size + step.share) / 2 else (low, middle)
        known = len(self.found.steps)
        self._search_parts([before, after[: low + 1], after[high:]], step.merged_by)
        if sum(other.share for other in self.found.steps[known:]) < size * _HIGH:
            return False  # it was only partly undone
        self.found.undone.append((step.suspects[-1], after[high]))
        return True

    def _middle(self, chain: Sequence[str], low: int, high: int) -> int | None:
        between = (i for i in range(low + 1, high) if chain[i] not in self.found.unrunnable)
        summed = list(itertools.accumulate(self._odds.get(commit, 1.0) for commit in chain))
        return min(
            between, key=lambda i: abs(2 * summed[i] - summed[low] - summed[high]), default=None
        )

    def _leaves_much(self, step: Step, size: float) -> bool:
        """Whether there may be room for a second culprit."""
        _, low, _ = self._shares(self._estimate(step.pairs))
        return size - step.share >= self._floor / 2 and size - low >= self._floor

    def _estimate(self, pairs: Sequence[Pair]) -> Estimate:
        return estimate_change(pairs, absolute=not self._ends.relative)

    def _shares(self, estimate: Estimate) -> tuple[float, float, float]:
        """The change as a share of the whole, and the ends of its 95% interval."""
        whole = self._ends.change
        if self._ends.relative and not estimate.relative:  # this commit is at or across zero
            whole = self._ends.head - self._ends.base
        low, high = sorted(bound / whole for bound in estimate.bounds())
        return estimate.change / whole, low, high
