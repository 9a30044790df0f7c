"""A pool whose workers run nothing, and a clock that moves only when they pretend to."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from stepwatch.comparing.gate import Gate
from stepwatch.comparing.judging import Judge
from stepwatch.config.settings import Settings
from stepwatch.environments.revisions import Revision
from stepwatch.measure.budget import Budget
from stepwatch.measure.gpu_monitor import GpuMonitor
from stepwatch.measure.processes.replies import Finished, Prepared, Reading, Sampled, Usage
from stepwatch.measure.sampling.jobs import plan_jobs
from stepwatch.measure.sampling.lengths import WindowShare
from stepwatch.measure.sampling.pool import Lease
from stepwatch.measure.sampling.scheduler import Goal, Scheduler
from stepwatch.measure.side import BASE, HEAD, Side, SideError
from stepwatch.measure.suite.description import Description
from stepwatch.measure.suite.discovery import Catalog, Cell
from stepwatch.progress import Progress

SIDES = {label: Side(label, Revision(label), "", {}, None, Path()) for label in (BASE, HEAD)}


@dataclass
class Program:
    """A timing benchmark. Its functions are given the worker that runs it."""

    call_s: callable = lambda worker: 0.01
    set_up_s: float = 0.1
    problem: callable = lambda worker: None  # what its set-up ends with
    prepared: Prepared = field(default_factory=Prepared)
    fits_twice: bool = True
    redoes_set_up: bool = False  # before each call, as asv does for a plain benchmark
    helpers: int = 0  # with any, its calls also keep a core busy
    finished: callable = lambda worker: Finished()
    is_script: bool = False


class Worker:
    def __init__(self, world, name, side, job, together, timeouts):
        self.world, self.name, self.side, self.together = world, name, side, together
        self.program = world.programs[name]
        self.forked = world.forks(job)
        self.pair = job.pairs
        self.is_head = side.label == HEAD
        self.own_suite = job.strategy.cells[side.label].suite.name == "own"
        self.timeouts = timeouts
        self.calls = self.calls_since_set_up = 0

    def begin_set_up(self, keys, again=False):
        self.began, self.calls_since_set_up = self.world.now, 0

    def wait_for_set_up(self, timeout_s):
        problem = self.program.problem(self)
        took_s = timeout_s if problem and problem.timed_out else self.program.set_up_s
        self._wait("prepare", max(self.began + took_s - self.world.now, 0))
        if problem:
            raise SideError(self.side, problem)
        may_keep = self.program.redoes_set_up and not self.program.prepared.number
        known = {"usage": Usage(took_s), "may_keep_set_up": may_keep}
        return msgspec.structs.replace(self.program.prepared, **known)

    def sample(self, request, timeout_s):
        took_s = around_s = 0.0
        for _ in range(count := request.number * request.repeat):
            if self.program.redoes_set_up and self.calls_since_set_up and not request.keeps_set_up:
                around_s += self.program.set_up_s
                self.calls_since_set_up = 0
            self.calls += 1
            self.calls_since_set_up += 1
            took_s += self.program.call_s(self)
        self._wait("sample", took_s + around_s)
        helpers, wall_s = self.program.helpers, took_s + around_s
        usage = Usage(wall_s, wall_s if helpers else 0.0, helpers=helpers)
        return Sampled({"": Reading(took_s / count)}, usage)

    def _wait(self, request, seconds):
        for tick in range(1, int(seconds * 4) + 1):
            self.world.now += 0.25
            self.timeouts.check(request, tick / 4)
        self.world.now += seconds % 0.25
        self.timeouts.note(request, seconds)

    def leaves_a_core(self, busy_for_s):
        return self.program.fits_twice

    def leaves_room_for_twin(self):
        return self.program.fits_twice


class NoFiles:
    def written(self, observed):
        return set()

    def remember(self, written):
        pass

    def read_by_both(self, observed):
        return []

    def unmeasured_package(self, observed):
        return None


class World:
    """The clock and the pool."""

    shared_files = NoFiles()
    core = None

    def __init__(self, one_at_a_time=False, base_has_its_own=False, settings=None, **programs):
        self.now = 0.0
        self.gpus = GpuMonitor(())
        self.programs = programs
        self.workers = []
        catalog = _catalog("suite", programs)
        own = _catalog("own", programs) if base_has_its_own else Catalog()
        catalogs = {HEAD: catalog, BASE: catalog}
        jobs = plan_jobs(list(catalog.cells.values()), catalogs, own, one_at_a_time)
        self.jobs = dict(zip(programs, jobs, strict=True))
        self.judge = Judge(jobs, Gate(settings or Settings()))

    def run(self, budget_s=120, goal=None, overtime_s=0):
        """Each benchmark's result."""
        budget = Budget(budget_s, overtime_s, clock=lambda: self.now)
        goal = goal or Goal(self.judge.need, earns_overtime=self.judge.earns_overtime)
        scheduler = Scheduler(self, SIDES, goal, budget, WindowShare(budget_s, len(self.jobs)))
        scheduler._rng.seed(0)
        scheduler.run(list(self.jobs.values()), Progress())
        return {name: self.judge.result(job.metrics[0]) for name, job in self.jobs.items()}

    @contextlib.contextmanager
    def lease(self, job, sides, timeouts):
        workers = [
            Worker(self, job.cell.name, side, job, len(sides) == 2, timeouts) for side in sides
        ]
        self.workers += workers
        yield (lease := Lease(workers))
        if lease.finished:
            lease.replies = {worker.side: worker.program.finished(worker) for worker in workers}

    def timeout_s(self, cell, set_up_s=0):
        return 60.0

    def forks(self, job):
        return not job.must_spawn

    def has_idle_workers_for(self, job):
        return False

    def shares_import(self, job):
        return False

    def head_start_s(self, job):
        return 0.0

    def dismiss(self):
        pass


def _catalog(suite, programs):
    usual = {"min_run_count": 2, "unit": "seconds"}
    entries = (usual | {"name": name, "script": each.is_script} for name, each in programs.items())
    described = map(Description, entries)
    return Catalog({each.name: Cell(Path(suite), "", each, None, "", False) for each in described})
