"""Faults that are looked for after every step that is taken, in the code's own dtypes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

DRIFT = "its ranks' weights have drifted apart, so they no longer share their gradients"


def checksum(tensors: Iterable[Any]) -> float:
    """A sum of torch's or MLX's tensors. A gradient that was not finite makes it NaN."""
    local = (getattr(tensor, "_local_tensor", tensor) for tensor in tensors)
    sums = (abs((each.detach() if hasattr(each, "detach") else each).sum()) for each in local)
    return sum(each.item() for each in list(sums))


def have_drifted(checksums: Sequence[float | None]) -> bool:
    """Whether the ranks' checksums differ, for weights that all of them should have alike."""
    known = [each for each in checksums if each is not None and math.isfinite(each)]
    return bool(known) and not math.isclose(min(known), max(known), rel_tol=1e-9)
