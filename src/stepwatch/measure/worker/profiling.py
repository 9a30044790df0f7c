"""Where one call of a benchmark spends its time and memory."""

from __future__ import annotations

import cProfile
import gc
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .devices import drain_devices
from .operators import Costs, operator_costs
from .subjects import Subject
from .wire import Message

# torch's profiler sees inside these, so listing them would say everything twice.
_TORCH_BUILTIN = re.compile(r"torch\b")
_STOPWATCH = Path(__file__).parents[2]


def profile_once(subject: Subject, request: Message) -> Costs:
    """The two profilers take a call each, since each would distort the other."""
    costs: Costs = {}
    calls = range(request["calls"])  # several, where some costs are periodic

    def add(found: Costs) -> None:
        for name, figures in found.items():
            total = costs.setdefault(name, [0, 0.0, 0])
            for column, figure in enumerate(figures):
                total[column] += figure / len(calls)

    for _ in calls if "torch" in sys.modules else ():
        add(_operators(subject.next_call(request["metrics"]), request["memory"]))
    for _ in () if request["memory"] else calls:
        add(_functions(subject.next_call(request["metrics"]), request["roots"]))
    return costs


def _run(call: Callable[[], object]) -> None:
    collecting = gc.isenabled()
    gc.disable()  # as when timing; a collection would be charged to whoever was running
    try:
        call()
        drain_devices()
    finally:
        if collecting:
            gc.enable()


def _operators(call: Callable[[], object], memory: bool) -> Costs:
    torch = sys.modules["torch"]
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CPU, kinds.CUDA] if torch.cuda.is_initialized() else [kinds.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=memory) as profiler:
        _run(call)
    return operator_costs(profiler.events())


def _functions(call: Callable[[], object], roots: list[str]) -> Costs:
    profiler = cProfile.Profile()
    profiler.runcall(_run, call)
    costs: Costs = {}
    for entry in profiler.getstats():
        code: Any = entry.code
        if isinstance(code, str):
            if _TORCH_BUILTIN.search(code) or "_lsprof" in code or _is_torch_function(code):
                continue
            name = _builtin_name(code)
        elif Path(code.co_filename).is_relative_to(_STOPWATCH):
            continue
        else:
            name = f"{_short(code.co_filename, roots)}:{getattr(code, 'co_qualname', code.co_name)}"
        cost = costs.setdefault(name, [0, 0.0, 0])
        cost[0] += entry.callcount
        cost[1] += entry.inlinetime
    return costs


def _is_torch_function(label: str) -> bool:
    """Some of torch's functions are labelled by their bare name."""
    bare = re.fullmatch(r"<built-in method (\w+)>", label)
    return bool(bare and hasattr(sys.modules.get("torch"), bare[1]))


def _builtin_name(label: str) -> str:
    if method := re.fullmatch(r"<method '(.+)' of '(.+)' objects>", label):
        return f"{method[2]}.{method[1]}"
    return re.sub(r"^<built-in (method|function) (builtins\.)?(.+)>$", r"\3", label)


def _short(filename: str, roots: list[str]) -> str:
    """The same on both sides, whose checkouts lie in different folders."""
    if "-packages/" in filename:
        return filename.rpartition("-packages/")[2]
    path = Path(filename)
    inside = (str(path.relative_to(root)) for root in roots if path.is_relative_to(root))
    return next(inside, path.name)
