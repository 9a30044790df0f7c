"""asv's discovery, one suite module at a time, so that a failing module costs only itself."""

from __future__ import annotations

import contextlib
import importlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from asv_runner import discovery
from asv_runner.benchmarks import _base

from .imports import pin
from .parameters import is_record, spellings, stable_names
from .wire import Message


class Suite:
    works_in_own_folder = True

    def __init__(self, root: str) -> None:
        self._root = Path(root)
        pin({self._root.name: str(self._root.parent)}, {})

    def with_module(self, module: str, use: Callable[[], None]) -> None:
        self._import(module)
        use()

    def _import(self, module: str) -> ModuleType:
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
            cases = [
                {name: spellings(value) for value, name in zip(*axis) if is_record(value)}
                for axis in zip(benchmark._params, benchmark.params)
            ]
            traits = {"one_at_a_time": solitary, "cache_owner": cache_owner, "cold": cold}
            described.append({"asv": fields, "cases": cases, **traits})
        return described

    def load(self, module: str, name: str, index: int | None, arguments: str) -> Any:
        self._import(module)
        # Only a version needs the source, and reading a class's takes longer than a short pair.
        with _replaced(_base, get_source_code=lambda functions: ""):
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
        imported, make = self._import(module), discovery._get_benchmark

        def make_one(attribute: str, module: Any, owner: Any, function: Any) -> Any:
            # Making one also makes an instance of its class, which may have effects.
            plain = attribute if owner else function.__name__
            name = getattr(function, "benchmark_name", plain).rpartition(".")[2]
            wanted = only is None or name == only.rpartition(".")[2]
            return make(attribute, module, owner, function) if wanted else None

        def walk(*_: object, **__: object) -> list[ModuleType]:
            return [imported]

        with _replaced(discovery, disc_modules=walk, _get_benchmark=make_one):
            benchmarks = list(discovery.disc_benchmarks(str(self._root)))
        for benchmark in benchmarks:
            benchmark.params = list(map(stable_names, benchmark._params, benchmark.params))
        return benchmarks


@contextlib.contextmanager
def _replaced(module: ModuleType, **functions: object) -> Iterator[None]:
    before = {name: getattr(module, name) for name in functions}
    vars(module).update(functions)
    try:
        yield
    finally:
        vars(module).update(before)
