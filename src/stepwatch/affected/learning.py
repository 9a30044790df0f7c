"""Running benchmarks once under a tracer, to learn their footprints."""

import contextlib
import itertools
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from stepwatch.affected.footprint import Footprint, Usages
from stepwatch.affected.places import Places
from stepwatch.affected.snapshot import Snapshot
from stepwatch.measure.budget import Budget
from stepwatch.measure.discovery import Cell
from stepwatch.measure.jobs import Job
from stepwatch.measure.patience import GaveUp, Patience
from stepwatch.measure.policy import COSTLY_S
from stepwatch.measure.pool import Pool, begin_loading
from stepwatch.measure.replies import Observations
from stepwatch.measure.requests import SampleRequest, Worker
from stepwatch.measure.session import Session
from stepwatch.measure.side import BASE, Side, SideError

_MOST_SLOWED_BY_TRACING = 5
# Further calls improve only the order: a second finds a cache filled, a later one is periodic.
_MOST_CALLS, _CALLING_S = 21, 0.1
_LONGEST_HURRIED_WAIT_S = 1.0  # for any one step


def learn(
    session: Session,
    side: Side,
    snapshot: Snapshot,
    jobs: Sequence[Job],
    budget: Budget,
    hurried: bool,
) -> Iterator[tuple[Job, Footprint]]:
    """It leaves out those that fail, and those that `budget` has no time for.

    If it is `hurried`, it leaves out those that are slow to set up or to call, too.
    """
    side = session.with_own_caches(side)  # or base would find compiled what head must compile
    by_module = itertools.groupby(jobs, lambda job: (_cell(job).suite, _cell(job).module))
    modules = [list(members) for _, members in by_module]
    with session.pool() as pool:
        for own in sorted(modules, key=lambda own: own[0].cell.import_s >= COSTLY_S):
            places = Places(session, side, _cell(own[0]), snapshot)
            with contextlib.closing(_ModuleTracing(session, pool, side, places, budget)) as module:
                for job in own:
                    if why := _known_to_be_opaque(job):
                        yield job, (Usages(opaque=why),)
                    elif module.has_time_for(_cell(job)):
                        with contextlib.suppress(SideError, GaveUp):
                            yield job, module.trace(job, hurried)


def _cell(job: Job) -> Cell:
    return job.strategy.cells[BASE]


def _known_to_be_opaque(job: Job) -> str:
    if job.cell.description.is_script:
        return "it starts another process"
    is_compiled = any(metric.cell.description.costly for metric in job.metrics)
    return "it is compiled" if is_compiled else ""


class _ModuleTracing:
    """Where it can, one worker imports the suite module, and forks for each of its benchmarks."""

    def __init__(
        self, session: Session, pool: Pool, side: Side, places: Places, budget: Budget
    ) -> None:
        self._launcher = session.launcher
        self._pool = pool
        self._side = side
        self._places = places
        self._budget = budget
        self._folders: list[Path] = []  # that last as long as the module does
        self._parent: Worker | None = None
        self._may_fork = self._launcher.forks
        self._is_importable = True
        self._imports = Usages()
        self._caches: dict[tuple[str, str], tuple[Path, Footprint] | SideError | GaveUp] = {}

    def has_time_for(self, cell: Cell) -> bool:
        return self._is_importable and self._budget.left_s > (0 if self._parent else cell.import_s)

    def trace(self, job: Job, hurried: bool) -> Footprint:
        cell = _cell(job)
        patience = Patience(self._budget, _LONGEST_HURRIED_WAIT_S if hurried else math.inf)
        with contextlib.ExitStack() as cleanup:
            cached: Footprint = ()
            if cell.description.cache_key is None:
                folder = self._launcher.new_folder(self._side.label)
                cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            else:
                folder, cached = self._cache(cell, patience)
            with self._loaded(cell, folder, patience) as (worker, stages):
                try:
                    self._call(worker, job)
                except SideError as error:
                    if not error.problem.skipped:
                        raise
                    stages.append(Usages(skipped=True))
        return (*cached, *stages)

    def close(self) -> None:
        self._dismiss_parent()
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _dismiss_parent(self) -> None:
        parent, self._parent = self._parent, None
        if parent:
            parent.close()

    def _new_folder(self) -> Path:
        self._folders.append(self._launcher.new_folder(self._side.label))
        return self._folders[-1]

    def _call(self, worker: Worker, job: Job) -> None:
        timeout_s = self._pool.timeout_s(job.cell, None)
        keys = [metric.cell.description.sample_key for metric in job.metrics]
        # A plain step runs the same code as one in float64, whose own work is slow to trace.
        worker.begin_set_up([] if job.cell.description.is_traced else keys)
        prepared = worker.wait_for_set_up(timeout_s)
        repeats = job.cell.description.kind in ("timing", "workload") and not prepared.cold
        calling = Budget(_CALLING_S)
        for _ in range(_MOST_CALLS if repeats else 1):
            sample = worker.sample(SampleRequest(prepared.number or 1, 1), timeout_s)
            for reading in sample.readings.values():
                if reading.problem and not reading.problem.skipped:
                    raise SideError(self._side, reading.problem)
            if calling.is_spent:
                break
        self._remember(worker.finish(timeout_s).observed)

    def _cache(self, cell: Cell, patience: Patience) -> tuple[Path, Footprint]:
        key = (str(cell.description.cache_key), cell.cache_owner)
        if key not in self._caches:
            folder = self._new_folder()
            try:
                with self._loaded(cell, folder, patience) as (worker, stages):
                    self._remember(worker.fill_cache(self._pool.cache_timeout_s(cell)))
                self._caches[key] = (folder, tuple(stages))
            except (SideError, GaveUp) as error:
                self._caches[key] = error
        if isinstance(found := self._caches[key], Exception):
            raise found
        return found

    @contextlib.contextmanager
    def _loaded(
        self, cell: Cell, folder: Path, patience: Patience
    ) -> Iterator[tuple[Worker, list[Usages]]]:
        """The list is complete once the block has ended."""
        timeout_s = self._pool.import_timeout_s(cell) * _MOST_SLOWED_BY_TRACING
        with contextlib.closing(self._new_worker(cell, timeout_s)) as worker:
            worker.wait_with(patience)
            begin_loading(worker, cell, folder, watch_imports=False)
            worker.wait(timeout_s)
            stages = [self._imports]
            if self._parent is None:  # the imports are a stage that other benchmarks share
                stages.append(self._places.usages(worker.take_trace(timeout_s)))
            yield worker, stages
            stages.append(self._places.usages(worker.take_trace(timeout_s)))

    def _new_worker(self, cell: Cell, timeout_s: float) -> Worker:
        if self._parent is None and self._may_fork and not cell.description.is_test:
            self._is_importable = False
            parent = self._parent = self._start(cell, timeout_s)
            parent.wait_with(Patience(self._budget))
            parent.begin_importing_module(cell.module, self._new_folder(), watch_imports=False)
            with contextlib.ExitStack() as unless_kept:
                unless_kept.callback(self._dismiss_parent)
                self._may_fork = parent.wait_for_module(timeout_s)
                self._is_importable = True
                if self._may_fork:
                    self._imports = self._places.usages(parent.take_trace(timeout_s))
                    unless_kept.pop_all()
        return self._parent.fork() if self._parent else self._start(cell, timeout_s)

    def _start(self, cell: Cell, timeout_s: float) -> Worker:
        worker = self._launcher.start({self._side: cell.suite})[self._side]
        worker.begin_tracing(self._places.roots, timeout_s)
        return worker

    def _remember(self, observed: Observations) -> None:
        """Both sides may go on to read what base has now written."""
        files = self._pool.shared_files
        files.remember(files.written(observed))
