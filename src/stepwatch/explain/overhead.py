"""Takes the profiler's own cost out of timed profiles, as far as the measured change shows it."""

from collections.abc import Mapping, Sequence

import msgspec

from stepwatch.explain.medians import median_amounts
from stepwatch.measure.processes.replies import Profiled, SiteCost
from stepwatch.measure.side import BASE, HEAD

OVERHEAD = "overhead"  # the amount that says how many seconds were taken out

_MOST_EVENT_S = 5e-6  # an excess that needs more has another reason, such as noise
_LEAST_REAL_SHARE = 0.1


def without_overhead(
    profiles: Mapping[str, Sequence[Profiled]], change_s: float
) -> Mapping[str, Sequence[Profiled]]:
    """Charges the profiles' growth beyond `change_s` to their events, and takes it out."""

    def growth(amount: str) -> float:
        return _usual_total(profiles[HEAD], amount) - _usual_total(profiles[BASE], amount)

    excess_s, events = growth("seconds") - change_s, growth("events")
    if not 0 < excess_s <= _MOST_EVENT_S * events:
        return profiles

    def corrected(cost: SiteCost) -> SiteCost:
        seconds = cost.amounts.get("seconds", 0)
        real_s = seconds - cost.amounts.get("events", 0) * excess_s / events
        real_s = max(real_s, _LEAST_REAL_SHARE * seconds)
        amounts = {"seconds": real_s, OVERHEAD: seconds - real_s}
        return msgspec.structs.replace(cost, amounts=amounts)

    return {
        side: [msgspec.structs.replace(p, costs=list(map(corrected, p.costs))) for p in own]
        for side, own in profiles.items()
    }


def _usual_total(profiles: Sequence[Profiled], amount: str) -> float:
    """The sum of medians: on a busy machine every whole profile holds a stall, but few costs do."""
    return sum(median_amounts(profiles, amount, lambda cost: (cost.stack, cost.name)).values())
