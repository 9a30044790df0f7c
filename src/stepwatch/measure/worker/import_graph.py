"""Which preloaded modules a new interpreter would have imported by now."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# The fork parent fills this in. For each preloaded module, it holds those that importing it runs.
# It is kept on `sys`, since a script's process loads this module under another name.
_NEEDS: dict[str, set[str]] = vars(sys).setdefault("_stepwatch_needs", {})


@contextlib.contextmanager
def hearing_imports(listener: Callable[[list[str]], None]) -> Iterator[None]:
    """Tell `listener` of every import, even of a module that is loaded already."""
    bootstrap: Any = importlib._bootstrap
    statement, by_name = builtins.__import__, bootstrap._gcd_import

    def import_statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = statement(name, globals, locals, fromlist, level)
        full = getattr(module, "__name__", name) if level else name
        listener([full, *(f"{full}.{member}" for member in fromlist or ())])
        return module

    def import_by_name(name: str, package: Any = None, level: int = 0) -> Any:
        module = by_name(name, package, level)
        listener([getattr(module, "__name__", name) if level else name])
        return module

    builtins.__import__, bootstrap._gcd_import = import_statement, import_by_name
    try:
        yield
    finally:
        bootstrap._gcd_import = by_name
        if builtins.__import__ is import_statement:  # or else the code has put its own hook on top
            builtins.__import__ = statement


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Learn what the libraries that are imported in this block need."""
    before = set(sys.modules)
    heard: dict[str, list[str]] = {}

    def note(names: list[str]) -> None:
        frame: Any = sys._getframe(2)
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame:
            heard.setdefault(frame.f_globals.get("__name__", ""), []).extend(names)

    with hearing_imports(note):
        yield
    standard = {"stepwatch", *getattr(sys, "stdlib_module_names", ())}
    for name in set(sys.modules) - before:
        if name.partition(".")[0] not in standard and _has_code(name):
            needed = {other for other in heard.get(name, ()) if other in sys.modules}
            _NEEDS[name] = needed | {name.rpartition(".")[0]}


def _has_code(name: str) -> bool:
    """Whether a module has a file. `getattr` would make a lazy module import things."""
    with contextlib.suppress(AttributeError):
        return "__file__" in object.__getattribute__(sys.modules[name], "__dict__")
    return False


def newly_reached(names: Iterable[str], reached: set[str]) -> list[str]:
    """The preloaded modules that importing `names` would now run. They are added to `reached`."""
    new, waiting = [], list(names)
    while waiting:
        name = waiting.pop()
        if name in _NEEDS and name not in reached:
            reached.add(name)
            new.append(name)
            waiting += _NEEDS[name]
    return new
