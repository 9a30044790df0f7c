"""What the page of each commit and the page of machines show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from stepwatch.history.commits import Commit
from stepwatch.history.findings import Finding
from stepwatch.history.series import NO_PIECE, Series
from stepwatch.history.series_change import SeriesChange
from stepwatch.history.setups import differences
from stepwatch.history.storage.reader import ResultFile
from stepwatch.site.model import Site

_MOVES_SHOWN = 8


@dataclass(frozen=True)
class ResultDifference:
    """The difference between two results in a row. Alone, it proves nothing."""

    series: Series
    before: float
    after: float


@dataclass(frozen=True)
class FileSummary:
    """One result file: a commit, run on one machine in one environment."""

    file: ResultFile
    commit: Commit
    results: int
    failures: int
    differences: Sequence[str]  # From the run before it.


@dataclass
class CommitView:
    commit: Commit
    findings: list[Finding] = field(default_factory=list)
    undoes: list[SeriesChange] = field(default_factory=list)
    breaks: dict[tuple[str, str], None] = field(default_factory=dict)  # benchmark, reason
    runs: list[FileSummary] = field(default_factory=list)
    moves: list[ResultDifference] = field(default_factory=list)


def commit_views(site: Site) -> list[CommitView]:
    """A view of each measured commit, oldest first."""
    views = {commit.hash: CommitView(commit) for commit in site.history.timeline.measured}
    for finding in site.findings:
        views[finding.commit.hash].findings.append(finding)
        for change in finding.changes:
            if change.undone_by and change.worse and not change.is_machine_speed:
                views[change.undone_by.hash].undoes.append(change)
    for name, group in site.groups.items():
        for line in group.lines:
            for entry, reason in group.breaks(line).items():
                views[line.series.commit_at(entry).hash].breaks[name, reason] = None
    for run in _runs(site):
        views[run.commit.hash].runs.append(run)
    in_order = list(views.values())
    for position, move in _largest_moves(site):
        in_order[position].moves.append(move)
    return in_order


def runs_by_machine(views: Sequence[CommitView]) -> dict[str, list[FileSummary]]:
    runs: defaultdict[str, list[FileSummary]] = defaultdict(list)
    for view in views:
        for run in view.runs:
            runs[run.file.machine].append(run)
    return dict(sorted(runs.items()))


def _runs(site: Site) -> Iterator[FileSummary]:
    files = site.history.files
    commits = {commit.hash: commit for commit in site.history.timeline.measured}
    results, failures = np.zeros((2, len(files)), dtype=int)
    earlier = np.full(len(files), -1)
    for series in site.history.series:
        results[series.files[series.measured]] += 1
        failures[series.files[series.failed]] += 1
        earlier[series.files[1:]] = np.maximum(earlier[series.files[1:]], series.files[:-1])
    for number, file in enumerate(files):
        if number and _place(files[number - 1]) == _place(file):  # added after an upgrade
            earlier[number] = number - 1
        changed = differences(files[earlier[number]], file) if earlier[number] >= 0 else []
        yield FileSummary(
            file, commits[file.commit], int(results[number]), int(failures[number]), changed
        )


def _place(file: ResultFile) -> tuple[str, str, str]:
    return file.commit, file.machine, file.environment


def _largest_moves(site: Site) -> Iterator[tuple[int, ResultDifference]]:
    """For each commit, the largest moves past the threshold that are not findings."""
    tables, every = [np.empty((0, 4))], site.history.series
    for number, series in enumerate(every):
        old, new = series.measured[:-1], series.measured[1:]
        chained = (series.pieces[old] != NO_PIECE) & (series.pieces[old] == series.pieces[new])
        before, after = (
            np.where(chained, series.anchored[e], series.values[e]) for e in (old, new)
        )
        known = [*series.breaks, *(change.entry for change in site.lines[series].changes)]
        moved = np.abs(after - before) > np.maximum(
            series.rule.threshold * before, series.rule.tolerance
        )
        shown = moved & (before > 0) & (after > 0) & ~np.isin(new, known)
        if not series.derived_from:
            columns = (series.positions[new], np.full(len(new), number), before, after)
            tables.append(np.column_stack(columns)[shown])
    table = np.concatenate(tables)
    table = table[np.lexsort((-np.abs(np.log(table[:, 3]) - np.log(table[:, 2])), table[:, 0]))]
    ranks = np.arange(len(table)) - np.searchsorted(table[:, 0], table[:, 0])
    for position, which, first, second in table[ranks < _MOVES_SHOWN].tolist():
        yield int(position), ResultDifference(every[int(which)], first, second)
