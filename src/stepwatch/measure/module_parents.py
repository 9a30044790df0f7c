"""Workers that import a slow suite module once, and fork a pair for each of its benchmarks.

All forks share the luck of that import, such as the layout of its data, or its unseeded values. So
no job gets a second pair from the same parents.
"""

import contextlib
import copy
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.measure.jobs import Job
from stepwatch.measure.launcher import Launcher
from stepwatch.measure.patience import Patience
from stepwatch.measure.requests import Worker
from stepwatch.measure.side import Side

_WORTH_SHARING_S = 0.5


@dataclass
class _Held:
    module: str
    workers: dict[Side, Worker]
    folders: dict[Side, Path]
    served: set[Job] = field(default_factory=set)
    libraries: dict[str, None] = field(default_factory=dict)  # that forks imported for themselves
    preloaded: int = 0  # how many of those


class ModuleParents:
    """Holds those of one module at a time, since each may take much memory."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._held: _Held | None = None
        self._import_s: dict[str, float] = {}  # by module, the last time
        self._unforkable: set[str] = set()

    def another(self) -> "ModuleParents":
        """It holds none, and shares what is known about the modules."""
        other = copy.copy(self)
        other._held = None
        return other

    @property
    def are_alive(self) -> bool:
        return self._held is not None

    def import_s(self, job: Job) -> float:
        return self._import_s.get(job.cell.module, job.cell.import_s)

    def note_import(self, job: Job, took_s: float) -> None:
        self._import_s[job.cell.module] = took_s

    def suit(self, job: Job) -> bool:
        wanted = self.import_s(job) >= _WORTH_SHARING_S and job.cell.module not in self._unforkable
        return (wanted and self._may_serve(job)) or self.are_ready_for(job)

    def are_ready_for(self, job: Job) -> bool:
        held = self._held
        if not (held and held.module == job.cell.module):
            return False
        has_sides = job.strategy.cells.keys() <= {side.label for side in held.workers}
        return has_sides and job not in held.served and self._may_serve(job)

    def fork(
        self, job: Job, sides: Sequence[Side], patience: Patience, timeout_s: float
    ) -> dict[Side, Worker] | None:
        """None if the module turns out not to allow it."""
        # Whoever waits for it this time, an import lies between any two pairs of a job.
        patience.note("import_module", self.import_s(job))
        with contextlib.ExitStack() as unless_forked:
            unless_forked.callback(self.dismiss)
            held = self._held or self._import(job, sides, patience, timeout_s)
            if held is None or not _preload(held):
                self._unforkable.add(job.cell.module)
                return None
            workers = {}
            for side in sides:
                workers[side] = held.workers[side].fork()
                unless_forked.callback(workers[side].close)
            unless_forked.pop_all()
        return workers

    def retire(self, job: Job, libraries: Iterable[str]) -> None:
        """It has had its pair, which had to import these."""
        if self._held:
            self._held.served.add(job)
            self._held.libraries |= dict.fromkeys(libraries)

    def dismiss(self) -> list[str]:
        """The libraries that would have been worth preloading."""
        held, self._held = self._held, None
        if held is None:
            return []
        for side, worker in held.workers.items():
            worker.close()
            shutil.rmtree(held.folders[side], ignore_errors=True)
        return list(held.libraries)

    def _may_serve(self, job: Job) -> bool:
        strategy = job.strategy
        fits = not strategy.one_at_a_time or len(strategy.cells) == 1
        has_module = job.has_siblings and not (job.cell.description.is_test or strategy.base_suite)
        may_fork = self._launcher.forks and not job.must_spawn
        return may_fork and has_module and strategy.shares and fits

    def _import(
        self, job: Job, sides: Sequence[Side], patience: Patience, timeout_s: float
    ) -> _Held | None:
        workers = self._launcher.start({s: job.strategy.cells[s.label].suite for s in sides})
        folders = {side: self._launcher.new_folder(side.label) for side in sides}
        held = self._held = _Held(job.cell.module, workers, folders)
        began = time.monotonic()
        for side, worker in workers.items():
            worker.wait_with(patience)
            worker.begin_importing_module(held.module, folders[side], watch_imports=True)
        may_fork = all(worker.wait_for_module(timeout_s) for worker in workers.values())
        self.note_import(job, time.monotonic() - began)
        return held if may_fork else None


def _preload(held: _Held) -> bool:
    """Whether they may still fork."""
    new, held.preloaded = list(held.libraries)[held.preloaded :], len(held.libraries)
    return not new or all(worker.preload_for_forks(new) for worker in held.workers.values())
