"""Comparing a model's outputs: with others in the same process, and with another commit's."""

import functools
import math
import random
from collections.abc import Sequence
from typing import Any

from stepwatch.backends import arrays

_COLUMNS = 4093  # a prime, so that it does not line up with a tensor's own rows
_MATRIX_NOISE, _VECTOR_NOISE, _LEAST_VECTOR_NOISE = 0.5, 0.2, 0.05


def flat_outputs(output: Any, example: Any) -> list[Any]:
    """Each array in `output` as one float32 axis, then its plain numbers, like `example`.

    Masked logits would drown the rest, so where they lie becomes an array of its own.
    """
    parts = []
    for array in arrays.arrays_in(output, lambda values: arrays.like(values, example)):
        values, mask = arrays.without_mask(arrays.flat_floats(array))
        if not math.isfinite(arrays.norm(values)):
            raise FloatingPointError("an output is not finite")
        parts += [values, mask] if arrays.norm(mask) else [values]
    return [part for part in parts if part.shape[0]]


def relative_distance(values: Any, reference: Any) -> float:
    """‖values − reference‖ / ‖reference‖, of what neither masks. NaN if one is not finite."""
    ours, theirs = (arrays.without_mask(arrays.flat_floats(a))[0] for a in (values, reference))
    distance, size = arrays.norm(ours - theirs), arrays.norm(theirs)
    if not math.isfinite(distance):
        return math.nan
    return distance / size if size else float(distance > 0)


def fingerprint(parts: Sequence[Any], seed: str) -> float | None:
    """A positive number that moves by about the share by which the outputs move.

    Its logarithm adds each part's log size to its projection on a fixed random direction. A norm
    or a mean alone would miss outputs that are permuted or negated. None if all parts are zero.
    """
    sizes, projections = [], []
    for place, part in enumerate(parts):
        if size := arrays.norm(part):
            sizes.append(math.log(size / math.sqrt(part.shape[0])))
            projections.append(_project(part / size, f"{seed}/{place}"))
    if not sizes:
        return None
    return math.exp(sum(sizes) / len(sizes) + sum(projections) / math.sqrt(len(sizes)))


def perturb_constant_parameters(model: Any) -> None:
    """Adds noise to constant parameters, since zeroed gates would hide the layers behind them.

    The noise depends on shapes alone, so renaming or moving a parameter leaves it the same.
    """

    def perturbed(array: Any) -> Any:
        shape = tuple(array.shape)
        if not (arrays.is_floating(array) and math.prod(shape) and array.min() == array.max()):
            return None
        count = math.prod(shape)
        rows, columns = _factors(count, str(shape), array)
        noise = (rows[:, None] * columns).reshape(-1)[:count].reshape(shape)
        if count > max(shape, default=1):
            noise = noise * _MATRIX_NOISE * math.sqrt(shape[0] / count)
        else:  # positive, since it may be a variance or a temperature
            noise = abs(noise) * _VECTOR_NOISE + _LEAST_VECTOR_NOISE
        return arrays.cast(array + noise, arrays.dtype_of(array))

    arrays.update_parameters(model, perturbed)


def _project(flat: Any, seed: str) -> float:
    count = flat.shape[0]
    rows, columns = _factors(count, seed, flat)
    whole, rest = divmod(count, _COLUMNS)
    total = 0.0
    if whole:
        table = flat[: count - rest].reshape(whole, _COLUMNS)
        total += ((table * columns).sum(1) * rows[:whole]).sum().item()
    if rest:
        total += ((flat[count - rest :] * columns[:rest]).sum() * rows[whole]).item()
    return total


def _factors(count: int, seed: str, example: Any) -> tuple[Any, Any]:
    """Two short vectors, whose outer product holds at least `count` numbers of size about 1."""
    rows = _draws(math.ceil(count / _COLUMNS), f"{seed}/rows")
    return arrays.like(rows, example), arrays.like(_draws(min(count, _COLUMNS), seed), example)


@functools.lru_cache(maxsize=64)
def _draws(count: int, seed: str) -> list[float]:
    """Random numbers that are the same in every library. None is near 0, and so blind."""
    draw = random.Random(seed).random  # the one method that Python keeps stable across versions
    return [math.copysign(0.5 + draw(), draw() - 0.5) for _ in range(count)]
