"""Getting workers that hold a job's benchmark, and disposing of them."""

import contextlib
import dataclasses
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.measure.discovery import Cell
from stepwatch.measure.jobs import Job
from stepwatch.measure.launcher import Launcher
from stepwatch.measure.replies import Finished
from stepwatch.measure.requests import Worker
from stepwatch.measure.side import Problem, Side, SideError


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
    finished: bool = False

    def finish(self) -> None:
        """Have them torn down in good order. Otherwise they are killed as they are."""
        self.finished = True


@dataclass
class _Imports:
    """The libraries that the spawned workers of one suite module came to import."""

    names: dict[str, None] = field(default_factory=dict)  # in order
    configured: bool = False  # it sets variables that must be there before they are imported

    def note(self, reply: Finished) -> None:
        self.names |= dict.fromkeys(reply.libraries)
        self.configured |= bool(reply.late_settings)


class Pool:
    def __init__(self, launcher: Launcher, default_timeout_s: float) -> None:
        self._launcher = launcher
        self._default_timeout_s = default_timeout_s
        self._caches: dict[tuple[Side, Path, str], Path | Problem] = {}
        self._idle: _Started | None = None
        self._imports: defaultdict[str, _Imports] = defaultdict(_Imports)  # by module

    def timeout_s(self, cell: Cell) -> float:
        return cell.description.timeout_s or self._default_timeout_s

    def forks(self, job: Job) -> bool:
        return self._launcher.forks and not job.must_spawn

    def has_idle_workers_for(self, job: Job) -> bool:
        idle = self._idle
        if idle is None or job in idle.served:
            return False
        return job.cell.module == idle.module and self._may_share(job)

    @contextlib.contextmanager
    def lease(self, job: Job, sides: Sequence[Side]) -> Iterator[Lease]:
        """Its workers are in the order of `sides`."""
        started = self._idle if self.has_idle_workers_for(job) else None
        if reused := started is not None:
            self._idle = None
        self.dismiss()
        cells = {side: job.strategy.cells[side.label] for side in sides}
        libraries: list[str] = []
        with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as closing:
            if started:
                closing.callback(started.close)
            folders = {side: self._folder(job, side, cleanup) for side in sides}
            began = time.monotonic()
            if started is None:
                suites = {side: cell.suite for side, cell in cells.items()}
                shuffle = job.cell.description.kind != "peak"
                new = self._launcher.start(suites, spawn=job.must_spawn, shuffle=shuffle)
                started = _Started(new, job.cell.module)
                closing.callback(started.close)
            workers = [started.workers[side] for side in sides]
            for worker in workers:
                _begin_loading(worker, cells[worker.side], folders[worker.side])
            for worker in workers:
                worker.wait(self._import_timeout_s(job.cell))
            if not reused and self._may_share(job):
                self._import_together(job, workers)
                started.start_s = time.monotonic() - began
            yield (lease := Lease(workers, reused, started.start_s))
            if lease.finished:
                libraries = self._tear_down(job, workers)
                if self._may_share(job) and len(workers) == 2:
                    started.served.add(job)
                    self._idle = started
                    closing.pop_all()
        self._launcher.learn(dict.fromkeys(libraries))

    def dismiss(self) -> None:
        idle, self._idle = self._idle, None
        if idle:
            idle.close()

    def close(self) -> None:
        self.dismiss()
        for cache in self._caches.values():
            if isinstance(cache, Path):
                shutil.rmtree(cache, ignore_errors=True)

    def _tear_down(self, job: Job, workers: Sequence[Worker]) -> list[str]:
        """The libraries that forked workers had to import for themselves."""
        libraries: list[str] = []
        for worker in workers:
            reply = worker.finish(self.timeout_s(job.cell))
            if worker.forked:
                libraries += reply.libraries
            elif self._may_share(job):
                self._imports[job.cell.module].note(reply)
        return libraries

    def _import_together(self, job: Job, workers: Sequence[Worker]) -> None:
        """Set-ups run one after the other, and an optimizer's imports alone take seconds."""
        imports = self._imports[job.cell.module]
        warmed = job.pace and job.pace.warm_up_samples  # or else it may be timing an import
        if imports.names and not imports.configured and warmed:
            for worker in workers:
                worker.begin_importing(list(imports.names))
            for worker in workers:
                worker.wait(self._import_timeout_s(job.cell))

    def _import_timeout_s(self, cell: Cell) -> float:
        """A tight time-out is meant for the benchmark, not for importing torch."""
        return max(self.timeout_s(cell), self._default_timeout_s)

    def _may_share(self, job: Job) -> bool:
        """A spawn costs seconds, so one pair times a whole module. No job gets a pair twice."""
        return (
            not self.forks(job)
            and job.cell.description.kind == "timing"
            and job.strategy.shares_process
            and not job.strategy.one_at_a_time
            and not job.strategy.base_suite
            and len(job.strategy.cells) == 2
            and not any(metric.problems for metric in job.metrics)
        )

    def _folder(self, job: Job, side: Side, cleanup: contextlib.ExitStack) -> Path:
        """As in asv, a benchmark runs in its `setup_cache`'s folder, or else in an empty one."""
        cell = job.strategy.cells[side.label]
        if (cache_key := cell.description.cache_key) is None:
            folder = self._launcher.new_folder(side)
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            return folder
        key = (side, cell.suite, cache_key)
        if key not in self._caches:
            self._caches[key] = self._fill_cache(job, side)
        cache = self._caches[key]
        if isinstance(cache, Problem):
            raise SideError(side, cache)
        return cache

    def _fill_cache(self, job: Job, side: Side) -> Path | Problem:
        cell = job.strategy.cells[side.label]
        folder = self._launcher.new_folder(side)
        timeout_s = cell.description.cache_timeout_s or self._import_timeout_s(cell)
        worker = self._launcher.start({side: cell.suite}, spawn=job.must_spawn)[side]
        try:
            _begin_loading(worker, cell, folder)
            worker.wait(self._import_timeout_s(cell))
            worker.fill_cache(timeout_s)
        except SideError as error:
            if error.problem.skipped:
                return error.problem
            return dataclasses.replace(error.problem, reason=f"setup_cache: {error}")
        finally:
            worker.close()
        return folder


def _begin_loading(worker: Worker, cell: Cell, folder: Path) -> None:
    place = {"module": cell.module, "name": cell.function, "index": cell.index}
    worker.begin_loading(folder, kind=cell.description.kind, arguments=cell.arguments, **place)
