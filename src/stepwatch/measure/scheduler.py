"""Which job gets the next pair."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from stepwatch.measure import policy
from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import Job
from stepwatch.measure.lanes import Lanes
from stepwatch.measure.lengths import WindowShare
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.outcomes import (
    Compared,
    Completed,
    Discarded,
    Failed,
    OutOfTime,
    PairOutcome,
)
from stepwatch.measure.pair import Inspection, PairRun
from stepwatch.measure.pool import Pool
from stepwatch.measure.sampling import Length
from stepwatch.measure.side import BASE, HEAD, Side
from stepwatch.measure.traced_pair import TracedPair
from stepwatch.progress import Progress

Needs = Mapping[MeasuredMetric, float]


@dataclass(frozen=True)
class Goal:
    """What the pairs are taken for."""

    # How much a metric that has pairs needs more of them: 0 when it has enough, and 1 as a rule.
    need: Callable[[MeasuredMetric], float]
    # The time that a metric will want once sampling is over.
    wants_afterwards_s: Callable[[MeasuredMetric], float] = lambda metric: 0.0
    # Whether it may be worse, or has not yet ruled out enough for a pass.
    earns_overtime: Callable[[MeasuredMetric], bool] = lambda metric: False
    inspect: Inspection = lambda job, workers: True
    priority: Callable[[Job], int] = lambda job: 1  # from 0 to 2
    # The distance at which float64 runs have parted. Without it, each side gives its own value.
    tolerance: Callable[[Job], float] | None = None
    waits_for_windows: bool = True  # even where `need` has enough


@dataclass(frozen=True)
class _Begun:
    """A pair that has been given its time."""

    metrics: Sequence[MeasuredMetric]
    allowed: Budget


class Scheduler:
    """Runs pairs until the goal needs no more, or the budget and its overtime are spent."""

    def __init__(
        self,
        pool: Pool,
        sides: Mapping[str, Side],
        goal: Goal,
        budget: Budget,
        windows: WindowShare,
        at_once: int = 1,
    ) -> None:
        self._windows = windows
        self._pool = pool
        self._lanes = Lanes[tuple[Job, PairOutcome]](pool, at_once)
        self._begun: dict[Job, _Begun] = {}
        self._priority: dict[Job, int] = {}
        self._spent_s = [0.0] * len(policy.PRIORITY_SHARES)  # by priority
        self._sides = sides
        self._goal = goal
        self._budget = budget
        self._set_aside_s = 0.0
        self._overdue = set[Job]()  # they may use overtime
        self._rng = random.Random()
        self._is_crowded = False

    def run(self, jobs: Sequence[Job], progress: Progress) -> None:
        total = sum(len(job.metrics) for job in jobs)
        self._is_crowded = self._windows.jobs > policy.MANY_JOBS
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

    def _left_s(self, job: Job) -> float:
        overtime_s = 0.0 if job in self._overdue else self._budget.overtime_s
        return self._budget.left_s - max(self._set_aside_s, overtime_s)

    def _shown_left_s(self, job: Job) -> float:
        usual_s = self._budget.left_s - self._budget.overtime_s
        return usual_s if usual_s > 0 else self._left_s(job)

    def _queue(self, job: Job, waiting: dict[Job, Needs]) -> None:
        self._overdue.discard(job)
        if needs := self._needs(job):
            waiting[job] = needs
            self._priority[job] = self._goal.priority(job)
            own = (metric for metric in needs if metric.source not in needs)
            if job.unexplained_failure or any(map(self._earns_overtime, own)):
                self._overdue.add(job)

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
            elif not self._goal.waits_for_windows:
                needs[metric] = self._goal.need(metric)
            elif metric.view == "doubtful" or job.unexplained_failure:
                needs[metric] = max(self._goal.need(metric), policy.URGENT)
            else:
                least = 1.0 if job.lacks_window and metric.has_window else 0.0
                needs[metric] = max(self._goal.need(metric), least)
        return {metric: need for metric, need in needs.items() if need}

    def _earns_overtime(self, metric: MeasuredMetric) -> bool:
        return not metric.pairs or bool(metric.problems) or self._goal.earns_overtime(metric)

    def _choose(self, waiting: Mapping[Job, Needs]) -> Job | None:
        """Each priority gets its share of the time, and each of its jobs in proportion to its need.

        So all of one priority get a first look before any of them gets a second. A priority may run
        ahead of its share in order to use workers that are there. But a job of the highest goes
        before all others for as long as it may be worse, or has not ruled out enough.
        """
        pools = list(filter(None, [self._pool, self._lanes.next_pool]))

        untried = {self._priority[job] for job in waiting if not job.spent_s}

        def rank(job: Job) -> tuple[bool, float, int, float]:
            priority = self._priority[job]
            is_open = job in self._overdue and job.pairs < policy.LEADING_PAIRS
            is_first = priority == len(policy.PRIORITY_SHARES) - 1 and (is_open or not job.spent_s)
            may_lead = not job.spent_s or priority not in untried
            lead_s = may_lead * max(pool.head_start_s(job) for pool in pools)
            due_s = self._spent_s[priority] - policy.STARTS_AHEAD * lead_s * self._discount(job)
            is_young = 0 < job.pairs < policy.FEW_PAIRS
            need = max(*waiting[job].values(), policy.URGENT if is_young else 0.0)
            return (
                not is_first,
                due_s / policy.PRIORITY_SHARES[priority],
                -priority,
                job.spent_s / need,
            )

        fitting = (job for job in waiting if job.next_pair_s < self._left_s(job))
        return min(fitting, key=rank, default=None)

    def _discount(self, job: Job) -> float:
        """A first look counts as urgent, whoever gets it."""
        return (
            1.0
            if job.spent_s
            else policy.PRIORITY_SHARES[self._priority[job]] / policy.PRIORITY_SHARES[-1]
        )

    def _begin(
        self, job: Job, metrics: Sequence[MeasuredMetric], others_wait: bool
    ) -> Callable[[Pool], tuple[Job, PairOutcome]]:
        """What it returns runs the pair, and may do so in another thread."""
        sides = [
            side
            for label, side in self._sides.items()
            if any(metric.lacks(label) or not metric.problems for metric in metrics)
        ]
        keys = [metric.cell.description.sample_key for metric in metrics]
        allowed = self._budget.part(self._left_s(job))
        wait_s = math.inf
        if is_untried := others_wait and not job.spent_s:
            wait_s = max(policy.LEAST_WAIT_S, policy.WAITING_SHARE * allowed.left_s)
        self._begun[job] = _Begun(metrics, allowed)
        if self._goal.tolerance and job.cell.description.is_traced and len(sides) == 2:
            limits = (allowed, self._windows.traced_s, self._goal.tolerance(job))
            return lambda pool: (job, TracedPair(pool, job, self._sides, *limits).run())
        length = self._length(job, metrics, is_untried)
        means = (keys, allowed, self._rng, self._goal.inspect, wait_s, length)
        return lambda pool: (job, PairRun(pool, job, *means).run(sides))

    def _length(self, job: Job, metrics: Sequence[MeasuredMetric], is_untried: bool) -> Length:
        """In a crowd, a first window waits until the job has ruled out enough, or looks worse."""
        if self._is_crowded and job.cell.description.kind == "timing" and job.lacks_window:
            if is_untried:
                return "first look"
            if job in self._overdue and job.pairs < policy.FEW_PAIRS:
                return "short"
        if calls := job.window_for(metrics):
            return calls
        return self._windows if job.lacks_window else "short"

    def _conclude(self, job: Job, outcome: PairOutcome, waiting: dict[Job, Needs]) -> None:
        begun = self._begun.pop(job)
        took_s = begun.allowed.spent_s
        self._spent_s[self._priority[job]] += took_s * self._discount(job)
        match outcome:
            case Completed():
                job.complete(outcome, begun.metrics)
            case Compared():
                job.settle(outcome)
            case OutOfTime() | Discarded():
                job.interrupt(outcome)
            case _:
                job.set_back(outcome)
        wishes_s = (self._goal.wants_afterwards_s(m) for m in begun.metrics if m.pairs)
        self._set_aside_s = max([self._set_aside_s, *wishes_s])
        if isinstance(outcome, Failed) and outcome.problem.timed_out:
            self._budget.excuse(took_s)  # a hang must not cost the others their verdicts
        self._queue(job, waiting)
