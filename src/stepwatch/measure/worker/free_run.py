"""A `time_` benchmark in a plain loop: with the garbage collector on, and with no pause."""

from __future__ import annotations

import gc
import math
import sys
import threading
from collections.abc import Callable
from time import perf_counter

from .devices import drain_devices
from .linux import resident_bytes, return_free_memory
from .wire import Message

_GROWTH = 1.25
_SLOW_CALL_S = 1.0


def run_freely(
    next_call: Callable[[], Callable[[], object]], calls: int, seconds: float
) -> Message:
    """Both sides mark the time after the same numbers of calls, however far each of them gets."""
    marks_s: list[float] = []
    spent_s = collecting_s = 0.0
    in_call = False

    def note_collection(phase: str, _: object) -> None:
        nonlocal collecting_s
        if in_call:
            collecting_s += perf_counter() * (1 if phase == "stop" else -1)

    end, stretch = perf_counter() + seconds, calls
    gc.callbacks.append(note_collection)
    try:
        while not marks_s or perf_counter() < end:
            for _ in range(stretch):
                call = next_call()
                in_call, began = True, perf_counter()
                call()
                spent_s += perf_counter() - began
                in_call = False
            began = perf_counter()
            drain_devices()
            spent_s += perf_counter() - began
            marks_s.append(spent_s)
            stretch = math.ceil(stretch * _GROWTH)
    finally:
        gc.callbacks.remove(note_collection)
    reply: Message = {"marks_s": marks_s, "calls": calls, "collecting_s": collecting_s}
    if marks_s[0] < _SLOW_CALL_S * calls:
        reply.update(_call_on_new_memory(next_call()))
    return {**reply, "has_helpers": _has_helpers()}


def _call_on_new_memory(call: Callable[[], object]) -> Message:
    """Our workers keep freed memory, which a young process may fetch anew for every call."""
    if not return_free_memory():
        return {}
    before, began = resident_bytes(), perf_counter()
    call()
    took_s = perf_counter() - began
    return {"new_memory_s": took_s, "new_memory_bytes": resident_bytes() - before}


def _has_helpers() -> bool:
    processes = sys.modules.get("multiprocessing")
    return threading.active_count() > 1 or bool(processes and processes.active_children())
