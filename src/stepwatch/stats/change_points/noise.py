"""The noise of one series, learned from what is left when its levels are taken away."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MEDIAN_STEP = 0.954  # The median difference of neighbours, in standard deviations.

_BINS_PER_SIGMA = 8
_REACH_SIGMAS = 64
_GRID = np.arange(-_REACH_SIGMAS * _BINS_PER_SIGMA, _REACH_SIGMAS * _BINS_PER_SIGMA + 1)
# A short series says little about its noise, so a Student's t counts as this many more points.
_PRIOR_POINTS = 20
_PRIOR = (1 + (_GRID / _BINS_PER_SIGMA) ** 2 / 5) ** -3
_PRIOR /= _PRIOR.sum()
_OUTLIER_SIGMAS = 4
_MAX_MEMORY = 0.9
_BANDWIDTH = 0.5
# The 30% quantile of |a - b| for two standard normal values.
_JITTER_QUANTILE, _JITTER_OF_NORMAL = 0.3, 0.545


@dataclass(frozen=True)
class SeriesNoise:
    """An autoregression of order one whose innovations have a tabulated density."""

    sigma: float  # the width of the innovations' main mode
    memory: float  # the share of a residual that the next point inherits
    table: Floats  # negative log density, 0 at its peak

    def innovations(self, residuals: Floats) -> Floats:
        return _innovations(residuals, self.memory, self.sigma)

    def cost(self, residuals: Floats) -> Floats:
        """The negative log likelihood of each residual. Time runs along the first axis."""
        bins = self.innovations(residuals) * (_BINS_PER_SIGMA / self.sigma) + (_GRID[-1] + 0.5)
        costs: Floats = self.table.take(bins.clip(0, len(_GRID) - 1).astype(np.intp))
        return costs


def quantile(values: Floats, share: float = 0.5) -> float:
    """The quantile, at a tenth of the cost of numpy's on a short array."""
    position = share * (len(values) - 1)
    low = int(position)
    ordered = np.sort(values)
    high = ordered[min(low + 1, len(values) - 1)]
    return float(ordered[low] + (position - low) * (high - ordered[low]))


def jitter(series: Floats) -> float:
    """The standard deviation from point to point, blind to steps, outliers and a second mode."""
    moves = np.abs(np.diff(series))
    nonzero = moves[moves > 0]
    if not len(nonzero):
        return 0.0
    if len(nonzero) < 0.9 * len(moves):  # quantised: the noise is about half of the usual hop
        return max(quantile(nonzero, _JITTER_QUANTILE) / 2, quantile(moves) * 1.05)
    if len(moves) < 20:
        return quantile(nonzero) * 1.05 * (1 + 3 / len(series))
    return quantile(nonzero, _JITTER_QUANTILE) / _JITTER_OF_NORMAL


def learn_noise(residuals: Floats, sigma: float, max_cost: float) -> SeriesNoise:
    """Fit the noise. No point costs more than `max_cost`, which bounds an outlier's say."""
    memory = _memory(residuals, sigma)
    innovations = _innovations(residuals, memory, sigma)
    bins = np.rint(innovations * (_BINS_PER_SIGMA / sigma))
    counts = np.bincount(
        (bins[np.abs(bins) <= _GRID[-1]] + _GRID[-1]).astype(np.intp), minlength=len(_GRID)
    )
    width = _BANDWIDTH * _BINS_PER_SIGMA * (300 / len(residuals)) ** 0.2
    kernel = np.exp(-0.5 * (np.arange(-32, 33) / width) ** 2)
    density = np.convolve(counts, kernel / kernel.sum(), "same") + _PRIOR_POINTS * _PRIOR
    # Where outliers are common, one more of any size is no surprise.
    strays = np.count_nonzero(np.abs(innovations) > _OUTLIER_SIGMAS * sigma)
    density += strays / (40 * _BINS_PER_SIGMA)
    return SeriesNoise(sigma, memory, np.minimum(np.log(density.max() / density), max_cost))


def _innovations(residuals: Floats, memory: float, sigma: float) -> Floats:
    if not memory:
        return residuals
    past = residuals[:-1]
    reach = _OUTLIER_SIGMAS * sigma / np.sqrt(1 - memory)
    innovations = residuals.copy()
    innovations[1:] -= memory * past * (np.abs(past) < reach)  # an outlier leaves no trace
    return innovations


def _memory(residuals: Floats, sigma: float) -> float:
    """The lag-one autocorrelation of the ordinary points, or 0 where it may be chance."""
    ordinary = np.abs(residuals) < _OUTLIER_SIGMAS * max(sigma, 1.48 * quantile(np.abs(residuals)))
    pairs = ordinary[1:] & ordinary[:-1]
    past, present = residuals[:-1][pairs], residuals[1:][pairs]
    if len(past) < 10:
        return 0.0
    past, present = past - past.mean(), present - present.mean()
    power = float(past @ past + present @ present) / 2
    memory = float(past @ present) / power if power else 0.0
    return min(memory, _MAX_MEMORY) if memory > 1.5 / np.sqrt(len(past)) else 0.0
