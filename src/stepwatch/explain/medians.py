"""What a cost usually amounts to, over several profiles of one side."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from stepwatch.measure.processes.replies import Profiled, SiteCost

Key = TypeVar("Key")


def median_amounts(
    profiles: Sequence[Profiled], column: str, key: Callable[[SiteCost], Key]
) -> dict[Key, float]:
    """Each key's median over the profiles. One that lacks the key counts as 0."""
    amounts: defaultdict[Key, list[float]] = defaultdict(lambda: [0.0] * len(profiles))
    for index, profile in enumerate(profiles):
        for cost in profile.costs:
            amounts[key(cost)][index] += cost.amounts.get(column, 0)
    return {found: statistics.median(each) for found, each in amounts.items()}
