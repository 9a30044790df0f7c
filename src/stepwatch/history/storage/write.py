"""Recording measurements in a standard asv results folder."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from asv.results import get_filename
from asv_runner.statistics import compute_stats

from stepwatch.errors import UserError
from stepwatch.files import write_atomically
from stepwatch.history.machine import MachineEntry
from stepwatch.history.storage.merging import (
    add_results,
    can_join,
    dump_result,
    has_values,
    with_cells,
)
from stepwatch.history.storage.reader import (
    ASV_FORMAT,
    DamagedError,
    Json,
    ResultContent,
    ResultRow,
    as_axes,
    combinations,
    has_value,
    parse_object,
    parse_result,
)
from stepwatch.history.storage.records import Warn, warn_on_stderr
from stepwatch.history.storage.storing import dump_object, is_plain_name, locked, read_or_set_aside

Description = Mapping[str, Any]  # an entry of benchmarks.json


class NoValue(Enum):
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class Samples:
    """Values of one call, in the benchmark's unit. NaN or infinity among them makes a failure."""

    values: Sequence[float]
    number: int = 1  # the calls that each sample averages


@dataclass(frozen=True)
class Measured:
    """One benchmark's cells, by their place in `itertools.product(*params)`, or 0 without any."""

    benchmark: Description
    cells: Mapping[int, Samples | NoValue]


@dataclass(frozen=True)
class Environment:
    """The attributes of the same names on asv's environment."""

    name: str
    python: str
    requirements: Mapping[str, str | None] = field(default_factory=dict)
    env_vars: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not is_plain_name(self.name):
            raise UserError(f"the environment name {self.name!r} cannot be part of a file name.")


@dataclass(frozen=True)
class ResultStore:
    """The results of one machine and environment. Commits are full hashes."""

    results_dir: Path
    machine: MachineEntry
    environment: Environment
    warn: Warn = warn_on_stderr
    # For benchmarks.json. An older commit, which is measured later, may have other parameters.
    newest: Mapping[str, Description] = field(default_factory=dict)

    def has(self, commit: str) -> bool:
        """Whether anything is recorded for the commit. No file is opened."""
        return self._path(commit).is_file()

    def is_damaged(self, commit: str) -> bool:
        """Whether the commit has a file that cannot be read as a result. It is named to `warn`."""
        path = self._path(commit)
        try:
            parse_result(path.read_bytes(), str(path))
        except DamagedError as error:
            self.warn(f"{path} is damaged, so its commit is measured again: {error}")
            return True
        except (OSError, UserError):
            pass  # absent, or not ours to replace
        return False

    def missing(self, commit: str, benchmarks: Iterable[Description]) -> dict[str, list[int]]:
        """By benchmark, the cells with no value, skip or failure.

        A row that new cells could not join counts as whole, so that it is never replaced.
        """
        rows, missing = self._rows(commit), {}
        for benchmark in benchmarks:
            row = rows.get(benchmark["name"])
            # A failed build records no parameters.
            is_blank = row and row.result is None and row.version == benchmark.get("version")
            if row and not (is_blank or can_join(row, _row(Measured(benchmark, {})))):
                continue
            tried = row.cells if row else {}
            keys = combinations(as_axes(benchmark.get("params")))
            if cells := [i for i, key in enumerate(keys) if key not in tried]:
                missing[benchmark["name"]] = cells
        return missing

    def benchmarks_of(self, commit: str) -> set[str]:
        """Those that have a value there."""
        return {name for name, row in self._rows(commit).items() if has_values(row)}

    def with_values(self, commit: str, benchmarks: Iterable[Description]) -> dict[str, set[int]]:
        """By benchmark, the cells that have a value of this very version."""
        rows, found = self._rows(commit), {}
        for benchmark in benchmarks:
            if (row := rows.get(benchmark["name"])) and row.version == benchmark.get("version"):
                valued = {key for key, cell in row.cells.items() if has_value(cell)}
                keys = combinations(as_axes(benchmark.get("params")))
                found[benchmark["name"]] = {i for i, key in enumerate(keys) if key in valued}
        return found

    def write(self, commit: str, author_date_s: float, results: Sequence[Measured]) -> Path:
        """Add to the commit's file, which keeps every row and cell that is not replaced."""
        with locked(self.results_dir):
            return self._write(commit, author_date_s, results)

    def write_build_failure(
        self, commit: str, author_date_s: float, benchmarks: Sequence[Description]
    ) -> Path:
        """Fail every cell that has no result yet, which is how asv records a failed build."""
        with locked(self.results_dir):
            missing = self.missing(commit, benchmarks)
            failures = [
                Measured(benchmark, dict.fromkeys(missing[benchmark["name"]], NoValue.FAILED))
                for benchmark in benchmarks
                if benchmark["name"] in missing
            ]
            return self._write(commit, author_date_s, failures)

    def _rows(self, commit: str) -> dict[str, ResultRow]:
        path = self._path(commit)
        try:
            return parse_result(path.read_bytes(), str(path)).rows
        except (OSError, DamagedError):
            return {}

    def _path(self, commit: str) -> Path:
        name: str = get_filename(self.machine.name, commit, self.environment.name)
        return self.results_dir / name

    def _write(self, commit: str, author_date_s: float, results: Sequence[Measured]) -> Path:
        path = self._path(commit)
        machine = {**self.machine.fields, "machine": self.machine.name}
        environment = self.environment
        header = {
            "commit_hash": commit,
            "env_name": environment.name,
            "date": round(author_date_s * 1000),
            "params": {**machine, "python": environment.python, **environment.requirements},
            "python": environment.python,
            "requirements": dict(environment.requirements),
            "env_vars": dict(environment.env_vars),
            "durations": {},
        }
        file = ResultContent(header, {})
        file = add_results(read_or_set_aside(path, parse_result, self.warn) or file, file)
        for each in results:
            file = add_results(file, ResultContent(header, {each.benchmark["name"]: _row(each)}))

        # The result goes last, so that an interruption never leaves one that asv cannot place.
        described = {each.benchmark["name"]: dict(each.benchmark) for each in results}
        described |= {name: dict(self.newest[name]) for name in described if name in self.newest}
        listing = self.results_dir / "benchmarks.json"
        old = read_or_set_aside(listing, parse_object, self.warn) or {}
        if (new := old | described | {"version": ASV_FORMAT}) != old:
            write_atomically(listing, dump_object(new))
        read_or_set_aside(path.with_name("machine.json"), parse_object, self.warn)
        write_atomically(path.with_name("machine.json"), dump_object(machine | {"version": 1}))
        write_atomically(path, dump_result(file))
        return path


def _row(measured: Measured) -> ResultRow:
    axes = as_axes(measured.benchmark.get("params"))
    keys = combinations(axes)
    now_ms = time.time_ns() // 1_000_000
    row = ResultRow(params=axes, version=measured.benchmark.get("version"), started_at=now_ms)
    return with_cells(row, {keys[i]: _cell(outcome) for i, outcome in measured.cells.items()})


def _cell(outcome: Samples | NoValue) -> Json:
    if isinstance(outcome, NoValue):
        return {"result": math.nan if outcome is NoValue.SKIPPED else None}
    samples = [float(value) for value in outcome.values]
    if not samples or not all(map(math.isfinite, samples)):
        return {"result": None}  # asv would take NaN for a skip, and pass a diverged loss
    median, stats = compute_stats(samples, outcome.number)
    return {"result": median, "samples": samples} | {f"stats_{k}": v for k, v in stats.items()}
