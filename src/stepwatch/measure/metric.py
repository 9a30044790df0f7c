"""One figure of one benchmark, and all that the pairs have said about it."""

import math
import statistics
from dataclasses import dataclass, field

import numpy as np

from stepwatch.measure.discovery import Cell
from stepwatch.measure.outcomes import Completed
from stepwatch.measure.pace import Pace
from stepwatch.measure.replies import ReportedSite
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.measure.stall_search import StallSearch
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER, Floats, Pair, summarize_turns
from stepwatch.stats.paired.stalls import TurnTimes, long_run_mean

_ROUNDING = 1e-3  # what kernels that add in any order may leave in a seeded loss
_TURNS_FOR_A_PERCENTILE, _QUICK_ENOUGH_S = 100, 0.005


@dataclass(eq=False)
class MeasuredMetric:
    """Sides are keyed by their labels."""

    cell: Cell
    source: "MeasuredMetric | None" = None  # the metric that this one restates
    pairs: list[Pair] = field(default_factory=list)
    values: dict[str, list[float]] = field(default_factory=lambda: {BASE: [], HEAD: []})
    problems: dict[str, Problem] = field(default_factory=dict)
    sites: dict[str, tuple[ReportedSite, ...]] = field(default_factory=dict)
    new: bool = False  # base has a suite of its own, without this benchmark
    _stalls: StallSearch = field(default_factory=StallSearch)
    _timings: list[tuple[Floats, Pair]] = field(default_factory=list)  # each with its trimmed pair
    _holds_means: bool = False

    @property
    def name(self) -> str:
        return self.cell.name

    @property
    def stalls(self) -> StallSearch:
        return (self.source or self)._stalls

    @property
    def may_hide_stalls(self) -> bool:
        """Whether stalls that are not yet well measured could overturn what the pairs say."""
        if not self.stalls.share or self.stalls.counts_stalls:
            return bool(self.stalls.share)
        changes = [abs(math.log(pair.head / pair.base)) for _, pair in self._timings]
        return bool(changes) and self.stalls.share > statistics.median(changes) / 2

    def fewest_turns(self, pace: Pace) -> int:
        if self.cell.description.percentile:  # many turns are worth it where it gates
            return _TURNS_FOR_A_PERCENTILE * (not self.source or pace.sample_s < _QUICK_ENOUGH_S)
        return self.stalls.fewest_turns(pace) if self._power and not self.problems else 0

    def lacks(self, label: str) -> bool:
        """Whether this side has given neither a value nor a reason."""
        return not self.values[label] and label not in self.problems

    def add(self, completed: Completed) -> None:
        series: dict[str, list[float]] = {}
        for label, own in completed.samples.items():
            readings = [sample.readings[self.cell.description.sample_key] for sample in own]
            if problem := next(filter(None, (reading.problem for reading in readings)), None):
                self.problems.setdefault(label, problem)
            else:
                series[label] = [r.value for r in readings if r.value is not None]
                self.sites[label] = readings[-1].sites
        if percentile := self.cell.description.percentile:
            series = {k: [float(np.percentile(own, percentile))] for k, own in series.items()}
        if len(series) < 2:
            for label, values in series.items():
                self.values[label].append(statistics.median(values))
            return
        base_leads = next(iter(series)) == BASE
        pair = summarize_turns(series[BASE], series[HEAD], base_leads=base_leads)
        self._append(pair)
        if self.cell.description.must_repeat and _wanders(self.values[BASE]):
            unseeded = Problem("it differs from run to run; seed the script", skipped=True)
            self.problems |= {BASE: unseeded, HEAD: unseeded}
        readings_by_side = np.array([series[BASE], series[HEAD]])
        if self._power and readings_by_side.min() > 0:
            self._follow_stalls(readings_by_side**self._power, pair, completed)
        else:
            self._stalls = StallSearch("steady")

    def forget_base(self) -> None:
        self.problems.pop(BASE, None)
        self.pairs.clear()
        self.values[BASE].clear()
        self._stalls, self._timings = StallSearch(), []

    def forget_head(self) -> None:
        self.values[HEAD].clear()

    @property
    def _power(self) -> int:
        """What turns a reading into a time: 1, −1 for a rate, and 0 where nothing does."""
        description = self.cell.description
        if description.costly:  # it is the same in each of a pair's samples
            return 0
        return 1 if description.is_time else -1 if description.is_rate else 0

    def _append(self, pair: Pair) -> None:
        self.pairs.append(pair)
        self.values[BASE].append(pair.base)
        self.values[HEAD].append(pair.head)

    def _follow_stalls(self, times: Floats, trimmed: Pair, completed: Completed) -> None:
        self._timings.append((times, trimmed))
        is_telling = times.shape[1] >= FEWEST_TURNS_FOR_SCATTER and not completed.hurried
        if self.source is None and is_telling:
            self._stalls.add(TurnTimes(times, completed.first_turn), completed.pace)
        if self.stalls.counts_stalls:
            self._replace(self._means(self.stalls.fewest_turns(completed.pace)))
        elif self._holds_means:
            self._replace([pair for _, pair in self._timings])
        self._holds_means = self.stalls.counts_stalls

    def _means(self, fewest_turns: int) -> list[Pair]:
        """Pairs that cover too few periods serve only until there are better ones."""
        all_times = [times for times, _ in self._timings]
        means = [long_run_mean(times) for times in all_times if times.shape[1] >= fewest_turns]
        if len(means) < 2:
            means = [times.mean(axis=1) for times in all_times]
        return [Pair(*(mean**self._power).tolist()) for mean in means]

    def _replace(self, pairs: list[Pair]) -> None:
        self.pairs.clear()  # in place, since `find` saves the list
        self.values = {BASE: [], HEAD: []}
        for pair in pairs:
            self._append(pair)


def _wanders(values: list[float]) -> bool:
    return max(values) - min(values) > _ROUNDING * abs(values[0])
