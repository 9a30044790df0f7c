"""Which way a metric should move."""

import re
from typing import Literal

Better = Literal["lower", "higher", "same"]

_RATE = re.compile(
    r"(/|\bper[ _]|_per_)\s*(s|sec|second|ms|min|minute|h|hour)\b|^([kmg]?hz|[fqrti]ps)$"
    r"|(?-i:^[KMGTP]?FLOPS$)",  # FLOPs, with a small s, is a count
    re.IGNORECASE,
)


def default_better(unit: str) -> Better:
    """More is better for a rate such as `tokens/s`, and less for everything else."""
    return "higher" if _RATE.search(unit.strip()) else "lower"
