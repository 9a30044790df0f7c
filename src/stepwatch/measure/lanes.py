"""Pairs that run at once, each on a core of its own."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from stepwatch.measure.jobs import Job
from stepwatch.measure.outcomes import PairOutcome
from stepwatch.measure.pool import Pool

_MEMORY_SHARE = 0.8


def own_cores() -> list[int]:
    """One hardware thread of each core that we may use. Only Linux lets a process choose."""
    if sys.platform != "linux":
        return []
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def why_alone(job: Job) -> str | None:
    """Why a job's pairs must have the machine to themselves, as its first pair has shown."""
    if not job.devices:
        return "it has not been measured yet"
    if not all(device.startswith("cpu") for device in job.devices):
        return "it may use a GPU"
    if not all(usage.fits_one_core for usage in job.usage.values()):
        return "it waits, or uses several threads or processes"
    if not job.may_overlap:
        return "it writes files that others can see, or fails beside another"
    if job.strategy.one_at_a_time or len(job.strategy.cells) < 2:
        return "its sides run one at a time"
    return None


class Lanes:
    """A lane is a thread with a pool and a core. With fewer than two, every pair runs alone."""

    def __init__(self, pool: Pool, count: int) -> None:
        cores = own_cores()[-count:] if count > 1 else []
        self._all = [pool.on_core(core) for core in cores] if len(cores) > 1 else []
        self._free = list(self._all)
        self._running: dict[Future[PairOutcome], tuple[Pool, Job]] = {}
        self._threads = ThreadPoolExecutor(max(len(cores), 1))
        self._memory_bytes = _MEMORY_SHARE * psutil.virtual_memory().available

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def next_pool(self) -> Pool | None:
        return self._free[-1] if self._free else None

    def may_take(self, job: Job) -> bool:
        return bool(self._all) and not why_alone(job)

    def has_room_for(self, job: Job) -> bool:
        taken = sum(_size(other) for _, other in self._running.values())
        return bool(self._free) and (not taken or taken + _size(job) <= self._memory_bytes)

    def start(self, job: Job, run: Callable[[Pool], PairOutcome]) -> None:
        pool = self._free.pop()
        self._running[self._threads.submit(run, pool)] = (pool, job)

    def next_ended(self) -> tuple[Job, PairOutcome]:
        ended = wait(self._running, return_when=FIRST_COMPLETED).done.pop()
        pool, job = self._running.pop(ended)
        self._free.append(pool)
        return job, ended.result()

    def dismiss(self) -> None:
        for pool in self._free:
            pool.dismiss()

    def close(self) -> None:
        """Pairs that still run, after an error, end when the launcher kills their workers."""
        self._threads.shutdown(wait=False)
        self.dismiss()


def _size(job: Job) -> int:
    return sum(prepared.peak_bytes for prepared in job.prepared.values())
