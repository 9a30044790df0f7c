"""Imports the suite as it was when the command began, whatever the user edits meanwhile."""

from __future__ import annotations

import importlib.machinery as machinery
import importlib.util
import linecache
import sys
from pathlib import Path
from typing import Any


class FrozenSuite:
    """Loads the copy's modules under their own paths, by which they find their data."""

    def __init__(self, suite: Path, copy: Path) -> None:
        self._suite, self._copy = suite, copy

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        top, *inner = name.split(".")
        if top != self._suite.name:
            return None
        place = Path(*inner)
        for file in (place / "__init__.py", Path(f"{place}.py")):
            if (self._copy / file).is_file():
                own = str(self._suite / file)
                loader = _FrozenLoader(name, own, self._copy / file)
                return importlib.util.spec_from_file_location(name, own, loader=loader)
        return None


class _FrozenLoader(machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, copy: Path) -> None:
        self.name, self.path, self._copy = name, path, str(copy)

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._copy if path == self.path else path)

    def path_stats(self, path: str) -> Any:
        return super().path_stats(self._copy)

    def exec_module(self, module: Any) -> None:
        # asv reads each benchmark's source. With no time of change, it is never read again.
        lines = (self.get_source(self.name) or "").split("\n")
        ended = [f"{line}\n" for line in (lines if lines[-1] else lines[:-1])]
        linecache.cache[self.path] = (0, None, ended, self.path)
        super().exec_module(module)
