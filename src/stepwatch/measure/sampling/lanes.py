"""Pairs that run at once, each on a core of its own."""

import random
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from stepwatch.measure.sampling import policy
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.outcomes import PairOutcome
from stepwatch.measure.sampling.pool import Pool
from stepwatch.process import allowed_cores, core_count, quota_in_cores

_MEMORY_SHARE = 0.8
_SLOW_START_S, _NEGLIGIBLE_START_S = 0.5, 0.1
_SIBLINGS_TO_GO_BY = 4
_MOST_WRITTEN_BYTES = 512  # two benchmarks may use one file's name. Passing a turn takes a byte
_MOST_PRINTED_BYTES = 2**20  # by a script, with its reports to us
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def own_cores() -> list[int]:
    """One hardware thread of each core that we may use."""
    cores: dict[str, int] = {}
    for cpu in sorted(allowed_cores()):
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
    if _times_a_start_on_several_cores(job):
        return "its start is timed, and waits or uses several threads or processes"
    most_bytes = _MOST_PRINTED_BYTES if job.cell.description.is_script else _MOST_WRITTEN_BYTES
    if not job.may_overlap or job.written_bytes > most_bytes:
        return "it writes files or output, or fails beside another"
    if job.strategy.one_at_a_time or len(job.strategy.cells) < 2:
        return "its sides run one at a time"
    return None


def _times_a_start_on_several_cores(job: Job) -> bool:
    """A lane has one core for a set-up too."""
    described = (metric.cell.description for metric in job.metrics if not metric.problems)
    is_timed = any(each.costly or each.is_scripts("startup_time") for each in described)
    usages = (reply.usage for reply in job.prepared.values())
    others_s = (own.own_s - own.main_thread_s + own.elsewhere_s for own in usages)
    return is_timed and max(others_s, default=0.0) > _NEGLIGIBLE_START_S


class Lanes:
    """A lane is a thread with a pool and a core. With fewer than two, every pair runs alone."""

    def __init__(self, pool: Pool, count: int) -> None:
        count = int(min(count, quota_in_cores(_QUOTA)))
        cores = own_cores() if count > 1 else []
        cores = random.sample(cores, min(count, len(cores)))  # another command may have lanes too
        self._has_spare_cores = core_count() >= 2 * len(cores)
        self._all = [pool.on_core(core) for core in cores] if len(cores) > 1 else []
        self._free = list(self._all)
        self._has_cards = pool.gpus.has_cards
        self._seen: defaultdict[str, dict[Job, bool]] = defaultdict(dict)  # whether each fits one
        self._timed: dict[str, Job] = {}  # by workload. Its float64 run goes by that job
        self._running: dict[Future[PairOutcome], tuple[Pool, Job]] = {}
        self._threads = ThreadPoolExecutor(max(len(cores), 1))
        self._memory_bytes = _MEMORY_SHARE * psutil.virtual_memory().available

    @property
    def count(self) -> int:
        return len(self._all)

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def next_pool(self) -> Pool | None:
        return self._free[-1] if self._free else None

    def may_take(self, job: Job) -> bool:
        """Whether its next pair may run beside another."""
        if not self.would_gain(job):
            return False
        if job.cell.description.is_traced:
            timed = self._timed.get(job.cell.owner)
            is_untried = not job.spent_s  # or else it may have failed in one
            return is_untried and timed is not None and timed.may_run_twice and not why_alone(timed)
        return self._is_like_its_siblings(job) or not why_alone(job)

    def _is_like_its_siblings(self, job: Job) -> bool:
        """Whether a first look may go by its module's others. At worst, that is one noisy pair."""
        strategy, description = job.strategy, job.cell.description
        is_untried = not job.spent_s and strategy.shares and not strategy.one_at_a_time
        # Two lanes must not fill one `setup_cache`.
        is_plain = description.kind == "timing" and description.cache_key is None
        if self._has_cards or not (is_untried and is_plain and len(strategy.cells) == 2):
            return False
        others = self._seen[job.cell.module]
        return len(others) >= _SIBLINGS_TO_GO_BY and all(others.values())

    def learn(self, job: Job) -> None:
        """Note what a job's last pair has shown."""
        if job.pairs and not job.cell.description.is_traced:
            self._timed[job.cell.owner] = job
            self._seen[job.cell.module][job] = not why_alone(job)

    def would_gain(self, job: Job) -> bool:
        """Whether a lane saves time. Its sides import on one core, where they could use two."""
        if not self._all:
            return False
        is_quick = self._all[0].forks(job) and job.cell.import_s < _SLOW_START_S
        return is_quick or self._has_spare_cores

    def has_room_for(self, job: Job) -> bool:
        taken = sum(self._size(other) for _, other in self._running.values())
        return bool(self._free) and (not taken or taken + self._size(job) <= self._memory_bytes)

    def _size(self, job: Job) -> float:
        if job.cell.description.is_traced:  # in a lane, its sides run one after the other
            return policy.FLOAT64_GROWTH * self._size(self._timed[job.cell.owner]) / 2
        return sum(prepared.peak_bytes for prepared in job.prepared.values())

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
