"""What is assumed of values that depend on the weights, where that leaves the work as it is."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from stepwatch.counting import values

EVEN = "choices among scores, such as a router's, are spread evenly"
FINITE = "every value is finite"
ONE = "a number that depends on the weights reads as 1.0"

_CHOICES = ("topk", "sort", "max", "min", "argmax", "argmin", "multinomial")


def assume(name: str, named: Mapping[str, Any], outputs: Sequence[torch.Tensor]) -> None:
    """Give a value to an output of this operator, whose input is unknown, if one is sound."""
    if name.removeprefix("aten::") in _CHOICES and outputs[-1].dtype is torch.long:
        scores, chosen = named["self"], outputs[-1]
        dim = named.get("dim", None if name.startswith("aten::arg") else -1)
        if isinstance(dim, int) and scores.dim() and scores.is_floating_point():
            picks = chosen.size(dim) if chosen.dim() == scores.dim() else 1
            spread = functools.partial(_spread, tuple(scores.shape), dim, picks, chosen.shape)
            values.defer(spread, ((), {}), [chosen], assumption=EVEN)
    elif (answer := _if_finite(name, named)) is not None:
        constant = functools.partial(torch.tensor, answer)
        values.defer(constant, ((), {}), outputs, assumption=FINITE)


def _spread(scores: Sequence[int], dim: int, picks: int, shape: Sequence[int]) -> torch.Tensor:
    """Indices by which each row takes the next `picks` options in turn."""
    others = list(scores)
    options = others.pop(dim)
    step = picks if picks < options else 1
    chosen = (torch.arange(math.prod(others))[:, None] * step + torch.arange(picks)) % options
    return chosen.view(*others, picks).movedim(-1, dim).reshape(tuple(shape))


def _if_finite(name: str, named: Mapping[str, Any]) -> bool | None:
    if name in ("aten::isnan", "aten::isinf", "aten::isposinf", "aten::isneginf"):
        return False
    if name in ("aten::eq", "aten::ne"):  # which is how torch spells `isfinite`
        other = named["other"]
        if other is named["self"]:
            return name == "aten::eq"
        if isinstance(other, float) and math.isinf(other):
            return name == "aten::ne"
    return None
