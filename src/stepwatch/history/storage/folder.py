"""Reading the files of an asv results folder, formats 1 and 2. Nothing here writes."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stepwatch.history.storage.asv_format import Json, Table, as_table, combinations, decode
from stepwatch.history.storage.records import Warn
from stepwatch.text import well_formed

FAILED = math.inf  # asv writes null for a failure, and NaN for a skip.

Axes = tuple[tuple[str, ...], ...]

_COLUMNS = ("result", "params", "version", "stats_ci_99_a", "stats_ci_99_b")
_UNIT_BY_PREFIX = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}
_DAMAGE = (OSError, ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError)


@dataclass(frozen=True, eq=False)
class Benchmark:
    """An entry of benchmarks.json. One that has left the suite has only results."""

    name: str
    attributes: Mapping[str, Any]
    axes: Axes = ()
    param_names: tuple[str, ...] = ()
    removed: bool = False

    @property
    def unit(self) -> str:
        prefix = self.name.rpartition(".")[2].partition("_")[0]
        return str(self.attributes.get("unit") or _UNIT_BY_PREFIX.get(prefix, ""))

    @property
    def derived_from(self) -> str | None:
        """The full name of the metric that this one restates."""
        source = self.attributes.get("derived_from")
        if not source or not isinstance(source, str):
            return None
        return source if "." in source else f"{self.name.rpartition('.')[0]}.{source}"

    @cached_property
    def cases(self) -> Mapping[tuple[str, ...], int]:
        """Each current combination of parameters, with its place in asv's order."""
        return {params: place for place, params in enumerate(combinations(self.axes))}

    def names_for(self, params: tuple[str, ...]) -> tuple[str, ...]:
        """Results do not store their parameters' names. Those from before an axis was added get
        the current names if the values fit them in only one way, and are numbered otherwise."""
        names = self.param_names
        if len(set(names)) == len(names) == len(self.axes) >= len(params):
            fits = [
                places
                for places in itertools.combinations(range(len(names)), len(params))
                if len(params) == len(names)
                or all(value in self.axes[at] for at, value in zip(places, params, strict=True))
            ]
            if len(fits) == 1:
                return tuple(names[place] for place in fits[0])
        return tuple(f"param{place + 1}" for place in range(len(params)))


@dataclass(frozen=True)
class ResultFile:
    """One commit on one machine and environment."""

    commit: str
    date: datetime
    machine: str
    environment: str
    facts: Mapping[str, str]  # What the machine and the environment were made of.


@dataclass(frozen=True)
class Cells:
    """A file's results, one for each benchmark and combination of parameters."""

    keys: list[tuple[str, tuple[str, ...], str | None]]  # benchmark, parameters, version
    numbers: NDArray[np.float64]  # A row each: value, and its 99% interval's low and high.


class _Header(msgspec.Struct):
    commit_hash: str
    date: float
    env_name: str | None = None
    params: Json = {}
    requirements: Json = {}
    env_vars: Json = {}


def read_benchmarks(results_dir: Path, warn: Warn) -> dict[str, Benchmark]:
    path = results_dir / "benchmarks.json"
    try:
        entries = decode(path.read_bytes()).items()
    except _DAMAGE as error:
        warn(f"skipped {path}: {_reason(error)}. Units and parameter names are unknown.")
        return {}
    benchmarks = {}
    for name, entry in entries:
        if name == "version":
            continue
        try:
            names = tuple(map(str, entry.get("param_names") or ()))
            benchmark = Benchmark(name, entry, _axes(entry.get("params")), names)
            combinations(benchmark.axes)
        except _DAMAGE as error:
            warn(f"skipped {name} in {path}: {_reason(error)}")
        else:
            benchmarks[name] = benchmark
    return benchmarks


def read_result_files(
    results_dir: Path, benchmarks: Mapping[str, Benchmark], warn: Warn
) -> Iterator[tuple[ResultFile, Cells]]:
    """Each file in turn, so that a long history's samples are never all in memory."""
    for path in sorted(results_dir.glob("*/*.json")):
        if path.name == "machine.json" or path.name.startswith("."):
            continue
        try:
            # asv's converter would make up a name for the environment. The file's is the true one.
            table = as_table({"env_name": None} | decode(path.read_bytes()))
            yield _describe(msgspec.convert(table.header, _Header), path), _cells(table, benchmarks)
        except _DAMAGE as error:
            warn(f"skipped {path}: {_reason(error)}")


def _reason(error: Exception) -> str:
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return str(error) if isinstance(error, ValueError) else f"not in asv's format ({error})"


def _describe(header: _Header, path: Path) -> ResultFile:
    facts = header.params | header.requirements | header.env_vars
    return ResultFile(
        commit=header.commit_hash,
        date=datetime.fromtimestamp(header.date / 1000, UTC),
        machine=str(facts.pop("machine", None) or well_formed(path.parent.name)),
        environment=header.env_name or well_formed(path.stem.partition("-")[2]),
        facts={key: str(fact) for key, fact in facts.items() if fact not in (None, "")},
    )


def _cells(table: Table, benchmarks: Mapping[str, Benchmark]) -> Cells:
    keys: list[tuple[str, tuple[str, ...], str | None]] = []
    numbers: list[tuple[float, Any, Any]] = []
    columns = table.columns
    # A column that the file lacks reads as one more null at the end.
    pick = itemgetter(*(columns.index(name) if name in columns else -1 for name in _COLUMNS))
    nulls = [None] * (len(columns) + 1)
    for name, row in table.rows.items():
        values, axes, version, lows, highs = pick(row + nulls)
        if values is None and not axes and name in benchmarks:
            axes = benchmarks[name].axes  # A failed build records no parameters.
        cases = combinations(_axes(axes)) if axes else [()]
        if not cases:
            continue
        nothing = [None] * len(cases)
        if values is not None and len(values) != len(cases):
            raise ValueError(f"{name} has {len(values)} results for {len(cases)} parameter sets")
        version = None if version is None else str(version)
        for params, value, low, high in zip(
            cases, values or nothing, lows or nothing, highs or nothing, strict=False
        ):
            keys.append((name, params, version))
            numbers.append((value if isinstance(value, (float, int)) else FAILED, low, high))
    return Cells(keys, np.array(numbers, dtype=np.float64).reshape(-1, 3))


def _axes(params: Any) -> Axes:
    return tuple(tuple(map(str, axis)) for axis in params or ())
