"""A results folder in memory: one series for each benchmark, set of parameters and machine."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stepwatch.config.settings import MetricRule
from stepwatch.history.acceptances import Acceptance
from stepwatch.history.commits import Timeline
from stepwatch.history.failures import FailureReason
from stepwatch.history.retirement import Retirement
from stepwatch.history.storage.benchmarks import Benchmark, full_name
from stepwatch.history.storage.reader import ResultFile

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]

NO_PIECE = -1


@dataclass(frozen=True, eq=False)
class Series:
    """The arrays hold one entry for each commit with a result, oldest first."""

    benchmark: Benchmark
    params: tuple[str, ...]  # repr strings, as asv stores them
    machine: str
    environment: str  # The latest. A series goes on when one environment succeeds another.
    rule: MetricRule
    positions: Integers  # Into the timeline's measured commits.
    files: Integers  # Into the history's files.
    versions: Integers  # Into the history's versions.
    values: Floats  # NaN where it failed or was skipped.
    failed: NDArray[np.bool_]
    lows: Floats  # The 99% interval, NaN where unknown.
    highs: Floats
    anchored: Floats  # NaN where the commit has no ratio.
    log_errors: Floats
    pieces: Integers  # Anchored values compare only within a piece.
    pairs: Integers  # The process pairs behind each anchored value.
    # What is gone: the "benchmark", these "parameters", the "environment" or the "machine".
    retirement: Retirement | None = None
    reasons: Mapping[int, FailureReason] = field(default_factory=dict)  # Of failed entries.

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

    @cached_property
    def named_params(self) -> dict[str, str]:
        return dict(zip(self.benchmark.names_for(self.params), self.params, strict=True))

    @cached_property
    def measured(self) -> Integers:
        """The entries that hold a value."""
        return np.flatnonzero(np.isfinite(self.values))

    @cached_property
    def faults(self) -> NDArray[np.bool_]:
        """`failed`, less the failures of what skips now, and gave no value before them either.

        A commit that does not build fails every case, even one that the machine cannot run.
        """
        skipped = np.isnan(self.values) & ~self.failed
        start = self.measured.max(initial=-1) + 1
        if skipped[-1] and (start == 0 or skipped[start]):
            return np.where(np.arange(len(skipped)) < start, self.failed, False)
        return self.failed

    @property
    def is_anchored(self) -> bool:
        return bool((self.pieces != NO_PIECE).any())

    @cached_property
    def breaks(self) -> dict[int, str]:
        """The entries that cannot be compared with the one before, and why."""
        chained = np.flatnonzero(self.pieces != NO_PIECE)
        new_pieces = chained[1:][np.diff(self.pieces[chained]) != 0]
        new_versions = self.measured[1:][np.diff(self.versions[self.measured]) != 0]
        reasons = dict.fromkeys(new_pieces.tolist(), "new anchor line")
        reasons |= dict.fromkeys(new_versions.tolist(), "benchmark changed")
        return dict(sorted(reasons.items()))


@dataclass(frozen=True)
class History:
    timeline: Timeline
    files: tuple[ResultFile, ...]  # In commit order.
    versions: tuple[str | None, ...]
    series: tuple[Series, ...]  # By benchmark, parameters and machine.
    acceptances: tuple[Acceptance, ...]


def differences(old: ResultFile, new: ResultFile) -> list[str]:
    """What changed in the machine or the environment, as in "torch 2.12 → 2.13"."""
    if old.facts == new.facts and old.environment == new.environment:
        return []
    changed = [
        f"{key} {old.facts[key]} → {fact}"
        for key, fact in new.facts.items()
        if old.facts.get(key, fact) != fact
        and not (key == "ram" and _same_ram(old.facts[key], fact))
    ]
    if not changed and old.environment != new.environment:
        return [f"environment {old.environment} → {new.environment}"]
    return changed


def _same_ram(old: str, new: str) -> bool:
    """A machine's memory is written in several ways, and differs a little from boot to boot."""
    sizes = []
    for text in (old, new):
        if not (match := re.fullmatch(r"(\d+\.?\d*) ?([KMGT]?)I?B?", text.upper())):
            return False
        sizes.append(float(match[1]) * 1024 ** "_KMGT".index(match[2] or "_"))
    return math.isclose(sizes[0], sizes[1], rel_tol=0.02)
