"""What pairs cost, and how many of them a budget buys when jobs share it as the scheduler does."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from stepwatch.calibrate.trials import SelfComparisons, Spending
from stepwatch.stats.power.simulation import MOST_PAIRS


@dataclass(frozen=True)
class Cost:
    first_s: float
    pair_s: float  # each later pair
    lone_pair_s: float  # the same, once no other job is left to share a spawned process with
    usual_pairs: float  # what a trial took
    usual_s: float

    def of(self, pairs: int) -> float:
        return self.first_s + (pairs - 1) * self.pair_s

    def pairs_in(self, time_s: float) -> int:
        usual = (self.usual_pairs, self.usual_s) if self.usual_pairs >= 1 else (1, self.first_s)
        pairs = usual[0] + (time_s - usual[1]) / self.lone_pair_s
        return min(max(math.floor(pairs + 1e-9), 0), MOST_PAIRS)


def measured_costs(seen: SelfComparisons) -> dict[str, Cost]:
    """The cost of each job that gave a pair."""
    costs = {}
    for job, trials in seen.spent_in_trials.items():
        spent = [*trials, seen.spent_on_noise.get(job, Spending(0, 0.0, 0.0))]
        if not (spent := [spending for spending in spent if spending.pairs]):
            continue
        first_s = statistics.mean(spending.first_s for spending in spent)
        later = sum(spending.pairs - 1 for spending in spent)
        later_s = sum(spending.total_s - spending.first_s for spending in spent)
        pair_s = later_s / later if later and later_s > 0 else first_s
        usual_pairs = statistics.mean(spending.pairs for spending in trials)
        usual_s = statistics.mean(spending.total_s for spending in trials)
        costs[job] = Cost(first_s, pair_s, pair_s, usual_pairs, usual_s)
    if not seen.forks:
        # Whichever job of a module comes first pays for the spawn, and so shows its price.
        modules: defaultdict[str, list[str]] = defaultdict(list)
        for cell in (observed.cell for observed in seen.observations.values()):
            if cell.description.kind == "timing" and cell.group in costs:
                modules[cell.module].append(cell.group)
        for jobs in modules.values():
            pairs_s = [costs[job].pair_s for job in jobs]
            lone_s = min(pairs_s) + sum(pair_s - min(pairs_s) for pair_s in pairs_s)
            costs |= {job: replace(costs[job], lone_pair_s=lone_s) for job in jobs}
    return costs


def fair_share_s(available_s: float, others_want_s: Iterable[float]) -> float:
    """The time that a job gets if it takes all it can, and no other gets more than it."""
    wants = sorted(others_want_s)
    for served, want_s in enumerate(wants):
        if want_s >= (share_s := available_s / (len(wants) - served + 1)):
            return share_s
        available_s -= want_s
    return available_s


def affordable_pairs(
    costs: Mapping[str, Cost], wants_s: Mapping[str, float], available_s: float
) -> dict[str, int]:
    """The pairs that each job gets if it stays undecided, and the others take what they want."""
    return {
        job: cost.pairs_in(
            fair_share_s(available_s, (want for other, want in wants_s.items() if other != job))
        )
        for job, cost in costs.items()
    }
