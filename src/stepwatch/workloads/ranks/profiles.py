"""One profile from those of all ranks. Rank 0's alone shows another's slowness only as a wait."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

Profile = Mapping[str, Any]  # as `measure/worker/recording.py` makes it


def profile_of_the_job(profiles: Sequence[Profile]) -> Profile:
    """Takes each line's operators and functions from the rank where they cost most."""
    if len(profiles) == 1:
        return profiles[0]
    costliest: dict[object, list[Any]] = {}
    for profile in profiles:
        for line, costs in _by_line(profile).items():
            costliest[line] = max(costliest.get(line, costs), costs, key=_size)
    return {
        "costs": [cost for costs in costliest.values() for cost in costs],
        "uncounted": sorted({name for each in profiles for name in each.get("uncounted", ())}),
        "timeline": [
            (f"rank {rank}: {track}", *rest)
            for rank, each in enumerate(profiles)
            for track, *rest in each.get("timeline", ())
        ],
    }


def _by_line(profile: Profile) -> dict[object, list[Any]]:
    """The costs by their innermost frame, since a fork still has the frames that started it."""
    lines = collections.defaultdict[object, list[Any]](list)
    for cost in profile["costs"]:
        lines[tuple(cost["stack"][-1:]), cost["module"], cost["name"]].append(cost)
    return lines


def _size(costs: Sequence[Any]) -> float:
    amounts = (cost["amounts"] for cost in costs)
    return float(sum(each.get("seconds", sum(each.values())) for each in amounts))
