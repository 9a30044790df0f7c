"""A series as a word-sized SVG."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from stepwatch.history.changes import SeriesChange
from stepwatch.history.series import NO_PIECE, Floats, Series

WIDTH, HEIGHT, MARGIN = 160, 26, 4
_MAX_POINTS = 64
_MIN_SPAN = 0.1  # Of the level, so that a quiet series looks flat.
_LOG_ABOVE = 4  # Largest ÷ smallest, past which one spike would flatten everything else.


def shown_values(series: Series) -> Floats:
    """Anchored over the stretch that has ratios, and raw before and after it."""
    values = series.values.copy()
    if len(chained := np.flatnonzero(series.pieces != NO_PIECE)):
        stretch = slice(chained[0], chained[-1] + 1)
        values[stretch] = series.anchored[stretch]
    return values


def sparkline(series: Series, changes: Sequence[SeriesChange], commits: int) -> Markup:
    """Every sparkline spans all `commits`, so that steps line up from row to row."""
    values = shown_values(series)
    entries = np.flatnonzero(np.isfinite(values))
    if not len(entries):
        return Markup()
    if 0 < values[entries].min() < values[entries].max() / _LOG_ABOVE:
        values = np.log(values / values[entries].min())
    xs = MARGIN + (WIDTH - 2 * MARGIN) * (series.positions / (commits - 1) if commits > 1 else 1)
    xs = np.broadcast_to(xs, values.shape)
    size = -(-len(entries) // _MAX_POINTS)
    gaps = sorted([*series.breaks, *np.flatnonzero(series.failed)])
    runs = np.split(entries, np.searchsorted(entries, gaps))
    lines = [(_thin(xs[run], size), _thin(values[run], size)) for run in runs if len(run)]
    drawn = np.concatenate([ys for _, ys in lines])
    middle = drawn.min() / 2 + drawn.max() / 2
    span = max(np.ptp(drawn), abs(middle) * _MIN_SPAN) or 1.0

    def height(value: Floats) -> Floats:
        share: Floats = np.clip((value - middle) / span, -0.5, 0.5)
        return HEIGHT / 2 - share * (HEIGHT - 2 * MARGIN)

    path = "".join(
        "M" + " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(x_run, height(y_run), strict=True)) + "h0"
        for x_run, y_run in lines
    )
    marks = [
        f'<path class="cut" d="M{xs[entry] - 2:.0f},2v{HEIGHT - 4}"/>' for entry in series.breaks
    ]
    for change in changes:
        if change.is_worse_now:
            entry = change.entry
            y = height(values[entry]) if np.isfinite(values[entry]) else HEIGHT / 2
            marks.append(f'<circle cx="{xs[entry]:.0f}" cy="{y:.1f}" r="2.6"/>')
    last = f"M{lines[-1][0][-1]:.0f},{height(lines[-1][1])[-1]:.1f}h0"
    return Markup(
        f'<svg class="spark" viewBox="0 0 {WIDTH} {HEIGHT}" aria-hidden="true">'
        f'<path d="{path}"/><path class="end" d="{last}"/>{"".join(marks)}</svg>'
    )


def _thin(numbers: Floats, size: int) -> Floats:
    """The median of every `size` numbers, which keeps steps sharp, and then the last."""
    if size == 1 or len(numbers) < 2 * size:
        return numbers
    groups = numbers[len(numbers) % size :].reshape(-1, size)
    return np.append(np.median(groups, axis=1), numbers[-1])
