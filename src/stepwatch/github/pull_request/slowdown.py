"""The size of an accepted slowdown, and whether a later measurement shows the same one."""

import math

import msgspec

from stepwatch.results.comparison import Result
from stepwatch.stats.paired.verdict import Verdict


class Slowdown(msgspec.Struct, frozen=True, array_like=True):
    """Sizes are logarithms of head ÷ base, or differences where there is no such ratio."""

    is_broken: bool
    is_relative: bool = False
    size: float = 0.0
    least: float = 0.0  # the ends of its interval, as distances from no change
    most: float = 0.0

    @classmethod
    def of(cls, row: Result) -> "Slowdown":
        if row.verdict is Verdict.BROKEN or row.base is None or row.head is None:
            return cls(is_broken=row.verdict is Verdict.BROKEN)
        ratios = (row.ratio or 0.0, *(row.interval or ()))
        if is_relative := min(ratios) > 0:
            sizes = [math.log(ratio) for ratio in ratios]
        else:
            sizes = [row.head - row.base, *(row.difference_interval or ())]
        distances = [size if sizes[0] >= 0 else -size for size in sizes]
        return cls(False, is_relative, sizes[0], min(distances), max(distances))

    def includes(self, row: Result) -> bool:
        """Whether `row` is no worse, as far as the noise and the benchmark's threshold tell."""
        new = Slowdown.of(row)
        if (new.is_broken, new.is_relative) != (self.is_broken, self.is_relative):
            return False
        slack = row.threshold * (1 if self.is_relative else abs(self.size))
        return (
            new.size * self.size >= 0
            and new.least <= self.most + slack
            # A wide interval must not hide a slowdown that has more than doubled.
            and abs(new.size) <= 2 * abs(self.size) + slack
        )
