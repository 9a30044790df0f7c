"""The metrics that one pair of processes measures together, and what is known about doing so."""

from collections.abc import Mapping, Sequence

from stepwatch.measure.discovery import Catalog, Cell
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.outcomes import Completed, Declined, Failed, Setback
from stepwatch.measure.pace import Pace
from stepwatch.measure.replies import Usage
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.measure.strategy import Strategy


class Job:
    """Others read it. It changes only by being told how a pair ended."""

    def __init__(self, metrics: Sequence[MeasuredMetric], strategy: Strategy) -> None:
        self.metrics = metrics
        self.strategy = strategy
        self.pace: Pace | None = None
        self.usage: Mapping[str, Usage] = {BASE: Usage(), HEAD: Usage()}
        self.durations_s: list[float] = []  # of each completed pair

    @property
    def cell(self) -> Cell:
        return self.metrics[0].cell

    @property
    def pairs(self) -> int:
        return len(self.durations_s)

    @property
    def spent_s(self) -> float:
        return sum(self.durations_s)

    @property
    def next_pair_s(self) -> float:
        """The first pair is no guide: it also pays for `setup_cache`, compilation and the pace."""
        return self.durations_s[-1] if self.pairs > 1 else 0.0

    @property
    def must_spawn(self) -> bool:
        # A fork would count the parent's libraries towards its own peak memory.
        return self.strategy.unforkable or self.cell.description.kind == "peak"

    def complete(self, pair: Completed, metrics: Sequence[MeasuredMetric]) -> None:
        self.pace, self.usage = pair.pace, pair.usage
        self.durations_s.append(pair.took_s)
        for metric in metrics:
            metric.add(pair.samples)
        problems = (metric.problems.get(BASE) for metric in metrics)
        failed = BASE in pair.samples and any(p and not p.skipped for p in problems)
        if failed and (strategy := self.strategy.on_base_suite()):
            self._adopt(strategy)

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
        if strategy.base_suite != self.strategy.base_suite:
            self.pace = None
            for metric in self.metrics:
                metric.forget_base()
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
    return [_plan(members, catalogs, base_own, one_at_a_time) for members in groups.values()]


def _plan(
    metrics: Sequence[MeasuredMetric],
    catalogs: Mapping[str, Catalog],
    base_own: Catalog,
    apart: bool,
) -> Job:
    first = metrics[0].cell
    strategy = Strategy(
        {label: c.cells[first.name] for label, c in catalogs.items() if first.name in c.cells},
        base_fallback=base_own.cells.get(first.name),
        always_one_at_a_time=apart or first.one_at_a_time,
    )
    if BASE not in strategy.cells:
        strategy = strategy.on_base_suite() or strategy
    job = Job(metrics, strategy)
    for label in catalogs.keys() - strategy.cells.keys():
        job.blame(label, catalogs[label].why_absent(first.module))
    return job
