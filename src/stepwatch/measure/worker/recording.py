"""Records a profile of whatever this thread runs between `start` and `stop`.

    recording = start(request)
    ...
    profile = recording.stop()

Both may be called at any depth of the stack, as from a hook. `request` is a `ProfileRequest` of
measure/processes/requests.py, as a dict. The profile is plain JSON data, which `Profiled` in
measure/processes/replies.py describes.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from .devices import drain_devices
from .line_timer import LineTimer, Place
from .operators import OperatorCost, operator_costs
from .sites import CallSite, Locator, ProjectFiles
from .spans import Spans
from .timeline import timeline
from .wire import Message

_MARK = "stepwatch begins"


class ProfileRecording:
    """Records nothing by itself, which is all that a count needs where there is no torch."""

    def __init__(self, request: Message) -> None:
        self._request = request
        self._files = ProjectFiles(request)
        self._undo = contextlib.ExitStack()

    def start(self) -> None:
        drain_devices()
        if gc.isenabled():
            gc.disable()  # a collection would be charged to whoever was running
            self._undo.callback(gc.enable)

    def stop(self) -> Message:
        self._undo.close()
        return {"costs": []}


class TimeRecording(ProfileRecording):
    """Lines are timed while torch's profiler runs, and the two are joined by their clock."""

    def start(self) -> None:
        super().start()
        self._profiler, self._profiling = None, contextlib.ExitStack()
        if torch := sys.modules.get("torch"):
            kinds = torch.profiler.ProfilerActivity
            used = [kinds.CPU, kinds.CUDA] if torch.cuda.is_initialized() else [kinds.CPU]
            memory = self._request["kind"] == "count"
            profiler = torch.profiler.profile(activities=used, profile_memory=memory)
            self._profiler = self._profiling.enter_context(profiler)
            with torch.profiler.record_function(_MARK):  # shows what it calls this thread
                pass
        self._timer = LineTimer(self._files)
        if not self._request.get("warms_up"):
            self._timer.start()

    def stop(self) -> Message:
        if not self._request.get("warms_up"):
            self._timer.stop()
        with self._undo:
            with self._profiling:
                drain_devices()
            profile = self._profile()
            # torch's events refer to each other. Left as garbage, they hold the memory that tensors
            # would reuse, and the next call pays for new pages. All are young while gc is off.
            self._profiler = None
            gc.collect(0)
        return profile

    def _profile(self) -> Message:
        spans, events = self._timer.spans, []
        origin_ns = spans[0][0] if spans else 0
        if self._profiler:
            events = self._profiler.events()
            origin_ns = _trace_start_ns(self._profiler.profiler.kineto_results)
        thread = next((event.thread for event in events if event.name == _MARK), None)
        joined = Spans(spans, origin_ns, thread)
        operators = operator_costs(events, joined.site_at, joined.claim)
        if self._request["kind"] == "count":
            sizes = [(*key, each.calls, each.allocated_bytes) for key, each in operators.items()]
            return {"costs": [cost(*row[:3], {"peak_memory": row[3]}) for row in sizes]}
        timed: list[tuple[CallSite, str, OperatorCost | Place]] = [
            *((*key, each) for key, each in operators.items()),
            *((each.site, each.name, each) for each in self._timer.places),
        ]
        return {
            "costs": [
                cost(site, name, each.calls, {"seconds": each.seconds, "events": each.events})
                for site, name, each in timed
            ],
            "timeline": timeline(spans, events, origin_ns) if self._request["timeline"] else [],
        }


class CountRecording(ProfileRecording):
    def start(self) -> None:
        super().start()
        counting = importlib.import_module("stepwatch.counting")
        self._counted = self._undo.enter_context(counting.counting_real_work(Locator(self._files)))

    def stop(self) -> Message:
        with self._undo:
            count = self._counted()
        return profile_of_count(count)


def start(request: Message) -> ProfileRecording:
    if request["kind"] == "time":
        recording: ProfileRecording = TimeRecording(request)
    elif request["kind"] != "count" or "torch" not in sys.modules:
        recording = ProfileRecording(request)
    else:  # torch's profiler can still say what each operator allocates
        recording = CountRecording(request) if _can_count() else TimeRecording(request)
    recording.start()
    return recording


def cost(site: CallSite | None, name: str, calls: float, amounts: Mapping[str, float]) -> Message:
    """One entry of a profile's `costs`."""
    stack, module = site or CallSite()
    return {"stack": stack, "module": module, "name": name, "calls": calls, "amounts": amounts}


def profile_by_counting(count: Callable[[Locator], Any], request: Message) -> Message:
    return profile_of_count(count(Locator(ProjectFiles(request))))


def profile_of_count(count: Any) -> Message:
    """The profile of a `stepwatch.counting.Count`, whose sites came from a `Locator`."""
    amounts = {origin: dict(vars(work)) for origin, work in count.by_origin.items()}
    memory = {"peak_memory": count.at_peak, "memory_growth": count.kept}
    for key, blocks in (memory | {"allocated": count.allocated}).items():
        for held in blocks:
            own = amounts.setdefault(held.origin, {})
            own[key] = own.get(key, 0) + held.size_bytes
    costs = [
        cost(site, name, own.get("operator_calls") or own.get("host_syncs", 0), own)
        for (site, name), own in amounts.items()
    ]
    return {"costs": costs, "uncounted": list(count.without_formula)}


def _can_count() -> bool:
    """The measured environment's Python or torch may be too old."""
    try:
        importlib.import_module("stepwatch.counting")
    except Exception:
        return False
    return True


def _trace_start_ns(results: Any) -> int:
    if hasattr(results, "trace_start_ns"):
        return int(results.trace_start_ns())
    return int(results.trace_start_us() * 1000)  # before torch 2.4
