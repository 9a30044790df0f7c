"""Getting workers that hold a job's benchmark, and disposing of them.

A pair normally gets new workers. Where those are slow to get ready, one pair serves a whole suite
module: spawned workers run its timing benchmarks one after another, and forked workers that have
imported a slow module fork again for each benchmark. Those benchmarks share the luck of one import,
such as the layout of its data, so no job gets a second pair from the same workers.
"""

import contextlib
import copy
import functools
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.measure.clock import awake_s
from stepwatch.measure.gpu_monitor import GpuMonitor
from stepwatch.measure.processes.launcher import Launcher
from stepwatch.measure.processes.replies import Finished, Observations
from stepwatch.measure.processes.requests import Worker
from stepwatch.measure.processes.timeouts import PairTimeouts
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.setup_caches import FilledCache, SetupCaches
from stepwatch.measure.shared_files import SharedFiles
from stepwatch.measure.side import Side
from stepwatch.measure.suite.discovery import Cell
from stepwatch.process import allowed_cores
from stepwatch.workloads.script.protocol import GRACE_S

DEFAULT_TIMEOUT_S = 60.0  # asv's
_FIRST_SET_UP_TIMEOUT_S = 300.0
_SPAWN_S = 2.0
_SLOW_IMPORT_S = 0.04
_WATCHED_PAIRS = 2  # by the second, the parent has preloaded all that the first imported


@dataclass
class Lease:
    """Workers that have loaded a job, and are not yet set up."""

    workers: Sequence[Worker]
    caches: dict[Side, FilledCache] = field(default_factory=dict)
    overwritten: Sequence[Path] = ()  # files of one side's cache that now hold the other's
    late_settings: Sequence[str] = ()  # see Observations
    shared_start_s: float = 0.0  # how long they took to start, if they serve other jobs too
    waited_s: float = 0.0  # the part of that time which this job has waited
    finished: bool = False
    replies: dict[Side, Finished] = field(default_factory=dict)  # once they are torn down

    def finish(self) -> None:
        """Have them torn down in good order. Otherwise they are killed as they are."""
        self.finished = True


@dataclass
class _ModuleWorkers:
    """The workers that serve a suite module."""

    module: str
    workers: dict[Side, Worker]
    are_parents: bool  # they fork a pair for each job, and run none themselves
    start_s: float = 0.0
    folders: list[Path] = field(default_factory=list)
    served: set[Job] = field(default_factory=set)
    libraries: dict[str, None] = field(default_factory=dict)  # that forks imported for themselves
    preloaded: int = 0  # how many of those the parents have imported since


class Pool:
    """Keeps the workers of one suite module at most, since each may take much memory."""

    def __init__(
        self,
        launcher: Launcher,
        shared_files: SharedFiles,
        configured_timeout_s: float | None,
        gpus: GpuMonitor,
    ) -> None:
        self.gpus = gpus
        self.core: int | None = None  # its own, while other pools run beside it
        self._all_cores = allowed_cores()
        self.shared_files = shared_files
        self._launcher = launcher
        self._configured_timeout_s = configured_timeout_s
        self._caches = SetupCaches(shared_files)
        self._kept: _ModuleWorkers | None = None
        self._import_s: dict[str, float] = {}  # by module, the last time
        self._unforkable: set[str] = set()  # modules whose import leaves something behind
        self._configuring: set[str] = set()  # modules that set variables, which libraries may read
        # What spawned workers had to import in order to run a job, in order.
        self._libraries: defaultdict[tuple[Job, Side], dict[str, None]] = defaultdict(dict)

    def on_core(self, core: int) -> "Pool":
        """A pool with the same `setup_cache` results. It needs only to be dismissed, not closed."""
        pool = copy.copy(self)
        pool.core, pool._kept = core, None
        return pool

    def timeout_s(self, cell: Cell, set_up_s: float | None = 0.0) -> float:
        """The user's time-out, or else one with room for a set-up. None: its time is unknown."""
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
        """Whether the job's next workers would have run another benchmark before."""
        kept = self._kept_for(job)
        return bool(kept and not kept.are_parents)

    def shares_import(self, job: Job) -> bool:
        """Whether the job's next workers would be forks of some that have imported its module."""
        module = job.cell.module
        is_slow = self._import_s.get(module, job.cell.import_s) >= _SLOW_IMPORT_S
        is_wanted = is_slow and module not in self._unforkable
        return self._may_share_import(job) and (is_wanted or bool(self._kept_for(job)))

    def head_start_s(self, job: Job) -> float:
        """The time that the job would save by going next."""
        kept = self._kept_for(job)
        return max(kept.start_s, _SPAWN_S) if kept else 0.0

    @contextlib.contextmanager
    def lease(self, job: Job, sides: Sequence[Side], timeouts: PairTimeouts) -> Iterator[Lease]:
        """The lease's workers are in the order of `sides`."""
        if not self._kept_for(job):
            self.dismiss()
            self.gpus.look_for_others()
        with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as unless_kept:
            caches = self._fill_caches(job, sides, timeouts)
            folders = {
                side: caches[side].folder if side in caches else self._new_folder(side, cleanup)
                for side in sides
            }
            began = awake_s()
            parents = self._parents_for(job, sides, timeouts) if self.shares_import(job) else None
            waited_s = awake_s() - began
            own = self._workers_for(job, sides, parents)
            unless_kept.callback(_close, own)
            workers = [own.workers[side] for side in sides]
            late_settings = self._load(job, workers, folders, timeouts)
            if self._may_share_workers(job):
                self._import_ahead(job, workers)
                waited_s = awake_s() - began
                own.start_s += waited_s
            overwritten = [path for c in caches.values() for path in self._caches.overwritten(c)]
            start_s = (parents or own).start_s
            lease = Lease(workers, caches, overwritten, late_settings, start_s, waited_s)
            yield lease
            libraries = self._tear_down(job, lease) if lease.finished else {}
            if lease.finished and self._may_share_workers(job) and len(workers) == 2:
                self._kept = own
                unless_kept.pop_all()
        if self._kept:
            self._kept.served.add(job)
            self._kept.libraries |= libraries
        else:
            self._learn(libraries)

    def dismiss(self) -> None:
        """End the workers that were kept for a module."""
        kept, self._kept = self._kept, None
        if kept:
            _close(kept)
            self._learn(kept.libraries)

    def close(self) -> None:
        self.dismiss()
        self._caches.close()

    def _kept_for(self, job: Job) -> _ModuleWorkers | None:
        kept = self._kept
        if not kept or kept.module != job.cell.module or job in kept.served:
            return None
        may_share = self._may_share_import if kept.are_parents else self._may_share_workers
        has_sides = job.strategy.cells.keys() <= {side.label for side in kept.workers}
        return kept if has_sides and may_share(job) else None

    def _may_share_import(self, job: Job) -> bool:
        strategy = job.strategy
        fits = not strategy.one_at_a_time or len(strategy.cells) == 1
        has_module = job.has_siblings and not strategy.base_suite
        return self.forks(job) and has_module and strategy.shares and fits

    def _may_share_workers(self, job: Job) -> bool:
        return (
            not self.forks(job)
            and job.cell.description.kind == "timing"
            and job.strategy.shares
            and not job.strategy.why_spawned  # others' imports would hide what the parent's did
            and not job.cell.cold
            and not job.strategy.one_at_a_time
            and not job.strategy.base_suite
            and len(job.strategy.cells) == 2
            and not any(metric.problems for metric in job.metrics)
        )

    def _start(self, job: Job, sides: Sequence[Side]) -> dict[Side, Worker]:
        suites = {side: job.strategy.cells[side.label].suite for side in sides}
        shuffle = job.cell.description.kind != "peak"
        workers = self._launcher.start(
            suites, spawn=job.must_spawn, shuffle=shuffle, core=self.core
        )
        self._pin(job, workers)
        return workers

    def _pin(self, job: Job, workers: Mapping[Side, Worker]) -> None:
        """A first pair gets every core, or code that counts them would hide its threads."""
        is_known = job.pairs or job.cell.description.is_traced
        if self.core is not None:
            for worker in workers.values():
                worker.pin({self.core} if is_known else self._all_cores)

    def _workers_for(
        self, job: Job, sides: Sequence[Side], parents: _ModuleWorkers | None
    ) -> _ModuleWorkers:
        """The workers that are to run the job. The caller closes them, or keeps them."""
        own = _ModuleWorkers(job.cell.module, {}, are_parents=False)
        if parents:
            with contextlib.ExitStack() as on_error:
                on_error.callback(self.dismiss)
                on_error.callback(_close, own)
                for side in sides:
                    own.workers[side] = parents.workers[side].fork()
                on_error.pop_all()
            self._pin(job, own.workers)
        elif self._kept:
            own, self._kept = self._kept, None
        else:
            own.workers = self._start(job, sides)
        return own

    def _parents_for(
        self, job: Job, sides: Sequence[Side], timeouts: PairTimeouts
    ) -> _ModuleWorkers | None:
        """Workers that have imported the job's module. None if they turn out unfit to fork."""
        module, timeout_s = job.cell.module, self.import_timeout_s(job.cell)
        # Whoever waits for it this time, an import lies between any two pairs of a job.
        timeouts.note("import_module", self._import_s.get(module, job.cell.import_s))
        with contextlib.ExitStack() as unless_fit:
            unless_fit.callback(self.dismiss)
            if kept := self._kept:
                new, kept.preloaded = list(kept.libraries)[kept.preloaded :], len(kept.libraries)
                may_fork = not new or all(w.preload_for_forks(new) for w in kept.workers.values())
            else:
                kept = self._kept = _ModuleWorkers(module, self._start(job, sides), True)
                began = awake_s()
                for side, worker in kept.workers.items():
                    kept.folders.append(self._launcher.new_folder(side.label))
                    worker.wait_with(timeouts)
                    worker.begin_importing_module(module, kept.folders[-1], watch_imports=True)
                may_fork = all(w.wait_for_module(timeout_s) for w in kept.workers.values())
                kept.start_s = self._import_s[module] = awake_s() - began
            if may_fork:
                unless_fit.pop_all()
            else:
                self._unforkable.add(module)
        return self._kept

    def _load(
        self,
        job: Job,
        workers: Sequence[Worker],
        folders: Mapping[Side, Path],
        timeouts: PairTimeouts,
    ) -> list[str]:
        """Returns the variables that were set too late for a preloaded library."""
        began, is_imported = awake_s(), self._kept is not None
        watch = job.pairs < _WATCHED_PAIRS or is_imported  # the parents' import was watched
        for worker in workers:
            worker.wait_with(timeouts)
            cell = job.strategy.cells[worker.side.label]
            begin_loading(worker, cell, folders[worker.side], watch)
        loaded = [worker.wait(self.import_timeout_s(job.cell)) for worker in workers]
        if self.forks(job) and not is_imported:
            self._import_s[job.cell.module] = awake_s() - began
        return [name for reply in loaded for name in reply.late_settings]

    def _import_ahead(self, job: Job, workers: Sequence[Worker]) -> None:
        """Set-ups run one after the other, and an optimizer's imports alone take seconds."""
        is_warmed_up = job.pace and job.pace.warm_up_samples  # or else it may be timing an import
        if is_warmed_up and job.cell.module not in self._configuring:
            for worker in workers:
                worker.send("preload", modules=list(self._libraries[job, worker.side]))
            for worker in workers:
                worker.wait(self.import_timeout_s(job.cell))

    def _tear_down(self, job: Job, lease: Lease) -> dict[str, None]:
        """Returns the libraries that forked workers had to import for themselves."""
        libraries: dict[str, None] = {}
        for worker in lease.workers:
            reply = lease.replies[worker.side] = worker.finish(self.timeout_s(job.cell))
            self.gpus.note_use(job.cell.group, reply.gpus)
            if worker.forked:
                libraries |= dict.fromkeys(reply.libraries)
            elif self._may_share_workers(job):
                self._libraries[job, worker.side] |= dict.fromkeys(reply.libraries)
                if reply.observed.settings:
                    self._configuring.add(job.cell.module)
        return libraries

    def _learn(self, libraries: Mapping[str, None]) -> None:
        if libraries and self.core is None:  # or else other pools have workers
            self._launcher.learn(libraries)

    def _new_folder(self, side: Side, cleanup: contextlib.ExitStack) -> Path:
        folder = self._launcher.new_folder(side.label)
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _fill_caches(
        self, job: Job, sides: Sequence[Side], timeouts: PairTimeouts
    ) -> dict[Side, FilledCache]:
        caches = {}
        for side in sides:
            cell = job.strategy.cells[side.label]
            if cell.description.cache_key is not None:
                fill = functools.partial(self._fill_cache, job, side, timeouts)
                caches[side] = self._caches.get(side, cell, fill, refresh=len(sides) == 1)
        return caches

    def _fill_cache(
        self, job: Job, side: Side, timeouts: PairTimeouts
    ) -> tuple[Path, Observations]:
        cell = job.strategy.cells[side.label]
        folder = self._launcher.new_folder(side.label)
        worker = self._launcher.start({side: cell.suite}, spawn=job.must_spawn)[side]
        with contextlib.closing(worker):
            worker.wait_with(timeouts)
            begin_loading(worker, cell, folder, watch_imports=False)
            worker.wait(self.import_timeout_s(cell))
            return folder, worker.fill_cache(self.cache_timeout_s(cell))


def begin_loading(worker: Worker, cell: Cell, folder: Path, watch_imports: bool) -> None:
    place = {"module": cell.module, "name": cell.function, "index": cell.index}
    worker.runs_script = cell.description.is_script
    worker.send(
        "load",
        cwd=str(folder),
        benchmark=place | {"arguments": cell.arguments},
        kind=cell.description.kind,
        watch_imports=watch_imports and worker.forked,
    )


def _close(group: _ModuleWorkers) -> None:
    for worker in group.workers.values():
        worker.kill()  # so that they die at the same time
    for worker in group.workers.values():
        worker.close()
    for folder in group.folders:
        shutil.rmtree(folder, ignore_errors=True)
