"""Which benchmarks a suite offers on one side."""

import itertools
import math
import pkgutil
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from stepwatch.errors import UserError
from stepwatch.measure.launcher import START_TIMEOUT_S, Launcher
from stepwatch.measure.processes import Worker
from stepwatch.measure.side import Problem, Side, SideError
from stepwatch.text import well_formed

MAX_COMBINATIONS = 100_000
SLOW_IMPORT_S = 15.0
_MEANING = ("version", "unit", "better", "threshold", "tolerance", "derived_from", "report_only")
_RENAMES = re.compile(rb"\bbenchmark_name\b")  # asv's attribute, which hides the module
Kind = Literal["timing", "workload", "peak", "value"]


@dataclass(frozen=True)
class Cell:
    """One benchmark with one combination of its parameters."""

    suite: Path
    module: str  # as on disk, so pass it through `module_label` to show it
    description: Mapping[str, Any]  # its entry in benchmarks.json
    index: int | None
    arguments: str  # "('train', 2)", or nothing
    one_at_a_time: bool

    @property
    def function(self) -> str:
        return str(self.description["name"])

    @property
    def name(self) -> str:
        return self.function + self.arguments

    @property
    def sample_key(self) -> str:
        """Its key in a worker's sample."""
        return str(self.description.get("workload_metric", ""))

    @property
    def kind(self) -> Kind:
        if self.sample_key:
            return "workload"
        if "min_run_count" in self.description:  # a `track_` function may call its type "time" too
            return "timing"
        return "peak" if self.description["type"] == "peakmemory" else "value"

    @property
    def group(self) -> str:
        """Cells of one group are measured by the same processes."""
        return self.function.rpartition(".")[0] + self.arguments if self.sample_key else self.name

    @property
    def source_names(self) -> tuple[str, ...]:
        """The names that `derived_from` may mean."""
        if not (source := self.description.get("derived_from")):
            return ()
        scope = self.function.rpartition(".")[0]
        functions = (f"{scope}.{source}", f"{scope}.track_{source}", str(source))
        return (*(function + self.arguments for function in functions), str(source))

    def differs_from(self, other: "Cell") -> bool:
        """Whether it measures something else, or is judged by other rules."""
        return any(self.description.get(key) != other.description.get(key) for key in _MEANING)


@dataclass
class Catalog:
    cells: dict[str, Cell] = field(default_factory=dict)
    failed_modules: dict[str, Problem] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    import_s: dict[str, float] = field(default_factory=dict)  # by module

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
    catalog = Catalog()
    renames = any(_RENAMES.search(path.read_bytes()) for path in python_files(suite))
    modules = [
        name for name in _modules(suite, "") if not name or renames or wanted(well_formed(name))
    ]
    if side.build_problem:
        catalog.failed_modules = dict.fromkeys(modules, side.build_problem)
        return catalog
    worker: Worker | None = None
    libraries: list[str] = []
    try:
        for module in modules:
            worker = worker or _start(launcher, side, suite)
            catalog.versions = (
                catalog.versions or worker.ask("versions", START_TIMEOUT_S)["versions"]
            )
            began = time.monotonic()
            try:
                reply = worker.ask("discover", timeout_s, module=module)
            except SideError as error:
                catalog.failed_modules[module] = error.problem
                worker.close()
                worker = None
                continue
            finally:
                catalog.import_s[module] = time.monotonic() - began
            libraries = reply["libraries"]
            for found in reply["benchmarks"]:
                for cell in _cells(suite, module, found["asv"], found["one_at_a_time"]):
                    catalog.cells[cell.name] = cell
    finally:
        if worker:
            worker.close()
    launcher.learn(libraries)
    return catalog


def module_label(module: str) -> str:
    return well_formed(module) or "__init__"


def python_files(package: Path) -> Iterator[Path]:
    """A suite's source files. Folders that are no packages may be environments or data."""
    yield from sorted(path for path in package.glob("*.py") if path.is_file())
    for marker in sorted(package.glob("*/__init__.py")):
        yield from python_files(marker.parent)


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


def _cells(suite: Path, module: str, entry: Mapping[str, Any], solitary: bool) -> Iterator[Cell]:
    if not entry["params"]:
        yield Cell(suite, module, entry, None, "", solitary)
        return
    if (count := math.prod(map(len, entry["params"]))) > MAX_COMBINATIONS:
        raise UserError(
            f"{entry['name']} has {count:,} parameter combinations, and the limit is "
            f"{MAX_COMBINATIONS:,}. List fewer."
        )
    for index, values in enumerate(itertools.product(*entry["params"])):
        yield Cell(suite, module, entry, index, f"({', '.join(values)})", solitary)
