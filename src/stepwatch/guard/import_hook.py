"""Acting on a library at the moment when measured code imports it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def after_import(name: str, act: Callable[[Any], None]) -> None:
    if name in sys.modules:
        act(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ActingFinder(name, act))


class _ActingFinder:
    def __init__(self, name: str, act: Callable[[Any], None]) -> None:
        self._name, self._act = name, act
        self._asking_others = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """The finder stays, since transformers looks for a library long before importing it."""
        if name != self._name or self._asking_others:
            return None
        self._asking_others = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._asking_others = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                self._act(module)

            spec.loader.exec_module = execute_and_act
        return spec
