"""Times each of the project's lines, and each library function or built-in that one calls."""

from __future__ import annotations

import functools
import sys
import time
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from .sites import (
    HASH,
    MODULE_CALL,
    MODULE_FILE,
    CallSite,
    ModulePaths,
    function_name,
    is_harness,
)

COMPILED = "compiled code"

_now_ns = time.time_ns  # the clock of torch's profiler
_SHORTEST_SPAN_NS = 1000  # no operator fits into a shorter one
_MOST_SPANS = 2_000_000
_LEAST_REAL_SHARE = 0.05  # of a time, whatever the estimate of the overhead says


class Place:
    """One of the project's lines, or something that it calls, under one call stack."""

    __slots__ = ("calls", "children", "events", "is_line", "name", "ns", "site", "visit")

    def __init__(self, site: CallSite, name: str, is_line: bool = False) -> None:
        self.site, self.name, self.is_line = site, name, is_line
        self.children: dict[object, Place] = {}
        self.calls = self.events = self.ns = 0
        self.visit = 0  # a line counts once for each call of its function

    @property
    def seconds(self) -> float:
        """The time spent here, less what the timer itself added."""
        return max(self.ns - self.events * _overhead_ns(), _LEAST_REAL_SHARE * self.ns, 0) / 1e9


class LineTimer:
    """Times the lines of one thread. It may start and stop at any depth of its stack."""

    def __init__(self, files: dict[str, str]) -> None:
        self.places: list[Place] = []
        self.spans: list[tuple[int, int, Place]] = []  # start and end, in nanoseconds
        self._files = files
        self._modules = ModulePaths()
        self._place = Place(CallSite(), "")
        # Each frame that changed the place, with the place before it and a number for the call.
        self._open: list[tuple[FrameType | None, Place, int]] = [(None, self._place, 0)]
        self._since = self._visits = 0

    def start(self) -> None:
        frames = []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            frames.append(frame)
            frame = frame.f_back
        for frame in reversed(frames):
            self._enter(frame)
        self._before = sys.gettrace(), sys.getprofile()
        self._since = _now_ns()
        sys.settrace(_leave_untraced)  # without one, no frame's own tracer is called
        sys.setprofile(self._on_call)

    def stop(self) -> None:
        sys.setprofile(None)
        sys.settrace(self._before[0])
        sys.setprofile(self._before[1])
        for frame, *_ in self._open:
            if frame is not None:
                frame.f_trace = None
        self._open.clear()

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        self._charge(_now_ns())
        if event == "call":
            self._place.events += 1  # the caller also pays for a frame that we can look at
            self._enter(frame)
        elif frame is not self._open[-1][0]:
            pass
        elif event == "return":
            self._place = self._open.pop()[1]
        elif event == "c_call":
            if self._place.is_line and (name := _builtin_name(function)):
                self._call(frame, name, self._place.site)
        elif not self._place.is_line and self._files[frame.f_code.co_filename]:
            self._place = self._open.pop()[1]  # the built-in has ended
        self._since = _now_ns()

    def _on_line(self, frame: FrameType, event: str, _: Any) -> None:
        self._charge(_now_ns())
        if event == "line" and self._open and frame is self._open[-1][0]:
            self._move_to_line(frame)
        self._since = _now_ns()

    def _charge(self, now: int) -> None:
        place, took = self._place, now - self._since
        place.ns += took
        place.events += 1
        if took >= _SHORTEST_SPAN_NS and len(self.spans) < _MOST_SPANS:
            self.spans.append((self._since, now, place))

    def _enter(self, frame: FrameType) -> None:
        code, place = frame.f_code, self._place
        if self._files[code.co_filename]:
            self._visits += 1
            self._open.append((frame, place, self._visits))
            self._move_to_line(frame)
            frame.f_trace = self._on_line
        elif code.co_filename.endswith(MODULE_FILE):
            if code.co_name == MODULE_CALL:
                kind = type(frame.f_locals["self"]).__name__
                site = CallSite(place.site.stack, self._modules.of(frame))
                self._call(
                    frame, COMPILED if kind == "OptimizedModule" else f"{kind}.forward", site
                )
        elif (place.is_line or not place.name) and (name := _library_name(code.co_filename, code)):
            self._call(frame, name, place.site)

    def _call(self, frame: FrameType, name: str, site: CallSite) -> None:
        caller, key = self._place, (name, site.module)
        if key not in caller.children:
            caller.children[key] = self._new(site, name)
        self._open.append((frame, caller, 0))
        self._place = caller.children[key]
        self._place.calls += 1

    def _move_to_line(self, frame: FrameType) -> None:
        (_, caller, visit), code = self._open[-1], frame.f_code
        line = frame.f_lineno or code.co_firstlineno
        key = (code.co_filename, line, code.co_name)
        if key not in caller.children:
            file, function = self._files[code.co_filename], function_name(code)
            site = CallSite((*caller.site.stack, (file, line, function)), caller.site.module)
            caller.children[key] = self._new(site, f"{file}:{function}", is_line=True)
        place = self._place = caller.children[key]
        if place.visit != visit:
            place.visit = visit
            place.calls += 1

    def _new(self, site: CallSite, name: str, is_line: bool = False) -> Place:
        self.places.append(Place(site, name, is_line))
        return self.places[-1]


def _leave_untraced(frame: FrameType, event: str, argument: Any) -> None:
    return None


@functools.cache
def _library_name(filename: str, code: Any) -> str:
    """The same on both sides, whose packages may lie in different folders. "" for our own."""
    if is_harness(filename):
        return ""
    if "/torch/_dynamo/" in filename or HASH.search(Path(filename).name):
        return COMPILED
    inside = filename.rpartition("-packages/")[2]
    if inside == filename:
        inside = "/".join(Path(filename).parts[-2 if filename.endswith("/__init__.py") else -1 :])
    return f"{inside}:{function_name(code)}"


def _builtin_name(function: Any) -> str:
    """A built-in's name. It is empty for one of torch's, whose operators say more."""
    owner = getattr(function, "__self__", None)
    if owner is None or isinstance(owner, ModuleType):
        home = getattr(function, "__module__", None) or ""
        name = f"{home}.{function.__name__}"
    else:
        kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
        kind = next((kind for kind in kinds if function.__name__ in vars(kind)), kinds[0])
        name = f"{kind.__module__}.{kind.__name__}.{function.__name__}"
    return "" if name.startswith("torch.") else name.removeprefix("builtins.").lstrip(".")


@functools.cache
def _overhead_ns() -> float:
    """What one event adds to a place, although the clock stands still while it is handled."""

    def work() -> None:
        for _ in range(200):
            pass

    found = []
    for _ in range(5):
        timer = LineTimer(_OnlyThisFile())
        timer.start()
        work()
        timer.stop()
        loop = max(timer.places, key=lambda place: place.events)
        found.append(loop.ns / loop.events)
    return min(found)


class _OnlyThisFile(dict[str, str]):
    def __missing__(self, filename: str) -> str:
        return filename if filename == __file__ else ""
