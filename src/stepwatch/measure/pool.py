"""Getting workers that hold a job's benchmark, and disposing of them."""

import contextlib
import dataclasses
import math
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.config.quantities import parse_duration_s
from stepwatch.errors import UserError
from stepwatch.measure.discovery import Cell
from stepwatch.measure.jobs import Job
from stepwatch.measure.launcher import Launcher
from stepwatch.measure.processes import Worker
from stepwatch.measure.side import Problem, Side, SideError
from stepwatch.measure.worker.wire import Message


@dataclass
class _Team:
    """Workers that were started together. Spawned ones may go on to other jobs of their module."""

    workers: dict[Side, Worker]
    module: str
    served: set[Job] = field(default_factory=set)

    def close(self) -> None:
        for worker in self.workers.values():
            worker.kill()
        for worker in self.workers.values():
            worker.close()


@dataclass
class _Imports:
    """The libraries that the spawned workers of one suite module came to import."""

    names: dict[str, None] = field(default_factory=dict)  # in order
    configured: bool = False  # it sets variables that must be there before they are imported

    def note(self, reply: Message) -> None:
        self.names |= dict.fromkeys(reply["libraries"])
        self.configured |= bool(reply["late_settings"])


class Pool:
    def __init__(self, launcher: Launcher, default_timeout_s: float) -> None:
        self._launcher = launcher
        self._default_timeout_s = default_timeout_s
        self._caches: dict[tuple[Side, Path, str], Path | Problem] = {}
        self._idle: _Team | None = None
        self.reused = False  # whether the latest workers had run another benchmark before
        self.shared_start_s = 0.0  # how long they took to start, if other jobs can use them too
        self._imports: defaultdict[str, _Imports] = defaultdict(_Imports)  # by module

    def timeout_s(self, cell: Cell) -> float:
        try:
            return parse_duration_s(cell.description.get("timeout") or self._default_timeout_s)
        except ValueError as error:
            if cell.description["timeout"] == math.inf:
                return math.inf
            raise UserError(f"the timeout of {cell.function}: {error}") from None

    def forks(self, job: Job) -> bool:
        return self._launcher.forks and not job.spawn

    def has_idle_workers_for(self, job: Job) -> bool:
        idle = self._idle
        if idle is None or job in idle.served:
            return False
        return job.cell.module == idle.module and self._may_share(job)

    @contextlib.contextmanager
    def holding(self, job: Job, sides: Sequence[Side]) -> Iterator[list[Worker]]:
        """Workers that have loaded the job, in the order of `sides`. They are not yet set up."""
        self.reused = self.has_idle_workers_for(job)
        team = self._idle if self.reused else None
        if team:
            self._idle = None
        self.dismiss()
        cells = {side: job.cells[side.label] for side in sides}
        libraries: list[str] = []
        with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as closing:
            if team:
                closing.callback(team.close)
            folders = {side: self._folder(job, side, cleanup) for side in sides}
            began = time.monotonic()
            if team is None:
                suites = {side: cell.suite for side, cell in cells.items()}
                shuffle = job.cell.kind != "peak"
                started = self._launcher.start(suites, spawn=job.spawn, shuffle=shuffle)
                team = _Team(started, job.cell.module)
                closing.callback(team.close)
            workers = [team.workers[side] for side in sides]
            for worker in workers:
                _send_load(worker, cells[worker.side], folders[worker.side])
            for worker in workers:
                worker.reply(self._import_timeout_s(job.cell))
            if not self.reused:
                self._import_together(job, workers)
                self.shared_start_s = time.monotonic() - began if self._may_share(job) else 0.0
            yield workers
            for worker in workers:
                reply = worker.ask("finish", self.timeout_s(job.cell))
                if worker.forked:
                    libraries += reply["libraries"]
                elif self._may_share(job):
                    self._imports[job.cell.module].note(reply)
            if self._may_share(job) and len(workers) == 2:
                team.served.add(job)
                self._idle = team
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

    def _import_together(self, job: Job, workers: Sequence[Worker]) -> None:
        """Set-ups run one after the other, and an optimizer's imports alone take seconds."""
        imports = self._imports[job.cell.module]
        warmed = job.pace and job.pace.warm_up_samples  # or else it may be timing an import
        if imports.names and not imports.configured and warmed and self._may_share(job):
            for worker in workers:
                worker.send("preload", modules=list(imports.names))
            for worker in workers:
                worker.reply(self._import_timeout_s(job.cell))

    def _import_timeout_s(self, cell: Cell) -> float:
        """A tight time-out is meant for the benchmark, not for importing torch."""
        return max(self.timeout_s(cell), self._default_timeout_s)

    def _may_share(self, job: Job) -> bool:
        """A spawn costs seconds, so one pair times a whole module. No job gets a pair twice."""
        return (
            not self.forks(job)
            and job.cell.kind == "timing"
            and job.shares_process
            and not job.one_at_a_time
            and not job.metrics[0].base_suite
            and len(job.cells) == 2
            and not any(metric.problems for metric in job.metrics)
        )

    def _folder(self, job: Job, side: Side, cleanup: contextlib.ExitStack) -> Path:
        """As in asv, a benchmark runs in its `setup_cache`'s folder, or else in an empty one."""
        cell = job.cells[side.label]
        if (cache_key := cell.description.get("setup_cache_key")) is None:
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
        cell = job.cells[side.label]
        folder = self._launcher.new_folder(side)
        timeout_s = cell.description.get("setup_cache_timeout") or self._import_timeout_s(cell)
        worker = self._launcher.start({side: cell.suite}, spawn=job.spawn)[side]
        try:
            _send_load(worker, cell, folder)
            worker.reply(self._import_timeout_s(cell))
            worker.ask("cache", timeout_s)
        except SideError as error:
            if error.problem.skipped:
                return error.problem
            return dataclasses.replace(error.problem, reason=f"setup_cache: {error}")
        finally:
            worker.close()
        return folder


def _send_load(worker: Worker, cell: Cell, folder: Path) -> None:
    place = {"module": cell.module, "name": cell.function, "index": cell.index}
    worker.send(
        "load", kind=cell.kind, cwd=str(folder), benchmark=place | {"arguments": cell.arguments}
    )
