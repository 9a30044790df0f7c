"""One series as the pages show it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from markupsafe import Markup

from stepwatch.history.series import NO_PIECE, Series
from stepwatch.history.series_change import SeriesChange
from stepwatch.history.standing import Standing, standing_of
from stepwatch.report.units import format_value
from stepwatch.site.names import name_html, param_html
from stepwatch.site.sparkline import sparkline
from stepwatch.site.urls import series_url


@dataclass(frozen=True)
class SeriesView:
    """A series with what was found in it."""

    series: Series
    number: int  # Its place among the history's series.
    changes: Sequence[SeriesChange]
    environment: str | None  # Named only where the machine runs the benchmark in several.

    @cached_property
    def place(self) -> str:
        return " · ".join(filter(None, (self.series.machine, self.environment)))

    @cached_property
    def url(self) -> str:
        return series_url(self.series, environment=self.environment)

    @cached_property
    def name_html(self) -> Markup:
        params = (param_html(*each) for each in self.series.named_params.items())
        return Markup().join([name_html(self.series.benchmark.name), *params])

    @cached_property
    def sparkline(self) -> str:
        return sparkline(self.series, self.changes)

    @cached_property
    def has_run(self) -> bool:
        return bool(len(self.series.measured) or self.series.faults.any())

    @property
    def is_anchored(self) -> bool:
        """Whether the latest value is anchored."""
        return bool(self.series.pieces[-1] != NO_PIECE)

    @cached_property
    def latest(self) -> str:
        """The latest value, with enough digits to show a move of the threshold's size."""
        series = self.series
        if series.failed[-1]:
            return "failed"
        if np.isnan(series.values[-1]):
            return "skipped"
        value = (series.anchored if self.is_anchored else series.values)[-1]
        digits = max(3, 1 - math.floor(math.log10(max(series.rule.threshold, 1e-6))))
        return format_value(float(value), series.benchmark.unit, digits)

    @cached_property
    def standing(self) -> Standing:
        return standing_of(self.series, self.changes)

    @cached_property
    def latest_change(self) -> SeriesChange | None:
        """The latest that stands. The anchored line does not move with the machine's speed."""
        visible = [c for c in self.changes if not c.is_machine_speed]
        return next((c for c in reversed(visible) if c.status == "standing"), None)

    @property
    def is_worse(self) -> bool:
        return self.standing.is_worse

    @property
    def has_never_passed(self) -> bool:
        return self.is_worse and not self.standing.changes

    @property
    def is_accepted(self) -> bool:
        changes = self.standing.changes
        return bool(changes) and all(change.accepted for change in changes)

    @property
    def is_excused(self) -> bool:
        """Whether no commit has to answer for it."""
        changes = self.standing.changes
        is_known = bool(changes) and all(c.accepted or c.kind == "environment" for c in changes)
        return is_known or self.series.rule.report_only

    @property
    def state(self) -> str:
        """The state as the filters name it, where a failure counts as worse."""
        if not self.has_run:
            return "skipped"
        return "worse" if self.is_worse else self.standing.state
