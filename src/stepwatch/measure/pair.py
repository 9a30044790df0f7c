"""One pair: a fresh worker for each side of a job, set up and then sampled in turns."""

import math
import random
from collections.abc import Callable, Sequence

from stepwatch.environments.caches import share_autotuning
from stepwatch.measure import blind_spots, policy
from stepwatch.measure.budget import Budget
from stepwatch.measure.gpu_monitor import Polled, Span
from stepwatch.measure.jobs import Job
from stepwatch.measure.outcomes import (
    Completed,
    Discarded,
    Doubt,
    Failed,
    Isolation,
    NeedsRoom,
    NeedsSpawn,
    OutOfTime,
    PairOutcome,
    Setback,
)
from stepwatch.measure.pace import ONCE
from stepwatch.measure.patience import GaveUp, Patience
from stepwatch.measure.pool import Lease, Pool
from stepwatch.measure.requests import Worker
from stepwatch.measure.sampling import Length, Sampling
from stepwatch.measure.set_up import SetUp
from stepwatch.measure.side import BASE, Side, SideError
from stepwatch.measure.turns import Turns
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER

# Makes further use of workers that have given their samples. False if that left one unusable.
Inspection = Callable[[Job, Sequence[Worker]], bool]


class PairRun:
    """It reads the job, and leaves it to the caller to tell the job how the pair ended."""

    def __init__(
        self,
        pool: Pool,
        job: Job,
        keys: Sequence[str],
        budget: Budget,
        rng: random.Random,
        inspect: Inspection,
        longest_wait_s: float,
        length: Length,
    ) -> None:
        self._pool = pool
        self._job = job
        self._budget = budget
        self._rng = rng
        self._inspect = inspect
        self._began = budget.clock()
        self._patience = Patience(budget, longest_wait_s)
        self._set_up = SetUp(pool, job, keys, budget, self._patience)
        self._sampling = Sampling(job, self._set_up, budget, rng, length)
        self._usage = dict(job.usage)
        self._evidence = blind_spots.Evidence()
        self._polled = Polled()
        self._first_s: dict[str, float] = {}
        self._turns: Turns | None = None
        self._spans: dict[str, Sequence[Span]] = {}  # of the samples that count, by side

    def run(self, sides: Sequence[Side]) -> PairOutcome:
        if len(sides) == 2:
            share_autotuning(*(s.variables for s in sorted(sides, key=lambda s: s.label != BASE)))
        sides = self._rng.sample(sides, len(sides))
        if not self._job.pairs:  # base then shows how long a step may take before it is a hang
            sides.sort(key=lambda side: side.label != BASE)
        groups = [[side] for side in sides] if self._job.strategy.one_at_a_time else [sides]
        try:
            for group in groups:
                if setback := self._run_group(group):
                    return setback
        except GaveUp:
            return OutOfTime(self._budget.clock() - self._began, self._patience.delay)
        return self._conclude()

    def _run_group(self, sides: Sequence[Side]) -> Setback | None:
        """Run the sides that are in memory at once."""
        if self._budget.is_spent:
            raise GaveUp
        reused, self._turns = self._pool.has_idle_workers_for(self._job), None
        shared_import = self._pool.shares_import(self._job)
        try:
            with self._pool.lease(self._job, sides, self._patience) as lease:
                if lease.core is not None:
                    for worker in lease.workers:
                        worker.pin({lease.core})
                if setback := self._refuse(lease) or self._set_up.run(lease.workers):
                    return setback
                is_whole = self._sample(lease)
                if len(sides) == 2 and (setback := self._set_up.crowding(for_twin=False)):
                    return setback  # a model may be loaded by the first call
                if is_whole and self._inspect(self._job, lease.workers):
                    lease.finish()
        except SideError as error:
            problem, in_a_lane = error.problem, self._pool.core is not None
            had_company = reused or in_a_lane or self._set_up.overlapping
            isolation = Isolation.AS_IN_ASV
            if not problem.skipped and (had_company or (shared_import and not problem.timed_out)):
                isolation = Isolation.SHARED
            elif self._sampling.keeps_set_up and not problem.timed_out:
                isolation = Isolation.ALONE
            return Failed(
                error.side.label,
                problem,
                together=len(sides) == 2,
                forked=self._pool.forks(self._job),
                isolation=isolation,
                is_repeatable=not (reused or in_a_lane),
                calls=self._turns.calls_begun if self._turns else 0,
            )
        self._evidence.finished |= lease.replies
        self._evidence.caches |= lease.caches
        return None

    def _refuse(self, lease: Lease) -> Setback | None:
        if lease.late_settings:
            return NeedsSpawn.for_setting(lease.late_settings[0])
        if lease.overwritten:
            name = self._pool.shared_files.label(lease.overwritten[0])
            return NeedsRoom(f"each side's setup_cache writes {name}")
        return None

    def _sample(self, lease: Lease) -> bool:
        """False if the budget ended after enough turns to keep."""
        timeout_s = self._pool.timeout_s(self._job.cell, self._set_up.longest_s)
        budget = self._budget.part(
            policy.FIRST_LOOK_S if self._sampling.is_first_look else math.inf
        )
        turns = self._turns = Turns(lease.workers, timeout_s, budget, self._usage)
        with self._pool.gpus.polling(self._job.cell.group, self._polled):
            taken = self._sampling.run(turns, lease)
        quick = (self._sampling.pace or ONCE).sample_s < policy.QUICK_S
        if turns.cut_short and len(taken) < (FEWEST_TURNS_FOR_SCATTER if quick else 1):
            raise GaveUp
        for label in (worker.side.label for worker in lease.workers):
            self._evidence.samples[label] = [turn[label] for turn in taken]
            self._spans[label] = turns.spans[label][-len(taken) :]
        self._first_s |= turns.first_s
        return not turns.cut_short

    def _conclude(self) -> PairOutcome:
        job, evidence, files = self._job, self._evidence, self._pool.shared_files
        written = {
            path for reply in evidence.finished.values() for path in files.written(reply.observed)
        }
        files.remember(written)
        found = (
            (blind_spots.hidden_by_fork(job, evidence) if self._pool.forks(job) else None)
            or blind_spots.different_devices(job, evidence)
            or blind_spots.shared_between(job, evidence, files)
            or blind_spots.living_on_its_queue(evidence, self._sampling.unpaired)
        )
        if found is not None and not isinstance(found, Doubt):
            return found
        # What a `track_` function returns may be a time too.
        described = (metric.cell.description for metric in job.metrics)
        is_timed = any(not each.deterministic and each.kind != "peak" for each in described)
        if not self._pool.gpus.admit(job.cell.group, self._polled, self._spans, is_timed):
            return Discarded(self._budget.clock() - self._began, self._patience.delay)
        if is_timed and not found:
            found = self._pool.gpus.doubt(job.cell.group, self._polled)
        count = min(map(len, evidence.samples.values()))
        sampling, pace = self._sampling, self._sampling.pace or ONCE
        steps = min(own[-1].steps for own in evidence.samples.values())
        return Completed(
            samples={label: own[:count] for label, own in evidence.samples.items()},
            first_turn=sampling.first_turn,
            pace=pace,
            calls=steps or (sampling.first_turn + count) * pace.calls,
            first_s=self._first_s if len(self._first_s) == 2 else {},
            window_calls=sampling.window_turns * pace.calls,
            opening=sampling.opening,
            unpaired=sampling.unpaired,
            usage=self._usage,
            prepared=self._set_up.prepared,
            took_s=self._budget.clock() - self._began,
            delay=self._patience.delay,
            writes_files=bool(written),
            doubt=found,
            devices=frozenset(reply.device for reply in evidence.finished.values()),
        )
