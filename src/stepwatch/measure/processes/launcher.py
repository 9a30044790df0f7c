"""Starting workers: forked from a parent that has the libraries loaded, or as new interpreters."""

import contextlib
import itertools
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from stepwatch.environments.interpreter import shared_packages
from stepwatch.measure.processes.handles import RootParent
from stepwatch.measure.processes.requests import Worker
from stepwatch.measure.side import Side
from stepwatch.measure.worker.wire import Message

START_TIMEOUT_S = 300.0  # a first import of torch from a network disk
_WORKER_MODULES = [
    *(f"_stepwatch_worker.{name}" for name in ("worker", "suite", "subjects", "pytest_suite")),
    *(f"_stepwatch_worker.{name}" for name in ("boot", "guard.mounts", "guard.portable")),
]


class Launcher:
    """Starts the workers of both sides from one parent.

    A parent's own luck is inherited by all of its children, and could never be averaged out.
    """

    def __init__(
        self,
        scratch: Path,
        variables: Mapping[str, str],
        forked_python: str | None,
        libraries: Sequence[str],
    ) -> None:
        """With no `forked_python`, every worker is spawned."""
        self.forks = forked_python is not None
        self._python = forked_python or sys.executable
        self._scratch = scratch
        self._preloading = threading.Lock()
        self._folders = itertools.count()
        self._variables = variables
        self._shared = shared_packages()
        self._frozen: dict[Path, Path] = {}
        self._own_names: set[str] = set()
        self._checked_names: set[str] = set()  # those that the parent was last asked about
        self._loaded: list[str] = []
        self._refused: set[str] = set()
        self._pending: list[str] | None = None  # the libraries that the parent is importing
        # It stays small, because a process inherits the peak memory of the one that spawned it.
        self._spawning = None if self.forks else RootParent(sys.executable, variables)
        self._forking: RootParent | None = None
        self._start_forking(libraries)

    def freeze(self, suite: Path) -> None:
        """Copy the suite's Python files, so that workers get them as they are now."""
        copy = self._frozen[suite] = self._scratch / "suite"
        for file in python_files(suite):
            (place := copy / file.relative_to(suite)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, place)

    def as_frozen(self, suite: Path) -> Path:
        return self._frozen.get(suite, suite)

    def new_folder(self, label: str) -> Path:
        folder = self._scratch / f"{label}-{next(self._folders):08}"
        folder.mkdir()
        return folder

    def start(
        self,
        suites: Mapping[Side, Path],
        *,
        spawn: bool = False,
        shuffle: bool = True,
        core: int | None = None,
    ) -> dict[Side, Worker]:
        """Start a worker for each side. The caller closes them."""
        with self._preloading:
            self.wait_until_ready()
            forking = None if spawn else self._forking
            parent = forking or self._spawning or RootParent(sys.executable, self._variables)
            if not forking:
                self._spawning = parent
        with contextlib.ExitStack() as on_error:
            workers = {}
            for side, suite in suites.items():
                worker = workers[side] = Worker(parent, side, self._scratch, bool(forking))
                on_error.callback(worker.close)
                if forking and core is not None:  # or it would stall the pair on another core
                    worker.pin({core})
                worker.send(
                    "enter",
                    python=side.python,
                    layout_file=side.layout_file and str(side.layout_file),
                    checkout=str(side.checkout),
                    packages=[str(package.folder) for package in side.packages],
                    suite=str(suite),
                    frozen=str(self._frozen.get(suite, "")),
                    scratch=str(self._scratch),
                    shuffle=shuffle,
                    forked=worker.forked,
                    **self._shared,
                )
            for worker in workers.values():
                worker.wait(START_TIMEOUT_S)
            on_error.pop_all()
        return workers

    def wait_until_ready(self) -> None:
        self._finish_preload()
        while self._forking and self._own_names != self._checked_names:
            self._begin_preload([])
            self._finish_preload()

    def keep_out(self, names: Iterable[str]) -> None:
        """Never preload these, which are the code under test, nor a library that imports them."""
        self._own_names |= set(names) - sys.stdlib_module_names - set(self._shared["pinned"])

    def learn(self, libraries: Iterable[str]) -> None:
        """Preload what a worker had to import for itself. No worker may be alive."""
        self._finish_preload()
        if new := [name for name in libraries if name not in self._refused]:
            self._begin_preload(new)

    def close(self) -> None:
        if self._forking and self._pending is not None:  # it is importing, so it has no workers
            self._forking.kill()
        for parent in filter(None, (self._spawning, self._forking)):
            parent.close()

    def _start_forking(self, libraries: Sequence[str]) -> None:
        self._forking, self._checked_names = None, set()
        if self.forks:
            self._forking = start_forking_parent(self._python, self._variables, libraries)
            self._pending = list(libraries)

    def _begin_preload(self, libraries: Sequence[str]) -> None:
        if self._forking:
            self._pending, self._checked_names = list(libraries), set(self._own_names)
            self._forking.send(preload_request(libraries, self._own_names))

    def _finish_preload(self) -> None:
        while self._forking and self._pending is not None:
            reply, added, self._pending = self._forking.reply(), self._pending, None
            if reply and reply["usable"]:
                self._loaded += added
                self._refused.update(reply["failed"])
                continue
            # Go back to the last set that was sound; failing that, to none; then give up forking.
            self._forking.close()
            self._refused.update(added or self._loaded)
            self.forks = bool(added or self._loaded)
            sound, self._loaded = self._loaded if added else [], []
            self._start_forking(sound)


def start_forking_parent(
    python: str, variables: Mapping[str, str], libraries: Sequence[str]
) -> RootParent:
    """A parent that has begun to import these. Its first reply says how that went."""
    parent = RootParent(python, variables)
    parent.send(preload_request(libraries, ()))
    return parent


def preload_request(libraries: Sequence[str], own_names: Iterable[str]) -> Message:
    modules, pinned = [*_WORKER_MODULES, *libraries], shared_packages()["pinned"]
    return {"do": "preload", "modules": modules, "own": sorted(own_names), "pinned": pinned}


def python_files(package: Path) -> Iterator[Path]:
    """A suite's source files. Folders that are no packages may be environments or data."""
    yield from sorted(path for path in package.glob("*.py") if path.is_file())
    for marker in sorted(package.glob("*/__init__.py")):
        yield from python_files(marker.parent)
