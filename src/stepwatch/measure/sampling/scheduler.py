"""Which job gets the next pair."""

import functools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from stepwatch.measure.budget import Budget
from stepwatch.measure.processes.timeouts import PairTimeouts
from stepwatch.measure.sampling import policy
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.lanes import Lanes
from stepwatch.measure.sampling.lengths import Length, WindowShare
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.outcomes import Failed, PairOutcome
from stepwatch.measure.sampling.pair import Inspection, PairRun
from stepwatch.measure.sampling.pool import Pool
from stepwatch.measure.sampling.traced_pair import TracedPair
from stepwatch.measure.side import BASE, HEAD, Side
from stepwatch.progress import Progress

_HIGHEST_PRIORITY = len(policy.PRIORITY_SHARES) - 1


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
    runs_an_edit: Callable[[Job], bool] = lambda job: False
    undecided_s: float = math.inf  # of the budget, after which the merely undecided get no more
    is_thorough: bool = True  # windows and seldom failures get pairs even where `need` has enough


@dataclass(frozen=True)
class _OpenJob:
    """A job that wants another pair."""

    job: Job
    metrics: Sequence[MeasuredMetric]  # that are undecided
    need: float
    priority: int
    gets_overtime: bool
    is_merely_undecided: bool  # it has had a fair look, and nothing points to a regression

    @property
    def cost_share(self) -> float:
        """How much of its time counts against its priority. Any first look is charged as urgent."""
        shares = policy.PRIORITY_SHARES
        return 1.0 if self.job.spent_s else shares[self.priority] / shares[_HIGHEST_PRIORITY]

    @property
    def served_by_extra_pairs(self) -> list[MeasuredMetric]:
        """What short pairs can add to, while another pair of the job is running."""
        job = self.job
        if job.is_costly or not job.may_run_twice or any(m.is_in_the_sums for m in self.metrics):
            return []
        noisy = (metric for metric in self.metrics if not metric.cell.description.deterministic)
        return [metric for metric in noisy if not metric.problems]


@dataclass
class _Batch:
    """A job's pairs that are under way. The job changes only once all of them have ended."""

    entry: _OpenJob
    allowed: Budget
    begun: int = 1
    outcomes: list[PairOutcome] = field(default_factory=list)


@dataclass
class Scheduler:
    """Runs pairs until the goal needs no more, or the budget and its overtime are spent."""

    pool: Pool
    sides: Mapping[str, Side]
    goal: Goal
    budget: Budget
    windows: WindowShare
    at_once: int = 1

    def __post_init__(self) -> None:
        self._lanes = Lanes(self.pool, self.at_once)
        self._waiting: dict[Job, _OpenJob] = {}
        self._running: dict[Job, _Batch] = {}
        self._spent_s = [0.0] * len(policy.PRIORITY_SHARES)  # by priority
        self._set_aside_s = 0.0
        self._rng = random.Random()

    def run(self, jobs: Sequence[Job], progress: Progress) -> None:
        total, lanes = sum(len(job.metrics) for job in jobs), self._lanes
        for job in jobs:
            self._queue(job)
        try:
            while (chosen := self._choose()) or lanes.is_busy:
                if chosen is None and self._begin_an_extra_pair():
                    continue
                still_open = [*self._waiting.values(), *(b.entry for b in self._running.values())]
                has_company = chosen and (len(still_open) > 1 or chosen.served_by_extra_pairs)
                in_a_lane = chosen and has_company and lanes.may_take(chosen.job)
                if chosen is None or (
                    lanes.is_busy and not (in_a_lane and lanes.has_room_for(chosen.job))
                ):
                    self._conclude(*lanes.next_ended())
                    continue
                decided = total - sum(len(each.metrics) for each in still_open)
                usual_s = self.budget.left_s - self.budget.overtime_s
                left_s = usual_s if usual_s > 0 else self._left_s(chosen)
                progress.sampling(chosen.job.cell.group, decided, total, left_s)
                run = self._begin(chosen)
                if in_a_lane:
                    self.pool.dismiss()
                    lanes.start(chosen.job, run)
                else:
                    lanes.dismiss()
                    self._conclude(chosen.job, run(self.pool))
        finally:
            for batch in self._running.values():
                batch.allowed.end()
            lanes.close()
            self.pool.dismiss()

    def _left_s(self, entry: _OpenJob) -> float:
        overtime_s = 0.0 if entry.gets_overtime else self.budget.overtime_s
        own_s = self.goal.undecided_s if entry.is_merely_undecided else math.inf
        left_s = self.budget.left_s - max(self._set_aside_s, overtime_s)
        return min(left_s, own_s - self.budget.spent_s)

    def _queue(self, job: Job) -> None:
        if not (needs := self._needs(job)):
            return
        is_young = 0 < job.pairs < policy.FEW_PAIRS
        need = max(*needs.values(), policy.URGENT if is_young else 0.0)
        gets_overtime = bool(job.unexplained_failure) or any(
            not metric.pairs or metric.problems or self.goal.earns_overtime(metric)
            for metric in needs
            if metric.source not in needs
        )
        has_had_a_look = job.pairs >= policy.FAIR_LOOK_PAIRS and not job.lacks_window
        is_calm = (
            has_had_a_look and not gets_overtime and all(self.goal.need(m) <= 1 for m in needs)
        )
        priority = self.goal.priority(job)
        self._waiting[job] = _OpenJob(job, [*needs], need, priority, gets_overtime, is_calm)

    def _needs(self, job: Job) -> dict[MeasuredMetric, float]:
        """The job's metrics that are still open."""
        needs: dict[MeasuredMetric, float] = {}
        for metric in sorted(job.metrics, key=lambda metric: metric.source is not None):
            lacking = [side for side in (BASE, HEAD) if metric.lacks(side)]
            if any(self.goal.is_thorough or not metric.values[side] for side in lacking):
                needs[metric] = 1.0
            elif metric.problems:
                needs[metric] = 0.0
            elif metric.source in needs:  # a derived metric never holds the comparison up
                needs[metric] = needs[metric.source]
            elif not self.goal.is_thorough:
                needs[metric] = self.goal.need(metric)
            elif metric.view == "doubtful" or job.unexplained_failure:
                needs[metric] = max(self.goal.need(metric), policy.URGENT)
            else:
                least = 1.0 if job.lacks_window and metric.has_window else 0.0
                needs[metric] = max(self.goal.need(metric), least)
        return {metric: need for metric, need in needs.items() if need}

    def _choose(self) -> _OpenJob | None:
        """Each priority gets its share of the time, and each of its jobs in proportion to its need.

        So all of one priority get a first look before any of them gets a second. A priority may run
        ahead of its share in order to use workers that are there. But a job of the highest goes
        before all others for as long as it may be worse, or has not ruled out enough.
        """
        pools = list(filter(None, [self.pool, self._lanes.next_pool]))
        untried = {entry.priority for job, entry in self._waiting.items() if not job.spent_s}

        def rank(entry: _OpenJob) -> tuple[bool, float, int, float]:
            job, priority = entry.job, entry.priority
            is_open = entry.gets_overtime and job.pairs < policy.LEADING_PAIRS
            goes_first = priority == _HIGHEST_PRIORITY and (is_open or not job.spent_s)
            used_s = self._spent_s[priority]
            if not job.spent_s or priority not in untried:
                lead_s = max(pool.head_start_s(job) for pool in pools)
                used_s -= policy.STARTS_AHEAD * lead_s * entry.cost_share
            used_share = used_s / policy.PRIORITY_SHARES[priority]
            return not goes_first, used_share, -priority, job.spent_s / entry.need

        fitting = [own for job, own in self._waiting.items() if job.next_pair_s < self._left_s(own)]
        return min(self._while_imported(fitting) or fitting, key=rank, default=None)

    def _while_imported(self, entries: Sequence[_OpenJob]) -> list[_OpenJob]:
        """A slow import serves all that a pass needs. Each noisy suspect would have it repeated."""
        needed = (own for own in entries if own.gets_overtime)
        served = [own for own in needed if self.pool.head_start_s(own.job) >= policy.COSTLY_S]
        return served and [*served, *(own for own in entries if self.goal.runs_an_edit(own.job))]

    def _begin(self, entry: _OpenJob) -> Callable[[Pool], PairOutcome]:
        """Give a pair its time. The function that this returns runs it, in any thread."""
        del self._waiting[entry.job]
        allowed = self.budget.part(self._left_s(entry))
        self._running[entry.job] = _Batch(entry, allowed)
        is_untried = bool(self._waiting) and not entry.job.spent_s
        wait_s = max(policy.LEAST_WAIT_S, policy.WAITING_SHARE * allowed.left_s)
        timeouts = PairTimeouts(allowed, wait_s if is_untried else math.inf)
        length = self._length(entry, is_untried)
        return functools.partial(self._run_pair, entry.job, entry.metrics, length, timeouts)

    def _begin_an_extra_pair(self) -> bool:
        """A lane that no other job wants takes a short pair of one that is running already."""
        for job, batch in self._running.items():
            is_wanted = batch.begun < max(self._lanes.count, policy.FEW_PAIRS - job.pairs)
            fits = job.next_pair_s < batch.allowed.left_s and self._lanes.has_room_for(job)
            if is_wanted and fits and (metrics := batch.entry.served_by_extra_pairs):
                batch.begun += 1
                plan = (job, metrics, Length(), PairTimeouts(batch.allowed))
                self._lanes.start(job, functools.partial(self._run_pair, *plan))
                return True
        return False

    def _run_pair(
        self,
        job: Job,
        metrics: Sequence[MeasuredMetric],
        length: Length,
        timeouts: PairTimeouts,
        pool: Pool,
    ) -> PairOutcome:
        goal = self.goal
        sides = [
            side
            for label, side in self.sides.items()
            if any(metric.lacks(label) or not metric.problems for metric in metrics)
        ]
        if goal.tolerance and job.cell.description.is_traced and len(sides) == 2:
            pair = TracedPair(pool, job, self.sides, timeouts.budget)
            return pair.run(self.windows.traced_s, goal.tolerance(job))
        keys = [metric.cell.description.sample_key for metric in metrics]
        return PairRun(pool, job, keys, length, timeouts, self._rng, goal.inspect).run(sides)

    def _length(self, entry: _OpenJob, is_untried: bool) -> Length:
        """In a large suite, a first window waits until the job has ruled out enough."""
        job = entry.job
        is_timing = job.cell.description.kind == "timing"
        is_early = is_untried or (entry.gets_overtime and job.pairs < policy.FEW_PAIRS)
        if self.windows.are_many and is_timing and job.lacks_window and is_early:
            return Length(is_first_look=is_untried, first_window=self.windows, may_defer=True)
        if calls := job.window_for(entry.metrics):
            return Length(window_calls=calls)
        # A short pair first shows whether the window can have a lane.
        is_noisy = any(not metric.cell.description.deterministic for metric in entry.metrics)
        is_one_of_several = is_noisy and (is_untried or self.goal.is_thorough) and not job.spent_s
        may_defer = is_one_of_several and self._lanes.would_gain(job)
        return Length(first_window=self.windows if job.lacks_window else None, may_defer=may_defer)

    def _conclude(self, job: Job, outcome: PairOutcome) -> None:
        batch = self._running[job]
        batch.outcomes.append(outcome)
        if len(batch.outcomes) < batch.begun:
            return
        del self._running[job]
        entry, took_s = batch.entry, batch.allowed.spent_s
        self._spent_s[entry.priority] += took_s * entry.cost_share
        job.learn_from(batch.outcomes, entry.metrics)
        self._lanes.learn(job)
        wishes_s = (self.goal.wants_afterwards_s(m) for m in entry.metrics if m.pairs)
        self._set_aside_s = max([self._set_aside_s, *wishes_s])
        if any(isinstance(each, Failed) and each.problem.timed_out for each in batch.outcomes):
            self.budget.excuse(took_s)  # a hang must not cost the others their verdicts
        self._queue(job)
