"""Records which of the project's functions run, and which of its files are read."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

from .preloading import modules_since
from .wire import Message

_STARTS_A_PROCESS = frozenset(
    ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty")
)
# Libraries run these to learn about the machine.
_PROBES = frozenset(("ldconfig", "lscpu", "nvidia-smi", "sysctl", "uname"))
_ASKS_GIT = "pytest_benchmark.utils"  # for the commit's name, as soon as pytest loads it
_LOOK_AT_A_FILE = ("stat", "lstat", "access")  # no audit hook hears of these
# These look at a function's code for its signature. Any other reader may be a compiler.
_READ_SIGNATURES = frozenset(("inspect", "typing", "functools", "dataclasses", __name__))
_START_AUTOGRAD = frozenset(("backward", "grad"))
# From Python 3.12 on. It reports each function only once, and so costs next to nothing.
_MONITORING: Any = getattr(sys, "monitoring", None)
_TOOL = 4  # one that no debugger, profiler or coverage tool is given
_IMPORTER = "<frozen importlib._bootstrap"
_HIDING = {  # functions after which the project's code may run unseen
    ("multiprocessing/util.py", "spawnv_passfds"): "it starts another process",
    ("torch/_dynamo/convert_frame.py", "_compile"): "it is compiled",
}


class Tracer:
    """Notes what runs. A tracer cannot be removed, so a process that has one is never timed."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = tuple(roots)
        self._codes: dict[int, CodeType] = {}  # by identity: equal ones may be of other files
        self._read: set[str] = set()
        self._imported: set[str] = set()
        self._listed: set[str] = set()
        self._probed: set[str] = set()
        self._is_projects = functools.cache(self._find_whether_projects)
        self._opaque = ""
        self._is_on = True
        self._modules = len(sys.modules)
        if _MONITORING:
            _MONITORING.use_tool_id(_TOOL, "stepwatch")
            _MONITORING.register_callback(_TOOL, _MONITORING.events.PY_START, self._note_start)
            _MONITORING.register_callback(_TOOL, _MONITORING.events.PY_RESUME, self._note_start)
            _MONITORING.set_events(
                _TOOL, _MONITORING.events.PY_START | _MONITORING.events.PY_RESUME
            )
        else:
            threading.settrace(self._note_call)
            sys.settrace(self._note_call)
        sys.addaudithook(self._note_event)
        for name in _LOOK_AT_A_FILE:
            setattr(os, name, self._noting_probes(getattr(os, name)))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_on = False
        try:
            yield
        finally:
            self._is_on = True

    def take(self) -> Message:
        """What has happened since the last call."""
        with self.paused():
            codes, self._codes = list(self._codes.values()), {}
            lines: dict[str, set[int]] = {}
            for code in codes:
                line = 0 if code.co_name == "<module>" else code.co_firstlineno
                lines.setdefault(code.co_filename, set()).add(line)
            for (file, name), why in _HIDING.items():
                if any(c.co_name == name and c.co_filename.endswith(file) for c in codes):
                    self._opaque = why
            if sys.gettrace() != (None if _MONITORING else self._note_call):
                self._opaque = "it has a tracer of its own"
            data = (path for path in self._imported - lines.keys() if ".pyc" not in path)
            new_modules = [sys.modules[name] for name in modules_since(self._modules)]
            trace = {
                "ran": {
                    real: sorted(own) for file, own in lines.items() for real in self._own([file])
                },
                "read": self._own([*self._read, *data]),
                "probed": self._own(self._probed),
                "listed": self._own(self._listed),
                "searched": self._own([*sys.path, *sys.path_importer_cache] if new_modules else ()),
                "compiled": bool(self._own(_extension_files(new_modules))),
                "opaque": self._opaque,
            }
            self._read, self._imported, self._listed, self._probed = set(), set(), set(), set()
            self._modules = len(sys.modules)
        if _MONITORING:
            _MONITORING.restart_events()
        return trace

    def _own(self, paths: Iterable[str]) -> list[str]:
        real = (os.path.realpath(path) for path in paths if not str(path).startswith("<"))
        return sorted({path for path in real if f"{path}/".startswith(self._roots)})

    def _note_start(self, code: CodeType, offset: int) -> object:
        self._codes[id(code)] = code
        return _MONITORING.DISABLE

    def _note_call(self, frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        self._codes[id(code)] = code
        if code.co_name in _START_AUTOGRAD and frame.f_globals.get("__name__") == "torch.autograd":
            # On a GPU, hooks and custom backward passes run in a C++ thread, which has no tracer.
            sys.modules["torch.autograd"].set_multithreading_enabled(False)

    def _note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__":
            if arguments[1] == "__code__" and self._is_on:
                self._note_inspection(arguments[0], sys._getframe(1))
        elif event in ("open", "os.listdir", "os.scandir") and self._is_on:
            with contextlib.suppress(OSError, TypeError, ValueError):  # a descriptor, or no caller
                self._note_path(event, os.fsdecode(arguments[0] or "."), sys._getframe(1))
        elif event in _STARTS_A_PROCESS and self._is_on:
            program = str(arguments[0] if arguments else "").rpartition("/")[2]
            callers = (frame.f_globals.get("__name__") for frame in _stack())
            if program not in _PROBES and _ASKS_GIT not in callers:
                self._opaque = "it starts another process"

    def _noting_probes(self, look: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `look` to note the project's calls alone, since pytest looks at many files."""

        @functools.wraps(look)
        def noting(path: Any, *args: Any, **kwargs: Any) -> Any:
            callers = (frame.f_code.co_filename for frame in _stack())
            is_library = "-packages/" in str(path)  # importing one looks at thousands of files
            if self._is_on and not is_library and any(map(self._is_projects, callers)):
                with contextlib.suppress(OSError, TypeError, ValueError):
                    self._probed.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100
            return look(path, *args, **kwargs)

        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if look in able:
                able.add(noting)
        return noting

    def _find_whether_projects(self, file: str) -> bool:
        with self.paused():
            return file != __file__ and "-packages/" not in file and bool(self._own([file]))

    def _note_inspection(self, function: Any, reader: FrameType) -> None:
        if (
            type(function) is FunctionType
            and reader.f_globals.get("__name__") not in _READ_SIGNATURES
        ):
            code = function.__code__
            self._codes[id(code)] = code

    def _note_path(self, event: str, path: str, caller: FrameType) -> None:
        path = os.path.abspath(path)  # noqa: PTH100
        by_importer = caller.f_code.co_filename.startswith(_IMPORTER)
        if event == "open":
            (self._imported if by_importer else self._read).add(path)
        elif not by_importer:
            self._listed.add(path)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _extension_files(modules: Iterable[object]) -> Iterator[str]:
    for module in modules:
        with contextlib.suppress(AttributeError, KeyError):  # `getattr` would wake a lazy module
            file = object.__getattribute__(module, "__dict__")["__file__"]
            is_library = "-packages/" in file  # its environment may lie in the repository
            if file.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)) and not is_library:
                yield file
