"""What happened in one series: steps, drifts, failures and changes of environment."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stepwatch.history.fates import LATEST_RESULTS, follow_changes
from stepwatch.history.series import NO_PIECE, History, Series
from stepwatch.history.series_change import Kind, SeriesChange
from stepwatch.history.steps import detect, detect_with_environment
from stepwatch.history.storage.columns import Integers
from stepwatch.stats.change_points.detect import ChangePoint


def changes_of(series: Series, history: History) -> list[SeriesChange]:
    """The series' changes, oldest first. A derived metric has none: its source has them."""
    if series.derived_from or not len(series.measured):
        return []
    moves: list[SeriesChange] = []
    for piece in series.members:
        moves += _anchored(series, piece)
    for version in np.unique(series.versions[series.measured]):
        moves += _raw(series, series.measured[series.versions[series.measured] == version])
    # A commit is measured in the environment that came with it, so that change is the earlier.
    moves.sort(key=lambda move: (move.entry, move.kind != "environment"))
    changes = [*_failures(series), *follow_changes(moves)]
    return [_accept(c, history) for c in sorted(changes, key=lambda change: change.entry)]


def _describe(series: Series, found: ChangePoint) -> SeriesChange:
    previous, commit = series.commit_at(found.previous), series.commit_at(found.index)
    better = series.rule.better
    worse = better == "same" or (found.after > found.before) == (better == "lower")
    kind: Kind = "drift" if found.gradual else "regression" if worse else "improvement"
    places = (commit, previous, series.timeline.between(previous.hash, commit.hash))
    causes = series.causes(found.previous, found.index)
    return SeriesChange(
        series, found.index, kind, *places, found.before, found.after, worse, causes=causes
    )


def _anchored(series: Series, piece: int) -> Iterator[SeriesChange]:
    """The changes in one piece: the commit's where the ratio moved, else the environment's."""
    members, upgraded = series.members[piece], series.anchored / series.chained

    def scaled(found: ChangePoint, factor: float) -> SeriesChange:
        found = replace(
            found, before=float(found.before * factor), after=float(found.after * factor)
        )
        return replace(_describe(series, found), anchored=True)

    today = upgraded[members[-1]]  # the scale on which the tolerance applies
    entries, values, errors = members, series.chained.copy(), series.log_errors.copy()
    if piece in series.bridges:
        entry, point = series.bridges[piece]
        entries, values[entry], errors[entry] = np.r_[entry, members], point.value, point.log_error
    steps = list(detect(series, entries, values * today, errors))
    for step in steps:
        yield scaled(step, upgraded[step.index] / today)
    for found, is_upgrade in series.anchor_moves(piece):
        start = max((step.index for step in steps if step.index <= found.previous), default=0)
        earlier = members[(start <= members) & (members <= found.previous)][-LATEST_RESULTS:]
        level = float(np.median(series.chained[earlier]))
        if is_upgrade:
            level *= upgraded[found.previous] / found.before
        yield replace(scaled(found, level), kind="environment", is_machine_speed=not is_upgrade)


def _raw(series: Series, entries: Integers) -> Iterator[SeriesChange]:
    """The changes in the raw values, where the anchored ones have no say."""
    chained = entries[series.pieces[entries] != NO_PIECE]
    if len(chained) == len(entries) and not series.new_lines_at_upgrades:
        return
    is_exact = series.repeats_exactly(entries)
    for found, is_upgrade in detect_with_environment(
        series, entries, series.values, is_exact=is_exact
    ):
        if len(chained) and chained[0] <= found.previous and found.index <= chained[-1]:
            old, new = chained[chained <= found.previous][-1], chained[chained >= found.index][0]
            if series.pieces[old] == series.pieces[new] or not is_upgrade:
                continue
        # An anchor that stayed at the old level after an upgrade leaves the commit to blame.
        anchor = series.anchor_values.get(found.index, found.after)
        is_upgrade &= abs(anchor - found.after) <= abs(anchor - found.before)
        change = _describe(series, found)
        yield replace(change, kind="environment") if is_upgrade else change


def _failures(series: Series) -> Iterator[SeriesChange]:
    """The failures that follow a value."""
    ran = np.flatnonzero(series.faults | np.isfinite(series.values))
    for place in np.flatnonzero(series.faults[ran[1:]] & ~series.faults[ran[:-1]]):
        previous, entry = int(ran[place]), int(ran[place + 1])
        before = float(series.values[previous])
        again = series.measured[series.measured > entry]
        last = ran[ran < again[0]][-1] if len(again) else ran[-1]
        change = replace(
            _describe(series, ChangePoint(entry, previous, before, before, False)),
            kind="failure",
            after=None,
            worse=True,
            first_reason=series.reason_at(entry),
            reason=series.reason_at(int(last)),
        )
        if len(again):
            yield replace(change, status="undone", undone_by=series.commit_at(again[0]))
        elif series.retired:
            yield replace(change, status="unknown", uncertainty="retired")
        else:
            yield change


def _accept(change: SeriesChange, history: History) -> SeriesChange:
    """The change with its acceptance. A drift is the work of many commits, so it gets none."""
    if change.kind not in ("regression", "failure") or not history.acceptances:
        return change
    suspects = {commit.hash for commit in change.suspects or (change.commit,)}
    for acceptance in reversed(history.acceptances):
        if acceptance.commit in suspects and acceptance.covers(change.series.name):
            return replace(change, accepted=acceptance)
    return change
