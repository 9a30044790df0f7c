"""Workers that import a slow suite module once, and fork a pair for each of its benchmarks.

All forks share the luck of that import, such as the layout of its data, or its unseeded values. So
no job gets a second pair from the same parents.
"""

import contextlib
import shutil
import time
from collections.abc import Iterable, Sequence

from stepwatch.measure.jobs import Job
from stepwatch.measure.launcher import Launcher
from stepwatch.measure.patience import Patience
from stepwatch.measure.requests import Worker
from stepwatch.measure.side import Side


class ModuleParents:
    def __init__(self, launcher: Launcher, job: Job, sides: Sequence[Side]) -> None:
        self.module = job.cell.module
        self.import_s = 0.0
        self.may_fork = False
        self.libraries: dict[str, None] = {}  # that forks had to import for themselves
        self.served: set[Job] = set()
        self._workers = launcher.start({s: job.strategy.cells[s.label].suite for s in sides})
        self._folders = {side: launcher.new_folder(side) for side in sides}

    def import_module(self, patience: Patience, timeout_s: float) -> None:
        began = time.monotonic()
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            for side, worker in self._workers.items():
                worker.wait_with(patience)
                worker.begin_importing_module(self.module, self._folders[side], watch_imports=True)
            answers = [worker.wait_for_module(timeout_s) for worker in self._workers.values()]
            on_error.pop_all()
        self.may_fork, self.import_s = all(answers), time.monotonic() - began

    def can_serve(self, job: Job) -> bool:
        has_sides = job.strategy.cells.keys() <= {side.label for side in self._workers}
        is_own = job.cell.module == self.module and has_sides
        return self.may_fork and is_own and job not in self.served

    def worker(self, side: Side) -> Worker:
        """A parent that may not fork takes the one job itself."""
        return self._workers[side].fork() if self.may_fork else self._workers[side]

    def learn(self, libraries: Iterable[str]) -> None:
        if new := [name for name in libraries if name not in self.libraries]:
            self.libraries |= dict.fromkeys(new)
            workers = self._workers.values()
            self.may_fork = self.may_fork and all(w.preload_for_forks(new) for w in workers)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
        for folder in self._folders.values():
            shutil.rmtree(folder, ignore_errors=True)
