"""Which points of a history are worth measuring again: the vague ones around a step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwatch.history.series_change import SeriesChange
from stepwatch.stats.paired.precision import is_vague


@dataclass(frozen=True)
class VaguePoint:
    commit: str
    step: SeriesChange
    is_inside: bool  # It may be at either level, so it widens the step's suspects.


def next_vague_points(
    changes: Sequence[SeriesChange],
    precision: float,
    can_measure: Callable[[str, str, str | None], bool],
) -> list[VaguePoint]:
    """The vague points of the one commit that is most worth measuring again.

    `changes` are newest first. `can_measure` takes a commit, a benchmark's name and its version.
    """
    steps = (c for c in changes if c.anchored and c.kind in ("regression", "improvement"))
    points = [
        point
        for step in steps
        for point in _vague_points(step, precision)
        if can_measure(point.commit, step.series.name, step.series.version_at(step.entry))
    ]
    best = max(points, key=lambda point: (point.step.is_worse_now, point.is_inside), default=None)
    return [point for point in points if best and point.commit == best.commit]


def _vague_points(step: SeriesChange, precision: float) -> list[VaguePoint]:
    series, points = step.series, []
    for entry in range(step.entry, -1, -1):
        commit = series.commit_at(entry)
        measured = (series.log_errors[entry], int(series.pairs[entry]), series.anchored[entry])
        is_alike = series.pieces[entry] == series.pieces[step.entry]
        if is_alike and is_vague(*measured, precision, series.rule.tolerance):
            points.append(VaguePoint(commit.hash, step, commit not in (step.previous, step.commit)))
        if commit == step.previous:
            break
    return points
