"""What happened in one series: steps, drifts, failures and changes of environment."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stepwatch.history.fates import follow_changes
from stepwatch.history.series import NO_PIECE, Floats, History, Integers, Series, differences
from stepwatch.history.series_change import Kind, SeriesChange
from stepwatch.stats.change_points.detect import ChangePoint, find_changes
from stepwatch.stats.change_points.noise import MEDIAN_STEP

_NEARBY_RESULTS = 3
_NOISE_SIGMAS = 3.0


def changes_of(series: Series, history: History) -> list[SeriesChange]:
    """Oldest first. A derived metric has none: its source tells the story."""
    if series.derived_from or not len(series.measured):
        return []
    moves: list[SeriesChange] = []
    for version in np.unique(series.versions[series.measured]):
        entries = series.measured[series.versions[series.measured] == version]
        moves += [*_anchored(series, entries, history), *_raw(series, entries, history)]
    changes = [*_failures(series, history), *follow_changes(sorted(moves, key=lambda m: m.entry))]
    return [_accept(c, history) for c in sorted(changes, key=lambda change: change.entry)]


def _detect(
    series: Series, entries: Integers, values: Floats, errors: Floats | None = None
) -> Iterator[ChangePoint]:
    """The detector's changes among `entries`, numbered as entries of the whole series."""
    rule = series.rule
    for found in find_changes(
        values[entries],
        threshold=rule.threshold,
        tolerance=rule.tolerance,
        errors=None if errors is None else errors[entries],
        pairs=series.pairs[entries],
    ):
        yield replace(found, index=int(entries[found.index]), previous=int(entries[found.previous]))


def _describe(series: Series, found: ChangePoint, history: History) -> SeriesChange:
    timeline = history.timeline
    previous = timeline.measured[series.positions[found.previous]]
    commit = timeline.measured[series.positions[found.index]]
    better = series.rule.better
    worse = better == "same" or (found.after > found.before) == (better == "lower")
    kind: Kind = "drift" if found.gradual else "regression" if worse else "improvement"
    suspects = timeline.between(previous, commit)
    return SeriesChange(
        series, found.index, kind, commit, previous, suspects, found.before, found.after, worse
    )


def _causes(series: Series, previous: int, entry: int, history: History) -> tuple[str, ...]:
    old, new = (history.files[series.files[each]] for each in (previous, entry))
    return tuple(differences(old, new))


def _anchored(series: Series, entries: Integers, history: History) -> Iterator[SeriesChange]:
    """What moves the ratio is the commit. What moves the anchor too is the environment."""
    machine_factor = series.values / series.anchored
    for piece in np.unique(series.pieces[entries]):
        if piece == NO_PIECE:
            continue
        members = entries[series.pieces[entries] == piece]
        for found in _detect(series, members, series.anchored, series.log_errors):
            causes = _causes(series, found.previous, found.index, history)
            yield replace(_describe(series, found, history), anchored=True, causes=causes)
        anchor_values = machine_factor * np.median(series.anchored[members])
        for found in _detect(series, members, anchor_values):
            found = _snap(series, members, anchor_values, found, history)
            scale = float(series.anchored[found.previous] / np.median(series.anchored[members]))
            found = replace(found, before=found.before * scale, after=found.after * scale)
            causes = _causes(series, found.previous, found.index, history)
            change = _describe(series, found, history)
            yield replace(change, kind="environment", anchored=True, causes=causes)


def _raw(series: Series, entries: Integers, history: History) -> Iterator[SeriesChange]:
    """The changes in the raw values, where the anchored ones have no say."""
    chained = entries[series.pieces[entries] != NO_PIECE]
    environments = {history.files[file].environment for file in series.files[chained].tolist()}
    if len(chained) == len(entries) and len(environments) == 1:
        return
    errors = np.zeros(len(series.values)) if _repeats_exactly(series, entries) else None
    for found in _detect(series, entries, series.values, errors):
        found = _snap(series, entries, series.values, found, history)
        causes = _causes(series, found.previous, found.index, history)
        if len(chained) and chained[0] <= found.previous and found.index <= chained[-1]:
            old, new = (history.files[series.files[e]] for e in (found.previous, found.index))
            if old.environment == new.environment:
                continue
        change = replace(_describe(series, found, history), causes=causes)
        # One upgrade somewhere along a long ramp does not explain the ramp.
        ramp = np.count_nonzero((found.previous < entries) & (entries <= found.index))
        yield replace(change, kind="environment") if causes and ramp <= _NEARBY_RESULTS else change


def _repeats_exactly(series: Series, entries: Integers) -> bool:
    """It says that it is deterministic, and the samples of each result bear that out."""
    is_declared = series.benchmark.attributes.get("deterministic")
    return bool(is_declared and (series.lows[entries] == series.highs[entries]).all())


def _snap(
    series: Series, entries: Integers, values: Floats, found: ChangePoint, history: History
) -> ChangePoint:
    """Move a step onto a nearby change of environment, if the noise allows that it was there."""
    if found.gradual or _causes(series, found.previous, found.index, history):
        return found
    at = int(np.searchsorted(entries, found.index))
    nearby = range(max(1, at - _NEARBY_RESULTS), min(len(entries), at + _NEARBY_RESULTS + 1))
    for other in sorted(nearby, key=lambda place: abs(place - at)):
        if not _causes(series, entries[other - 1], entries[other], history):
            continue
        moved = values[entries[min(at, other) : max(at, other)]]
        own, new = (found.before, found.after) if other < at else (found.after, found.before)
        noise = np.median(np.abs(np.diff(values[entries]))) / MEDIAN_STEP
        if np.sum((moved - new) ** 2 - (moved - own) ** 2) <= (_NOISE_SIGMAS * noise) ** 2:
            return replace(found, previous=int(entries[other - 1]), index=int(entries[other]))
    return found


def _failures(series: Series, history: History) -> Iterator[SeriesChange]:
    """A failure is news where the benchmark last gave a value. Skips in between say nothing."""
    ran = np.flatnonzero(series.faults | np.isfinite(series.values))
    for place in np.flatnonzero(series.failed[ran[1:]] & ~series.failed[ran[:-1]]):
        previous, entry = int(ran[place]), int(ran[place + 1])
        before = float(series.values[previous])
        change = replace(
            _describe(series, ChangePoint(entry, previous, before, before, False), history),
            kind="failure",
            after=None,
            worse=True,
            causes=_causes(series, previous, entry, history),
        )
        if len(again := series.measured[series.measured > entry]):
            fix = history.timeline.measured[series.positions[again[0]]]
            yield replace(change, status="undone", undone_by=fix)
        else:
            yield (
                replace(change, status="unknown", uncertainty="retired")
                if series.retired
                else change
            )


def _accept(change: SeriesChange, history: History) -> SeriesChange:
    """One accepted commit does not answer for a drift, which is the work of many."""
    if change.kind not in ("regression", "failure") or not history.acceptances:
        return change
    suspects = {commit.hash for commit in change.suspects or (change.commit,)}
    for acceptance in reversed(history.acceptances):
        if acceptance.commit in suspects and acceptance.covers(change.series.name):
            return replace(change, accepted=acceptance)
    return change
