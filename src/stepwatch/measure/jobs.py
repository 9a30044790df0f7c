"""The metrics that one pair of processes measures together, and what is known about doing so."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stepwatch.measure.discovery import Catalog, Cell
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.outcomes import (
    Completed,
    Declined,
    Discarded,
    Doubt,
    Failed,
    OutOfTime,
    Setback,
)
from stepwatch.measure.pace import Pace
from stepwatch.measure.patience import Delay
from stepwatch.measure.replies import Prepared, Usage
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.measure.strategy import Strategy

COSTLY_S = 3.0  # for one side's import, set-up or sample


class Job:
    """Others read it. It changes only by being told how a pair ended."""

    def __init__(self, metrics: Sequence[MeasuredMetric], strategy: Strategy) -> None:
        self.metrics = metrics
        self.strategy = strategy
        self.pace: Pace | None = None
        self.usage: Mapping[str, Usage] = {BASE: Usage(), HEAD: Usage()}
        self.durations_s: list[float] = []  # of each completed pair
        self.prepared: Mapping[str, Prepared] = {}
        self.delay = Delay()
        self.doubt: Doubt | None = None
        self.devices = frozenset[str]()
        self._lost_s = 0.0  # in pairs that were given up

    @property
    def cell(self) -> Cell:
        return self.metrics[0].cell

    @property
    def pairs(self) -> int:
        return len(self.durations_s)

    @property
    def spent_s(self) -> float:
        return sum(self.durations_s) + self._lost_s

    @property
    def is_costly(self) -> bool:
        return self.delay.seconds >= COSTLY_S

    @property
    def next_pair_s(self) -> float:
        """The first pair is no guide: it also pays for `setup_cache`, compilation and the pace."""
        if self.is_costly:  # it is worth beginning, since an unfinished pair keeps its samples
            return self.delay.seconds * (2 if self.strategy.one_at_a_time or not self.pairs else 1)
        return self.durations_s[-1] if self.pairs > 1 else 0.0

    @property
    def must_spawn(self) -> bool:
        # A fork counts the parent's libraries in its peak memory, and its first call finds them.
        return self.strategy.unforkable or self.cell.description.kind == "peak" or self.cell.cold

    def complete(self, pair: Completed, metrics: Sequence[MeasuredMetric]) -> None:
        self.pace, self.usage, self.prepared = pair.pace, pair.usage, pair.prepared
        self.delay, self.doubt = pair.delay, self.doubt or pair.doubt
        self.devices |= pair.devices
        if pair.writes_files:
            self._adopt(replace(self.strategy, overlaps=False))
        self.durations_s.append(pair.took_s)
        for metric in sorted(metrics, key=lambda metric: metric.source is not None):
            metric.add(pair)
        problems = (metric.problems.get(BASE) for metric in metrics)
        failed = BASE in pair.samples and any(p and not p.skipped for p in problems)
        if failed and (strategy := self.strategy.on_base_suite()):
            self._adopt(strategy)

    def interrupt(self, pair: OutOfTime | Discarded) -> None:
        self._lost_s += pair.took_s
        self.delay = max(self.delay, pair.delay, key=lambda delay: delay.seconds)

    def set_back(self, setback: Setback) -> None:
        if strategy := self.strategy.after(setback, self.pairs):
            self._adopt(strategy)
        elif isinstance(setback, Failed):
            self.blame(setback.label, setback.problem)
        elif isinstance(setback, Declined):
            for label, problem in setback.problems.items():
                self.blame(label, problem)

    def blame(self, label: str, problem: Problem) -> None:
        self._adopt(self.strategy.without(label))
        for metric in self.metrics:
            metric.problems.setdefault(label, problem)

    def _adopt(self, strategy: Strategy) -> None:
        if strategy.may_keep_set_up != self.strategy.may_keep_set_up:
            self.pace = None
        # What was measured in a way that could hide a change must not dilute what follows.
        respawned = strategy.unforkable != self.strategy.unforkable
        if strategy.base_suite != self.strategy.base_suite or respawned:
            self.pace = None
            for metric in self.metrics:
                if BASE in strategy.cells:
                    metric.forget_base()
                if respawned:
                    metric.forget_head()
        self.strategy = strategy


def plan_jobs(
    cells: Sequence[Cell], catalogs: Mapping[str, Catalog], base_own: Catalog, one_at_a_time: bool
) -> list[Job]:
    known = base_own.cells
    metrics = {
        cell.name: MeasuredMetric(cell, new=bool(known) and cell.name not in known)
        for cell in cells
    }
    groups: dict[str, list[MeasuredMetric]] = {}
    for metric in metrics.values():
        sources = (metrics[name] for name in metric.cell.source_names if name in metrics)
        metric.source = next((source for source in sources if source is not metric), None)
        groups.setdefault(metric.cell.group, []).append(metric)
    sizes = Counter(members[0].cell.module for members in groups.values())
    return [
        _plan(members, catalogs, base_own, one_at_a_time, sizes[members[0].cell.module] > 1)
        for members in groups.values()
    ]


def _plan(
    metrics: Sequence[MeasuredMetric],
    catalogs: Mapping[str, Catalog],
    base_own: Catalog,
    apart: bool,
    has_siblings: bool,
) -> Job:
    first = metrics[0].cell
    strategy = Strategy(
        {label: c.cells[first.name] for label, c in catalogs.items() if first.name in c.cells},
        base_fallback=base_own.cells.get(first.name),
        always_one_at_a_time=apart or first.one_at_a_time,
        shares_import=has_siblings and not first.description.is_test,
    )
    if BASE not in strategy.cells:
        strategy = strategy.on_base_suite() or strategy
    job = Job(metrics, strategy)
    for label in catalogs.keys() - strategy.cells.keys():
        job.blame(label, catalogs[label].why_absent(first.module))
    return job
