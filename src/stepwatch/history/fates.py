"""What became of each change in a series: whether it stands, and how much of it is left.

The way from the series' best level up to today's is cut into bands, one for each change that still
stands. A band reaches from its floor, the level before its change, up to the next band's floor. It
closes when the series comes back to its floor, whatever brought it there. Levels are logarithms
where the series is positive, and improvements are followed in the same way, downwards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stepwatch.history.series import NO_PIECE
from stepwatch.history.series_change import SeriesChange

LATEST_RESULTS = 10  # whose median is today's level
# Without a marker to show it, a change is over only when the results leave this little of it.
_FADED = 0.25
_REVERTED = 0.75  # the least share of a change that its `git revert` must take back
_ROUNDING = 1e-12  # of levels that went through a logarithm


@dataclass
class _Band:
    place: int  # of its change, in the list of changes
    sign: float
    floor: float
    size: float  # of its change
    is_behind_break: bool = False


def follow_changes(changes: Sequence[SeriesChange]) -> list[SeriesChange]:
    """Fill in the fate of a series' steps and drifts, which are given oldest first.

    The machine's speed is no part of an anchored line, so its changes are followed apart.
    """
    followed = list(changes)
    for is_machine_speed in {change.is_machine_speed for change in changes}:
        _BandTracker(followed, is_machine_speed).settle()
    return followed


class _BandTracker:
    """Opens and closes the bands of one series, and writes each fate into `changes`."""

    def __init__(self, changes: list[SeriesChange], is_machine_speed: bool) -> None:
        self._changes, self._is_machine_speed = changes, is_machine_speed
        self._series = changes[0].series
        self._is_log = all(min(c.before, _after(c)) > 0 for c in changes)
        self._worse = -1.0 if self._series.rule.better == "higher" else 1.0  # the sign of that
        self._must_stay = self._series.rule.better == "same" and not is_machine_speed
        self._bands: list[_Band] = []
        self._last: SeriesChange | None = None  # since the latest break
        self._level = self._best = 0.0

    def settle(self) -> None:
        breaks = list(self._series.breaks)
        for place, change in enumerate(self._changes):
            while breaks and breaks[0] <= change.entry:
                self._cross_break(breaks.pop(0))
            if change.is_machine_speed == self._is_machine_speed:
                self._add(place, change)
        if breaks:
            self._cross_break(breaks[0])
        self._observe_results(len(self._series.values))
        for band in self._bands:
            self._leave_open(band)

    def _add(self, place: int, change: SeriesChange) -> None:
        before, after = self._scaled(change.before), self._scaled(_after(change))
        if self._last and _basis(self._last) == _basis(change) and not self._is_machine_speed:
            self._observe(before)
        else:  # Its values are on another scale, to which all that went before is carried over.
            shift = before - self._level
            self._best = self._best + shift if self._last else before
            for band in self._bands:
                band.floor += shift
            self._level = before
        sign, floor = math.copysign(1, after - before), before
        if self._must_stay:
            self._level = after
            self._return_to(place, change)
        else:
            if sign == self._worse and not self._going(sign) and self._is_near(before, self._best):
                floor = self._best  # or else remainders below the threshold could add up unseen
            self._close_reverted(change, self._going(-sign))
            self._move_to(after)
            for band in self._going(-sign):
                if self._height(band) <= 0 or self._is_near(after, band.floor):
                    self._close(band, change)
        self._last = change
        self._bands.append(_Band(place, sign, floor, abs(after - before)))

    def _close_reverted(self, change: SeriesChange, opposed: list[_Band]) -> None:
        """Close an earlier band that git says was reverted. A like size alone may be chance."""
        named = {hash_ for commit in change.suspects or () for hash_ in commit.reverts}
        if not named or change.kind == "environment":
            return
        for number, band in reversed(list(enumerate(opposed[:-1]))):
            old, left = self._changes[band.place], self._left(band)
            if any(commit.hash in named for commit in old.suspects or ()):
                # A cost may multiply those after it or add to them, so either size counts.
                as_ratio = abs(self._scaled(_after(change)) - self._level) / max(left, 1e-300)
                as_difference = abs((_after(change) - change.before) / (_after(old) - old.before))
                if max(as_ratio, as_difference) > _REVERTED:
                    self._close(band, change)
                    for later in opposed[number + 1 :]:
                        later.floor -= band.sign * left
                        if band.sign == self._worse and not later.is_behind_break:
                            self._note_best(later.floor)
                    return

    def _return_to(self, place: int, change: SeriesChange) -> None:
        """Close the bands of a value that should stay the same, where it is back at their floor."""
        known = [band for band in self._bands if not band.is_behind_break]
        back = [band for band in known if self._is_near(self._level, band.floor)]
        departures = [band.place for band in back if self._changes[band.place].worse]
        for band in known:
            if band in back or (departures and band.place > departures[0]):
                self._close(band, change)
        if departures:
            kind = "improvement" if change.kind == "regression" else change.kind
            self._changes[place] = replace(change, kind=kind, worse=False)

    def _cross_break(self, entry: int) -> None:
        self._observe_results(entry)
        self._last = None
        for band in self._bands:
            band.is_behind_break = True

    def _observe_results(self, stop: int) -> None:
        if not self._last or self._is_machine_speed:
            return
        series, since = self._series, slice(self._last.entry, stop)
        values = (series.anchored if self._last.anchored else series.values)[since]
        latest = values[np.isfinite(values) & (series.pieces[since] == _basis(self._last))]
        if len(latest) >= LATEST_RESULTS / 2:
            level = float(np.median(latest[-LATEST_RESULTS:]))
            if level > 0 or not self._is_log:
                self._observe(self._scaled(level))

    def _observe(self, level: float) -> None:
        """Take note of where the series has gone by moves too small or too noisy for a marker."""
        self._move_to(level)
        for band in list(self._bands):
            height = abs(self._height(band)) if self._must_stay else self._height(band)
            if height <= 0 or (height <= _FADED * band.size and self._is_near(level, band.floor)):
                self._close(band, None)

    def _move_to(self, level: float) -> None:
        self._level = level
        self._note_best(level)

    def _note_best(self, level: float) -> None:
        if self._worse * (level - self._best) < 0:
            self._best = level

    def _close(self, band: _Band, by: SeriesChange | None) -> None:
        self._bands.remove(band)
        change = replace(self._changes[band.place], status="undone")
        if by:
            causes = by.causes if by.kind == "environment" else None
            change = replace(change, undone_by=by.commit, undone_by_environment=causes)
        self._changes[band.place] = change

    def _leave_open(self, band: _Band) -> None:
        change = self._changes[band.place]
        if self._series.retired:
            change = replace(change, status="unknown", uncertainty="retired")
        elif band.is_behind_break:
            change = replace(change, status="unknown", uncertainty="break")
        else:
            now = self._scaled(change.before) + band.sign * self._left(band)
            is_whole = self._left(band) >= band.size or self._is_near(
                now, self._scaled(_after(change))
            )
            change = replace(
                change,
                now=change.after if is_whole or self._must_stay else self._unscaled(now),
                best=self._unscaled(band.floor if self._must_stay else self._best),
                today=self._unscaled(self._level),
            )
        self._changes[band.place] = change

    def _going(self, sign: float) -> list[_Band]:
        return [band for band in self._bands if band.sign == sign]

    def _left(self, band: _Band) -> float:
        later = (each.floor for each in self._going(band.sign) if each.place > band.place)
        return min(band.sign * (level - band.floor) for level in (self._level, *later))

    def _height(self, band: _Band) -> float:
        return band.sign * (self._level - band.floor)

    def _is_near(self, first: float, second: float) -> bool:
        """Whether two levels are within the threshold or the tolerance of each other."""
        first, second, rule = self._unscaled(first), self._unscaled(second), self._series.rule
        smaller = min(abs(first), abs(second))
        return abs(first - second) <= max(max(rule.threshold, _ROUNDING) * smaller, rule.tolerance)

    def _scaled(self, value: float) -> float:
        return math.log(value) if self._is_log else value

    def _unscaled(self, level: float) -> float:
        return math.exp(min(level, 700)) if self._is_log else level


def _basis(change: SeriesChange) -> int:
    """The piece of the anchored line that its levels belong to. Raw levels belong to none."""
    return int(change.series.pieces[change.entry]) if change.anchored else NO_PIECE


def _after(change: SeriesChange) -> float:
    assert change.after is not None
    return change.after
