"""What a worker can tell its parent about preloading: what would help."""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import sys
from collections.abc import Iterator

# Slow to import, and known to start neither a device nor a thread pool by being imported.
SAFE_LIBRARIES = ("numpy", "scipy", "pandas", "sympy", "torch", "transformers")
_STARTS_A_POOL = "torch._inductor"


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def import_all(modules: list[str]) -> list[str]:
    """The names that failed. The benchmark that needs one will report the error."""
    failed = []
    with collector_paused():  # imports make much to look through, and little garbage
        for name in modules:
            try:
                importlib.import_module(name)
            except Exception:
                failed.append(name)
    return failed


def modules_since(count: int) -> list[str]:
    """The modules after the first `count`. In a fork, touching older names would copy pages."""
    added = max(len(sys.modules) - count, 0)
    return list(itertools.islice(reversed(sys.modules), added))[::-1]


class Inherited:
    """The state that a worker began with."""

    def __init__(self) -> None:
        self._module_count = len(sys.modules)

    def new_modules(self) -> list[str]:
        return modules_since(self._module_count)

    def new_libraries(self) -> list[str]:
        return [
            name
            for name in self.new_modules()
            if name.partition(".")[0] in SAFE_LIBRARIES and not name.startswith(_STARTS_A_POOL)
        ]
