"""One figure of one benchmark, and all that the pairs have said about it."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from stepwatch.measure.processes.replies import ReportedSite, Turn
from stepwatch.measure.sampling import policy
from stepwatch.measure.sampling.outcomes import Compared, Completed
from stepwatch.measure.sampling.pace import Pace
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.measure.suite.discovery import Cell
from stepwatch.numerics.verdict import Float64Verdict
from stepwatch.stats.paired import window
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER, Floats, Pair, summarize_turns
from stepwatch.workloads.tracing import ROUNDING_ERROR

View = Literal["typical", "doubtful", "whole", "first call"]

_TURNS_FOR_A_PERCENTILE, _QUICK_ENOUGH_S = 100, 0.005


@dataclass
class _Views:
    """What the pairs showed of a metric, in each way of looking at them."""

    earlier: list[Pair]  # that `find` had saved
    typical: list[Pair] = field(default_factory=list)
    first_calls: list[Pair] = field(default_factory=list)
    windows: list[window.Window] = field(default_factory=list)


@dataclass(eq=False)
class MeasuredMetric:
    """A metric and its measurements. Sides are keyed by their labels."""

    cell: Cell
    source: "MeasuredMetric | None" = None  # the metric that this one restates
    pairs: list[Pair] = field(default_factory=list)  # in the view that it is judged by
    values: dict[str, list[float]] = field(default_factory=lambda: {BASE: [], HEAD: []})
    problems: dict[str, Problem] = field(default_factory=dict)
    runs_wanted: dict[str, int] = field(default_factory=dict)  # of a side, if more than one
    sites: dict[str, tuple[ReportedSite, ...]] = field(default_factory=dict)
    new: bool = False  # base has a suite of its own, without this benchmark
    is_hidden_by_head: bool = False  # it is skipped, though base gave a value
    calls_seen: int = 0  # in a row, on both sides
    view: View = "typical"
    windows: window.WindowVerdict = field(default_factory=window.WindowVerdict)
    # Where the sides' steps hold different amounts of data: its unit, and each side's count.
    amounts: tuple[str, Mapping[str, int]] | None = None
    float64: Float64Verdict | None = None
    remarks: Sequence[str] = ()  # of a traced metric
    _views: _Views | None = None

    @property
    def name(self) -> str:
        return self.cell.name

    @property
    def has_window(self) -> bool:
        """Whether a long run of calls can tell more about it than a short one."""
        description = self.cell.description
        may_build_up = (self._power or description.is_running_peak) and not description.is_raw
        return self.source is None and bool(may_build_up)

    @property
    def is_in_the_sums(self) -> bool:
        """Whether only windows show it as it is, or may."""
        return self.view in ("doubtful", "whole")

    @property
    def wants_window(self) -> bool:
        """Whether its next pair should be a long one, if it gets any."""
        spacing = (
            policy.PAIRS_TO_A_VAGUE_WINDOW if self.windows.is_vague else policy.PAIRS_TO_A_WINDOW
        )
        looks_back = len(self.pairs) >= spacing * max(len(self.windows.counted), 1)
        return self.has_window and (self.is_in_the_sums or looks_back)

    def enough_turns(self, taken: Sequence[Turn]) -> float:
        """The length beyond which this pair would only measure its own luck more precisely."""
        key = self.cell.description.sample_key
        own = [[turn[label].readings.get(key) for turn in taken] for label in taken[0]]
        values = [[r.value for r in readings if r and r.value is not None] for readings in own]
        if [*map(len, values)] != [len(taken)] * 2 or self.cell.description.is_running_peak:
            return 0.0
        if len(taken) < FEWEST_TURNS_FOR_SCATTER:
            return math.inf
        first, second, scatter = summarize_turns(*values, base_leads=True)
        error = max(
            policy.ENOUGH_ERROR * abs(first), policy.ENOUGH_OF_A_CHANGE * abs(second - first)
        )
        return len(taken) * (scatter / error) ** 2 if error else 0.0

    def fewest_turns(self, pace: Pace) -> int:
        if not self.cell.description.percentile:
            return 0
        is_worth_it = not self.source or pace.sample_s < _QUICK_ENOUGH_S
        return _TURNS_FOR_A_PERCENTILE if is_worth_it else 0

    def lacks(self, label: str) -> bool:
        """Whether this side has given neither its values nor a reason."""
        is_short = len(self.values[label]) < self.runs_wanted.get(label, 1)
        return is_short and label not in self.problems

    def add(self, completed: Completed) -> None:
        series = self._series(completed)
        if len(series) < 2:
            for label, values in series.items():
                self.values[label].append(statistics.median(values))
            return
        if not self._is_found_once:
            self.calls_seen = max(self.calls_seen, completed.calls)
        views = self._views = self._views or _Views(list(self.pairs))
        readings = np.array([series[BASE], series[HEAD]])
        self._note(views, readings, completed, base_leads=next(iter(series)) == BASE)
        self.pairs[:] = self._choose_view(views)  # in place, since `find` saves the list
        self.values = {BASE: [p.base for p in self.pairs], HEAD: [p.head for p in self.pairs]}

    def settle(self, compared: Compared) -> None:
        """A float64 metric is 1 on base, and more by the distance where head parts from it."""
        if self.cell.description.sample_key != ROUNDING_ERROR.name:
            verdict = compared.float64
            assert verdict
            self.float64, self.remarks, self.calls_seen = verdict, verdict.remarks, verdict.steps
            pair = Pair(1.0, 1.0 + ((verdict.parting.distance or 1.0) if verdict.parting else 0.0))
        elif isinstance(rounding := compared.rounding, Problem):
            self.problems |= {BASE: rounding, HEAD: rounding}
            return
        else:
            pair, self.remarks = Pair(rounding.base, rounding.head), [rounding.remark]
        self.pairs[:] = [pair] * (len(self.pairs) + 2)  # as exact as two pairs that agree
        self.values = {BASE: [pair.base], HEAD: [pair.head]}

    def forget_base(self) -> None:
        self.problems.pop(BASE, None)
        self.pairs.clear()
        self.values[BASE].clear()
        self._views, self.view, self.windows = None, "typical", window.WindowVerdict()

    @property
    def _is_found_once(self) -> bool:
        """Whether further calls only repeat it, as they do a workload's counts."""
        description = self.cell.description
        is_followed = self._power or description.is_running_peak or description.percentile
        return description.kind == "workload" and not is_followed

    @property
    def _power(self) -> int:
        """What turns a reading into a time: 1, −1 for a rate, and 0 where nothing does."""
        description = self.cell.description
        if description.costly or description.is_scripts("startup_time"):  # one value for each run
            return 0
        return 1 if description.is_time else -1 if description.is_rate else 0

    def _series(self, completed: Completed) -> dict[str, list[float]]:
        """Each side's readings, in the order in which the sides took their turns."""
        series: dict[str, list[float]] = {}
        description = self.cell.description
        for label, own in completed.samples.items():
            readings = [sample.readings[description.sample_key] for sample in own]
            if problem := next(filter(None, (reading.problem for reading in readings)), None):
                # A script that starts to use the profiler hides its peak, and is not broken.
                is_peak = description.is_scripts("peak_memory")
                is_unknown = problem.skipped and (is_peak or description.is_traced)
                for side in (BASE, HEAD) if is_unknown else (label,):
                    self.problems.setdefault(side, problem)
            else:
                scale = self.amounts[1][BASE] / self.amounts[1][label] if self.amounts else 1
                values = np.array([reading.value for reading in readings])
                if description.is_scripts("step_time"):
                    values -= completed.lone_endings_s(label)
                series[label] = (scale * values).tolist()
                self.sites[label] = readings[-1].sites
        if description.is_scripts("peak_memory") and [*series] == [BASE]:
            self.is_hidden_by_head |= len(completed.samples) == 2 and self.problems[HEAD].skipped
        if percentile := description.percentile:
            return {label: [float(np.percentile(own, percentile))] for label, own in series.items()}
        return series

    def _note(
        self, views: _Views, readings: Floats, completed: Completed, base_leads: bool
    ) -> None:
        opening = min(completed.opening, readings.shape[1])
        is_long = opening >= FEWEST_TURNS_FOR_SCATTER
        if self.cell.description.is_running_peak:
            views.typical.append(Pair(*readings[:, opening - 1].tolist()))
            if is_long:
                views.windows.append(window.window_of_peaks(readings, opening))
            return
        paired = readings[:, : completed.unpaired.start] if completed.unpaired else readings
        views.typical.append(summarize_turns(*paired.tolist(), base_leads=base_leads))
        if is_long and self._power and readings.min() > 0:
            views.windows.append(self._window_of(readings**self._power, completed, opening))
        if self.cell.description.kind == "timing" and completed.first_s:
            views.first_calls.append(Pair(completed.first_s[BASE], completed.first_s[HEAD]))

    def _window_of(self, times: Floats, completed: Completed, opening: int) -> window.Window:
        if (unpaired := completed.unpaired) and times[:, unpaired].size:
            own = (completed.samples[BASE], completed.samples[HEAD])
            shares = np.array([[sample.usage.busy_share for sample in side] for side in own])
            busy = times * shares
            waits = window.lasting_waits(times - busy, unpaired)
            times = window.without_drift(times, busy, unpaired) + waits
        first_turn = max(completed.first_turn, completed.samples[HEAD][0].steps)
        return window.window_of_times(times, opening, first_turn)

    def _choose_view(self, views: _Views) -> list[Pair]:
        as_costs = (
            views.typical if self._power >= 0 else [Pair(p.head, p.base) for p in views.typical]
        )
        self.windows = own = window.read_windows(views.windows, as_costs)
        power = self._power or 1
        self.view = self.source.view if self.source else own.view
        if self.view == "whole" and own.counted:
            wholes = (views.windows[at].whole for at in own.counted)
            return [Pair(pair.base**power, pair.head**power) for pair in wholes]
        if _works_only_at_first(views):
            self.view = "first call"
            return list(views.first_calls)
        level = own.level**power
        pairs = [Pair(*(level * part for part in pair)) for pair in views.typical]
        if own.floor:
            pairs = [
                p if p.base and p.head else Pair(max(p.base, own.floor), max(p.head, own.floor))
                for p in pairs
            ]
        return [*views.earlier, *pairs]


def _works_only_at_first(views: _Views) -> bool:
    """Whether a cache answers head's repeated calls, and its first is slower in every pair."""
    is_slower = (
        first.head > max(policy.SLOWER_FIRST_CALL * first.base, first.base + policy.REAL_WORK_S)
        for first in views.first_calls
    )
    return bool(views.first_calls) and views.typical[-1].head < policy.LOOK_UP_S and all(is_slower)
