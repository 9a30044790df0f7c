"""Decides where imports come from: the commit, the running stepwatch, or the host's packages."""

from __future__ import annotations

import importlib.machinery as machinery
import importlib.util
import json
import os
import runpy
import site
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_PINS = "STEPWATCH_PINS"
_STANDARD_FINDERS = (machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder)


class _Pinned:
    """Finds the named top-level packages in fixed folders."""

    def __init__(self, parents: Mapping[str, str]) -> None:
        self._parents = parents

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._parents:
            return None
        # Not through PathFinder: the overlay would send a folder of the working tree to the commit.
        return machinery.FileFinder(self._parents[name], *LOADERS).find_spec(name)


def pin(parents: Mapping[str, str], fallbacks: Mapping[str, str]) -> None:
    """Serve `parents` ahead of everything, and `fallbacks` where the environment lacks them."""
    if parents:
        sys.meta_path.insert(0, _Pinned(parents))
    if fallbacks:
        sys.meta_path.append(_Pinned(fallbacks))


def pin_in_children(parents: Mapping[str, str], fallbacks: Mapping[str, str]) -> None:
    """Pin the same in spawned children, such as a DataLoader's on macOS and from Python 3.14."""
    os.environ[_PINS] = json.dumps([parents, fallbacks])


def pin_as_the_parent_did() -> None:
    if _PINS in os.environ:
        pin(*json.loads(os.environ[_PINS]))


class Redirector:
    """Sends every import that would reach a working tree or a copy to one commit's checkout."""

    def __init__(self, layout: Mapping[str, Any]) -> None:
        # The innermost first, since one may lie inside another.
        self.trees = sorted(map(Path, layout["trees"]), reverse=True)
        self._prefixes = tuple(layout["trees"])
        self._own_folder = layout["own_folder"] + os.sep
        self.checkout = Path(layout["checkout"])
        self.roots: list[str] = layout["roots"]
        self.suite = Path(layout["suite"])
        self.exempt = [Path(path) for path in layout["exempt"]]
        self.host_sites: list[str] = layout["host_sites"]
        self.installed_names = frozenset(layout["installed_names"])
        # A built project's sources lack the compiled parts, so they must not hide the build.
        self.built_names = frozenset(layout["built_names"])
        self._libraries: list[str] = layout["libraries"]
        self._root_names = frozenset(layout["root_names"])
        self._own_names: list[str] = layout["own_names"]
        self._replaced: dict[str, str] = layout["replaced"]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """The commit's package, where the environment has a copy of it."""
        if name not in self._replaced or name in getattr(sys, "stdlib_module_names", ()):
            return None
        usual = machinery.PathFinder.find_spec(name, path)
        if usual and str(usual.origin).startswith(self._own_folder):  # such as a script's sibling
            return usual
        return machinery.FileFinder(self._replaced[name], *LOADERS).find_spec(name)

    def namesakes(self) -> dict[str, str]:
        """The file of each module from elsewhere that is named like one of the repository's."""
        loaded = ((name, sys.modules[name]) for name in self._own_names if name in sys.modules)
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in loaded}
        return {
            name: file
            for name, file in files.items()
            if file and not str(self.file_of_commit(file)).startswith(self._own_folder)
        }

    def redirect(self, path: str) -> Path | None:
        """Where a path of the working tree lies in the commit. None for any other path."""
        place = Path(path or ".").resolve()
        tree = next(filter(place.is_relative_to, self.trees), None)
        if tree is None or any(map(place.is_relative_to, self.exempt)):
            return None
        # What is linked into the checkout resolves back to here, and is meant to be shared.
        return self.checkout / place.relative_to(tree)

    def path_hook(self, entry: str) -> machinery.FileFinder:
        if entry in self.host_sites:
            return _Folder(self, entry, entry, hidden=self.installed_names)
        if entry in self._libraries and not Path(entry).is_file():
            return _Folder(self, entry, entry, hidden=self._root_names)
        if (redirected := self.redirect(entry)) is not None and not Path(entry).is_file():
            return _Folder(self, entry, str(redirected), hidden=self.built_names)
        raise ImportError("not the overlay's business")

    def file_of_commit(self, path: Any) -> Any:
        """The commit's copy of a file that is named by its path. Any other path stays."""
        text = os.fsdecode(path)
        settled = text.startswith("/") and "/../" not in text
        if settled and not text.startswith(self._prefixes):
            return path  # every import comes this way, so spare it the system calls
        redirected = self.redirect(text)
        return path if redirected is None else str(redirected)

    def redirect_loading_by_path(self) -> None:
        loader: Any = machinery.SourceFileLoader
        make_loader, run_path = loader.__init__, runpy.run_path

        def make_redirected_loader(made: Any, fullname: str, path: str) -> None:
            make_loader(made, fullname, self.file_of_commit(path))

        def run_redirected_path(path_name: Any, *arguments: Any, **options: Any) -> Any:
            return run_path(self.file_of_commit(path_name), *arguments, **options)

        loader.__init__ = make_redirected_loader
        runpy.run_path = run_redirected_path

    def redirect_main_script(self) -> None:
        """Start this interpreter again if it was asked to run a script of the working tree."""
        command = list(getattr(sys, "orig_argv", []))  # absent before Python 3.10
        if command and sys.argv and Path(sys.argv[0]).is_file():
            script = self.file_of_commit(sys.argv[0])
            if script != sys.argv[0] and Path(script).resolve() != Path(sys.argv[0]).resolve():
                command[len(command) - len(sys.argv)] = script
                os.execv(sys.executable, command)

    def activate(self) -> None:
        self.redirect_loading_by_path()
        # After the standard library, which a flat repository's `profile.py` must not replace.
        first_site = next((i for i, p in enumerate(sys.path) if "-packages" in p), len(sys.path))
        sys.path[first_site:first_site] = self.roots
        sys.path_hooks.insert(0, self.path_hook)
        for entry in sys.path:
            sys.path_importer_cache.pop(entry, None)
        sys.meta_path[:] = [
            finder
            if finder in _STANDARD_FINDERS or isinstance(finder, _Pinned)
            else _Editable(self, finder)
            for finder in sys.meta_path
        ]
        sys.meta_path.insert(sys.meta_path.index(machinery.FrozenImporter) + 1, self)


class _Folder(machinery.FileFinder):
    def __init__(self, overlay: Redirector, entry: str, real: str, hidden: frozenset[str]) -> None:
        super().__init__(real, *LOADERS)
        self._entry = Path(entry or ".").resolve()
        self._suite = overlay.suite
        self._hidden = hidden

    def find_spec(self, fullname: str, target: Any = None) -> machinery.ModuleSpec | None:
        if fullname.rpartition(".")[2] == self._suite.name and self._entry == self._suite.parent:
            return machinery.FileFinder(str(self._entry), *LOADERS).find_spec(fullname, target)
        return None if fullname in self._hidden else super().find_spec(fullname, target)


class _Editable:
    """Wraps a finder that an editable install added, so that it cannot serve the working tree."""

    def __init__(self, overlay: Redirector, finder: Any) -> None:
        self._overlay = overlay
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        top = name.partition(".")[0]
        if top in self._overlay.built_names or not hasattr(self._finder, "find_spec"):
            return None
        spec = self._finder.find_spec(name, path, target)
        if spec is None:
            return None
        redirected = self._overlay.redirect(spec.origin) if spec.has_location else None
        if redirected is None:
            return None if top in self._overlay.installed_names else spec
        if not redirected.is_file():
            return None
        return importlib.util.spec_from_file_location(name, redirected)


def activate(layout_file: str, starting: bool = True) -> None:
    """Lay the commit that `layout_file` describes over this interpreter's packages.

    It is either the overlay's own interpreter, which is `starting`, or a fork of the host's.
    """
    if any(isinstance(getattr(hook, "__self__", None), Redirector) for hook in sys.path_hooks):
        return  # `site` reads a virtual environment's .pth files twice
    layout = json.loads(Path(layout_file).read_text(encoding="utf-8"))
    overlay = Redirector(layout)
    if starting:
        overlay.redirect_main_script()
        _add_sites(overlay.host_sites)
    overlay.activate()
    pin(layout["pinned"], layout["fallbacks"])


def namesakes() -> dict[str, str]:
    """The active overlay's namesakes. This module may be loaded under two names."""
    overlay = next((finder for finder in sys.meta_path if hasattr(finder, "namesakes")), None)
    return overlay.namesakes() if overlay else {}


def _add_sites(folders: Sequence[str]) -> None:
    for folder in folders:
        site.addsitedir(folder)  # unlike a plain path, this honours the folder's own .pth files
