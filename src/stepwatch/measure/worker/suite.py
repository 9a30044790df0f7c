"""asv's discovery, one suite module at a time, so that a failing module costs only itself."""

from __future__ import annotations

import importlib
import itertools
import pickle
from pathlib import Path
from types import ModuleType
from typing import Any

from asv_runner import discovery

from .imports import pin
from .parameters import stable_names
from .wire import Message

CACHE_FILE = "cache.pickle"  # asv's name for it


class Suite:
    def __init__(self, root: str) -> None:
        self._root = Path(root)
        pin({self._root.name: str(self._root.parent)}, {})

    def import_module(self, module: str) -> ModuleType:
        return importlib.import_module(".".join(filter(None, [self._root.name, module])))

    def describe(self, module: str) -> list[Message]:
        """The module's benchmarks, as asv would write them to benchmarks.json."""
        described = []
        for benchmark in self._benchmarks(module):
            fields = {
                key: value
                for key, value in vars(benchmark).items()
                if isinstance(value, (str, int, float, list, dict)) and not key.startswith("_")
            }
            # asv copies only a function's attributes, but nobody means a class's to be ignored.
            said = (getattr(source, "better", None) for source in benchmark._attr_sources)
            if better := next((word for word in said if isinstance(word, str)), None):
                fields["better"] = better
            solitary = any(getattr(s, "one_at_a_time", False) for s in benchmark._attr_sources)
            owner = getattr(benchmark._setup_cache, "__self__", None)
            cache_owner = (
                "" if owner is None else getattr(owner, "__qualname__", type(owner).__qualname__)
            )
            cold = (fields.get("warmup_time"), fields.get("repeat")) == (0, 1)
            described.append(
                {"asv": fields, "one_at_a_time": solitary, "cache_owner": cache_owner, "cold": cold}
            )
        return described

    def load(self, module: str, name: str, index: int | None, arguments: str) -> Any:
        found = self._benchmarks(module, name)
        benchmark = next((b for b in found if b.name == name), None)
        if benchmark is None:
            raise LookupError(f"{name} was discovered, but is gone from a new process")
        if index is not None:
            # By name where possible: a list made from a set has another order in each process.
            spelled = (f"({', '.join(values)})" for values in itertools.product(*benchmark.params))
            benchmark.set_param_idx(
                next((i for i, s in enumerate(spelled) if s == arguments), index)
            )
        return benchmark

    def _benchmarks(self, module: str, only: str | None = None) -> list[Any]:
        imported = self.import_module(module)
        walk, make = discovery.disc_modules, discovery._get_benchmark

        def make_if_wanted(attribute: str, module: Any, owner: Any, function: Any) -> Any:
            # Making one hashes its source, which is slow enough to matter in a large module.
            plain = attribute if owner else function.__name__
            name = getattr(function, "benchmark_name", plain).rpartition(".")[2]
            wanted = only is None or name == only.rpartition(".")[2]
            return make(attribute, module, owner, function) if wanted else None

        discovery.disc_modules = lambda *_, **__: [imported]
        discovery._get_benchmark = make_if_wanted
        try:
            benchmarks = list(discovery.disc_benchmarks(str(self._root)))
        finally:
            discovery.disc_modules, discovery._get_benchmark = walk, make
        for benchmark in benchmarks:
            benchmark.params = list(map(stable_names, benchmark._params, benchmark.params))
        return benchmarks


def write_cache(benchmark: Any) -> None:
    Path(CACHE_FILE).write_bytes(pickle.dumps(benchmark.do_setup_cache()))


def read_cache(benchmark: Any) -> None:
    if benchmark.setup_cache_key is not None:
        benchmark.set_cache(pickle.loads(Path(CACHE_FILE).read_bytes()))
