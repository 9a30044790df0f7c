"""What it takes to compare any two results of a series: how sure each of them is."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from stepwatch.diff.outliers import ENDS, MachineOutliers, SeriesOutliers, outlier_sizes
from stepwatch.history.series import History, Series
from stepwatch.history.storage.columns import Floats
from stepwatch.stats.change_points.noise import MEDIAN_STEP, quantile
from stepwatch.stats.paired.verdict import FALSE_ALARM_RATE

Errors = NDArray[np.float32]  # As the site stores them, so that its page and the command agree.

_Z_99 = 2.576
_FEWEST_RESULTS = 9  # Fewer cannot tell noise from steps.


@dataclass(frozen=True)
class Points:
    """A series with its standard errors, in the metric's unit and NaN where unknown."""

    series: Series
    errors: Errors
    anchored_errors: Errors


class PointMaker:
    def __init__(self, history: History) -> None:
        self._outliers: dict[str, list[MachineOutliers]] = {}
        for machine in {file.machine for file in history.files}:
            outliers = list(_outliers_on(machine, history))
            self._outliers[machine] = [MachineOutliers.of(outliers, end) for end in ENDS]
        tested = sum(not series.derived_from for series in history.series)
        # How many standard errors a change must span. All series share one false-alarm rate.
        self.sigmas = NormalDist().inv_cdf(1 - FALSE_ALARM_RATE / 2 / max(tested, 1))

    def points(self, series: Series) -> Points:
        with np.errstate(all="ignore"):
            raw, anchored = self._raw_errors(series), _anchored_errors(series)
            errors = raw.astype(np.float32), anchored.astype(np.float32)
        return Points(series, *errors)

    def _raw_errors(self, series: Series) -> Floats:
        """Each result's own error, which is of one process, or the series' scatter if more."""
        if series.is_deterministic:
            return np.zeros(len(series.values))
        errors: Floats = np.abs(series.highs - series.lows) / (2 * _Z_99)
        if len(series.measured) >= _FEWEST_RESULTS:
            levels, sizes = _on_scale(series.values[series.measured])
            sigma = _scatter(levels)
            noise = np.maximum(sigma, self._outlier_errors(series, levels)) if sigma else 0.0
            errors[series.measured] = np.fmax(errors[series.measured], noise * sizes)
        return errors

    def _outlier_errors(self, series: Series, levels: Floats) -> Floats:
        """The error of each result that both neighbours contradict, which proves nothing.

        The two ends have one neighbour. As far as it differs they may be outliers, unless they lie
        beyond what an outlier may reach.
        """
        outliers = outlier_sizes(levels)
        ends = [outliers[end].max() for end in ENDS]
        if _is_positive(series):
            ends = list(map(MachineOutliers.reach, self._outliers[series.machine], ends))
        unconfirmed = np.abs(levels[[0, -1]] - levels[[1, -2]])
        first, last = np.minimum(np.divide(ends, self.sigmas), unconfirmed / 2)
        return np.concatenate([[first], outliers / 2, [last]])


def _is_positive(series: Series) -> bool:
    return bool(series.values[series.measured].min() > 0)


def _outliers_on(machine: str, history: History) -> Iterator[SeriesOutliers]:
    for series in history.series:
        if series.machine != machine or series.is_deterministic:
            continue
        if len(series.measured) >= _FEWEST_RESULTS and _is_positive(series):
            levels = np.log(series.values[series.measured])
            if scatter := _scatter(levels):
                positions = series.positions[series.measured[1:-1]]
                yield SeriesOutliers(outlier_sizes(levels), positions, scatter)


def _anchored_errors(series: Series) -> Floats:
    errors: Floats = series.log_errors * series.anchored
    known = np.flatnonzero(np.isfinite(series.anchored))
    if len(known) >= _FEWEST_RESULTS and not series.is_deterministic:
        levels, sizes = _on_scale(series.anchored[known])
        errors[known] = np.fmax(errors[known], _scatter(levels) * sizes)
    return errors


def _on_scale(values: Floats) -> tuple[Floats, Floats | float]:
    """The levels and the scale of their noise: logarithms, unless the series reaches zero."""
    return (np.log(values), values) if values.min() > 0 else (values, 1.0)


def _scatter(levels: Floats) -> float:
    """The standard deviation from result to result, widened for a short series."""
    return quantile(np.abs(np.diff(levels))) / MEDIAN_STEP * (1 + 3 / len(levels))
