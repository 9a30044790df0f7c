"""What became of each change in a series: whether it stands, and what undid it.

A change is open until a later one takes it back. Each open change keeps its floor, the level at
which nothing of it would be left. Levels are logarithms where the series is positive.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stepwatch.history.series_change import SeriesChange, Status, Uncertainty

_LATEST_RESULTS = 10
# Without a marker to show it, a change is over only when the results leave this little of it.
_FADED = 0.25
_LIKE_SIZE = 0.25  # the share of a change by which its revert may differ from it, at most


@dataclass
class _OpenChange:
    place: int  # in the list of changes
    sign: float
    floor: float
    left: float  # how much of its size no later change has taken back
    uncertainty: Uncertainty | None = None


def follow_changes(changes: Sequence[SeriesChange]) -> list[SeriesChange]:
    """Fill in the fate of a series' steps and drifts, which are given oldest first.

    A commit's change is undone only by a commit, and the environment's only by the environment.
    """
    followed = list(changes)
    for of_environment in {change.kind == "environment" for change in changes}:
        _Ledger(followed, of_environment).settle()
    return followed


class _Ledger:
    def __init__(self, changes: list[SeriesChange], of_environment: bool) -> None:
        self._changes, self._of_environment = changes, of_environment
        self._series = changes[0].series
        self._is_log = all(min(c.before, _after(c)) > 0 for c in changes)
        self._open: list[_OpenChange] = []
        self._last: SeriesChange | None = None
        self._level = 0.0
        self._is_comparable = False  # whether the next level can be set beside `_level`

    def settle(self) -> None:
        breaks = list(self._series.breaks)
        for place, change in enumerate(self._changes):
            while breaks and breaks[0] <= change.entry:
                self._cross_break(breaks.pop(0))
            if (change.kind == "environment") == self._of_environment:
                self._add(place, change)
            elif not change.anchored and not self._of_environment:
                self._cross_environment(change)
        if breaks:
            self._cross_break(breaks[0])
        self._observe_results(len(self._series.values))
        for each in self._open:
            self._leave_open(each)

    def _add(self, place: int, change: SeriesChange) -> None:
        before, after = self._scaled(change.before), self._scaled(_after(change))
        if self._is_comparable and self._last and self._last.anchored == change.anchored:
            self._observe(before)
        else:
            for each in self._open:
                each.floor += before - self._level
        self._last, self._level, self._is_comparable = change, after, not self._of_environment
        sign = math.copysign(1, after - before)
        if self._series.rule.better == "same" and not self._of_environment:
            self._return_to(place, change)
        else:
            self._take_back(change, [each for each in self._open if each.sign != sign])
        self._open.append(_OpenChange(place, sign, before, abs(after - before)))

    def _take_back(self, change: SeriesChange, opposed: list[_OpenChange]) -> None:
        if reverted := self._reverted_by(change, opposed):
            self._close(reverted, change)
            opposed.remove(reverted)
            for each in opposed:
                if each.place > reverted.place:
                    each.floor -= reverted.sign * reverted.left
        for each in opposed:
            if self._height(each) <= 0 or self._is_near(self._level, each.floor):
                self._close(each, change)
            else:
                each.left = min(each.left, self._height(each))

    def _reverted_by(self, change: SeriesChange, opposed: list[_OpenChange]) -> _OpenChange | None:
        """The one change that this takes back from behind later ones, by git's word or by size."""
        size = abs(self._scaled(_after(change)) - self._scaled(change.before))
        named = {hash_ for commit in change.suspects or () for hash_ in commit.reverts}
        for each in reversed(opposed) if named else ():
            suspects = self._changes[each.place].suspects or ()
            if size > each.left * (1 - _LIKE_SIZE) and any(c.hash in named for c in suspects):
                return each
        if any(self._is_near(self._level, each.floor) for each in opposed):
            return None
        alike = (each for each in reversed(opposed) if self._mirrors(change, each))
        return next(alike, None)

    def _mirrors(self, change: SeriesChange, earlier: _OpenChange) -> bool:
        """A cost may add to those after it or multiply them, so either size counts."""
        old = self._changes[earlier.place]
        start = self._scaled(old.before)
        remainder = self._unscaled(start + earlier.sign * earlier.left) - old.before
        expected = [self._scaled(change.before) - earlier.sign * earlier.left]
        if self._is_log and change.before > remainder and not earlier.uncertainty:
            expected.append(self._scaled(change.before - remainder))
        return any(
            self._is_near(self._level, level)
            and abs(self._level - level) <= _LIKE_SIZE * abs(level - self._scaled(change.before))
            for level in expected
        )

    def _return_to(self, place: int, change: SeriesChange) -> None:
        """A value that should stay the same is put right only by coming back to where it was."""
        known = [each for each in self._open if each.uncertainty != "break"]
        back = [each for each in known if self._is_near(self._level, each.floor)]
        departures = [each.place for each in back if self._changes[each.place].worse]
        for each in known:
            if each in back or (departures and each.place > departures[0]):
                self._close(each, change)
        if departures:
            kind = "improvement" if change.kind == "regression" else change.kind
            self._changes[place] = replace(change, kind=kind, worse=False)

    def _cross_break(self, entry: int) -> None:
        self._observe_results(entry)
        self._is_comparable = False
        for each in self._open:
            each.uncertainty = each.uncertainty or "break"

    def _cross_environment(self, change: SeriesChange) -> None:
        """Without an anchor, a fix that came with an upgrade looks like a faster machine."""
        self._is_comparable = False
        level = self._scaled(_after(change))
        for each in self._open:
            before = self._scaled(self._changes[each.place].before)
            if each.sign * (level - before) <= 0 or self._is_near(level, before):
                each.uncertainty = each.uncertainty or "environment"

    def _observe_results(self, stop: int) -> None:
        if not (self._is_comparable and self._last):
            return
        values = self._series.anchored if self._last.anchored else self._series.values
        latest = values[self._last.entry : stop]
        if len(latest := latest[np.isfinite(latest)][-_LATEST_RESULTS:]) >= _LATEST_RESULTS / 2:
            level = float(np.median(latest))
            if level > 0 or not self._is_log:
                self._observe(self._scaled(level))

    def _observe(self, level: float) -> None:
        """Take note of where the series has gone by moves too small or too noisy for a marker."""
        if not self._is_near(level, self._level):  # or else the marker's level is the better known
            self._level = level
        for each in list(self._open):
            height = each.sign * (level - each.floor)
            if self._series.rule.better == "same":
                height = abs(height)
            if height <= _FADED * each.left and (height <= 0 or self._is_near(level, each.floor)):
                self._close(each, None)

    def _close(self, each: _OpenChange, by: SeriesChange | None) -> None:
        self._open.remove(each)
        change = self._changes[each.place]
        undone_by = by.commit if by else None
        self._changes[each.place] = replace(change, status="undone", undone_by=undone_by)

    def _leave_open(self, each: _OpenChange) -> None:
        change = self._changes[each.place]
        uncertainty = "retired" if self._series.retired else each.uncertainty
        status: Status = "unknown" if uncertainty else "standing"
        change = replace(change, status=status, uncertainty=uncertainty)
        if not uncertainty:
            start = self._scaled(change.before)
            is_whole = each.left >= abs(self._scaled(_after(change)) - start)
            now = change.after if is_whole else self._unscaled(start + each.sign * each.left)
            since = (self._unscaled(each.floor), self._unscaled(self._level))
            change = replace(change, now=now, levels_since=since)
        self._changes[each.place] = change

    def _height(self, each: _OpenChange) -> float:
        return each.sign * (self._level - each.floor)

    def _is_near(self, first: float, second: float) -> bool:
        """Whether two levels are within the threshold or the tolerance of each other."""
        first, second, rule = self._unscaled(first), self._unscaled(second), self._series.rule
        slack = max(rule.threshold * min(abs(first), abs(second)), rule.tolerance)
        return abs(first - second) <= slack

    def _scaled(self, value: float) -> float:
        return math.log(value) if self._is_log else value

    def _unscaled(self, level: float) -> float:
        return math.exp(min(level, 700)) if self._is_log else level


def _after(change: SeriesChange) -> float:
    assert change.after is not None
    return change.after
