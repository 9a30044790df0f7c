"""The two environments, the launcher and the locks that every measuring command works with."""

import contextlib
import functools
import importlib
import json
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import filelock

from stepwatch.config.project import Config, parse_config
from stepwatch.disk import needing_room
from stepwatch.environments import device_lock
from stepwatch.environments.asv_env import AsvEnvironment, BuildError, check_suite, check_work_dir
from stepwatch.environments.caches import (
    COMPILE_CACHE,
    compile_caches,
    own_temporary_folder,
    temporary_root,
)
from stepwatch.environments.checkouts import symlinks
from stepwatch.environments.cleanup import remove_tree
from stepwatch.environments.guarding import GuardedPaths, guarding
from stepwatch.environments.interpreter import describe_interpreter
from stepwatch.environments.packages.store import Package, PackageStore, laid_over
from stepwatch.environments.revisions import Revision
from stepwatch.errors import UserError
from stepwatch.files import explaining_errors
from stepwatch.git import GitError, Repository
from stepwatch.measure import machine_faults
from stepwatch.measure.budget import Budget
from stepwatch.measure.gpu_monitor import GpuMonitor
from stepwatch.measure.processes.launcher import Launcher, python_files
from stepwatch.measure.sampling.pool import DEFAULT_TIMEOUT_S, Pool
from stepwatch.measure.shared_files import SharedFiles
from stepwatch.measure.side import BASE, HEAD, Problem, Side, Variant
from stepwatch.measure.suite.discovery import Catalog, discover, discover_tests
from stepwatch.measure.suite.pytest_tree import PytestFiles
from stepwatch.measure.suite.selection import Selection
from stepwatch.progress import Progress
from stepwatch.threads import side_by_side
from stepwatch.workloads.selection import selected_backends

# One asv.conf.json serves Linux and macOS runners, and only Linux forks safely.
_IS_LINUX = sys.platform == "linux"
_FORKS = {"auto": _IS_LINUX, "forkserver": _IS_LINUX, "fork": True, "spawn": False}
# A guess that lets imports start before discovery. Workers report what it missed.
_LIBRARY_HINTS = {
    "stepwatch.workloads": r"^\s*(import|from) stepwatch",
    "stepwatch.script_host.main": r"[(.]Script[)]:",
    "torch": r"^\s*(import|from) torch",
    "torch._dynamo": r"torch\.optim|torch\.compile|from torch import.*optim|stepwatch\.workloads"
    r"|from stepwatch import.*(TrainStep|DtypeParity|SimulatedStep)",
}


@dataclass(frozen=True)
class SessionOptions:
    environment: str | None = None
    base_python: str | None = None
    launch_method: str | None = None
    one_at_a_time: bool = False
    base: Variant = field(default_factory=Variant)
    head: Variant = field(default_factory=Variant)

    @property
    def sides_differ(self) -> bool:
        """Whether the sides differ in anything but their commits."""
        return bool(self.base_python) or self.base != self.head

    def variant(self, label: str) -> Variant:
        return self.base if label == BASE else self.head


class Session:
    """What a command measures with. `open_session` makes one."""

    def __init__(
        self,
        config: Config,
        repository: Repository,
        options: SessionOptions,
        progress: Progress,
        selection: Selection,
        budget: Budget,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.config, self.repository, self.options = config, repository, options
        self.progress, self.selection, self.budget = progress, selection, budget
        self.environments = {
            BASE: AsvEnvironment(config, BASE, _kind_of(options), options.base_python),
            HEAD: AsvEnvironment(config, HEAD, options.environment),
        }
        python = self._python_to_fork()
        variables = self.environments[HEAD].variables()
        backends = _backends_in(variables)
        cleanup.enter_context(explaining_errors())
        with budget.excusing():
            devices = device_lock.accelerators(backends, variables)
            cleanup.enter_context(device_lock.holding(devices, progress.say))
            cleanup.enter_context(_exclusive(config.work_dir, progress))
            self._temporary = cleanup.enter_context(temporary_root(config.work_dir))
        scratch = config.work_dir / "scratch"
        remove_tree(scratch)  # left by a run that was killed
        scratch.mkdir()
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        libraries = _likely_libraries(config, repository) if python else []
        self.launcher = Launcher(scratch, variables, python, libraries)
        cleanup.callback(self.launcher.close)
        self.tests = PytestFiles.of_working_tree(config, repository)
        with needing_room(scratch):
            self.launcher.freeze(config.suite_dir)
            self.tests.freeze(scratch / "tests")
        self.suite_files = list(config.suite_dir.rglob("*"))  # its data is read in place
        # These cost nothing while the fork parent imports torch. Verdicts need the module.
        paths = _guarded_paths(config, repository.path, self._temporary)
        made = config.work_dir / "made"
        self.guard = cleanup.enter_context(guarding(paths, scratch / "guard", made))
        importlib.import_module("scipy.special")
        self.gpus = GpuMonitor(device_lock.gpus_for(backends, variables))
        self._shared_files = SharedFiles(config, repository.path, self._temporary, self.guard)
        self._sides: dict[str, Side] = {}
        self._gaps_said: set[tuple[str, ...]] = set()
        self._catalogs: dict[tuple[str, str, Path | None, object], Catalog] = {}
        self._stores: dict[str, PackageStore] = {}

    def install(self, label: str, revision: Revision) -> Side:
        """Put a revision into an environment. The side that was there is no longer usable."""
        if (side := self._sides.get(label)) and side.revision == revision:
            return side
        self.progress.stage(f"Preparing {label} {revision.commit[:8]}")
        environment, problem = self.environments[label], None
        try:
            with self.budget.excusing():
                environment.install(self.repository, revision)
        except BuildError as error:
            problem = Problem("the commit does not build", str(error), unrun=True)
        if environment.layout_file and not problem:
            overlay = json.loads(environment.layout_file.read_text())
            for names in ("root_names", "installed_names", "replaced"):
                self.launcher.keep_out(overlay[names])
        if self.guard.why_no_views:
            symlinks.mirror_folders(environment.checkout, self.guard.is_shared)
        own = own_temporary_folder(self._temporary / label) | self.guard.enclose(label)
        place = (
            environment.python,
            self.options.variant(label).applied_to(environment.variables() | own),
            environment.layout_file,
            environment.checkout,
        )
        side = Side(label, revision, *place, problem, environment.gaps)
        if problem:
            machine_faults.refuse_gaps("the build", problem, side)
        for gap in side.gaps:
            if gap.paths not in self._gaps_said:
                self._gaps_said.add(gap.paths)
                self.progress.say(str(gap))
        self._sides[label] = side
        return side

    @property
    def shares_packages(self) -> bool:
        """Whether both sides borrow those of one Python."""
        hosts = {environment.host_python for environment in self.environments.values()}
        return len(hosts) == 1 and None not in hosts

    def store(self, label: str) -> PackageStore:
        environment = self.environments[label]
        if environment.host_python is None:
            raise UserError("a side's own packages need an overlay. Add --environment overlay.")
        if environment.host_python not in self._stores:
            self._stores[environment.host_python] = PackageStore(
                self.config.work_dir / "packages",
                describe_interpreter(environment.host_python),
                environment.variables(),
                self.progress.say,
            )
        return self._stores[environment.host_python]

    def with_packages(self, side: Side, packages: Sequence[Package]) -> Side:
        if not packages:
            return side
        self.launcher.keep_out(name for package in packages for name in package.import_names)
        variables = laid_over(packages, side.variables)
        return replace(side, variables=variables, packages=tuple(packages))

    def catalog(self, side: Side, suite: Path | None = None) -> Catalog:
        return self.catalogs(side, suite=suite)[0]

    def catalogs(self, *sides: Side, suite: Path | None = None) -> list[Catalog]:
        """What the working tree's suite, or a side's own, offers on each side."""

        def key(side: Side) -> tuple[str, str, Path | None, object]:
            return side.label, side.revision.key, suite, side.packages

        current = {(side.label, side.revision.key) for side in self._sides.values()}
        known = self._catalogs = {k: v for k, v in self._catalogs.items() if k[:2] in current}
        new = [side for side in dict.fromkeys(sides) if key(side) not in known]
        timeout_s = max(self.config.asv.default_benchmark_timeout or 0, DEFAULT_TIMEOUT_S)
        find = functools.partial(self._discover, suite=suite, timeout_s=timeout_s)
        at_once = len(new) > 1 and not self.keeps_sides_apart
        if at_once:
            self.launcher.wait_until_ready()
        found = side_by_side(find, new) if at_once else [*map(find, new)]
        for side, catalog in zip(new, found, strict=True):
            # One side may have taken the other's memory, its port or its half-written file.
            failed = any(not (p.skipped or p.timed_out) for p in catalog.failed_modules.values())
            known[key(side)] = find(side) if failed and at_once else catalog
        if found:
            self.launcher.learn(dict.fromkeys(name for each in found for name in each.libraries))
        hangs = [sum(p.timed_out for p in each.failed_modules.values()) for each in found]
        self.budget.excuse(timeout_s * (max(hangs) if at_once else sum(hangs)))
        return [known[key(side)] for side in sides]

    def _discover(self, side: Side, suite: Path | None, timeout_s: float) -> Catalog:
        tests = PytestFiles(self.own_config(side), side.checkout) if suite else self.tests
        folder, wanted = "own-tests" if suite else "pytest-tree", self.selection.may_match_in
        found = discover(self.launcher, side, suite or self.config.suite_dir, timeout_s, wanted)
        return found | discover_tests(self.launcher, side, tests, folder, timeout_s, wanted)

    @property
    def keeps_sides_apart(self) -> bool:
        return self.options.one_at_a_time or self.config.settings.one_at_a_time

    @property
    def suite_is_tracked(self) -> bool:
        """Whether the suite lies where commits can change it. One that we wrote does not."""
        within = self.config.suite_dir.is_relative_to
        return within(self.repository.path) and not within(self.config.work_dir)

    def own_suite(self, side: Side) -> Path | None:
        """The side's own copy of the suite, where the suite is part of the repository."""
        if not self.suite_is_tracked:
            return None
        config = self.own_config(side)
        suite = side.checkout / config.suite_dir.relative_to(self.repository.path)
        return suite if (suite / "__init__.py").is_file() or config.settings.pytest else None

    def own_config(self, side: Side) -> Config:
        """The side's own configuration. Where it has none that can be used, it is the user's."""
        tree, path = self.repository.path, self.config.path
        with contextlib.suppress(ValueError, OSError, UserError):
            own = parse_config((side.checkout / path.relative_to(tree)).read_bytes(), path)
            if own.suite_dir.is_relative_to(tree):
                return own
        return self.config

    def with_own_caches(self, side: Side) -> Side:
        """The side, for a run that must leave nothing ready for those that are measured."""
        own = own_temporary_folder(folder := self._temporary / "aside")
        own |= compile_caches(folder / COMPILE_CACHE, side.variables) | self.guard.enclose("aside")
        return replace(side, variables={**side.variables, **own})

    def pool(self) -> contextlib.closing[Pool]:
        configured_s = self.config.asv.default_benchmark_timeout
        return contextlib.closing(Pool(self.launcher, self._shared_files, configured_s, self.gpus))

    def _python_to_fork(self) -> str | None:
        """The interpreter whose forks can serve both sides. None if workers are to be spawned."""
        options = self.options
        method = options.launch_method or self.config.asv.launch_method or "auto"
        if method.lower() not in _FORKS:
            raise UserError(f"{method!r} is not a launch method. Use auto, fork or spawn.")
        # A parent's libraries have read their variables already.
        may_fork = self.shares_packages and not (options.base.variables or options.head.variables)
        return self.environments[HEAD].host_python if may_fork and _FORKS[method.lower()] else None


@contextlib.contextmanager
def open_session(
    config: Config,
    repository: Repository,
    options: SessionOptions,
    progress: Progress,
    selection: Selection | None = None,
    budget: Budget | None = None,
) -> Iterator[Session]:
    """With a `selection`, catalogs leave out the suite modules that it cannot match."""
    check_suite(config)
    check_work_dir(config)
    options = replace(options, environment=options.environment or config.settings.environment)
    selection, budget = selection or Selection(), budget or Budget()
    with contextlib.ExitStack() as cleanup:
        yield Session(config, repository, options, progress, selection, budget, cleanup)


def _guarded_paths(config: Config, tree: Path, temporary: Path) -> GuardedPaths:
    settings = config.settings
    linked, writable, shared = (
        [tree / Path(entry).expanduser() for entry in entries]
        for entries in (settings.link, settings.writable, settings.shared)
    )
    return GuardedPaths(tree, [config.work_dir, temporary], linked, writable, shared)


def _backends_in(variables: Mapping[str, str]) -> Sequence[str]:
    try:
        return selected_backends(variables)
    except UserError:  # it is for the workloads to refuse, if the suite has any
        return ()


def _kind_of(options: SessionOptions) -> str | None:
    """Another Python gives base's overlay another name, so only its variables can be matched."""
    if options.base_python and (options.environment or "").startswith("overlay-"):
        version = describe_interpreter(options.base_python).version
        return re.sub(r"-py[\d.]+", f"-py{version}", options.environment or "", count=1)
    return options.environment


@contextlib.contextmanager
def _exclusive(work_dir: Path, progress: Progress) -> Iterator[None]:
    work_dir.mkdir(parents=True, exist_ok=True)
    (work_dir / ".gitignore").write_text("*\n")
    lock = filelock.FileLock(work_dir / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.say("Waiting for another stepwatch command in this repository")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _likely_libraries(config: Config, repository: Repository) -> Sequence[str]:
    suite = "\n".join(path.read_text(errors="replace") for path in python_files(config.suite_dir))

    def mentioned(pattern: str) -> bool:
        if re.search(pattern, suite, re.MULTILINE):
            return True
        try:
            repository.run("grep", "-qE", pattern.replace(r"\s", " "), "--", "*.py")
        except GitError:
            return False
        return True

    hinted = [library for library, pattern in _LIBRARY_HINTS.items() if mentioned(pattern)]
    return [*hinted, "pytest"] if config.settings.pytest else hinted
