"""Where running code is: the project's own lines on the call stack, and the `nn.Module`."""

from __future__ import annotations

import filecmp
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from .wire import Message

HASH = re.compile(r"(?<![a-z0-9])(?=[a-z]*\d)[a-z0-9]{32,}")  # as Inductor names its files
MODULE_FILE = "/torch/nn/modules/module.py"
MODULE_CALL = "_call_impl"

_INDEX = re.compile(r"\b\d+\b")
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+?)(_at_\d+)+$")  # after a graph break
_OWN_PACKAGE = Path(__file__).parents[2]

Frame = tuple[str, int, str]  # the file from the repository's root, the line and the function


class CallSite(NamedTuple):
    stack: tuple[Frame, ...] = ()  # outermost first
    module: str = ""


class ProjectFiles(dict[str, str]):
    """Maps a code object's file name to its path in the repository, or to "" for any other."""

    def __init__(self, request: Message) -> None:
        self._roots = [(Path(folder), Path(name)) for folder, name in request["roots"]]
        self._sources = [Path(folder) for folder in request["sources"]]

    def __missing__(self, filename: str) -> str:
        self[filename] = found = self._find(filename)
        return found

    def _find(self, filename: str) -> str:
        path = self._source_of(filename) if "-packages/" in filename else Path(filename).absolute()
        if path is None or not path.is_file() or is_harness(filename) or HASH.match(path.name):
            return ""
        for candidate in (path, path.resolve()):
            for folder, name in self._roots:
                if candidate.is_relative_to(folder) and ".." not in candidate.parts:
                    return (name / candidate.relative_to(folder)).as_posix()
        return ""

    def _source_of(self, filename: str) -> Path | None:
        """A project that is built runs from a copy in site-packages."""
        inside = filename.rpartition("-packages/")[2]
        for source in (folder / inside for folder in self._sources):
            if source.is_file() and Path(filename).is_file() and filecmp.cmp(source, filename):
                return source
        return None


class ModulePaths:
    """Names such as `GPT.blocks.*.attention`, under which all layers are one."""

    def __init__(self) -> None:
        self._paths: dict[int, tuple[str, Any]] = {}  # the module is kept, so that its id is too

    def of(self, frame: FrameType) -> str:
        """The path for a frame of `Module._call_impl`. Ask for the outer ones first."""
        module = frame.f_locals["self"]
        if id(module) not in self._paths:
            for name, member in module.named_modules(prefix=type(module).__name__):
                self._paths.setdefault(id(member), (_INDEX.sub("*", name), member))
        return self._paths[id(module)][0]


class Locator:
    """Says where the operator that is being dispatched was called, or its forward operator."""

    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._modules = ModulePaths()
        self._torch = sys.modules["torch"]
        self._forward: dict[int, CallSite] = {}  # by the number of the autograd node
        self._numbered = self._torch.autograd._get_sequence_nr()
        self._last = CallSite()

    def __call__(self) -> CallSite:
        node = self._torch._C._current_autograd_node()
        site = self._here(in_backward=node is not None)
        if node is not None:
            # A node that accumulates a gradient has no number, and follows the one that made it.
            self._last = self._forward.get(node._sequence_nr(), self._last)
            site = graft(self._last, site)
        numbered = self._torch.autograd._get_sequence_nr()
        if 0 < numbered - self._numbered < 100:  # another thread counts from elsewhere
            self._forward.update(dict.fromkeys(range(self._numbered, numbered), site))
        self._numbered = numbered
        return site

    def _here(self, in_backward: bool) -> CallSite:
        stack, modules = [], []
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            code = frame.f_code
            if file := self._files[code.co_filename]:
                stack.append((file, frame.f_lineno, function_name(code)))
            elif code.co_name == MODULE_CALL and code.co_filename.endswith(MODULE_FILE):
                modules.append(frame)
            elif in_backward and code.co_name == "_engine_run_backward":
                break
            frame = frame.f_back
        paths = ["", *map(self._modules.of, reversed(modules))]
        return CallSite(tuple(reversed(stack)), paths[-1])


def graft(forward: CallSite, inner: CallSite) -> CallSite:
    """Put what runs inside a backward pass, such as a checkpoint's second go, under its forward."""
    stack = forward.stack
    if inner.stack:
        functions = [frame[::2] for frame in stack]
        if inner.stack[0][::2] in functions:
            stack = stack[: functions.index(inner.stack[0][::2])]
    return CallSite(stack + inner.stack, inner.module or forward.module)


def function_name(code: Any) -> str:
    resumed = _RESUMED.search(code.co_name)
    return resumed[1] if resumed else str(getattr(code, "co_qualname", code.co_name))


def is_harness(filename: str) -> bool:
    return Path(filename).is_relative_to(_OWN_PACKAGE)
