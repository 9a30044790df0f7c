"""One figure of one benchmark, and all that the pairs have said about it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stepwatch.measure.discovery import Cell
from stepwatch.measure.replies import Sampled
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.stats.paired.estimate import Pair, summarize_turns


@dataclass(eq=False)
class MeasuredMetric:
    """Sides are keyed by their labels."""

    cell: Cell
    source: "MeasuredMetric | None" = None  # the metric that this one restates
    pairs: list[Pair] = field(default_factory=list)
    values: dict[str, list[float]] = field(default_factory=lambda: {BASE: [], HEAD: []})
    problems: dict[str, Problem] = field(default_factory=dict)
    new: bool = False  # base has a suite of its own, without this benchmark

    @property
    def name(self) -> str:
        return self.cell.name

    def lacks(self, label: str) -> bool:
        """Whether this side has given neither a value nor a reason."""
        return not self.values[label] and label not in self.problems

    def add(self, samples: Mapping[str, Sequence[Sampled]]) -> None:
        """One pair's samples. The side that led comes first."""
        series: dict[str, list[float]] = {}
        for label, own in samples.items():
            readings = [sample.readings[self.cell.description.sample_key] for sample in own]
            if problem := next(filter(None, (reading.problem for reading in readings)), None):
                self.problems.setdefault(label, problem)
            else:
                series[label] = [r.value for r in readings if r.value is not None]
        if len(series) == 2:
            base_leads = next(iter(series)) == BASE
            pair = summarize_turns(series[BASE], series[HEAD], base_leads=base_leads)
            self.pairs.append(pair)
            summary = {BASE: pair.base, HEAD: pair.head}
        else:
            summary = {label: statistics.median(values) for label, values in series.items()}
        for label, value in summary.items():
            self.values[label].append(value)

    def forget_base(self) -> None:
        self.problems.pop(BASE, None)
        self.pairs.clear()
        self.values[BASE].clear()
