"""Running benchmarks once under a tracer, to learn their footprints."""

import contextlib
import itertools
import shutil
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from stepwatch.affected.footprint import PARTIAL, STALE, Footprint, Usages
from stepwatch.affected.places import Places
from stepwatch.affected.snapshot import Snapshot
from stepwatch.measure.budget import Budget
from stepwatch.measure.processes.replies import Observations
from stepwatch.measure.processes.requests import SampleRequest, Worker
from stepwatch.measure.processes.timeouts import PairTimeouts, WaitTimedOut
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.policy import COSTLY_S, MANY_JOBS, QUICK_S
from stepwatch.measure.sampling.pool import Pool, begin_loading
from stepwatch.measure.session import Session
from stepwatch.measure.side import BASE, Side, SideError
from stepwatch.measure.suite.discovery import Cell

_MOST_SLOWED_BY_TRACING = 5
# Further calls improve only the order: a second finds a cache filled, a later one is periodic.
_MOST_CALLS, _CALLING_S = 21, 0.1
_SHARE_FOR_MORE_CALLS = 0.02  # of the time for learning, where that only sets an order
# Where a footprint only sets an order: the longest wait for one step, and the time after which a
# benchmark's other cases are taken to run what those so far did.
_LONGEST_WAIT_FOR_ORDER_S, _CASES_FOR_ORDER_S = 1.0, 0.1

# Whether a benchmark that uses at least this has to be traced in full.
NeedsExact = Callable[[Footprint], bool]


def learn(
    session: Session,
    side: Side,
    snapshot: Snapshot,
    jobs: Sequence[Job],
    budget: Budget,
    needs_exact: NeedsExact,
) -> Iterator[tuple[Job, Footprint]]:
    """The footprint of each job, except those that fail or that `budget` has no time for."""
    side = session.with_own_caches(side)  # or base would find compiled what head must compile
    by_module = itertools.groupby(jobs, lambda job: (_cell(job).suite, _cell(job).module))
    modules = [list(members) for _, members in by_module]
    brief_s = min(_CALLING_S, _SHARE_FOR_MORE_CALLS * budget.left_s / len(jobs))
    with session.pool() as pool:
        for own in sorted(modules, key=lambda own: own[0].cell.import_s >= COSTLY_S):
            places = Places(session, side, _cell(own[0]), snapshot)
            tracing = _ModuleTracing(session, pool, side, places, budget, needs_exact, brief_s)
            with contextlib.closing(tracing):
                for _, cases in itertools.groupby(own, lambda job: job.cell.function):
                    yield from tracing.trace_cases(cases)
                    if tracing.needs_no_order and own[0].cell.import_s < COSTLY_S:
                        break


def _cell(job: Job) -> Cell:
    return job.strategy.cells[BASE]


def _known_to_be_opaque(job: Job) -> str:
    if job.cell.description.is_script:
        return "it starts another process"
    is_compiled = any(metric.cell.description.costly for metric in job.metrics)
    return "it is compiled" if is_compiled else ""


class _ModuleTracing:
    """Traces one suite module. Where it can, one worker imports it and forks for each benchmark."""

    def __init__(
        self,
        session: Session,
        pool: Pool,
        side: Side,
        places: Places,
        budget: Budget,
        needs_exact: NeedsExact,
        brief_s: float,
    ) -> None:
        self._brief_s = brief_s  # for the calls of a benchmark that is measured in any case
        self._launcher = session.launcher
        self._pool = pool
        self._side = side
        self._places = places
        self._budget = budget
        self._needs_exact = needs_exact
        self._folders: list[Path] = []  # that last as long as the module does
        self._parent: Worker | None = None
        self._may_fork = self._launcher.forks
        self._is_importable = True
        self._imports = Usages()
        self._traces_s: list[float] = []
        self._is_import_traced = True
        self._caches: dict[tuple[str, str], tuple[Path, Footprint] | SideError | WaitTimedOut] = {}

    def trace_cases(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Footprint]]:
        """The footprints of one benchmark, for each combination of its parameters."""
        seen: dict[Usages, None] = {}
        began_s = None
        for job in jobs:
            if why := _known_to_be_opaque(job):
                yield job, (Usages(opaque=why),)
            elif self._has_time_for(_cell(job)):
                with contextlib.suppress(SideError, WaitTimedOut):
                    self._import_in_parent(_cell(job))
                    now_s = self._budget.spent_s
                    began_s = now_s if began_s is None else began_s
                    footprint = self._trace_if_worthwhile(job, now_s - began_s)
                    self._traces_s += [self._budget.spent_s - now_s] if footprint else []
                    seen |= dict.fromkeys(footprint or (self._imports,))
                    yield job, footprint or (*seen, PARTIAL, STALE)

    @property
    def needs_no_order(self) -> bool:
        """Whether its benchmarks are all measured, and a trace costs as much as a first look."""
        is_known = len(self._traces_s) >= MANY_JOBS and self._only_sets_an_order
        return is_known and statistics.fmean(self._traces_s) < QUICK_S

    @property
    def _only_sets_an_order(self) -> bool:
        """Whether the imports alone have decided that the module's benchmarks are measured."""
        return not self._needs_exact((self._imports,))

    def _has_time_for(self, cell: Cell) -> bool:
        return self._is_importable and self._budget.left_s > (0 if self._parent else cell.import_s)

    def _trace_if_worthwhile(self, job: Job, earlier_cases_s: float) -> Footprint | None:
        if not self._only_sets_an_order:
            return self._trace(job, PairTimeouts(self._budget), _CALLING_S)
        if earlier_cases_s < _CASES_FOR_ORDER_S:
            with contextlib.suppress(WaitTimedOut):
                timeouts = PairTimeouts(self._budget, _LONGEST_WAIT_FOR_ORDER_S)
                footprint = self._trace(job, timeouts, self._brief_s)
                is_cut_short = self._brief_s < _CALLING_S
                return (*footprint, STALE) if is_cut_short else footprint
        return None

    def _trace(self, job: Job, timeouts: PairTimeouts, calling_s: float) -> Footprint:
        cell = _cell(job)
        with contextlib.ExitStack() as cleanup:
            cached: Footprint = ()
            if cell.description.cache_key is None:
                folder = self._launcher.new_folder(self._side.label)
                cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            else:
                folder, cached = self._cache(cell, timeouts)
            with self._loaded(cell, folder, timeouts) as (worker, stages):
                try:
                    self._call(worker, job, calling_s)
                except SideError as error:
                    if not error.problem.skipped:
                        raise
                    stages.append(Usages(skipped=True))
        return (*cached, *stages, *(() if self._is_import_traced else [STALE]))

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

    def _call(self, worker: Worker, job: Job, calling_s: float) -> None:
        timeout_s = self._pool.timeout_s(job.cell, None)
        keys = [metric.cell.description.sample_key for metric in job.metrics]
        # A plain step runs the same code as one in float64, whose own work is slow to trace.
        worker.begin_set_up([] if job.cell.description.is_traced else keys)
        prepared = worker.wait_for_set_up(timeout_s)
        repeats = job.cell.description.kind in ("timing", "workload") and not prepared.cold
        calling = Budget(calling_s)
        for _ in range(_MOST_CALLS if repeats else 1):
            sample = worker.sample(SampleRequest(prepared.number or 1, 1), timeout_s)
            for reading in sample.readings.values():
                if reading.problem and not reading.problem.skipped:
                    raise SideError(self._side, reading.problem)
            if calling.is_spent:
                break
        self._remember(worker.finish(timeout_s).observed)

    def _cache(self, cell: Cell, timeouts: PairTimeouts) -> tuple[Path, Footprint]:
        key = (str(cell.description.cache_key), cell.cache_owner)
        if key not in self._caches:
            folder = self._new_folder()
            try:
                with self._loaded(cell, folder, timeouts) as (worker, stages):
                    self._remember(worker.fill_cache(self._pool.cache_timeout_s(cell)))
                self._caches[key] = (folder, tuple(stages))
            except (SideError, WaitTimedOut) as error:
                self._caches[key] = error
        if isinstance(found := self._caches[key], Exception):
            raise found
        return found

    @contextlib.contextmanager
    def _loaded(
        self, cell: Cell, folder: Path, timeouts: PairTimeouts
    ) -> Iterator[tuple[Worker, list[Usages]]]:
        """A worker that has loaded the benchmark, and its stages, complete once the block ends."""
        timeout_s = self._import_timeout_s(cell)
        worker = self._parent.fork() if self._parent else self._start(cell)
        with contextlib.closing(worker):
            if self._parent is None:
                worker.begin_tracing(self._places.roots, timeout_s)
            worker.wait_with(timeouts)
            begin_loading(worker, cell, folder, watch_imports=False)
            worker.wait(timeout_s)
            if self._parent is None:
                self._imports = self._places.usages(worker.take_trace(timeout_s))
            stages = [self._imports]  # a stage that other benchmarks share
            yield worker, stages
            stages.append(self._places.usages(worker.take_trace(timeout_s)))

    def _import_in_parent(self, cell: Cell) -> None:
        if self._parent or not self._may_fork:
            return
        timeout_s = self._import_timeout_s(cell)
        self._is_importable = False
        # Tracing multiplies a slow import, to no end if the module's own text names the change.
        least = self._places.own_file(cell)
        self._is_import_traced = cell.import_s < COSTLY_S or self._needs_exact((least,))
        parent = self._parent = self._start(cell)
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(self._dismiss_parent)
            if self._is_import_traced:
                parent.begin_tracing(self._places.roots, timeout_s)
            parent.wait_with(PairTimeouts(self._budget))
            parent.begin_importing_module(cell.module, self._new_folder(), watch_imports=False)
            self._may_fork = parent.wait_for_module(timeout_s)
            self._is_importable = True
            if not self._may_fork:
                return
            if self._is_import_traced:
                self._imports = self._places.usages(parent.take_trace(timeout_s))
            else:
                self._imports = least
                parent.begin_tracing(self._places.roots, timeout_s)
            unless_kept.pop_all()

    def _import_timeout_s(self, cell: Cell) -> float:
        return self._pool.import_timeout_s(cell) * _MOST_SLOWED_BY_TRACING

    def _start(self, cell: Cell) -> Worker:
        return self._launcher.start({self._side: cell.suite})[self._side]

    def _remember(self, observed: Observations) -> None:
        """Note the files that base has written, since both sides may go on to read them."""
        files = self._pool.shared_files
        files.remember(files.written(observed))
