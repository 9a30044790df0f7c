"""Which benchmarks a suite offers on one side."""

import itertools
import math
import pkgutil
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.errors import UserError
from stepwatch.measure.clock import awake_s
from stepwatch.measure.processes.launcher import START_TIMEOUT_S, Launcher, python_files
from stepwatch.measure.processes.replies import Discovered, Listed
from stepwatch.measure.processes.requests import Worker
from stepwatch.measure.side import Problem, Side, SideError
from stepwatch.measure.suite.description import Description
from stepwatch.measure.suite.pytest_tree import PytestFiles
from stepwatch.results.derived import source_names

MAX_COMBINATIONS = 100_000
SLOW_IMPORT_S = 15.0
_RENAMES = re.compile(rb"\bbenchmark_name\b")  # asv's attribute, which hides the module


@dataclass(frozen=True)
class Cell:
    """One benchmark with one combination of its parameters."""

    suite: Path
    module: str  # as on disk, so pass it through `module_label` to show it
    description: Description
    index: int | None
    arguments: str  # "('train', 2)", or nothing
    one_at_a_time: bool
    cache_owner: str = ""
    cold: bool = False
    import_s: float = field(default=0.0, compare=False)  # what its module took, in discovery
    case: tuple[str, ...] = ()  # see Listed

    @property
    def function(self) -> str:
        return self.description.name

    @property
    def name(self) -> str:
        return self.function + self.arguments

    @property
    def group(self) -> str:
        """Cells of one group are measured by the same processes."""
        return f"{self.owner} in float64" if self.description.is_traced else self.owner

    @property
    def owner(self) -> str:
        """A metric's workload, with its parameters. Any other benchmark is its own."""
        if self.description.kind == "workload":
            return self.function.rpartition(".")[0] + self.arguments
        return self.name

    @property
    def source_names(self) -> tuple[str, ...]:
        source = self.description.derived_from
        return source_names(self.function, self.arguments, source) if source else ()


@dataclass
class Catalog:
    cells: dict[str, Cell] = field(default_factory=dict)
    failed_modules: dict[str, Problem] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    import_s: dict[str, float] = field(default_factory=dict)  # by module
    libraries: tuple[str, ...] = ()  # that its worker had to import for itself

    def __or__(self, other: "Catalog") -> "Catalog":
        return Catalog(
            self.cells | other.cells,
            self.failed_modules | other.failed_modules,
            self.versions or other.versions,
            self.import_s | other.import_s,
            self.libraries + other.libraries,
        )

    def slow_imports(self) -> Iterator[str]:
        for module, took_s in self.import_s.items():
            if took_s > SLOW_IMPORT_S:
                yield (
                    f"Suite module {module_label(module)} took {took_s:.0f} s to import. Move "
                    "that work into `setup`, or pass over it with --bench '^OTHER_MODULE'."
                )

    def why_absent(self, module: str) -> Problem:
        absent = Problem("the suite does not offer it on this commit", skipped=True)
        return self.failed_modules.get(module, absent)


def discover(
    launcher: Launcher, side: Side, suite: Path, timeout_s: float, wanted: Callable[[str], bool]
) -> Catalog:
    frozen = launcher.as_frozen(suite)
    if not (frozen / "__init__.py").is_file():  # there are only pytest benchmarks
        return Catalog()
    renames = any(_RENAMES.search(path.read_bytes()) for path in python_files(frozen))
    modules = [name for name in _modules(frozen, "") if not name or renames or wanted(name)]
    return _ask_worker(launcher, side, suite, timeout_s, modules)


def discover_tests(
    launcher: Launcher,
    side: Side,
    files: PytestFiles,
    folder_name: str,
    timeout_s: float,
    wanted: Callable[[str], bool],
) -> Catalog:
    modules = {name: file for name, file in files.modules.items() if wanted(name)}
    if not modules:
        return Catalog()
    catalog = _ask_worker(launcher, side, files.lay_over(side, folder_name), timeout_s, [*modules])
    for name in list(catalog.failed_modules):
        if not files.mentions_benchmarks(modules[name]):  # a unit test is not ours to judge
            del catalog.failed_modules[name]
    return catalog


def _ask_worker(
    launcher: Launcher, side: Side, suite: Path, timeout_s: float, modules: list[str]
) -> Catalog:
    catalog = Catalog()
    if side.build_problem:
        catalog.failed_modules = dict.fromkeys(modules, side.build_problem)
        return catalog
    worker: Worker | None = None
    try:
        for module in modules:
            worker = worker or _start(launcher, side, suite)
            catalog.versions = catalog.versions or worker.ask("versions", dict, START_TIMEOUT_S)
            began = awake_s()
            try:
                reply = worker.ask("discover", Discovered, timeout_s, module=module)
            except SideError as error:
                catalog.failed_modules[module] = error.problem
                worker.close()
                worker = None
                continue
            finally:
                catalog.import_s[module] = awake_s() - began
            catalog.libraries = tuple(reply.libraries)
            for found in reply.benchmarks:
                for cell in _cells(suite, module, found, catalog.import_s[module]):
                    catalog.cells[cell.name] = cell
    finally:
        if worker:
            worker.close()
    return catalog


def module_label(module: str) -> str:
    return module or "__init__"


def suite_sources(suite: Path) -> dict[Path, bytes]:
    return {path.relative_to(suite): path.read_bytes() for path in python_files(suite)}


def _start(launcher: Launcher, side: Side, suite: Path) -> Worker:
    try:
        return launcher.start({side: suite})[side]
    except SideError as error:
        raise UserError(
            f"a worker for {side.label} could not start: {error}. It needs Python 3.9 or later.\n"
            f"{error.problem.output}"
        ) from None


def _modules(folder: Path, name: str) -> Iterator[str]:
    """Names below the suite's package, which is itself ""."""
    yield name
    for module in pkgutil.iter_modules([str(folder)], f"{name}." if name else ""):
        if module.ispkg:
            yield from _modules(folder / module.name.rpartition(".")[2], module.name)
        else:
            yield module.name


def _cells(suite: Path, module: str, found: Listed, import_s: float) -> Iterator[Cell]:
    entry = Description(found.asv)
    traits = (found.one_at_a_time, found.cache_owner, found.cold, import_s)
    if not entry.params:
        yield Cell(suite, module, entry, None, "", *traits)
        return
    if (count := math.prod(map(len, entry.params))) > MAX_COMBINATIONS:
        raise UserError(
            f"{entry.name} has {count:,} parameter combinations, and the limit is "
            f"{MAX_COMBINATIONS:,}. List fewer."
        )
    for index, values in enumerate(itertools.product(*entry.params)):
        named = list(zip(found.cases, values, strict=True))
        spelled = zip(*(axis.get(name, [name] * 3) for axis, name in named), strict=True)
        case = tuple(map(", ".join, spelled)) if any(name in axis for axis, name in named) else ()
        yield Cell(suite, module, entry, index, f"({', '.join(values)})", *traits, case)
