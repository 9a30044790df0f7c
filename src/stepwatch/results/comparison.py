"""The result of a comparison: the one model behind the terminal, JSON, Markdown and HTML."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

from stepwatch.numerics.records import Phase
from stepwatch.stats.direction import Better
from stepwatch.stats.paired.verdict import Margin, Verdict, margin_at

Interval = tuple[float, float]


class SourceLine(msgspec.Struct, frozen=True):
    file: str
    line: int
    source: str


class Cause(msgspec.Struct, frozen=True, omit_defaults=True):
    """An operator or a function at one line, over one call of the benchmark.

    Times are its own, and are 0 for a metric that is counted.
    """

    name: str
    base_calls: int
    head_calls: int
    base_seconds: float
    head_seconds: float
    base_bytes: int | None = None
    head_bytes: int | None = None
    base_count: int | None = None  # in the result's unit, where that is neither a time nor bytes
    head_count: int | None = None
    file: str | None = None  # from the repository's root
    line: int | None = None  # in head
    changed: bool | None = None  # whether the diff touched that line
    source: str | None = None  # the line's text
    module: str | None = None  # the path of the `nn.Module` that it ran in
    step: int | None = None  # in which the numbers first differ; 0 is before any
    phase: Phase | None = None
    package: str | None = None  # the dependency that is responsible
    base_version: str | None = None
    head_version: str | None = None
    fed_by: SourceLine | None = None  # a line of the diff, where the first cause is on no such line


class Sides(msgspec.Struct, frozen=True):
    base: int
    head: int


class FlameFrame(msgspec.Struct, frozen=True, omit_defaults=True):
    """A frame of a flame graph, with all that it calls. Those follow it, one level deeper."""

    depth: int
    name: str
    base: float
    head: float
    changed: bool = False


class FlameGraph(msgspec.Struct, frozen=True):
    unit: str
    frames: tuple[FlameFrame, ...]


class Result(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    ratio: float | None = None  # head ÷ base
    interval: Interval | None = None  # 95%, of the ratio
    base: float | None = None
    head: float | None = None
    difference_interval: Interval | None = None  # 95%, of head − base
    unit: str = ""
    better: Better = "lower"
    threshold: float = 0.02
    tolerance: float = 0.0
    pairs: int = 0
    calls_seen: int | None = None  # the longest run of consecutive calls that both sides made
    ruled_out: float | None = None  # the smallest relative regression that it excludes
    fails_gate: bool = False
    incomplete: bool = False  # it gates, and was not compared well enough for a pass
    report_only: bool = False
    derived_from: str | None = None
    base_suite: bool = False  # base ran its own benchmark of this name
    reason: str | None = None
    method: str | None = None  # how its workers were started, where that is unusual
    output: str | None = None
    causes: tuple[Cause, ...] = ()
    looks_worse: bool = False  # inconclusive, with an estimate beyond the threshold
    withheld: bool = False  # inconclusive for a reason that more time would not remove
    fixed: bool = False  # no-baseline, because base fails and head repairs it
    untouched: bool = False  # skipped, because the change cannot reach it
    silent: bool = False  # unchanged at zero, for want of anything to count; reports leave it out
    traced: bool = False  # whole float64 runs were compared: base is 1, and head 1 + their distance
    per: str | None = None  # "sample" or "token", where head's time is scaled to base's amount
    work: dict[str, Sides] | None = None  # of one call of a torch timing
    uncounted: tuple[str, ...] = ()  # operators whose FLOPs are missing from the work
    flame: FlameGraph | None = None
    profiles: dict[str, str] | None = None  # each side's trace file

    @property
    def is_bad_news(self) -> bool:
        bad = self.verdict in (Verdict.BROKEN, Verdict.REGRESSED)
        return bad or self.looks_worse or self.fails_gate

    @property
    def margin(self) -> Margin:
        """The smallest change that matters."""
        smaller = min(self.base or 0.0, self.head or 0.0, key=abs)
        positive = (self.base or 0) > 0 and (self.head or 0) > 0
        return margin_at(abs(smaller), self.threshold, self.tolerance, relative=positive)


class GpuUse(msgspec.Struct, frozen=True, kw_only=True):
    """A card that benchmarks ran on, during their samples. None is what NVML did not tell."""

    uuid: str
    name: str
    clock_mhz: int | None = None  # the median
    lowest_clock_mhz: int | None = None
    highest_temperature_c: int | None = None
    throttled_share: float | None = None  # of the time, by heat or by the power supply
    power_capped_share: float | None = None
    other_processes: int | None = None
    discarded_pairs: int = 0

    @property
    def label(self) -> str:
        return f"{self.name} ({self.uuid[:12]})"


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    os: str
    cpu: str
    cores: int | None
    memory_bytes: int
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    used_gpus: tuple[GpuUse, ...] = ()


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    base: str
    head: str
    base_subject: str
    head_subject: str
    uncommitted: bool = False  # head is the working tree, which differs from that commit
    base_uncommitted: bool = False
    base_label: str | None = None  # what only this side has of a command, variables and packages
    head_label: str | None = None
    results: tuple[Result, ...]  # worst news first; a derived metric follows its source
    ruled_out: float | None = None  # by every gating result
    machine: Machine
    environment: str
    base_versions: dict[str, str]
    head_versions: dict[str, str]
    launch_method: Literal["fork", "spawn"]
    budget_s: float
    overtime_s: float = 0.0  # allowed beyond the budget, for costly set-ups and what looks worse
    elapsed_s: float
    notes: tuple[str, ...] = ()

    @property
    def findings(self) -> list[Result]:
        """The results that say something of their own: all but the derived metrics."""
        names = {result.name for result in self.results}
        return [result for result in self.results if result.derived_from not in names]

    @property
    def measured_nothing(self) -> bool:
        """Whether head gave no value, and nothing is known to be broken or out of reach either."""
        if any(row.head is not None for row in self.results):
            return False
        if any(row.fails_gate and row.verdict is Verdict.BROKEN for row in self.results):
            return False
        is_undecided = any(row.verdict is Verdict.INCONCLUSIVE for row in self.results)
        return is_undecided or not any(row.untouched for row in self.results)

    @property
    def incomplete(self) -> list[Result]:
        return [row for row in self.results if row.incomplete]

    @property
    def exit_code(self) -> int:
        if self.measured_nothing:
            return 2
        if any(row.fails_gate for row in self.results):
            return 1
        return 2 if self.incomplete or compared_nothing(self.results) else 0


def compared_nothing(results: Sequence[Result]) -> bool:
    return not any(row.pairs or row.untouched for row in results)


def gating_pairs(results: Sequence[Result]) -> list[Result]:
    """The results that a pass rests on."""
    return [row for row in results if row.pairs and not (row.report_only or row.derived_from)]


def ruled_out_by_all(results: Sequence[Result]) -> float | None:
    bounds = [row.ruled_out for row in gating_pairs(results)]
    if not bounds or None in bounds or any(row.incomplete and not row.pairs for row in results):
        return None
    return max(bound or 0.0 for bound in bounds)


def size_of(ratio: float | None) -> float:
    """How far it is from 1, either way. A change that has no ratio counts as the largest."""
    return abs(math.log(ratio)) if ratio and ratio > 0 else math.inf


def worst_first(results: Sequence[Result]) -> list[Result]:
    def badness(result: Result) -> tuple[bool, int, bool, float]:
        ranked = result.verdict in (Verdict.REGRESSED, Verdict.IMPROVED)
        size = size_of(result.ratio)
        place = list(Verdict).index(result.verdict)
        return not result.fails_gate, place, not result.looks_worse, -size if ranked else 0

    sources = {result.name for result in results if not result.derived_from}
    derived: dict[str | None, list[Result]] = {}
    for result in results:
        source = result.derived_from if result.derived_from in sources else None
        derived.setdefault(source, []).append(result)
    ordered = sorted(derived.get(None, []), key=badness)
    return [row for result in ordered for row in (result, *derived.get(result.name, []))]
