"""A pool whose workers run nothing, and a clock that moves only when they pretend to."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.comparing.judging import Judge
from stepwatch.config.settings import Settings
from stepwatch.environments.revisions import Revision
from stepwatch.measure.budget import Budget
from stepwatch.measure.description import Description
from stepwatch.measure.discovery import Catalog, Cell
from stepwatch.measure.jobs import plan_jobs
from stepwatch.measure.pool import Lease
from stepwatch.measure.replies import Prepared, Reading, Sampled, Usage
from stepwatch.measure.scheduler import Goal, Scheduler
from stepwatch.measure.side import BASE, HEAD, Side, SideError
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


class Worker:
    def __init__(self, world, name, side, job, together):
        self.world, self.name, self.side, self.together = world, name, side, together
        self.program = world.programs[name]
        self.forked = world.forks(job)
        self.pair = job.pairs
        self.is_head = side.label == HEAD
        self.own_suite = job.strategy.cells[side.label].suite.name == "own"
        self.calls = 0

    def prepare(self, timeout_s):
        problem = self.program.problem(self)
        self.world.now += timeout_s if problem and problem.timed_out else self.program.set_up_s
        if problem:
            raise SideError(self.side, problem)
        return self.program.prepared

    def sample(self, request, timeout_s):
        took_s = 0.0
        for _ in range(count := request.number * request.repeat):
            self.calls += 1
            took_s += self.program.call_s(self)
        self.world.now += took_s
        return Sampled({"": Reading(took_s / count)}, Usage(took_s))

    def leaves_room_for_twin(self):
        return self.program.fits_twice


class World:
    """The clock and the pool."""

    def __init__(self, one_at_a_time=False, base_has_its_own=False, **programs):
        self.now = 0.0
        self.programs = programs
        self.workers = []
        catalog = _catalog("suite", programs)
        own = _catalog("own", programs) if base_has_its_own else Catalog()
        catalogs = {HEAD: catalog, BASE: catalog}
        jobs = plan_jobs(list(catalog.cells.values()), catalogs, own, one_at_a_time)
        self.jobs = dict(zip(programs, jobs, strict=True))
        self.judge = Judge(jobs, Settings())

    def run(self, budget_s=120, goal=None):
        """Each benchmark's result."""
        budget = Budget(budget_s, clock=lambda: self.now)
        scheduler = Scheduler(self, SIDES, goal or Goal(self.judge.need), budget)
        scheduler.run(list(self.jobs.values()), Progress())
        return {name: self.judge.result(job.metrics[0]) for name, job in self.jobs.items()}

    @contextlib.contextmanager
    def lease(self, job, sides):
        workers = [Worker(self, job.cell.name, side, job, len(sides) == 2) for side in sides]
        self.workers += workers
        yield Lease(workers)

    def timeout_s(self, cell):
        return 60.0

    def forks(self, job):
        return not job.must_spawn

    def has_idle_workers_for(self, job):
        return False

    def dismiss(self):
        pass


def _catalog(suite, names):
    entries = ({"name": name, "min_run_count": 2, "unit": "seconds"} for name in names)
    described = map(Description.decode, entries)
    return Catalog({each.name: Cell(Path(suite), "", each, None, "", False) for each in described})
