"""A history and its findings, arranged as the pages list them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from markupsafe import Markup

from stepwatch.history.changes import SeriesChange
from stepwatch.history.findings import Finding, gravity
from stepwatch.history.series import History, Series
from stepwatch.history.storage.benchmarks import Benchmark
from stepwatch.report.units import format_value
from stepwatch.site.sparkline import shown_values, sparkline


@dataclass(frozen=True)
class SeriesView:
    """A series with what was found in it."""

    series: Series
    changes: Sequence[SeriesChange]
    shares_machine: bool  # With the same benchmark in another environment.
    commits: int

    @property
    def place(self) -> str:
        series = self.series
        return f"{series.machine} · {series.environment}" if self.shares_machine else series.machine

    @cached_property
    def sparkline(self) -> Markup:
        return sparkline(self.series, self.changes, self.commits)

    @property
    def has_run(self) -> bool:
        return bool(len(self.series.measured) or self.series.failed.any())

    @cached_property
    def latest(self) -> str:
        series = self.series
        if series.failed[-1]:
            return "failed"
        if np.isnan(series.values[-1]):
            return "skipped"
        return format_value(float(shown_values(series)[-1]), series.benchmark.unit)

    @cached_property
    def news(self) -> SeriesChange | None:
        """The gravest change that is still worse, or else the latest that stands."""
        if worse := [change for change in self.changes if change.is_worse_now]:
            return min(worse, key=gravity)
        # The anchored line that is shown does not move with the environment.
        visible = [c for c in self.changes if not (c.anchored and c.kind == "environment")]
        return next((c for c in reversed(visible) if c.status == "standing"), None)

    @property
    def is_worse(self) -> bool:
        return self.news is not None and self.news.is_worse_now


@dataclass(frozen=True)
class Group:
    benchmark: Benchmark
    lines: Sequence[SeriesView]  # Those that were ever more than skipped.
    skipped: Sequence[SeriesView]

    @cached_property
    def _retired(self) -> list[Series]:
        return [line.series for line in self.lines if line.series.retirement == "parameters"]

    def breaks(self, line: SeriesView) -> dict[int, str]:
        """The line's own breaks, and its start if it took over from earlier parameters."""
        series = line.series
        took_over = series.retirement != "parameters" and any(
            old.machine == series.machine and old.positions[-1] < series.positions[0]
            for old in self._retired
        )
        return ({0: "parameters changed"} if took_over else {}) | series.breaks

    @property
    def changes(self) -> list[tuple[int, SeriesChange]]:
        """Newest first, each with the number of its line."""
        found = [(n, change) for n, line in enumerate(self.lines) for change in line.changes]
        return sorted(found, key=lambda each: -each[1].series.positions[each[1].entry])


@dataclass(frozen=True)
class Site:
    project: str
    commit_link: str | None  # What goes before a hash to show that commit at its host.
    history: History
    findings: Sequence[Finding]

    @cached_property
    def lines(self) -> dict[Series, SeriesView]:
        changes: defaultdict[Series, list[SeriesChange]] = defaultdict(list)
        for finding in reversed(self.findings):
            for change in finding.changes:
                changes[change.series].append(change)
        environments: defaultdict[tuple[Benchmark, str], set[str]] = defaultdict(set)
        for series in self.history.series:
            environments[series.benchmark, series.machine].add(series.environment)
        commits = len(self.history.timeline.measured)
        return {
            s: SeriesView(s, changes[s], len(environments[s.benchmark, s.machine]) > 1, commits)
            for s in self.history.series
        }

    @cached_property
    def groups(self) -> dict[str, Group]:
        lines: defaultdict[Benchmark, list[SeriesView]] = defaultdict(list)
        for series, line in self.lines.items():
            lines[series.benchmark].append(line)
        return {
            benchmark.name: Group(
                benchmark,
                [line for line in members if line.has_run],
                [line for line in members if not line.has_run],
            )
            for benchmark, members in lines.items()
        }

    @cached_property
    def machines(self) -> list[str]:
        return sorted({file.machine for file in self.history.files})

    @cached_property
    def parameters(self) -> dict[str, list[str]]:
        """Every parameter's values, over all benchmarks."""
        values: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for series, line in self.lines.items():
            for name, value in series.named_params.items() if line.has_run else ():
                values[name][value] = None
        return {name: list(values[name]) for name in sorted(values)}

    @cached_property
    def worse_now(self) -> list[Finding]:
        """Newest first, and those that someone accepted last."""
        standing = [finding for finding in self.findings if finding.worse_now]
        return sorted(standing, key=lambda finding: finding.headline.accepted is not None)

    @cached_property
    def place_length(self) -> int:
        return max((len(line.place) for line in self.lines.values()), default=0)

    @cached_property
    def longest(self) -> int:
        """The most results that any series has."""
        return max((len(series.measured) for series in self.history.series), default=0)
