"""What a long run of consecutive calls costs as a whole, next to what its typical call costs.

Trimming makes a pair precise, but takes periodic and late costs for noise. Sums keep them, and keep
the machine's stalls too. So sums count only where they differ in one window after another. Nothing
here depends on which side is called head.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stepwatch.stats.paired.estimate import Floats, Pair, summarize_turns
from stepwatch.stats.paired.luck import LUCK

_LEAST_GAP, _CLEAR_GAP = 0.02, 0.04  # between these, the noise of a window's opening decides
_SMALLEST_STALL = 0.25  # of a usual turn
_SLIGHT = 0.1  # of the typical change: a smaller gap is not worth another window
_LASTING = 0.4  # of the gap
_FEWEST_TURNS = 40
_BLOCKS = 3
_COMPARABLE = 0.6  # of the longest window's length
_FIRST_HALF = 0.45  # a little less, since a workload has warmed up before its first turn
# What came once in a window is then in the first half, and in the second too if it recurs.
_GROWTH, _MOST_GROWTH = 2.5, 15


class Window(NamedTuple):
    """What one long pair showed. The ratios are the logarithms of head's over base's."""

    turns: int
    whole: Pair
    opening: float  # the ratio of a typical turn, early on
    early: float  # the ratio of the first half's sums
    late: float
    overall: float
    spread: float  # the second half's, without the turn that each side's largest stall is in
    is_even: bool = False  # every eighth of it has a good part of a clear gap
    noise: float = _LEAST_GAP  # the largest gap from the opening that means nothing
    error: float = 0.0  # of the second half's ratio
    level: float = 1.0  # the whole over the typical turn, as far as both sides have the same costs
    floor: float = 0.0  # in place of that level, what both reach, for a pair that shows a zero

    def gap(self, typical: float, has_grown: bool) -> float:
        """How much more head costs than that ratio says.

        Once the window `has_grown`, what only its first half has is taken for warming up.
        """
        overall = self.overall - typical
        going_on = _middle([self.late - typical, 2 * overall])
        return going_on if has_grown else max(going_on, overall, key=abs)

    def recurring_gap(self, typical: float) -> float:
        """The part of the gap that both halves have."""
        return _middle([self.early - typical, self.late - typical])

    def spread_gap(self, typical: float) -> float:
        """The part of the gap that is no single stall, and that `whole` holds."""
        return _middle([self.spread - typical, _log_ratio(self.whole) - typical])


class WindowVerdict(NamedTuple):
    """What all of a metric's windows say together."""

    view: Literal["typical", "doubtful", "whole"] = "typical"
    gap: float = 0.0  # by which head costs more than the pairs of that view say
    margin: float = 0.0  # by which the gap may be wrong, at 95% on one side
    level: float = 1.0
    floor: float = 0.0
    turns: int = 0  # that the next window needs
    counted: Sequence[int] = ()  # the places of the windows that are long enough

    @property
    def is_vague(self) -> bool:
        return max(self.gap, 0.0) + self.margin > _CLEAR_GAP


def window_of_times(times: Floats, opening: int, first_turn: int) -> Window:
    """`times` has a row for base and one for head, from `first_turn` on."""
    count = times.shape[1]
    typical = summarize_turns(*times[:, :opening].tolist(), base_leads=True)
    middle = max(int(_FIRST_HALF * (first_turn + count)) - first_turn, 0)
    late = times[:, middle:]
    rest = np.delete(late, late.argmax(axis=1), axis=1) if late.shape[1] > 2 else late
    excess = (times / _usual(times) - 1).min(axis=0)
    shared = excess * (excess >= _SMALLEST_STALL)
    share = float(min(shared.mean(), 2 * shared[middle:].mean()))
    # Tapered ends make it matter little where in a period the window is cut.
    whole = np.average(times, axis=1, weights=np.hanning(count + 2)[1:-1])
    return Window(
        turns=count,
        whole=Pair(*whole.tolist()),
        opening=_log_ratio(typical),
        early=_ratio_of_sums(times[:, :middle]) if middle else _log_ratio(typical),
        late=_ratio_of_sums(late),
        overall=_ratio_of_sums(times),
        spread=_ratio_of_sums(rest),
        is_even=_is_even(times, _log_ratio(typical)),
        noise=min(max(2 * typical.scatter / typical.base, _LEAST_GAP), _CLEAR_GAP),
        error=float(np.linalg.norm(np.subtract(*(late / late.sum(axis=1, keepdims=True))))),
        level=1 + share if share >= _CLEAR_GAP else 1.0,
    )


def window_of_peaks(peaks: Floats, opening: int) -> Window:
    """`peaks` has each side's highest value so far, at each turn."""
    early, whole = (Pair(*peaks[:, turn].tolist()) for turn in (opening - 1, -1))
    ratio = _log_ratio(whole)
    window = Window(peaks.shape[1], whole, _log_ratio(early), ratio, ratio, ratio, ratio)
    level = min(whole.base / early.base, whole.head / early.head) if all(early[:2]) else 1.0
    return window._replace(level=level, floor=min(whole.base, whole.head))


def read_windows(windows: Sequence[Window], typical: Sequence[Pair]) -> WindowVerdict:
    """`typical` has the typical turn of every pair, long or short."""
    if not windows:
        return WindowVerdict()
    turns = max(window.turns for window in windows)
    growth = turns / windows[0].turns
    if next(window for window in windows if window.turns == turns).is_even:
        turns = max(turns // 3, min(turns, _FEWEST_TURNS))  # that still holds several periods
    counted = [at for at, window in enumerate(windows) if window.turns >= _COMPARABLE * turns]
    long = [windows[at] for at in counted]
    level = statistics.median_low(window.level for window in long)
    floor = statistics.median_low(window.floor for window in long)
    found = WindowVerdict(level=level, floor=floor, turns=turns, counted=counted)

    def gap_from(ratios: Sequence[float]) -> float:
        return _middle([w.gap(r, growth >= 2) for w, r in zip(long, ratios, strict=True)])

    # A window's own opening shares its luck. But a verdict would rest on all pairs.
    openings, own_noise = [w.opening for w in long], statistics.median(w.noise for w in long)
    of_each = [_log_ratio(pair) for pair in typical if pair.base * pair.head >= 0]
    of_all = statistics.median(of_each)
    least = max(_LEAST_GAP, _SLIGHT * abs(of_all))
    luck = statistics.median(abs(ratio - of_all) for ratio in of_each)  # of any one pair
    for ratios, noise in ((openings, own_noise), ([of_all] * len(long), _CLEAR_GAP + 2 * luck)):
        if abs(gap := gap_from(ratios)) < max(noise / len(long), least):
            continue
        if len(long) < 2:
            return found._replace(view="doubtful", gap=gap)
        parts = (map(part, long, ratios) for part in (Window.recurring_gap, Window.spread_gap))
        is_lasting = any(_middle(list(part)) / gap >= _LASTING for part in parts)
        if not is_lasting and growth < _MOST_GROWTH:
            return found._replace(view="doubtful", gap=gap, turns=math.ceil(_GROWTH * turns))
        tapered_off = _middle([window.overall - _log_ratio(window.whole) for window in long])
        return found._replace(view="whole", gap=tapered_off)
    error = statistics.median_low(window.error for window in long) / math.sqrt(len(long))
    return found._replace(gap=gap_from(openings), margin=1.64 * error)


def without_drift(times: Floats, busy: Floats, unpaired: slice) -> Floats:
    """The sides took the `unpaired` turns at different times, and so at different speeds.

    `busy` is the part of each time that was spent computing. There it is brought to the level of
    the turns around it. Waits, stalls and a change that is beyond luck stay as they are.
    """
    around = [part for part in (busy[:, : unpaired.start], busy[:, unpaired.stop :]) if part.size]
    usual = np.mean([np.median(part, axis=1) for part in around], axis=0)
    own = np.median(busy[:, unpaired], axis=1)
    drift = np.divide(own, usual, out=np.ones(2), where=usual > 0).clip(1 / LUCK, LUCK)
    steady = times.copy()
    steady[:, unpaired] += busy[:, unpaired] * (1 / drift[:, None] - 1)
    return steady


def lasting_waits(waits: Floats, unpaired: slice) -> Floats:
    """What to add to each turn from the `unpaired` ones on, if a side ends those waiting longer.

    A loader that is too slow first empties its queue, and catches up while its side awaits a turn.
    So only the last third of a run without pauses shows what every step will wait in the end.
    """
    added, alone = np.zeros_like(waits), waits[:, unpaired]
    third = alone.shape[1] // 3
    if third < _BLOCKS:
        return added
    # A loader with several workers waits only every few steps, and a stall must not count.
    blocks = np.array_split(alone[:, -third:], _BLOCKS, axis=1)
    lasting = np.median([block.mean(axis=1) for block in blocks], axis=0)
    for part in (
        slice(unpaired.start, unpaired.start + alone.shape[1] - third),
        slice(unpaired.stop, None),
    ):
        if waits[:, part].size:
            added[:, part] = np.maximum(lasting - waits[:, part].mean(axis=1), 0)[:, None]
    around = [part for part in (waits[:, : unpaired.start], waits[:, unpaired.stop :]) if part.size]
    in_turns = np.max([part.mean(axis=1) for part in around], axis=0)
    capped: Floats = np.minimum(added, np.maximum(lasting - in_turns, 0)[:, None])
    return capped


def _is_even(times: Floats, typical: float) -> bool:
    gap = _ratio_of_sums(times) - typical
    if abs(gap) < _CLEAR_GAP or times.shape[1] <= _FEWEST_TURNS:
        return False
    eighths = np.array_split(times, 8, axis=1)
    return all((_ratio_of_sums(part) - typical) / gap >= _LASTING for part in eighths)


def _log_ratio(pair: Pair) -> float:
    """A growth of no bytes counts as one."""
    return math.log((pair.head or 1) / (pair.base or 1))


def _ratio_of_sums(times: Floats) -> float:
    return _log_ratio(Pair(*times.sum(axis=1).tolist()))


def _middle(gaps: Sequence[float]) -> float:
    """The median. Of two, the one nearer to 0, since a cost of the code is in both."""
    low, high = statistics.median_low(gaps), statistics.median_high(gaps)
    return min(max(low, 0.0), high)


def _usual(times: Floats) -> Floats:
    """The second fastest of five neighbours, which follows drift and is blind to stalls."""
    around = sliding_window_view(np.pad(times, ((0, 0), (2, 2)), mode="reflect"), 5, axis=1)
    return np.sort(around, axis=2)[..., 1]
