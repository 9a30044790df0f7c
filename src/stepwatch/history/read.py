"""Reading a results folder, our records beside it and its repository into a `History`."""

import contextlib
import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stepwatch.config.project import Config
from stepwatch.config.settings import MetricRule, Settings
from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository
from stepwatch.history.acceptances import read_acceptances
from stepwatch.history.anchors import (
    AnchoredLine,
    AnchorRecord,
    LineKey,
    anchored_lines,
    read_anchor_records,
)
from stepwatch.history.commits import order_commits
from stepwatch.history.series import NO_PIECE, History, Integers, Series, full_name
from stepwatch.history.storage.benchmarks import Benchmark, read_benchmarks
from stepwatch.history.storage.columns import UNVERSIONED, Case, ResultColumns, read_columns
from stepwatch.history.storage.reader import ResultFile
from stepwatch.history.storage.records import Warn, warn_on_stderr


def read_history(
    results_dir: Path,
    repo: Path | None = None,
    *,
    config: Config | None = None,
    branch: str | None = None,
    warn: Warn = warn_on_stderr,
) -> History:
    """Read without changing anything. A damaged file is skipped, and named to `warn`.

    `config` gives the benchmarks' rules, and the repository and branch unless they are passed.
    """
    if not results_dir.is_dir():
        raise UserError(
            f"there is no results folder at {results_dir}. Record some with `stepwatch run`, or "
            "name the folder with --results."
        )
    repo = repo or (project_repo(config) if config else None)
    repository = None if repo is None else _open(repo, config.settings.remote if config else None)
    if repository and branch:
        repository.main_branch(branch)  # One that was asked for must exist.
    branch = branch or (config.asv.branches[0] if config else None)
    benchmarks = read_benchmarks(results_dir, warn)
    table = read_columns(results_dir, benchmarks, warn)
    dates = {file.commit: file.date for file in table.files}
    timeline = order_commits(dates, repository, branch, warn)
    position_of = {commit.hash: position for position, commit in enumerate(timeline.measured)}
    positions = np.array([position_of.get(file.commit, -1) for file in table.files])

    # Of two files for one commit, machine and environment, the later name wins.
    unique = {(f.commit, f.machine, f.environment): i for i, f in enumerate(table.files)}
    kept = sorted((i for i in unique.values() if positions[i] >= 0), key=positions.__getitem__)
    records = read_anchor_records(results_dir, warn)
    files = _with_versions([table.files[i] for i in kept], records)
    renumbered = np.full(len(table.files), -1)
    renumbered[kept] = np.arange(len(kept))
    table = replace(table, files=files, file_ids=renumbered[table.file_ids])

    has_suite = bool(benchmarks)
    for name, _ in table.cases:
        benchmarks.setdefault(name, Benchmark(name, {}, removed=has_suite))
    rules = _rules(table.cases, benchmarks, config.settings if config else Settings(), warn)
    series = _split(table, positions[kept], benchmarks, rules, anchored_lines(records))
    return History(
        timeline,
        tuple(files),
        tuple(table.versions),
        tuple(sorted(series, key=_listing_order)),
        tuple(read_acceptances(results_dir, warn)),
    )


def project_repo(config: Config) -> Path | None:
    """The configured repository or, where that is a URL, the one that holds the configuration."""
    for folder in (config.locate(config.asv.repo), config.path.parent):
        with contextlib.suppress(UserError):
            return _open(folder).path
    return None


def _open(repo: Path, remote: str | None = None) -> Repository:
    repository = Repository(repo, remote)
    try:
        repository.is_bare()
    except GitError:
        raise UserError(
            f"{repo} is not a git repository. Correct --repo, or leave it out to order the "
            "commits by date."
        ) from None
    return repository


def _with_versions(files: list[ResultFile], records: Sequence[AnchorRecord]) -> list[ResultFile]:
    """asv records what was asked for. Our records have what was installed."""
    found: defaultdict[tuple[str, str, str], dict[str, str]] = defaultdict(dict)
    for record in records:
        found[record.commit, record.machine, record.environment] |= record.versions
    return [
        replace(f, facts={**f.facts, **found[f.commit, f.machine, f.environment]}) for f in files
    ]


def _rules(
    cases: Sequence[Case], benchmarks: Mapping[str, Benchmark], settings: Settings, warn: Warn
) -> list[MetricRule]:
    rules = []
    for name, params in cases:
        benchmark = benchmarks[name]
        settings.rules_matching(full_name(name, params))  # a fault of a rule is no benchmark's
        try:
            rules.append(settings.rule_for(full_name(name, params), benchmark.attributes))
        except UserError as error:
            warn(f"{error} The defaults were used.")
            rules.append(settings.rule_for(full_name(name, params), {"unit": benchmark.unit}))
    return rules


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


def _split(
    table: ResultColumns,
    positions: Integers,
    benchmarks: Mapping[str, Benchmark],
    rules: Sequence[MetricRule],
    lines: Mapping[LineKey, AnchoredLine],
) -> Iterator[Series]:
    lanes = _lanes(table.files, positions)
    latest = dict(zip(lanes.tolist(), table.files, strict=True))
    rows = np.flatnonzero(table.file_ids >= 0)
    if not len(rows):
        return
    groups = table.case_ids[rows] * (lanes.max() + 1) + lanes[table.file_ids[rows]]
    order = np.lexsort((table.file_ids[rows], groups))
    for entries in np.split(rows[order], np.flatnonzero(np.diff(groups[order])) + 1):
        case, file_ids = table.case_ids[entries[0]], table.file_ids[entries]
        name, params = table.cases[case]
        values, lows, highs = np.where(
            np.isinf(numbers := table.numbers[entries].T), np.nan, numbers
        )
        series = Series(
            benchmark=benchmarks[name],
            params=params,
            machine=latest[lanes[file_ids[0]]].machine,
            environment=latest[lanes[file_ids[0]]].environment,
            rule=rules[case],
            positions=positions[file_ids],
            files=file_ids,
            versions=_fill_versions(table.version_ids[entries]),
            values=values,
            failed=np.isinf(numbers[0]),
            lows=lows,
            highs=highs,
            anchored=np.full(len(entries), np.nan),
            log_errors=np.full(len(entries), np.nan),
            pieces=np.full(len(entries), NO_PIECE),
        )
        if lines:
            _anchor(series, table.version_ids[entries], table, lines)
        yield series


def _fill_versions(versions: Integers) -> Integers:
    """As in asv, a result without a version goes with any: here, with the next that has one."""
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
    for entry, file_id, version in zip(
        usable.tolist(), series.files[usable].tolist(), versions[usable].tolist(), strict=True
    ):
        file = table.files[file_id]
        groups[version, file.environment].append((entry, file.commit))
    numbers: dict[tuple[int, str, int], int] = {}
    for (version, environment), members in groups.items():
        line = lines.get(LineKey(series.name, table.versions[version], series.machine, environment))
        points = line.chain() if line else {}
        for entry, commit in members:
            if (point := points.get(commit)) and point.value > 0:
                series.anchored[entry], series.log_errors[entry] = point.value, point.log_error
                piece = (version, environment, point.piece)
                series.pieces[entry] = numbers.setdefault(piece, len(numbers))


def _listing_order(series: Series) -> tuple[object, ...]:
    benchmark = series.benchmark
    place = benchmark.cases.get(series.params, len(benchmark.cases))
    return (benchmark.removed, benchmark.name, place, series.params, series.machine)
