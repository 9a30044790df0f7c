"""Which job gets the next pair."""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import Job
from stepwatch.measure.lanes import Lanes
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.outcomes import Completed, Discarded, Failed, OutOfTime, PairOutcome
from stepwatch.measure.pair import Inspection, PairRun
from stepwatch.measure.pool import Pool
from stepwatch.measure.side import BASE, HEAD, Side
from stepwatch.progress import Progress

MANY_JOBS = 16  # with no more, each gets enough of the budget by its need, in any order
_FEW_PAIRS = 4  # a job with fewer can hardly be decided, so it counts as urgent
_URGENT = 4.0
_COSTLY_PAIRS, _ALL_COSTLY_PAIRS = 10, 50  # that overtime pays for: of one job, and of all
_WAITING_SHARE, _LEAST_WAIT_S = 0.2, 5.0  # for one step of a first pair, while other jobs wait
_SHARES = (1.0, 4.0, 12.0)  # of the time, for all the jobs of each priority together
_STARTS_AHEAD = 3  # a priority may lead by so many times what its idle workers took to start

Needs = Mapping[MeasuredMetric, float]


@dataclass(frozen=True)
class Goal:
    """What the pairs are taken for."""

    # How much a metric that has pairs needs more of them: 0 when it has enough, and 1 as a rule.
    need: Callable[[MeasuredMetric], float]
    # The time that a metric will want once sampling is over.
    wants_afterwards_s: Callable[[MeasuredMetric], float] = lambda metric: 0.0
    may_be_worse: Callable[[MeasuredMetric], bool] = lambda metric: False
    inspect: Inspection = lambda job, workers: True
    priority: Callable[[Job], int] = lambda job: 1  # from 0 to 2


@dataclass(frozen=True)
class _Begun:
    """A pair that has been given its time."""

    metrics: Sequence[MeasuredMetric]
    allowed: Budget
    overtime: bool


class Scheduler:
    """Runs pairs until the goal needs no more, or the budget is spent.

    Overtime goes to jobs that are unmeasured, costly or look worse.
    """

    def __init__(
        self, pool: Pool, sides: Mapping[str, Side], goal: Goal, budget: Budget, at_once: int = 1
    ) -> None:
        self._pool = pool
        self._lanes = Lanes[tuple[Job, PairOutcome]](pool, at_once)
        self._begun: dict[Job, _Begun] = {}
        self._priority: dict[Job, int] = {}
        self._spent_s = [0.0] * len(_SHARES)  # by priority
        self._sides = sides
        self._goal = goal
        self._budget = budget
        self._set_aside_s = 0.0
        self._overtime_s = budget.overtime_s  # less what costly jobs have taken
        self._doubtful = set[Job]()  # unmeasured, or they may be worse
        self._costly: dict[Job, bool] = {}  # whether it is still undecided
        self._rng = random.Random()
        self._is_crowded = False

    def run(self, jobs: Sequence[Job], progress: Progress) -> None:
        total = sum(len(job.metrics) for job in jobs)
        self._is_crowded = len(jobs) > MANY_JOBS
        waiting: dict[Job, Needs] = {}
        for each in jobs:
            self._queue(each, waiting)
        try:
            while (job := self._choose(waiting)) or self._lanes.is_busy:
                shares = job and self._lanes.may_take(job) and len(waiting) + len(self._begun) > 1
                if job is None or (
                    self._lanes.is_busy and not (shares and self._lanes.has_room_for(job))
                ):
                    self._conclude(*self._lanes.next_ended(), waiting)
                    continue
                undecided = [*waiting.values(), *(each.metrics for each in self._begun.values())]
                decided = total - sum(map(len, undecided))
                progress.sampling(job.cell.group, decided, total, self._shown_left_s(job))
                run = self._begin(job, list(waiting.pop(job)), others_wait=bool(waiting))
                if shares:
                    self._pool.dismiss()
                    self._lanes.start(job, run)
                else:
                    self._lanes.dismiss()
                    self._conclude(*run(self._pool), waiting)
        finally:
            for begun in self._begun.values():
                begun.allowed.end()
            self._lanes.close()
            self._pool.dismiss()

    def _left_s(self, overtime: bool) -> float:
        return self._budget.left_s - max(self._set_aside_s, 0 if overtime else self._overtime_s)

    def _shown_left_s(self, job: Job) -> float:
        usual_s = self._left_s(overtime=False)
        return usual_s if usual_s > 0 and not job.is_costly else self._left_s(overtime=True)

    def _queue(self, job: Job, waiting: dict[Job, Needs]) -> None:
        self._doubtful.discard(job)
        needs = self._needs(job)
        undecided = [m for m, need in needs.items() if need >= 1 and m.source not in needs]
        if job.is_costly:
            self._costly[job] = bool(undecided)
        if needs:
            waiting[job] = needs
            self._priority[job] = self._goal.priority(job)
            if self._overtime_s and (not job.pairs or any(map(self._may_be_worse, undecided))):
                self._doubtful.add(job)

    def _needs(self, job: Job) -> Needs:
        """The job's metrics that are still open."""
        needs: dict[MeasuredMetric, float] = {}
        for metric in sorted(job.metrics, key=lambda metric: metric.source is not None):
            if metric.lacks(BASE) or metric.lacks(HEAD):
                needs[metric] = 1.0
            elif metric.problems:
                needs[metric] = 0.0
            elif metric.source in needs:  # it rides along, and never holds the comparison up
                needs[metric] = needs[metric.source]
            else:
                wanted = self._goal.need(metric) if metric.pairs else 1.0
                needs[metric] = max(wanted, _URGENT * metric.may_hide_stalls)
        return {metric: need for metric, need in needs.items() if need}

    def _may_be_worse(self, metric: MeasuredMetric) -> bool:
        return metric.may_hide_stalls or (bool(metric.pairs) and self._goal.may_be_worse(metric))

    def _earns_overtime(self, job: Job) -> bool:
        """Many costly jobs that look fine would use it all up, and stay undecided even so."""
        if job.is_costly and self._costly[job]:
            paid_for = min(_COSTLY_PAIRS, _ALL_COSTLY_PAIRS // len(self._costly))
            if job.pairs < paid_for:
                return True
        return job in self._doubtful

    def _choose(self, waiting: Mapping[Job, Needs]) -> Job | None:
        """Each priority gets its share of the time, and each of its jobs in proportion to its need.

        So all of one priority get a first look before any of them gets a second. A priority may run
        ahead of its share in order to use workers that are there.
        """
        pools = list(filter(None, [self._pool, self._lanes.next_pool]))

        untried = {self._priority[job] for job in waiting if not job.spent_s}

        def rank(job: Job) -> tuple[bool, float, int, float]:
            priority = self._priority[job]
            is_first = priority == len(_SHARES) - 1 and not job.spent_s
            may_lead = not job.spent_s or priority not in untried
            lead_s = may_lead * max(pool.head_start_s(job) for pool in pools)
            due_s = self._spent_s[priority] - _STARTS_AHEAD * lead_s * self._discount(job)
            need = max(*waiting[job].values(), _URGENT * (0 < job.pairs < _FEW_PAIRS))
            return not is_first, due_s / _SHARES[priority], -priority, job.spent_s / need

        return min(self._eligible(waiting), key=rank, default=None)

    def _eligible(self, waiting: Iterable[Job]) -> list[Job]:
        """Costly jobs that look fine must not use up the overtime that quick ones still need."""
        left_s = {overtime: self._left_s(overtime) for overtime in (False, True)}
        fitting = [j for j in waiting if j.next_pair_s < left_s[self._earns_overtime(j)]]
        barely_seen = (j for j in fitting if j in self._doubtful and j.pairs < 2)
        owed = max((self._priority[j] for j in barely_seen if not j.is_costly), default=-1)

        def can_wait(job: Job) -> bool:
            looks_fine = job.pairs > 0 and job not in self._doubtful
            return job.is_costly and looks_fine and self._priority[job] <= owed

        return [job for job in fitting if not can_wait(job)]

    def _discount(self, job: Job) -> float:
        """A first look counts as urgent, whoever gets it."""
        return 1.0 if job.spent_s else _SHARES[self._priority[job]] / _SHARES[-1]

    def _begin(
        self, job: Job, metrics: Sequence[MeasuredMetric], others_wait: bool
    ) -> Callable[[Pool], tuple[Job, PairOutcome]]:
        """What it returns runs the pair, and may do so in another thread."""
        sides = [
            side
            for label, side in self._sides.items()
            if any(metric.lacks(label) or not metric.problems for metric in metrics)
        ]
        keys = [metric.cell.description.sample_key for metric in _alongside(job, metrics)]
        overtime = self._earns_overtime(job)
        allowed = self._budget.part(self._left_s(overtime))
        untried = others_wait and not job.spent_s
        wait_s = max(_LEAST_WAIT_S, _WAITING_SHARE * allowed.left_s) if untried else math.inf
        self._begun[job] = _Begun(metrics, allowed, overtime)
        hurried = self._is_crowded and untried and job.cell.description.kind == "timing"
        means = (keys, allowed, self._rng, self._goal.inspect, wait_s, hurried)
        return lambda pool: (job, PairRun(pool, job, *means).run(sides))

    def _conclude(self, job: Job, outcome: PairOutcome, waiting: dict[Job, Needs]) -> None:
        begun = self._begun.pop(job)
        took_s = begun.allowed.spent_s
        self._spent_s[self._priority[job]] += took_s * self._discount(job)
        match outcome:
            case Completed():
                job.complete(outcome, begun.metrics)
                wishes_s = (self._goal.wants_afterwards_s(m) for m in begun.metrics if m.pairs)
                self._set_aside_s = max([self._set_aside_s, *wishes_s])
            case OutOfTime() | Discarded():
                job.interrupt(outcome)
            case _:
                job.set_back(outcome)
        if isinstance(outcome, Failed) and outcome.problem.timed_out:
            self._budget.excuse(took_s)  # a hang must not cost the others their verdicts
        elif begun.overtime and job.is_costly:  # nor must a slow set-up
            self._overtime_s = max(self._overtime_s - took_s, 0.0)
        self._queue(job, waiting)


def _alongside(job: Job, metrics: Sequence[MeasuredMetric]) -> Sequence[MeasuredMetric]:
    """A workload takes extra steps for some metrics, so leaving one out would move the stalls."""
    if any(metric.stalls.share and not metric.stalls.counts_stalls for metric in metrics):
        free = [m for m in job.metrics if not m.problems and not m.cell.description.costly]
        return [metric for metric in job.metrics if metric in metrics or metric in free]
    return metrics
