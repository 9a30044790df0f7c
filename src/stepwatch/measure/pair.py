"""One pair: a fresh worker for each side of a job, set up and then sampled in turns."""

import dataclasses
import math
import random
from collections.abc import Sequence

from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import Job
from stepwatch.measure.outcomes import (
    Completed,
    Declined,
    Failed,
    NeedsRoom,
    NeedsSpawn,
    OutOfTime,
    PairOutcome,
    Setback,
)
from stepwatch.measure.pace import ONCE, QUICK_S, Pace, find_pace
from stepwatch.measure.pool import Lease, Pool
from stepwatch.measure.replies import Prepared, Sampled
from stepwatch.measure.side import Side, SideError
from stepwatch.measure.turns import Turn, Turns
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER

_LEAST_SAMPLING_S = 0.06
_SHARED_SHARE = 0.06  # of the time that it took to spawn, where it serves a whole module
_SAMPLING_SHARE = 1.0  # of the time that a pair took to get ready
_MOST_SAMPLES = 64  # more would only measure one pair's luck more precisely
_YOUNG_TURNS = 8  # after the warm-up, in which a heap may still be growing


class PairRun:
    """It reads the job, and leaves it to the caller to tell the job how the pair ended."""

    def __init__(
        self, pool: Pool, job: Job, keys: Sequence[str], budget: Budget, rng: random.Random
    ) -> None:
        self._pool = pool
        self._job = job
        self._keys = keys
        self._budget = budget
        self._rng = rng
        self._timeout_s = pool.timeout_s(job.cell)
        self._began = self._ready_since = budget.clock()
        self._pace = ONCE if job.cell.description.kind in ("value", "peak") else job.pace
        self._usage = dict(job.usage)
        self._count: int | None = None
        self._samples: dict[str, list[Sampled]] = {}

    def run(self, sides: Sequence[Side]) -> PairOutcome:
        sides = self._rng.sample(sides, len(sides))
        groups = [[side] for side in sides] if self._job.strategy.one_at_a_time else [sides]
        if self._pace is None and len(groups) > 1:
            paces = []
            for group in groups:
                if ended := self._run_group(group, measure=False):
                    return ended
                paces.append(self._pace or ONCE)
                self._pace = None
            self._pace = max(paces, key=lambda pace: pace.call_s)
            self._ready_since = self._budget.clock()
        for group in groups:
            if ended := self._run_group(group):
                return ended
        took_s = self._budget.clock() - self._began
        return Completed(self._samples, self._pace or ONCE, self._usage, took_s)

    def _run_group(self, sides: Sequence[Side], measure: bool = True) -> Setback | OutOfTime | None:
        """Run the sides that are in memory at once. None if all went well."""
        if self._budget.is_spent:
            return OutOfTime()
        reused = self._pool.has_idle_workers_for(self._job)
        try:
            with self._pool.lease(self._job, sides) as lease:
                prepared = self._set_up(lease)
                if not isinstance(prepared, Prepared):
                    return prepared
                turns = Turns(lease.workers, self._keys, self._timeout_s, self._budget, self._usage)
                pace = self._pace = self._pace or self._find_pace(turns, prepared)
                if measure:
                    self._measure(turns, pace, lease)
                if turns.cut_short:
                    return OutOfTime()
                lease.finish()
        except SideError as error:
            forked = self._pool.forks(self._job)
            return Failed(error.side.label, error.problem, len(sides) == 2, forked, reused)
        return None

    def _set_up(self, lease: Lease) -> Prepared | Setback | OutOfTime:
        replies, skips = [], {}
        for worker in lease.workers:
            if self._budget.is_spent:
                return OutOfTime()
            try:
                replies.append(worker.prepare(self._timeout_s))
            except SideError as error:
                if not error.problem.skipped:
                    raise
                skips[worker.side.label] = error.problem  # the other will most likely skip too
                continue
            if worker.forked and (late := replies[-1].late_settings):
                return NeedsSpawn(f"it sets {late[0]} for its libraries")
            twin_to_come = worker is not lease.workers[-1] and not self._job.pairs
            if twin_to_come and not worker.leaves_room_for_twin():
                return NeedsRoom()
        return Declined(skips) if skips else max(replies, key=lambda reply: reply.number)

    def _find_pace(self, turns: Turns, prepared: Prepared) -> Pace:
        def time_turn(number: int, repeat: int) -> float:
            samples = (s for turn in turns.take(1, number, repeat) for s in turn.values())
            return max((sample.usage.wall_s for sample in samples), default=math.inf)

        began = self._budget.clock()
        pace = find_pace(self._job.cell.description.kind, prepared, time_turn)
        self._ready_since += self._budget.clock() - began  # later pairs do not pay for this
        return pace

    def _measure(self, turns: Turns, pace: Pace, lease: Lease) -> None:
        # A side on its own cannot know how long the other needs, and must make the same calls.
        blind = pace.settles and self._job.strategy.one_at_a_time
        with turns.on_one_core(self._rng):
            turns.take(pace.warm_up_samples + _YOUNG_TURNS * blind, pace.number, pace.repeat)
            self._count = self._count or self._sample_count(pace, lease)
            if pace.settles and not blind:
                taken = self._take_settled(turns, pace, self._count)
            else:
                taken = turns.take(self._count, pace.number, pace.repeat)
        for worker in lease.workers:
            self._samples[worker.side.label] = [turn[worker.side.label] for turn in taken]

    def _take_settled(self, turns: Turns, pace: Pace, wanted: int) -> list[Turn]:
        """A young heap grows in fits and starts, in different calls for each process.

        All that came before its last growth is warm-up. Leaving out only the turns in which it grew
        would hide code that takes new memory every few calls for good.
        """
        taken: list[Turn] = []
        settled = 0
        while (missing := wanted - (len(taken) - settled)) and not turns.cut_short:
            taken += turns.take(missing, pace.number, pace.repeat)
            young = enumerate(taken[:_YOUNG_TURNS], 1)
            settled = max((n for n, turn in young if _touches_new_memory(turn)), default=0)
        if sum(map(_touches_new_memory, taken[settled:])) > wanted / 4:  # it always will
            self._pace = dataclasses.replace(pace, settles=False)
        return taken[settled:]

    def _sample_count(self, pace: Pace, lease: Lease) -> int:
        """Few: the evidence grows with each pair, and only with the logarithm of its precision."""
        shared_s = lease.shared_start_s
        own_s = self._budget.clock() - self._ready_since - (0 if lease.reused else shared_s)
        sampling_s = max(_LEAST_SAMPLING_S, _SAMPLING_SHARE * own_s, _SHARED_SHARE * shared_s)
        fitting = round(sampling_s / (2 * pace.sample_s))
        fewest = FEWEST_TURNS_FOR_SCATTER if pace.sample_s < QUICK_S else 1
        return min(max(fitting, fewest), _MOST_SAMPLES)


def _touches_new_memory(turn: Turn) -> bool:
    return any(sample.usage.touches_new_memory for sample in turn.values())
