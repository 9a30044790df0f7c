"""A series as a word-sized line, in the few characters from which static/sparkline.js draws it."""

from collections.abc import Sequence

import numpy as np

from stepwatch.history.series import NO_PIECE, Series
from stepwatch.history.series_change import SeriesChange
from stepwatch.history.storage.columns import Floats, Integers

COLUMNS = 52
_HEIGHTS = 26
_MIN_SPAN = 0.1  # Of the level, so that a quiet series looks flat.
_LOG_ABOVE = 4  # Largest ÷ smallest, past which one spike would flatten everything else.


def _shown_values(series: Series) -> Floats:
    """Anchored over the stretch that has ratios, and raw before and after it."""
    values = series.values.copy()
    if len(chained := np.flatnonzero(series.pieces != NO_PIECE)):
        stretch = slice(chained[0], chained[-1] + 1)
        values[stretch] = series.anchored[stretch]
    return values


def sparkline(series: Series, changes: Sequence[SeriesChange]) -> str:
    """`heights|breaks|worse`. Every line spans all commits, so that steps line up across rows.

    `heights` has a letter for each column, from a at the bottom to z at the top. It is a capital
    where the line starts anew, and a space where there is no result. The rest are lists of columns.
    """
    values = _shown_values(series)
    entries = np.flatnonzero(np.isfinite(values))
    if not len(entries):
        return ""
    commits = len(series.timeline.measured)
    width = min(commits, COLUMNS)
    columns = series.positions * width // commits
    filled, levels = _levels(columns[entries], values[entries])
    if 0 < levels.min() < levels.max() / _LOG_ABOVE:
        levels = np.log(levels) - np.log(levels.min())
    middle = levels.min() / 2 + levels.max() / 2
    half_span = max(levels.max() - middle, abs(middle) * _MIN_SPAN / 2) or 1.0
    heights = np.rint(((levels - middle) / half_span + 1) / 2 * (_HEIGHTS - 1))

    letters = np.full(width, ord(" "), np.uint8)
    letters[filled] = ord("a") + heights.clip(0, _HEIGHTS - 1)
    after_gaps = np.searchsorted(entries, [0, *series.breaks, *np.flatnonzero(series.failed)])
    letters[columns[entries[after_gaps[after_gaps < len(entries)]]]] -= ord("a") - ord("A")
    marks = (series.breaks, [change.entry for change in changes if change.is_worse_now])
    lists = (",".join(map(str, sorted({int(columns[e]) for e in each}))) for each in marks)
    return "|".join([letters.tobytes().decode(), *lists])


def _levels(columns: Integers, values: Floats) -> tuple[Integers, Floats]:
    """Each column's middle value, which keeps steps sharp. The line ends on the latest result."""
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    middles = (starts + np.append(starts[1:], len(columns))) // 2
    levels = values[np.lexsort((values, columns))][middles]
    levels[-1] = values[-1]
    return columns[starts], levels
