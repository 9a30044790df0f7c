"""Measurements of a commit against an anchor commit, and the lines that they chain into.

Both sides of a measurement ran together, so their ratio does not move when the machine does.
"""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from stepwatch.history.storage.records import (
    NOW,
    CommitHash,
    Moment,
    Record,
    Warn,
    read_records,
    warn_on_stderr,
    write_record,
)
from stepwatch.stats.change_points.placing import doubt_of_few_pairs
from stepwatch.text import some_of

_KIND = "anchors"
_EXACT_VARIANCE = 1e-18  # Stands in for 0, so that an exact ratio outweighs any other.
_UNKNOWN_VARIANCE = 1.0
_SCALE_POINTS = 5
_MOST_LOG = 230.0  # of a ratio or its error: 1e100, so that arithmetic on them stays finite
_LEAST_RATIO, _MOST_RATIO = math.exp(-_MOST_LOG), math.exp(_MOST_LOG)


class AnchorRow(msgspec.Struct, frozen=True, gc=False):
    name: str  # With its parameters, as asv spells it.
    version: str | None
    ratio: float | None  # commit ÷ anchor
    log_error: float | None = None  # The standard error of log(ratio).
    pairs: int = 0
    anchor_value: float | None = None
    commit_value: float | None = None

    @property
    def is_usable(self) -> bool:
        return self.ratio is not None and 0 < self.ratio < math.inf and not self.is_absurd

    @property
    def is_absurd(self) -> bool:
        if self.ratio and self.ratio > 0 and not _LEAST_RATIO <= self.ratio <= _MOST_RATIO:
            return True
        return abs(self.log_error or 0.0) > _MOST_LOG


class AnchorRecord(Record, frozen=True, kw_only=True):
    """One commit against one anchor. A commit against itself, with ratio 1, starts a line."""

    anchor: CommitHash
    machine: str
    environment: str  # asv's `env_name`
    measured_at: Moment = NOW
    versions: dict[str, str] = {}  # Of drivers and libraries.
    gpus: tuple[str, ...] = ()  # The UUIDs of the cards that the run had used.
    rows: tuple[AnchorRow, ...] = ()
    parent: CommitHash | None = None  # The first. It places the commit where a clone lacks it.
    added: tuple[str, ...] = ()  # What was measured, if the commit had other results already.


_Measurement = tuple[AnchorRecord, AnchorRow]


class LineKey(NamedTuple):
    name: str
    version: str | None
    machine: str
    environment: str


class AnchoredPoint(NamedTuple):
    value: float  # In the metric's unit, at the speed that the machine had when the piece began.
    log_error: float  # Of this commit's own measurement; NaN when unknown.
    piece: int  # Values of different pieces cannot be compared.
    pairs: int  # Of all its measurements against another commit; 0 when unknown.


@dataclass(frozen=True)
class AnchoredLine:
    """Every usable ratio of one benchmark version on one machine and environment, oldest first."""

    measurements: Sequence[_Measurement]
    anchor_values: Mapping[str, float]  # By commit, as measured beside it. Also where one is 0.

    def chain(self) -> dict[str, AnchoredPoint]:
        """Multiply the ratios along the most precise path from each piece's first anchor."""
        graph = self._graph()
        levels: dict[str, tuple[float, float, int]] = {}
        for piece, root in enumerate(graph):
            if root in levels:
                continue
            # A piece's first anchor has no error of its own; it gets its measurements' usual one.
            variances = [1 / weight for _, weight in graph[root].values()] or [math.nan]
            queue = [(0.0, root, 0.0, statistics.median(variances))]
            while queue:
                total, commit, level, own = heapq.heappop(queue)
                if commit in levels:
                    continue
                levels[commit] = (min(max(level, -_MOST_LOG), _MOST_LOG), own, piece)
                for other, (weighted, weight) in graph[commit].items():
                    if other not in levels:
                        step = (total + 1 / weight, other, level + weighted / weight, 1 / weight)
                        heapq.heappush(queue, step)
        scales: defaultdict[int, list[float]] = defaultdict(list)
        pairs: Counter[str] = Counter()
        for record, row in self.measurements:
            if record.commit != record.anchor:
                pairs[record.commit] += row.pairs
                pairs[record.anchor] += row.pairs
            level, _, piece = levels[record.commit]
            if row.commit_value and len(scales[piece]) < _SCALE_POINTS:
                scales[piece].append(row.commit_value / math.exp(level))
        scale = {piece: statistics.median(found) for piece, found in scales.items() if found}
        return {
            commit: AnchoredPoint(
                scale.get(piece, math.nan) * math.exp(level), _error(own), piece, pairs[commit]
            )
            for commit, (level, own, piece) in levels.items()
        }

    def _graph(self) -> dict[str, dict[str, tuple[float, float]]]:
        """The ratios as edges in both directions, with repeats pooled by inverse variance."""
        graph: defaultdict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
        edges = [frozenset((record.commit, record.anchor)) for record, _ in self.measurements]
        repeats = Counter(edges)
        for edge, (record, row) in zip(edges, self.measurements, strict=True):
            assert row.ratio is not None
            if record.commit == record.anchor:
                graph.setdefault(record.commit, {})
                continue
            variance = _UNKNOWN_VARIANCE if row.log_error is None else row.log_error**2
            if repeats[edge] > 1:
                variance *= float(doubt_of_few_pairs(row.pairs)) ** 2
            added = 1 / max(variance, _EXACT_VARIANCE)
            weighted, weight = graph[record.anchor].get(record.commit, (0.0, 0.0))
            weighted, weight = weighted + added * math.log(row.ratio), weight + added
            graph[record.anchor][record.commit] = (weighted, weight)
            graph[record.commit][record.anchor] = (-weighted, weight)
        return graph


def _error(variance: float) -> float:
    if variance <= _EXACT_VARIANCE * 2:
        return 0.0
    return math.sqrt(variance) if variance < _UNKNOWN_VARIANCE / 10 else math.nan


def write_anchor_record(results_dir: Path, record: AnchorRecord) -> Path:
    """Store `record` beside `results_dir`. NaN and infinity are stored as null."""
    return write_record(results_dir, _KIND, record)


def read_anchor_records(
    results_dir: Path, warn: Warn = warn_on_stderr, damaged: list[Path] | None = None
) -> list[AnchorRecord]:
    """Every readable record, oldest first. Damaged files are added to `damaged`."""
    records = list(read_records(results_dir, _KIND, AnchorRecord, warn, damaged))
    for record in records:
        if absurd := [row.name for row in record.rows if row.is_absurd]:
            warn(
                f"skipped {some_of(absurd)} in the anchor record of {record.commit[:12]}: its "
                "ratio or its error is beyond what can be measured"
            )
    return sorted(records, key=lambda record: record.measured_at)


def anchored_lines(records: Iterable[AnchorRecord]) -> dict[LineKey, AnchoredLine]:
    """Sort the rows of `records`, oldest first, into lines. Nothing is chained until asked."""
    found: defaultdict[LineKey, list[_Measurement]] = defaultdict(list)
    anchor_values: defaultdict[LineKey, dict[str, float]] = defaultdict(dict)
    rated: set[tuple[LineKey, str]] = set()
    for record in records:
        # Only a record that comes with a result has versions.
        has_result = bool(record.versions) and record.commit != record.anchor
        for row in record.rows:
            key = LineKey(row.name, row.version, record.machine, record.environment)
            if has_result and row.anchor_value is not None:
                anchor_values[key][record.commit] = row.anchor_value
            if not row.is_usable:
                continue
            if has_result and (key, record.commit) in rated:
                found[key] = _without_replaced(record, found[key])
            rated.add((key, record.commit))
            found[key].append((record, row))
    return {key: AnchoredLine(found[key], anchor_values[key]) for key in {*found, *anchor_values}}


def _without_replaced(new: AnchorRecord, earlier: list[_Measurement]) -> list[_Measurement]:
    """Without the ratios of a result that was removed, unless they hold the line together."""
    is_anchor = any(old.anchor == new.commit != old.commit for old, _ in earlier)
    return [
        (old, row)
        for old, row in earlier
        if old.commit != new.commit or (is_anchor and old.anchor != new.anchor)
    ]
