"""One pair: a fresh worker for each side of a job, set up and then sampled in turns."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwatch.environments.caches import share_autotuning
from stepwatch.measure.gpu_monitor import Polled, Span
from stepwatch.measure.processes.requests import Worker
from stepwatch.measure.processes.timeouts import PairTimeouts, WaitTimedOut
from stepwatch.measure.sampling import blind_spots, policy
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.lengths import Length
from stepwatch.measure.sampling.outcomes import (
    Abandoned,
    Completed,
    Failed,
    Isolation,
    NeedsRoom,
    NeedsSpawn,
    PairOutcome,
    Unfinished,
)
from stepwatch.measure.sampling.pace import ONCE
from stepwatch.measure.sampling.pool import Lease, Pool
from stepwatch.measure.sampling.samples import Sampling
from stepwatch.measure.sampling.set_up import SetUp
from stepwatch.measure.sampling.turns import Turns
from stepwatch.measure.side import BASE, Side, SideError
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER

# Makes further use of workers that have given their samples. False if that left one unusable.
Inspection = Callable[[Job, Sequence[Worker]], bool]


@dataclass
class PairRun:
    """Runs one pair. The caller tells the job how it ended."""

    pool: Pool
    job: Job
    keys: Sequence[str]  # of the metrics to sample
    length: Length
    timeouts: PairTimeouts
    rng: random.Random
    inspect: Inspection

    def __post_init__(self) -> None:
        self._set_up = SetUp(self.pool, self.job, self.keys, self.timeouts.budget, self.timeouts)
        self._sampling = Sampling(self.job, self._set_up, self.length)
        self._usage = dict(self.job.usage)
        self._seen = blind_spots.Seen()
        self._polled = Polled()
        self._first_s: dict[str, float] = {}
        self._turns: Turns | None = None
        self._spans: dict[str, Sequence[Span]] = {}  # of the samples that count, by side

    def run(self, sides: Sequence[Side]) -> PairOutcome:
        base_first = sorted(sides, key=lambda side: side.label != BASE)
        if len(sides) == 2:
            share_autotuning(*(side.variables for side in base_first))
        sides = self.rng.sample(sides, len(sides))
        if not self.job.pairs:  # base then shows how long a step may take before it is a hang
            sides = base_first
        groups = [[side] for side in sides] if self.job.strategy.one_at_a_time else [sides]
        try:
            for group in groups:
                if unfinished := self._run_group(group):
                    return unfinished
        except WaitTimedOut:
            return Abandoned(self._set_up.elapsed_s, self.timeouts.delay)
        return self._conclude()

    def _run_group(self, sides: Sequence[Side]) -> Unfinished | None:
        """Run the sides that are in memory at once."""
        pool, job, self._turns = self.pool, self.job, None
        self.timeouts.check_budget()
        after_others = pool.has_idle_workers_for(job) or pool.core is not None
        shared_import = pool.shares_import(job)
        try:
            with pool.lease(job, sides, self.timeouts) as lease:
                if unfinished := self._refuse(lease) or self._set_up.run(lease.workers):
                    return unfinished
                is_whole = self._sample(lease)
                if len(sides) == 2 and (unfinished := self._set_up.crowding(for_twin=False)):
                    return unfinished  # a model may be loaded by the first call
                if is_whole and self.inspect(job, lease.workers):
                    lease.finish()
        except SideError as error:
            problem, had_company = error.problem, after_others or self._set_up.overlapping
            isolation = Isolation.AS_IN_ASV
            if not problem.skipped and (had_company or (shared_import and not problem.timed_out)):
                isolation = Isolation.SHARED
            elif self._sampling.keeps_set_up and not problem.timed_out:
                isolation = Isolation.ALONE
            return Failed(
                error.side.label,
                problem,
                together=len(sides) == 2,
                forked=pool.forks(job),
                isolation=isolation,
                is_repeatable=not after_others,
                in_a_lane=pool.core is not None,
                calls=self._turns.calls_begun if self._turns else 0,
            )
        self._seen.finished |= lease.replies
        self._seen.caches |= lease.caches
        return None

    def _refuse(self, lease: Lease) -> Unfinished | None:
        if lease.late_settings:
            return NeedsSpawn.for_setting(lease.late_settings[0])
        if lease.overwritten:
            name = self.pool.shared_files.label(lease.overwritten[0])
            return NeedsRoom(f"each side's setup_cache writes {name}")
        return None

    def _sample(self, lease: Lease) -> bool:
        """Returns False if the budget ended after enough turns to keep."""
        timeout_s = self.pool.timeout_s(self.job.cell, self._set_up.longest_s)
        budget = self.timeouts.budget
        if self._sampling.is_first_look:
            budget = budget.part(policy.FIRST_LOOK_S)
        turns = Turns(lease.workers, timeout_s, budget, self._usage, self.rng, self.pool.core)
        turns.by_wall_clock = all(reply.by_wall_clock for reply in self._set_up.prepared.values())
        self._turns = turns
        with self.pool.gpus.polling(self.job.cell.group, self._polled):
            taken = self._sampling.run(turns, lease)
        is_quick = (self._sampling.pace or ONCE).sample_s < policy.QUICK_S
        if turns.cut_short and len(taken) < (FEWEST_TURNS_FOR_SCATTER if is_quick else 1):
            raise WaitTimedOut
        for label, spans in turns.spans.items():
            self._seen.samples[label] = [turn[label] for turn in taken]
            self._spans[label] = spans[-len(taken) :]
        self._first_s |= turns.first_s
        return not turns.cut_short

    def _conclude(self) -> PairOutcome:
        job, seen, sampling = self.job, self._seen, self._sampling
        files, gpus = self.pool.shared_files, self.pool.gpus
        written = {path for own in seen.finished.values() for path in files.written(own.observed)}
        files.remember(written)
        found = blind_spots.find(job, seen, files, self.pool.forks(job), sampling.unpaired)
        if isinstance(found, Unfinished):
            return found
        # What a `track_` function returns may be a time too.
        described = (metric.cell.description for metric in job.metrics)
        is_timed = any(not each.deterministic and each.kind != "peak" for each in described)
        if not gpus.admit(job.cell.group, self._polled, self._spans, is_timed):
            return Abandoned(self._set_up.elapsed_s, self.timeouts.delay)
        if is_timed and not found:
            found = gpus.doubt(job.cell.group, self._polled)
        count, pace = min(map(len, seen.samples.values())), sampling.pace or ONCE
        steps = min(own[-1].steps for own in seen.samples.values())
        return Completed(
            samples={label: own[:count] for label, own in seen.samples.items()},
            first_turn=sampling.first_turn,
            pace=pace,
            calls=steps or (sampling.first_turn + count) * pace.calls,
            first_s=self._first_s if len(self._first_s) == 2 else {},
            window_calls=sampling.window_turns * pace.calls,
            opening=sampling.opening,
            unpaired=sampling.unpaired,
            usage=self._usage,
            prepared=self._set_up.prepared,
            took_s=self._set_up.elapsed_s,
            delay=self.timeouts.delay,
            writes_files=bool(written),
            reaches_out=any(own.observed.reaches_out for own in seen.finished.values()),
            written_bytes=sum(reply.written_bytes for reply in seen.finished.values()),
            doubt=found,
            devices=frozenset(reply.device for reply in seen.finished.values()),
        )
