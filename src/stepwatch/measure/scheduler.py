"""Which job gets the next pair."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import Job
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.outcomes import Completed, Discarded, Failed, OutOfTime
from stepwatch.measure.pair import Inspection, PairRun
from stepwatch.measure.pool import Pool
from stepwatch.measure.side import BASE, HEAD, Side
from stepwatch.progress import Progress

_FEW_PAIRS = 4  # a job with fewer can hardly be decided, so it counts as urgent
_URGENT = 4.0
_COSTLY_PAIRS = 10  # that overtime pays for
_WAITING_SHARE, _LEAST_WAIT_S = 0.2, 5.0  # for one step of a first pair, while other jobs wait

Needs = Mapping[MeasuredMetric, float]


@dataclass(frozen=True)
class Goal:
    """What the pairs are taken for."""

    # How much a metric that has pairs needs more of them: 0 when it has enough, and 1 as a rule.
    need: Callable[[MeasuredMetric], float]
    # The time that a metric will want once sampling is over.
    wants_afterwards_s: Callable[[MeasuredMetric], float] = lambda metric: 0.0
    looks_worse: Callable[[MeasuredMetric], bool] = lambda metric: False
    inspect: Inspection = lambda job, workers: True


class Scheduler:
    """Runs pairs until the goal needs no more, or the budget is spent.

    Overtime goes to jobs that are unmeasured, costly or look worse.
    """

    def __init__(self, pool: Pool, sides: Mapping[str, Side], goal: Goal, budget: Budget) -> None:
        self._pool = pool
        self._sides = sides
        self._goal = goal
        self._budget = budget
        self._set_aside_s = 0.0
        self._overtime_s = budget.overtime_s  # less what costly jobs have taken
        self._earning_overtime = set[Job]()
        self._rng = random.Random()

    def run(self, jobs: Sequence[Job], progress: Progress) -> None:
        total = sum(len(job.metrics) for job in jobs)
        waiting: dict[Job, Needs] = {}
        for each in jobs:
            self._queue(each, waiting)
        try:
            while job := self._choose(waiting):
                decided = total - sum(map(len, waiting.values()))
                progress.sampling(job.cell.group, decided, total, self._shown_left_s(job))
                needs = waiting.pop(job)
                self._run_pair(job, list(needs), others_wait=bool(waiting))
                self._queue(job, waiting)
        finally:
            self._pool.dismiss()

    def _left_s(self, overtime: bool) -> float:
        return self._budget.left_s - max(self._set_aside_s, 0 if overtime else self._overtime_s)

    def _shown_left_s(self, job: Job) -> float:
        usual_s = self._left_s(overtime=False)
        return usual_s if usual_s > 0 and not job.is_costly else self._left_s(overtime=True)

    def _queue(self, job: Job, waiting: dict[Job, Needs]) -> None:
        self._earning_overtime.discard(job)
        if needs := self._needs(job):
            waiting[job] = needs
            if self._overtime_s and self._earns_overtime(job, needs):
                self._earning_overtime.add(job)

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

    def _earns_overtime(self, job: Job, needs: Needs) -> bool:
        undecided = [m for m, need in needs.items() if need >= 1 and m.source not in needs]
        if not job.pairs or (undecided and job.is_costly and job.pairs < _COSTLY_PAIRS):
            return True
        return any(m.may_hide_stalls or (m.pairs and self._goal.looks_worse(m)) for m in undecided)

    def _choose(self, waiting: Mapping[Job, Needs]) -> Job | None:
        """Each job gets time in proportion to its need."""

        def rank(job: Job) -> tuple[bool, float]:
            need = max(*waiting[job].values(), _URGENT * (0 < job.pairs < _FEW_PAIRS))
            return not self._pool.has_idle_workers_for(job), job.spent_s / need

        left_s = {overtime: self._left_s(overtime) for overtime in (False, True)}
        fitting = (j for j in waiting if j.next_pair_s < left_s[j in self._earning_overtime])
        return min(fitting, key=rank, default=None)

    def _run_pair(self, job: Job, metrics: Sequence[MeasuredMetric], others_wait: bool) -> None:
        sides = [
            side
            for label, side in self._sides.items()
            if any(metric.lacks(label) or not metric.problems for metric in metrics)
        ]
        keys = [metric.cell.description.sample_key for metric in _alongside(job, metrics)]
        overtime = job in self._earning_overtime
        allowed = self._budget.part(self._left_s(overtime))
        untried = others_wait and not job.spent_s
        wait_s = max(_LEAST_WAIT_S, _WAITING_SHARE * allowed.left_s) if untried else math.inf
        run = PairRun(self._pool, job, keys, allowed, self._rng, self._goal.inspect, wait_s)
        match outcome := run.run(sides):
            case Completed():
                job.complete(outcome, metrics)
                wishes_s = (self._goal.wants_afterwards_s(m) for m in metrics if m.pairs)
                self._set_aside_s = max([self._set_aside_s, *wishes_s])
            case OutOfTime() | Discarded():
                job.interrupt(outcome)
            case _:
                job.set_back(outcome)
        if isinstance(outcome, Failed) and outcome.problem.timed_out:
            self._budget.excuse(allowed.spent_s)  # a hang must not cost the others their verdicts
        elif overtime and job.is_costly:  # nor must a slow set-up
            self._overtime_s = max(self._overtime_s - allowed.spent_s, 0.0)


def _alongside(job: Job, metrics: Sequence[MeasuredMetric]) -> Sequence[MeasuredMetric]:
    """A workload takes extra steps for some metrics, so leaving one out would move the stalls."""
    if any(metric.stalls.share and not metric.stalls.counts_stalls for metric in metrics):
        free = [m for m in job.metrics if not m.problems and not m.cell.description.costly]
        return [metric for metric in job.metrics if metric in metrics or metric in free]
    return metrics
