"""The pytest benchmarks in a folder that `measure/suite/pytest_tree.py` has laid out."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import importlib.machinery as machinery
import importlib.util
import inspect
import json
import os
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .imports import LOADERS
from .parameters import spellings
from .pytest_subject import PytestCase
from .wire import PYTEST_MANIFEST, Message


class PytestSuite:
    works_in_own_folder = False  # but in the project's

    def __init__(self, tree: str, checkout: str) -> None:
        self._collected: tuple[Path, list[Any]] | None = None  # and where that left this process
        self._tree = Path(tree)
        self._manifest = json.loads((self._tree / PYTEST_MANIFEST).read_text())
        sys.path_hooks.insert(0, self._finder_for)
        # As `python -m pytest` would, but behind the standard library.
        behind = (i for i, p in enumerate(sys.path) if "-packages" in p or p.startswith(checkout))
        place = next(behind, len(sys.path))
        sys.path[place:place] = [str(self._tree / root) for root in self._manifest["roots"]]

    def describe(self, module: str) -> list[Message]:
        """Each test function as asv would list it, with pytest's ids as its one parameter."""
        functions: dict[str, list[Any]] = {}

        def note(items: list[Any]) -> None:
            for item in items:
                functions.setdefault(_function_name(module, item), []).append(item)

        self._collect(module, note)
        unshared = {"one_at_a_time": False, "cache_owner": "", "cold": False}
        return [
            {"asv": self._entry(name, items), "cases": [_numbered_cases(items)], **unshared}
            for name, items in functions.items()
        ]

    def with_module(self, module: str, use: Callable[[], None]) -> None:
        """Call `use` inside pytest's session, where `load` finds the tests collected.

        That session never ends, so `use` is not called if a conftest.py waits for its end.
        """

        def keep(items: list[Any]) -> None:
            if items and not _awaits_the_end(items[0].config):
                self._collected = Path.cwd(), items
                use()

        self._collect(module, keep)

    def load(self, module: str, name: str, index: int | None, arguments: str) -> PytestCase:
        def is_wanted(item: Any) -> bool:
            spelled = f"({_id(item)})" if _id(item) else ""
            return _function_name(module, item) + spelled == name + arguments

        def with_item(use: Callable[[Any], None]) -> None:
            def choose(items: list[Any]) -> None:
                if (item := next(filter(is_wanted, items), None)) is None:
                    raise LookupError(
                        f"{name}{arguments} was collected, but is gone from a new process. Give "
                        "its parameters ids that stay the same."
                    )
                use(item)

            if self._collected is None:
                self._collect(module, choose)
                return
            folder, items = self._collected
            os.chdir(folder)
            try:
                choose(items)
            finally:  # a fork ends only its fixtures, since its siblings need the session
                items[0].session._setupstate.teardown_exact(None)

        return PytestCase(with_item)

    def _collect(self, module: str, use: Callable[[list[Any]], None]) -> None:
        if importlib.util.find_spec("pytest") is None:
            raise ModuleNotFoundError("No module named 'pytest'. Install it beside stepwatch.")
        from .pytest_plugin import collect

        project = self._tree / self._manifest["project"]
        file = self._tree / self._manifest["modules"][module]
        os.chdir(project)
        places = [f"--rootdir={project}", f"--confcutdir={self._tree}", str(file)]
        try:
            collect([*self._manifest["options"], *places], use)
        finally:  # a file in another folder may have the same name
            if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
                del sys.modules[file.stem]

    def _entry(self, name: str, items: list[Any]) -> Message:
        first = items[0]
        definitions = first._fixtureinfo.name2fixturedefs
        fixtures = [each.func for key in sorted(definitions) for each in definitions[key]]
        sources = [self._source(function) for function in (first.function, *fixtures)]
        code = "\n\n".join(filter(None, sources))
        ids = list(dict.fromkeys(filter(None, map(_id, items))))
        return {
            "name": name,
            "type": "time",
            "unit": "seconds",
            "code": code,
            "version": hashlib.sha256(code.encode(errors="replace")).hexdigest(),
            "params": [ids] if ids else [],
            "param_names": ["id"] if ids else [],
            "min_run_count": 2,
            "pytest": True,
        }

    def _source(self, function: Any) -> str | None:
        """The source of the tests' own code, without decorators, which hold the parameters."""
        with contextlib.suppress(OSError, TypeError, SyntaxError):
            function = inspect.unwrap(function)
            if self._tree.resolve() in Path(inspect.getfile(function)).resolve().parents:
                definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
                definition.decorator_list = []
                return ast.unparse(definition)
        return None

    def _finder_for(self, entry: str) -> machinery.FileFinder:
        if not Path(entry or ".").resolve().is_relative_to(self._tree.resolve()):
            raise ImportError("not among the tests")
        return _ThroughLinks(entry, *LOADERS)


class _ThroughLinks(machinery.FileFinder):
    """Gives the commit's modules their real paths, as in any other benchmark."""

    def find_spec(self, fullname: str, target: Any = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec is None or spec.origin is None:
            return spec
        folders = spec.submodule_search_locations
        return importlib.util.spec_from_file_location(
            fullname,
            os.path.realpath(spec.origin),
            submodule_search_locations=folders and list(map(os.path.realpath, folders)),
        )


def _awaits_the_end(config: Any) -> bool:
    hooks = (config.hook.pytest_sessionfinish, config.hook.pytest_unconfigure)
    names = (each.plugin_name for hook in hooks for each in hook.get_hookimpls())
    return any(str(name).endswith("conftest.py") for name in names)


def _function_name(module: str, item: Any) -> str:
    classes = [node.name for node in item.listchain()[:-1] if getattr(node, "cls", None)]
    return ".".join([module, *classes, item.originalname])


def _id(item: Any) -> str:
    """A test's id, as asv spells a parameter."""
    return repr(item.name[len(item.originalname) + 1 : -1]) if hasattr(item, "callspec") else ""


def _numbered_cases(items: list[Any]) -> dict[str, list[str]]:
    """pytest numbers equal ids, and names a value that is no number or text by its position."""
    cases, parts = {}, {part for item in items for part in _id(item)[1:-1].split("-")}
    firsts = (part[:-1] for part in parts if re.fullmatch(r".*\D0", part))
    repeated = [stem for stem in firsts if f"{stem}1" in parts]
    for item in (item for item in items if hasattr(item, "callspec")):
        values = item.callspec.params
        named, by_position = (_unnumbered(item, s) for s in ([*values, *repeated], [*values]))
        if named != _id(item):
            spelled = [named + spelling for spelling in spellings(values)]
            if by_position == _id(item):  # the user may have chosen it, as in `b0` and `b1`
                spelled[-1] = _id(item)
            cases[_id(item)] = spelled
    return cases


def _unnumbered(item: Any, stems: list[str]) -> str:
    return re.sub(rf"\b({'|'.join(map(re.escape, stems))})\d+\b", r"\1", _id(item))
