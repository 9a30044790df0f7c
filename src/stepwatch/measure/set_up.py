"""Setting up the workers of a pair."""

from collections.abc import Mapping, Sequence

import psutil

from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import Job
from stepwatch.measure.outcomes import Declined, NeedsRoom, NeedsSpawn, Setback
from stepwatch.measure.patience import GaveUp
from stepwatch.measure.pool import Pool
from stepwatch.measure.replies import Prepared
from stepwatch.measure.requests import Worker
from stepwatch.measure.side import Problem, SideError
from stepwatch.process import core_count

_WORTH_OVERLAPPING_S = 0.5
_THREADED_SHARE = 0.05  # of its time, in other threads


class SetUp:
    """A job's first pair is set up one side after the other, which shows whether both fit."""

    def __init__(self, pool: Pool, job: Job, keys: Sequence[str], budget: Budget) -> None:
        self.prepared: dict[str, Prepared] = {}
        self.overlapping = False  # both are being set up, so either may make the other fail
        self._pool = pool
        self._job = job
        self._keys = keys
        self._budget = budget

    @property
    def longest_s(self) -> float | None:
        known = [*self.prepared.values(), *self._job.prepared.values()]
        return max((reply.usage.wall_s for reply in known), default=None)

    def run(self, workers: Sequence[Worker]) -> Setback | None:
        skips: dict[str, Problem] = {}
        at_once = self._begin(workers, self._job.prepared, again=False)
        for worker in workers:
            try:
                reply = self.prepared[worker.side.label] = self._wait(worker, at_once, again=False)
            except SideError as error:
                if not error.problem.skipped:
                    raise
                skips[worker.side.label] = error.problem  # the other will most likely skip too
                continue
            if worker.forked and reply.late_settings:
                return NeedsSpawn.for_setting(reply.late_settings[0])
            twin_to_come = worker is not workers[-1] and not self._job.pairs
            if twin_to_come and not (worker.leaves_room_for_twin() and _metal_fits_again(reply)):
                return NeedsRoom("two do not fit in memory")
        self.overlapping = False
        return Declined(skips) if skips else None

    def again(self, workers: Sequence[Worker]) -> float:
        """Tear down and set up, as asv does before each call. Returns the slower side's time."""
        at_once = self._begin(workers, self.prepared, again=True)
        replies = [self._wait(worker, at_once, again=True) for worker in workers]
        self.overlapping = False
        return max(reply.usage.wall_s for reply in replies)

    def _begin(
        self, workers: Sequence[Worker], earlier: Mapping[str, Prepared], again: bool
    ) -> bool:
        allowed = len(workers) == len(earlier) == 2 and self._job.strategy.overlaps
        allowed &= self._pool.core is None
        self.overlapping = allowed and gain_by_overlapping(list(earlier.values()))
        for worker in workers if self.overlapping else ():
            worker.begin_set_up(self._keys, again)
        return self.overlapping

    def _wait(self, worker: Worker, begun: bool, again: bool) -> Prepared:
        if self._budget.is_spent:
            raise GaveUp
        if not begun:
            worker.begin_set_up(self._keys, again)
        return worker.wait_for_set_up(self._pool.timeout_s(self._job.cell, self.longest_s))


def _metal_fits_again(reply: Prepared) -> bool:
    """A Mac would swap, where a CUDA card refuses."""
    needed_bytes = reply.peak_bytes + reply.metal_bytes
    return not reply.metal_bytes or needed_bytes <= psutil.virtual_memory().available


def gain_by_overlapping(earlier: Sequence[Prepared]) -> bool:
    """Thread pools that have too few cores spin, and take longer together than apart."""
    usages = [reply.usage for reply in earlier]
    if min((usage.wall_s for usage in usages), default=0) < _WORTH_OVERLAPPING_S:
        return False
    if any(usage.elsewhere_s > _THREADED_SHARE * usage.wall_s for usage in usages):
        return False
    busy = sum(usage.busy_share for usage in usages)
    needed_bytes = sum(reply.peak_bytes + reply.metal_bytes for reply in earlier)
    return busy <= 1.25 * core_count() and needed_bytes < 0.8 * psutil.virtual_memory().available
