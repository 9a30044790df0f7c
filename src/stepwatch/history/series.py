"""A results folder in memory: one series for each benchmark, set of parameters and machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stepwatch.config.settings import MetricRule
from stepwatch.history.acceptances import Acceptance
from stepwatch.history.anchors import AnchoredPoint
from stepwatch.history.commits import Commit, Timeline
from stepwatch.history.failures import FailureReason
from stepwatch.history.retirement import Retirement
from stepwatch.history.setups import differences
from stepwatch.history.steps import AnchorMove, anchor_moves
from stepwatch.history.storage.benchmarks import Benchmark, full_name
from stepwatch.history.storage.columns import Floats, Integers
from stepwatch.history.storage.reader import ResultFile

NO_PIECE = -1

_NEW_SKIP = FailureReason("value", "skipped, though an earlier commit gave a value")


@dataclass(frozen=True, eq=False)
class Series:
    """One benchmark's results on one machine. The arrays have an entry for each, oldest first."""

    benchmark: Benchmark
    params: tuple[str, ...]  # repr strings, as asv stores them
    machine: str
    environment: str  # The latest. A series goes on when one environment succeeds another.
    rule: MetricRule
    positions: Integers  # Into the timeline's measured commits.
    timeline: Timeline = field(repr=False)
    files: Integers  # Into the history's files, which are `all_files`.
    all_files: Sequence[ResultFile] = field(repr=False)
    setups: Integers  # Equal where the files state the same machine and environment.
    versions: Integers  # Into `all_versions`.
    all_versions: Sequence[str | None] = field(repr=False)
    values: Floats  # NaN where it failed or was skipped.
    failed: NDArray[np.bool_]
    lows: Floats  # The 99% interval, NaN where unknown.
    highs: Floats
    chained: Floats  # What the ratios to anchors multiply to. NaN where the commit has none.
    log_errors: Floats
    pieces: Integers  # Anchored values compare only within a piece.
    pairs: Integers  # The process pairs behind each anchored value.
    # What is gone: the "benchmark", these "parameters", the "environment" or the "machine".
    retirement: Retirement | None = None
    reasons: Mapping[int, FailureReason] = field(default_factory=dict)  # Of failed entries.
    # By piece: the last entry before an edit of the benchmark, as the new version measured it.
    bridges: dict[int, tuple[int, AnchoredPoint]] = field(default_factory=dict)
    anchor_values: dict[int, float] = field(default_factory=dict)  # Where there is no ratio.
    needs_environment: bool = False  # Whether a command would choose another, unless it is named.
    _moves: dict[int, list[AnchorMove]] = field(default_factory=dict, repr=False)

    @cached_property
    def name(self) -> str:
        return full_name(self.benchmark.name, self.params)

    @property
    def derived_from(self) -> str | None:
        """The name of the series that this one restates."""
        source = self.benchmark.derived_from
        if source and self.params not in self.benchmark.cases:  # earlier parameters
            return full_name(source, self.params)
        return self.benchmark.sources.get(self.params)

    @property
    def retired(self) -> bool:
        """Whether it is no longer measured, so that its last result says nothing about today."""
        return self.retirement is not None

    @property
    def is_deterministic(self) -> bool:
        return bool(self.benchmark.attributes.get("deterministic"))

    @cached_property
    def named_params(self) -> dict[str, str]:
        return dict(zip(self.benchmark.names_for(self.params), self.params, strict=True))

    @cached_property
    def measured(self) -> Integers:
        """The entries that hold a value."""
        return np.flatnonzero(np.isfinite(self.values))

    @cached_property
    def faults(self) -> NDArray[np.bool_]:
        """Where it failed, or skipped what the same version of it had run before.

        A commit that does not build fails every case, even one that the machine cannot run. So
        failures do not count in what skips now, unless that skip is a fault itself.
        """
        skipped = np.isnan(self.values) & ~self.failed
        if not skipped.any():
            return self.failed
        entries = np.arange(len(skipped))
        valued = np.maximum.accumulate(np.where(np.isfinite(self.values), entries, -1))
        dropped = skipped & (valued >= 0) & (self.versions[valued] == self.versions)
        faults: NDArray[np.bool_] = self.failed | dropped
        if skipped[-1] and not dropped[-1]:
            faults[entries > valued[-1]] = False
        return faults

    def reason_at(self, entry: int) -> FailureReason | None:
        """Why one of the `faults` is one, where that is known."""
        return self.reasons.get(entry) if self.failed[entry] else _NEW_SKIP

    def commit_at(self, entry: int) -> Commit:
        return self.timeline.measured[int(self.positions[entry])]

    def version_at(self, entry: int) -> str | None:
        return self.all_versions[int(self.versions[entry])]

    def file_at(self, entry: int) -> ResultFile:
        return self.all_files[int(self.files[entry])]

    def causes(self, old: int, new: int) -> tuple[str, ...]:
        """What changed in the machine or the environment from one entry to another."""
        return tuple(differences(self.file_at(old), self.file_at(new)))

    def repeats_exactly(self, entries: Integers) -> bool:
        """Whether each result's samples are equal, and it is deterministic or has exact ratios."""
        is_sure = self.is_deterministic or (self.log_errors[entries] == 0).all()
        return bool(is_sure and (self.lows[entries] == self.highs[entries]).all())

    @property
    def is_anchored(self) -> bool:
        return bool(self.members)

    @cached_property
    def members(self) -> dict[int, Integers]:
        """The entries of each piece of the anchored line."""
        pieces = np.unique(self.pieces[self.pieces != NO_PIECE]).tolist()
        return {piece: np.flatnonzero(self.pieces == piece) for piece in pieces}

    def anchor_moves(self, piece: int) -> list[AnchorMove]:
        if piece not in self._moves:
            self._moves[piece] = anchor_moves(self, self.members[piece])
        return self._moves[piece]

    @cached_property
    def anchored(self) -> Floats:
        """The anchored line: it moves with the code and with upgrades, not with the machine."""
        values = self.chained.copy()
        for piece, members in self.members.items():
            if not (np.ptp(self.setups[members]) or self.repeats_exactly(members)):
                continue  # Nothing was upgraded, so the search is saved.
            moves = self.anchor_moves(piece)
            if upgrades := [move.point for move in moves if move.is_upgrade]:
                values[members] *= moves[0].point.before
                for each in upgrades:
                    values[members[members >= each.index]] *= each.after / each.before
        return values

    @cached_property
    def _new_lines(self) -> dict[int, bool]:
        """The entries at which a piece follows another, and whether the set-up changed there."""
        chained = np.flatnonzero(self.pieces != NO_PIECE)
        places = np.flatnonzero(np.diff(self.pieces[chained])).tolist()
        return {int(chained[i + 1]): bool(self.causes(*chained[i : i + 2])) for i in places}

    @property
    def new_lines_at_upgrades(self) -> bool:
        """Whether an upgrade started a piece. Raw values then tell what it did."""
        return any(self._new_lines.values())

    @cached_property
    def breaks(self) -> dict[int, str]:
        """The entries that cannot be compared with the one before, and why."""
        new_versions = self.measured[1:][np.diff(self.versions[self.measured]) != 0]
        reasons = {e: "new anchor line" for e, upgraded in self._new_lines.items() if not upgraded}
        reasons |= dict.fromkeys(new_versions.tolist(), "benchmark changed")
        return dict(sorted(reasons.items()))


@dataclass(frozen=True)
class History:
    timeline: Timeline
    files: tuple[ResultFile, ...]  # In commit order.
    series: tuple[Series, ...]  # By benchmark, parameters and machine.
    acceptances: tuple[Acceptance, ...]
