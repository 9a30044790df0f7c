"""Setting up the workers of a pair."""

import functools
from collections.abc import Mapping, Sequence

import psutil

from stepwatch.measure.budget import Budget
from stepwatch.measure.processes.replies import Prepared
from stepwatch.measure.processes.requests import Worker
from stepwatch.measure.processes.timeouts import PairTimeouts
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.outcomes import Declined, NeedsRoom, NeedsSpawn, Unfinished
from stepwatch.measure.sampling.pool import Pool
from stepwatch.measure.side import Problem, SideError
from stepwatch.process import core_count

_WORTH_OVERLAPPING_S = 0.1
_FILLING_A_CARD_S = 0.3  # starting one takes longer, and asking nvidia-smi may too
_THREADED_SHARE = 0.05  # of its time, in other threads
_HEAD_START_S = 0.7  # in which a first set-up shows how many cores it takes


class SetUp:
    """The sides are set up at once where that saves time, and else one after the other."""

    def __init__(
        self, pool: Pool, job: Job, keys: Sequence[str], budget: Budget, timeouts: PairTimeouts
    ) -> None:
        self.prepared: dict[str, Prepared] = {}
        self.overlapping = False  # both are being set up, so either may make the other fail
        self._pool = pool
        self._job = job
        self._keys = keys
        self._budget = budget
        self._timeouts = timeouts
        self._begun: set[Worker] = set()
        self._began = budget.clock()

    @property
    def elapsed_s(self) -> float:
        """The time since the pair began."""
        return self._budget.clock() - self._began

    @property
    def longest_s(self) -> float | None:
        known = [*self.prepared.values(), *self._job.prepared.values()]
        return max((reply.usage.wall_s for reply in known), default=None)

    def run(self, workers: Sequence[Worker]) -> Unfinished | None:
        skips: dict[str, Problem] = {}
        self._begin(workers, self._job.prepared, again=False)
        for worker in workers:
            try:
                reply = self.prepared[worker.side.label] = self._wait(worker, again=False)
            except SideError as error:
                if not error.problem.skipped:
                    raise
                skips[worker.side.label] = error.problem  # the other will most likely skip too
                continue
            finally:
                self._timeouts.meanwhile = None
            if worker.forked and reply.late_settings:
                return NeedsSpawn.for_setting(reply.late_settings[0])
            if reply.why_apart and len(workers) == 2:
                return NeedsRoom(reply.why_apart)
            twin_to_come = worker is not workers[-1] and not (self._job.pairs or self.overlapping)
            if twin_to_come and not (worker.leaves_room_for_twin() and _metal_fits_again(reply)):
                return NeedsRoom("two do not fit in memory")
            if twin_to_come and (unfinished := self.crowding(for_twin=True)):
                return unfinished
        self.overlapping = False
        return Declined(skips) if skips else None

    def crowding(self, for_twin: bool) -> NeedsRoom | None:
        """Why the cards cannot hold both sides. Only a job's first pair has to find that out."""
        may_be_full = not self._job.pairs and self.elapsed_s > _FILLING_A_CARD_S
        if may_be_full and not self._pool.gpus.have_room(for_twin):
            return NeedsRoom("two do not fit on the GPU")
        return None

    def again(self, workers: Sequence[Worker]) -> float:
        """Tear down and set up, as asv does before each call. Returns the slower side's time."""
        self._begin(workers, self.prepared, again=True)
        replies = [self._wait(worker, again=True) for worker in workers]
        self.overlapping = False
        return max(reply.usage.wall_s for reply in replies)

    def _begin(
        self, workers: Sequence[Worker], earlier: Mapping[str, Prepared], again: bool
    ) -> None:
        if len(workers) < 2 or not self._job.may_overlap or self._pool.core is not None:
            return
        if len(earlier) == 2 and gain_by_overlapping(list(earlier.values())):
            self.overlapping, self._begun = True, set(workers)
            for worker in workers:
                worker.begin_set_up(self._keys, again)
        elif not earlier and self._may_join_in():
            least_free_bytes = psutil.virtual_memory().available // 2
            first, twin = workers
            self._timeouts.meanwhile = functools.partial(
                self._join_in, first, twin, least_free_bytes
            )

    def _may_join_in(self) -> bool:
        """A workload may time its own set-up, which a neighbour could disturb, or fill a card."""
        description = self._job.cell.description
        if description.kind != "workload":
            return description.kind == "timing"
        only_counts = all(metric.cell.description.deterministic for metric in self._job.metrics)
        return only_counts and not self._pool.gpus.has_cards

    def _join_in(self, first: Worker, twin: Worker, least_free_bytes: int, waited_s: float) -> None:
        """Nothing is known of a first pair's memory, so it is watched as it grows."""
        has_room = psutil.virtual_memory().available > least_free_bytes
        if self.overlapping and not has_room:
            raise SideError(twin.side, Problem("out of memory"))
        if not self.overlapping and waited_s > _HEAD_START_S:
            if has_room and first.leaves_a_core(waited_s):
                self.overlapping, self._begun = True, {twin}
                twin.begin_set_up(self._keys)
            else:
                self._timeouts.meanwhile = None

    def _wait(self, worker: Worker, again: bool) -> Prepared:
        self._timeouts.check_budget()
        if worker in self._begun:
            self._begun.remove(worker)
        else:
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
