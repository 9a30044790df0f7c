"""Getting workers that hold a job's benchmark, and disposing of them."""

import contextlib
import copy
import functools
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.measure.discovery import Cell
from stepwatch.measure.gpu_monitor import GpuMonitor
from stepwatch.measure.jobs import Job
from stepwatch.measure.launcher import Launcher
from stepwatch.measure.module_parents import ModuleParents
from stepwatch.measure.patience import Patience
from stepwatch.measure.replies import Finished, Observations, Started
from stepwatch.measure.requests import Worker
from stepwatch.measure.setup_caches import FilledCache, SetupCaches
from stepwatch.measure.shared_files import SharedFiles
from stepwatch.measure.side import Side
from stepwatch.workloads.script.protocol import GRACE_S

DEFAULT_TIMEOUT_S = 60.0  # asv's
_FIRST_SET_UP_TIMEOUT_S = 300.0
_SPAWN_S = 2.0
_WATCHED_PAIRS = 2  # by the second, the parent has preloaded all that the first imported


@dataclass
class _Started:
    """Workers that were started together. Spawned ones may go on to other jobs of their module."""

    workers: dict[Side, Worker]
    module: str
    start_s: float = 0.0  # how long that took, if other jobs can use them too
    served: set[Job] = field(default_factory=set)

    def close(self) -> None:
        for worker in self.workers.values():
            worker.kill()
        for worker in self.workers.values():
            worker.close()


@dataclass
class Lease:
    """Workers that have loaded a job, and are not yet set up."""

    workers: Sequence[Worker]
    reused: bool = False  # they have run another benchmark before
    shared_start_s: float = 0.0  # how long they took to start, if other jobs can use them too
    caches: dict[Side, FilledCache] = field(default_factory=dict)
    overwritten: Sequence[Path] = ()  # files of one side's cache that now hold the other's
    late_settings: Sequence[str] = ()  # see Observations
    core: int | None = None  # see Pool
    finished: bool = False
    replies: dict[Side, Finished] = field(default_factory=dict)  # once they are torn down

    def finish(self) -> None:
        """Have them torn down in good order. Otherwise they are killed as they are."""
        self.finished = True


@dataclass
class _Imports:
    """The libraries that one side's spawned workers of one suite module came to import."""

    names: dict[str, None] = field(default_factory=dict)  # in order
    configured: bool = False  # it sets variables, which they may read as they are imported

    def note(self, reply: Finished) -> None:
        self.names |= dict.fromkeys(reply.libraries)
        self.configured |= bool(reply.observed.settings)


class Pool:
    def __init__(
        self,
        launcher: Launcher,
        shared_files: SharedFiles,
        configured_timeout_s: float | None,
        gpus: GpuMonitor,
    ) -> None:
        self.gpus = gpus
        self.core: int | None = None  # its own, while other pools run beside it
        self.shared_files = shared_files
        self._launcher = launcher
        self._configured_timeout_s = configured_timeout_s
        self._caches = SetupCaches(shared_files)
        self._idle: _Started | None = None
        self._parents = ModuleParents(launcher)
        self._imports: defaultdict[tuple[Side, str], _Imports] = defaultdict(_Imports)

    def on_core(self, core: int) -> "Pool":
        """Another, with the same `setup_cache` results. It needs only to be dismissed."""
        pool = copy.copy(self)
        pool.core, pool._idle, pool._parents = core, None, self._parents.another()
        return pool

    def timeout_s(self, cell: Cell, set_up_s: float | None = 0.0) -> float:
        """Unless the user has set one, it makes room for a set-up. None: its time is unknown."""
        if stated_s := cell.description.timeout_s or self._configured_timeout_s:
            return stated_s + GRACE_S if cell.description.is_script else stated_s
        return _FIRST_SET_UP_TIMEOUT_S if set_up_s is None else max(DEFAULT_TIMEOUT_S, 3 * set_up_s)

    def import_timeout_s(self, cell: Cell) -> float:
        """A tight time-out is meant for the benchmark, not for importing torch."""
        return max(self.timeout_s(cell), self._configured_timeout_s or DEFAULT_TIMEOUT_S)

    def cache_timeout_s(self, cell: Cell) -> float:
        usual_s = max(self.timeout_s(cell, None), self.import_timeout_s(cell))
        return cell.description.cache_timeout_s or usual_s

    def new_file(self) -> Path:
        """A name that both sides can reach, until the command ends."""
        return self._launcher.new_folder("both") / "file"

    def forks(self, job: Job) -> bool:
        return self._launcher.forks and not job.must_spawn

    def has_idle_workers_for(self, job: Job) -> bool:
        idle = self._idle
        if idle is None or job in idle.served:
            return False
        return job.cell.module == idle.module and self._may_share(job)

    def shares_import(self, job: Job) -> bool:
        """Whether its next workers would be forks of some that have imported its module."""
        return self._parents.suit(job)

    def head_start_s(self, job: Job) -> float:
        """The time that it would save by going next."""
        if self._parents.are_ready_for(job):
            return max(self._parents.import_s(job), _SPAWN_S)
        return _SPAWN_S * self.has_idle_workers_for(job)

    @contextlib.contextmanager
    def lease(self, job: Job, sides: Sequence[Side], patience: Patience) -> Iterator[Lease]:
        """Its workers are in the order of `sides`."""
        started = self._idle if self.has_idle_workers_for(job) else None
        if reused := started is not None:
            self._idle = None
        elif not (reused := self._parents.are_ready_for(job)):
            self.dismiss()
            self.gpus.look_for_others()
        libraries: list[str] = []
        with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as closing:
            if started:
                closing.callback(started.close)
            caches = self._fill_caches(job, sides, patience)
            folders = {
                side: caches[side].folder if side in caches else self._new_folder(side, cleanup)
                for side in sides
            }
            began = time.monotonic()
            if started is None:
                started = self._start(job, sides, patience)
                closing.callback(started.close)
            workers = [started.workers[side] for side in sides]
            loaded = self._load(job, workers, folders, patience)
            if not reused and self._may_share(job):
                self._import_together(job, workers)
                started.start_s = time.monotonic() - began
            overwritten = [path for c in caches.values() for path in self._caches.overwritten(c)]
            late = [name for reply in loaded for name in reply.late_settings]
            lease = Lease(workers, reused, started.start_s, caches, overwritten, late, self.core)
            yield lease
            if lease.finished:
                libraries = self._tear_down(job, lease)
                if self._may_share(job) and len(workers) == 2:
                    started.served.add(job)
                    self._idle = started
                    closing.pop_all()
        if self._parents.are_alive:
            self._parents.retire(job, libraries)
        else:
            self._learn(libraries)

    def dismiss(self) -> None:
        idle, self._idle = self._idle, None
        if idle:
            idle.close()
        if libraries := self._parents.dismiss():
            self._learn(libraries)

    def close(self) -> None:
        self.dismiss()
        self._caches.close()

    def _start(self, job: Job, sides: Sequence[Side], patience: Patience) -> _Started:
        module, timeout_s = job.cell.module, self.import_timeout_s(job.cell)
        if self.shares_import(job) and (
            forks := self._parents.fork(job, sides, patience, timeout_s)
        ):
            return _Started(forks, module, self._parents.import_s(job))
        suites = {side: job.strategy.cells[side.label].suite for side in sides}
        shuffle = job.cell.description.kind != "peak"
        return _Started(self._launcher.start(suites, spawn=job.must_spawn, shuffle=shuffle), module)

    def _load(
        self, job: Job, workers: Sequence[Worker], folders: Mapping[Side, Path], patience: Patience
    ) -> list[Started]:
        began = time.monotonic()
        watch = job.pairs < _WATCHED_PAIRS or self._parents.are_alive  # whose import was watched
        for worker in workers:
            worker.wait_with(patience)
            begin_loading(
                worker, job.strategy.cells[worker.side.label], folders[worker.side], watch
            )
        loaded = [worker.wait(self.import_timeout_s(job.cell)) for worker in workers]
        if self.forks(job) and not self._parents.are_alive:
            self._parents.note_import(job, time.monotonic() - began)
        return loaded

    def _learn(self, libraries: Sequence[str]) -> None:
        if self.core is None:  # or else other pools have workers
            self._launcher.learn(dict.fromkeys(libraries))

    def _tear_down(self, job: Job, lease: Lease) -> list[str]:
        """The libraries that forked workers had to import for themselves."""
        libraries: list[str] = []
        for worker in lease.workers:
            reply = lease.replies[worker.side] = worker.finish(self.timeout_s(job.cell))
            self.gpus.note_use(job.cell.group, reply.gpus)
            if worker.forked:
                libraries += reply.libraries
            elif self._may_share(job):
                self._imports[worker.side, job.cell.module].note(reply)
        return libraries

    def _import_together(self, job: Job, workers: Sequence[Worker]) -> None:
        """Set-ups run one after the other, and an optimizer's imports alone take seconds."""
        imports = {worker: self._imports[worker.side, job.cell.module] for worker in workers}
        warmed = job.pace and job.pace.warm_up_samples  # or else it may be timing an import
        if warmed and not any(own.configured for own in imports.values()):
            for worker, own in imports.items():
                worker.begin_importing(list(own.names))
            for worker in workers:
                worker.wait(self.import_timeout_s(job.cell))

    def _may_share(self, job: Job) -> bool:
        """A spawn costs seconds, so one pair times a whole module. No job gets a pair twice."""
        return (
            not self.forks(job)
            and job.cell.description.kind == "timing"
            and job.strategy.shares
            and not job.strategy.unforkable  # others' imports would hide what the parent's did
            and not job.cell.cold
            and not job.strategy.one_at_a_time
            and not job.strategy.base_suite
            and len(job.strategy.cells) == 2
            and not any(metric.problems for metric in job.metrics)
        )

    def _new_folder(self, side: Side, cleanup: contextlib.ExitStack) -> Path:
        folder = self._launcher.new_folder(side.label)
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _fill_caches(
        self, job: Job, sides: Sequence[Side], patience: Patience
    ) -> dict[Side, FilledCache]:
        caches = {}
        for side in sides:
            cell = job.strategy.cells[side.label]
            if cell.description.cache_key is not None:
                fill = functools.partial(self._fill_cache, job, side, patience)
                caches[side] = self._caches.get(side, cell, fill, refresh=len(sides) == 1)
        return caches

    def _fill_cache(self, job: Job, side: Side, patience: Patience) -> tuple[Path, Observations]:
        cell = job.strategy.cells[side.label]
        folder = self._launcher.new_folder(side.label)
        worker = self._launcher.start({side: cell.suite}, spawn=job.must_spawn)[side]
        with contextlib.closing(worker):
            worker.wait_with(patience)
            begin_loading(worker, cell, folder, watch_imports=False)
            worker.wait(self.import_timeout_s(cell))
            return folder, worker.fill_cache(self.cache_timeout_s(cell))


def begin_loading(worker: Worker, cell: Cell, folder: Path, watch_imports: bool) -> None:
    place = {"module": cell.module, "name": cell.function, "index": cell.index}
    kind = cell.description.kind
    if cell.description.is_script:
        worker.expect_script()
    worker.begin_loading(folder, kind, watch_imports, arguments=cell.arguments, **place)
