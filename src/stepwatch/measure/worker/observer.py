"""Watches a benchmark up to its first sample, for whatever could hide a change between sides."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import pathlib
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .import_graph import hearing_imports, newly_reached
from .imports import namesakes
from .linux import socket_count
from .preloading import SAFE_LIBRARIES
from .wire import Message

_MOST_FILES = 2000
MANY_MODULES = 10  # an import that costs enough to matter
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
# Python 3.10's pathlib keeps `io.open` and `os.mkdir` for itself.
_PATHLIB = [vars(pathlib)["_NormalAccessor"]] if sys.version_info[:2] == (3, 10) else []
_OPENERS = [(owner, "open") for owner in (builtins, io, *_PATHLIB)]
_FOLDER_MAKERS = [(owner, "mkdir") for owner in (os, *_PATHLIB)]
_open: list[contextlib.ExitStack] = []


def stop_watching() -> None:
    """Remove the hooks, in a fork that will never leave the block in which it was made."""
    while _open:
        _open[-1].close()


class Observer:
    def __init__(self) -> None:
        self._before: dict[str, str | None] = {}  # of each variable that the code has set
        self._late_settings: list[str] = []
        self._reached: set[str] = set()
        self._imports: list[str] = []
        self._late_import: str | None = None
        self._sampling = False
        self._read: dict[str, int] = {}  # with the time at which each had last been changed
        self._written: set[str] = set()
        self._writes_elsewhere = False
        self.settle_in()

    def settle_in(self) -> None:
        """The working folder is the run's own, and the sockets so far are ours."""
        self._own_folder, self._sockets = pathlib.Path.cwd(), socket_count()

    @contextlib.contextmanager
    def watching(self, imports: bool, sampling: bool = False) -> Iterator[None]:
        self._sampling = sampling
        with contextlib.ExitStack() as hooks:
            _open.append(hooks)
            hooks.callback(_open.remove, hooks)
            hooks.enter_context(_before(self._note_file, *_OPENERS))
            hooks.enter_context(_before(self._note_setting, (os, "putenv"), (os, "unsetenv")))
            hooks.enter_context(_before(self._note_descriptor, (os, "open")))
            hooks.enter_context(_before(self._note_folder, *_FOLDER_MAKERS))
            if imports:
                hooks.enter_context(hearing_imports(self._note_import))
            yield

    def report(self) -> Message:
        return {
            "settings": self._settings,
            "late_settings": self._late_settings,
            "preloaded": len(self._reached),
            "imports": self._imports,
            "late_import": self._late_import,
            "read": self._read,
            "written": sorted(self._written),
            "reaches_out": self._writes_elsewhere or socket_count() > self._sockets,
            "namesakes": namesakes(),
        }

    @property
    def _settings(self) -> list[str]:
        """The variables that are still changed. accelerate clears them all, and puts them back."""
        return [name for name, value in self._before.items() if os.environ.get(name) != value]

    def _note_import(self, names: list[str]) -> None:
        if new := newly_reached(reversed(names), self._reached):
            # The parent imported these without them.
            self._late_settings = self._late_settings or self._settings
            if len(new) >= MANY_MODULES:
                self._imports.append(new[0])
                self._late_import = self._late_import or (new[0] if self._sampling else None)

    def _note_setting(self, key: Any, value: Any = None) -> None:
        frame: Any = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        author = str(frame.f_globals.get("__name__")).partition(".")[0]
        name = os.fsdecode(key)
        ours = author in ("stepwatch", *SAFE_LIBRARIES) or name.startswith("PYTEST_")
        if not ours:
            self._before.setdefault(name, os.environ.get(name))

    def _note_folder(self, path: Any, *_: Any, **__: Any) -> None:
        if not pathlib.Path(os.fsdecode(path)).exists():
            self._note_write(path)

    def _note_descriptor(self, path: Any, flags: int, *_: Any, **__: Any) -> None:
        has_random_name = sys._getframe(2).f_globals.get("__name__") == "tempfile"
        if flags & os.O_CREAT and not has_random_name:  # a lock, or `Path.touch`
            self._note_write(path)

    def _note_write(self, path: Any) -> None:
        place = pathlib.Path(os.fsdecode(path)).resolve()
        self._writes_elsewhere |= not place.is_relative_to(self._own_folder)

    def _note_file(self, file: Any, mode: str = "r", *_: Any, **__: Any) -> None:
        if isinstance(file, int) or len(self._read) + len(self._written) >= _MOST_FILES:
            return
        path = os.path.realpath(os.fsdecode(file))
        if path.startswith(_NOT_FILES) or "-packages/" in path:
            return
        if "r" not in mode or "+" in mode:
            self._note_write(path)
        if "r" not in mode:
            self._written.add(path)
        elif stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
            self._read[path] = status.st_mtime_ns


class _Hook:
    """Notes each call. A plain function would be bound by a class that keeps `open`."""

    def __init__(self, real: Any, note: Callable[..., None] | None) -> None:
        self.__wrapped__, self.note = real, note

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if self.note:
            with contextlib.suppress(OSError, TypeError, ValueError):  # the real call reports it
                self.note(*arguments, **options)
        return self.__wrapped__(*arguments, **options)


@contextlib.contextmanager
def _before(note: Callable[..., None], *places: tuple[object, str]) -> Iterator[None]:
    hooks = {(owner, name): _Hook(getattr(owner, name), note) for owner, name in places}
    for (owner, name), hook in hooks.items():
        setattr(owner, name, hook)
    try:
        yield
    finally:
        for (owner, name), hook in hooks.items():
            hook.note = None  # a module may have kept it
            if getattr(owner, name) is hook:
                setattr(owner, name, hook.__wrapped__)
