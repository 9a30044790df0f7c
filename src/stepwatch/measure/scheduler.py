"""Which job gets the next pair."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import Job
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.outcomes import Completed, Failed, OutOfTime
from stepwatch.measure.pair import PairRun
from stepwatch.measure.pool import Pool
from stepwatch.measure.side import BASE, HEAD, Side
from stepwatch.progress import Progress

_FEW_PAIRS = 4  # a job with fewer can hardly be decided, so it counts as urgent
_URGENT = 4.0

Needs = Mapping[MeasuredMetric, float]


@dataclass(frozen=True)
class Goal:
    """What the pairs are taken for."""

    # How much a metric that has pairs needs more of them: 0 when it has enough, and 1 as a rule.
    need: Callable[[MeasuredMetric], float]
    # The time that a metric will want once sampling is over.
    wants_afterwards_s: Callable[[MeasuredMetric], float] = lambda metric: 0.0


class Scheduler:
    """Runs pairs until the goal needs no more, or the budget is spent."""

    def __init__(self, pool: Pool, sides: Mapping[str, Side], goal: Goal, budget: Budget) -> None:
        self._pool = pool
        self._sides = sides
        self._goal = goal
        self._budget = budget
        self._set_aside_s = 0.0
        self._rng = random.Random()

    def run(self, jobs: Sequence[Job], progress: Progress) -> None:
        total = sum(len(job.metrics) for job in jobs)
        waiting = {job: needs for job in jobs if (needs := self._needs(job))}
        try:
            while job := self._choose(waiting):
                decided = total - sum(map(len, waiting.values()))
                progress.sampling(job.cell.group, decided, total, self._left_s)
                self._run_pair(job, list(waiting.pop(job)))
                if needs := self._needs(job):
                    waiting[job] = needs
        finally:
            self._pool.dismiss()

    @property
    def _left_s(self) -> float:
        return self._budget.left_s - self._set_aside_s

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
                needs[metric] = self._goal.need(metric) if metric.pairs else 1.0
        return {metric: need for metric, need in needs.items() if need}

    def _choose(self, waiting: Mapping[Job, Needs]) -> Job | None:
        """Each job gets time in proportion to its need."""

        def rank(job: Job) -> tuple[bool, float]:
            need = max(*waiting[job].values(), _URGENT * (job.pairs < _FEW_PAIRS))
            return not self._pool.has_idle_workers_for(job), job.spent_s / need

        left_s = self._left_s
        return min((job for job in waiting if job.next_pair_s < left_s), key=rank, default=None)

    def _run_pair(self, job: Job, metrics: Sequence[MeasuredMetric]) -> None:
        sides = [
            side
            for label, side in self._sides.items()
            if any(metric.lacks(label) or not metric.problems for metric in metrics)
        ]
        keys = [metric.cell.description.sample_key for metric in metrics]
        allowed = self._budget.part(self._left_s)
        outcome = PairRun(self._pool, job, keys, allowed, self._rng).run(sides)
        if isinstance(outcome, Completed):
            job.complete(outcome, metrics)
            wishes_s = (self._goal.wants_afterwards_s(m) for m in metrics if m.pairs)
            self._set_aside_s = max([self._set_aside_s, *wishes_s])
        elif not isinstance(outcome, OutOfTime):
            job.set_back(outcome)
        if isinstance(outcome, Failed) and outcome.problem.timed_out:
            self._budget.excuse(allowed.spent_s)  # a hang must not cost the others their verdicts
