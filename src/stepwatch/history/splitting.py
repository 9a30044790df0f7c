"""Cutting a folder's results into series."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from stepwatch.config.settings import MetricRule
from stepwatch.history.anchors import AnchoredLine, LineKey
from stepwatch.history.commits import Timeline
from stepwatch.history.failures import FailureReason
from stepwatch.history.retirement import Retirements
from stepwatch.history.series import NO_PIECE, Series
from stepwatch.history.setups import number_setups
from stepwatch.history.storage.benchmarks import Benchmark, full_name
from stepwatch.history.storage.columns import UNVERSIONED, Integers, ResultColumns
from stepwatch.history.storage.reader import ResultFile

_MANY_LONE_COMMITS = 3


def split_into_series(
    table: ResultColumns,
    timeline: Timeline,
    benchmarks: Mapping[str, Benchmark],
    rules: Sequence[MetricRule],
    lines: Mapping[LineKey, AnchoredLine],
    reasons: Mapping[tuple[str, str, str], Mapping[str, FailureReason]],
    has_matrix: bool,
) -> list[Series]:
    """The series, ordered by benchmark, parameters and machine.

    `has_matrix` says that several environments are configured.
    """
    positions = np.array([timeline.position_of[file.commit] for file in table.files])
    lanes = _lanes(table.files, positions)
    latest = dict(zip(lanes.tolist(), table.files, strict=True))
    rows = np.flatnonzero(table.file_ids >= 0)
    if not len(rows):
        return []
    retirements = Retirements(timeline, table.files, positions, lanes)
    stored = [reasons.get((f.commit, f.machine, f.environment), {}) for f in table.files]
    setups = number_setups(table.files)
    lanes_of = Counter(file.machine for file in latest.values())
    found = []
    groups = table.case_ids[rows] * (lanes.max() + 1) + lanes[table.file_ids[rows]]
    order = np.lexsort((table.file_ids[rows], groups))
    for entries in np.split(rows[order], np.flatnonzero(np.diff(groups[order])) + 1):
        case, file_ids = table.case_ids[entries[0]], table.file_ids[entries]
        name, params = table.cases[case]
        numbers = table.numbers[entries].T
        values, lows, highs = np.where(np.isinf(numbers), np.nan, numbers)
        lane, failed = int(lanes[file_ids[0]]), np.isinf(numbers[0])
        series = Series(
            benchmark=benchmarks[name],
            params=params,
            machine=latest[lane].machine,
            environment=latest[lane].environment,
            rule=rules[case],
            positions=positions[file_ids],
            timeline=timeline,
            files=file_ids,
            all_files=table.files,
            setups=setups[file_ids],
            versions=_fill_versions(table.version_ids[entries]),
            all_versions=table.versions,
            values=values,
            failed=failed,
            lows=lows,
            highs=highs,
            chained=np.full(len(entries), np.nan),
            log_errors=np.full(len(entries), np.nan),
            pieces=np.full(len(entries), NO_PIECE),
            pairs=np.zeros(len(entries), np.intp),
            retirement=retirements.of(benchmarks[name], params, lane, positions[file_ids]),
            reasons={
                entry: reason
                for entry in (np.flatnonzero(failed).tolist() if reasons else ())
                if (reason := stored[file_ids[entry]].get(full_name(name, params)))
            },
            needs_environment=has_matrix or lanes_of[latest[lane].machine] > 1,
        )
        if lines:
            _anchor(series, table.version_ids[entries], table, lines)
        found.append(series)
    return sorted(found, key=_listing_order)


def _lanes(files: Sequence[ResultFile], positions: Integers) -> Integers:
    """Number the files so that an environment that takes over from another continues its line.

    asv names an environment after its pinned versions, so an upgrade looks like a new one.
    """
    spans: dict[tuple[str, str], tuple[int, int]] = {}
    for file, position in zip(files, positions.tolist(), strict=True):
        key = (file.machine, file.environment)
        spans[key] = (spans.get(key, (position,))[0], position)
    lane_of: dict[tuple[str, str], int] = {}
    ends: set[tuple[str, str]] = set()
    for key, (first, _) in spans.items():
        over = sorted(end for end in ends if end[0] == key[0] and spans[end][1] < first)
        if closest := difflib.get_close_matches(key[1], [end[1] for end in over], 1, 0):
            ends.remove((key[0], closest[0]))
        lane_of[key] = lane_of[key[0], closest[0]] if closest else len(lane_of)
        ends.add(key)
    return np.array([lane_of[file.machine, file.environment] for file in files])


def _fill_versions(versions: Integers) -> Integers:
    """Give a result without a version the next one that is known, since in asv it goes with any."""
    known = np.flatnonzero(versions != UNVERSIONED)
    if not len(known):
        return versions
    nearest = np.searchsorted(known, np.arange(len(versions))).clip(max=len(known) - 1)
    filled: Integers = versions[known[nearest]]
    return filled


def _anchor(
    series: Series, versions: Integers, table: ResultColumns, lines: Mapping[LineKey, AnchoredLine]
) -> None:
    """Fill in the anchored values of a new series. Ratios mean nothing at or below zero."""
    groups: defaultdict[tuple[int, str], list[tuple[int, str]]] = defaultdict(list)
    usable = series.measured[~np.isin(versions[series.measured], versions[series.values <= 0])]
    for entry in np.setdiff1d(series.measured, usable).tolist():
        file, name = series.file_at(entry), table.versions[versions[entry]]
        line = lines.get(LineKey(series.name, name, series.machine, file.environment))
        if line and file.commit in line.anchor_values:
            series.anchor_values[entry] = line.anchor_values[file.commit]
    for entry, file_id, version in zip(
        usable.tolist(), series.files[usable].tolist(), versions[usable].tolist(), strict=True
    ):
        file = table.files[file_id]
        groups[version, file.environment].append((entry, file.commit))
    numbers: dict[tuple[int, str, int], int] = {}
    for (version, environment), members in groups.items():
        line = lines.get(LineKey(series.name, table.versions[version], series.machine, environment))
        points = line.chain() if line else {}
        # A commit that was only measured against itself says nothing. A few start new lines, but
        # many would hide every change, so those are left to their raw values.
        sizes = Counter(point.piece for point in points.values())
        if list(sizes.values()).count(1) >= _MANY_LONE_COMMITS:
            points = {commit: point for commit, point in points.items() if sizes[point.piece] > 1}
        found = {
            e: point for e, commit in members if (point := points.get(commit)) and point.value > 0
        }
        if entries := list(found):
            values, log_errors, pieces, pairs = zip(*found.values(), strict=True)
            series.chained[entries], series.log_errors[entries] = values, log_errors
            series.pairs[entries] = pairs
            keys = ((version, environment, piece) for piece in pieces)
            series.pieces[entries] = [numbers.setdefault(key, len(numbers)) for key in keys]
            first, earlier = entries[0], series.measured[series.measured < entries[0]]
            bridge = points.get(series.commit_at(earlier[-1]).hash) if len(earlier) else None
            is_edit = bridge and series.versions[earlier[-1]] != series.versions[first]
            if bridge and is_edit and bridge.piece == found[first].piece:
                series.bridges[int(series.pieces[first])] = int(earlier[-1]), bridge


def _listing_order(series: Series) -> tuple[object, ...]:
    benchmark = series.benchmark
    place = benchmark.cases.get(series.params, len(benchmark.cases))
    return (benchmark.removed, benchmark.name, place, series.params, series.machine)
