"""A few numbers that stand for a tensor, in torch or MLX. Each function takes flat float64."""

import math
from typing import Any

from stepwatch.backends import arrays

MOST_SAMPLES = 20_000
_USUAL_WEIGHT = 0.01
_OUTPUT_PROBES = (0.37, 1.13, 2.71, 4.19)


def probes(start: Any) -> Any:
    """Two directions that depend on each element's first value, and not on where it lies.

    So a sketch is the same under any renaming or layout, and those of split tensors add up.
    """
    library = arrays.library_of(start)
    phase = 3 * library.arcsinh(start / _USUAL_WEIGHT) + 1
    return library.stack([library.sin(phase), library.cos(phase)])


def of_output(flat: Any, places: Any) -> list[float]:
    """Its norm, and projections that depend on each element's place."""
    library = arrays.library_of(flat)
    directions = (library.sin((places + 1) ** 1.5 * pace) for pace in _OUTPUT_PROBES)
    return [norm(flat), *(float((flat * each).sum()) for each in directions)]


def norm(flat: Any) -> float:
    return math.sqrt(squares(flat))


def squares(flat: Any) -> float:
    return float((flat * flat).sum())


def moments(flat: Any) -> list[float]:
    square = flat * flat
    sums = (flat, square, square * flat, square * square)
    return [float(flat.shape[0]), *(float(each.sum()) for each in sums)]


def stride_for(count: int) -> int:
    """The step between samples. It is odd, or it would keep to one column."""
    return count // MOST_SAMPLES | 1
