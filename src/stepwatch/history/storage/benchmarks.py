"""The benchmarks that a results folder describes in its benchmarks.json."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stepwatch.history.storage.reader import Axes, DamagedError, as_axes, combinations, decode
from stepwatch.history.storage.records import Warn
from stepwatch.results.derived import source_names

_UNIT_BY_PREFIX = {
    "time": "seconds",
    "timeraw": "seconds",
    "mem": "bytes",
    "peakmem": "bytes",
    "test": "seconds",
}


@dataclass(frozen=True, eq=False)
class Benchmark:
    """An entry of benchmarks.json. One that has left the suite has only results."""

    name: str
    attributes: Mapping[str, Any]
    axes: Axes = ()
    param_names: tuple[str, ...] = ()
    removed: bool = False
    derived_from: str | None = None  # The benchmark that this one restates.
    # For each combination of parameters that restates one, its name with its own parameters.
    sources: Mapping[tuple[str, ...], str] = field(default_factory=dict)

    @property
    def unit(self) -> str:
        prefix = self.name.rpartition(".")[2].partition("_")[0]
        return str(self.attributes.get("unit") or _UNIT_BY_PREFIX.get(prefix, ""))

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


def read_benchmarks(results_dir: Path, warn: Warn) -> dict[str, Benchmark]:
    path = results_dir / "benchmarks.json"
    try:
        entries = decode(path.read_bytes()).items()
    except (OSError, DamagedError) as error:
        reason = getattr(error, "strerror", None) or error
        warn(f"skipped {path}: {reason}. Units and parameter names are unknown.")
        return {}
    benchmarks = {}
    for name, entry in entries:
        if name == "version":
            continue
        try:
            names = tuple(map(str, entry.get("param_names") or ()))
            benchmark = Benchmark(name, entry, as_axes(entry.get("params")), names)
            combinations(benchmark.axes)
        except (DamagedError, TypeError, AttributeError) as error:
            warn(f"skipped {name} in {path}: it is not in asv's format ({error})")
        else:
            benchmarks[name] = benchmark
    owners = {full_name(name, p): name for name, each in benchmarks.items() for p in each.cases}
    return {name: _with_sources(each, owners) for name, each in benchmarks.items()}


def full_name(benchmark: str, params: tuple[str, ...]) -> str:
    """The name with its parameters, as asv spells it."""
    return f"{benchmark}({', '.join(params)})" if params else benchmark


def _with_sources(benchmark: Benchmark, owners: Mapping[str, str]) -> Benchmark:
    """The benchmark with what it restates. One whose source does not exist is judged on its own."""
    if not (stated := benchmark.attributes.get("derived_from")):
        return benchmark
    sources = {}
    for params in benchmark.cases:
        names = source_names(benchmark.name, full_name("", params), str(stated))
        own = full_name(benchmark.name, params)
        if source := next((name for name in names if name in owners and name != own), None):
            sources[params] = source
    first = next((owners[source] for source in sources.values()), None)
    return replace(benchmark, derived_from=first, sources=sources)
