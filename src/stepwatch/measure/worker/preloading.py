"""What a worker can tell its parent about preloading: what would help, and what it spoiled."""

from __future__ import annotations

import gc
import importlib
import itertools
import os
import re
import sys

# Slow to import, and known to start neither a device nor a thread pool by being imported.
_SAFE_LIBRARIES = ("numpy", "scipy", "pandas", "sympy", "torch", "transformers")
_STARTS_A_POOL = "torch._inductor"
_READ_ON_IMPORT = re.compile(
    r"_NUM_THREADS$|^(OMP|GOMP|MKL|OPENBLAS|ATEN|DNNL|ONEDNN|NPY|HF|TRANSFORMERS)_|^(PY)?TORCH"
)


def import_all(modules: list[str]) -> list[str]:
    """The names that failed. The benchmark that needs one will report the error."""
    failed = []
    collecting = gc.isenabled()
    gc.disable()  # imports make much to look through, and little garbage
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception:
            failed.append(name)
    if collecting:
        gc.enable()
    return failed


class Inherited:
    """The state that a worker began with."""

    def __init__(self) -> None:
        self._module_count = len(sys.modules)  # touching each name would copy its page
        self._variables = dict(os.environ)

    def new_libraries(self) -> list[str]:
        added = max(len(sys.modules) - self._module_count, 0)
        newest_first = list(itertools.islice(reversed(sys.modules), added))
        return [
            name
            for name in reversed(newest_first)
            if name.partition(".")[0] in _SAFE_LIBRARIES and not name.startswith(_STARTS_A_POOL)
        ]

    def late_settings(self) -> list[str]:
        """Variables that the code set too late for libraries that were preloaded."""
        return [
            key
            for key, value in os.environ.items()
            if _READ_ON_IMPORT.search(key) and self._variables.get(key) != value
        ]
