"""The bytes in a script's CPU tensors, from the allocator's own events.

Unlike the resident size, they repeat exactly. Recording them adds no time that can be measured.
"""

import functools
import itertools
import os
import threading
from typing import Any


class TensorBytes:
    def __init__(self) -> None:
        self.peak = 0
        self.was_displaced = False  # by a profiler of the script's own
        self._held = 0
        self._profile: Any = None
        self._thread: int | None = None

    def begin(self, torch: Any) -> None:
        self._torch, self._thread = torch, threading.get_ident()
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs every start and stop
        os.register_at_fork(after_in_child=self.end)  # a loader's worker would record for ever
        kind = torch.autograd.profiler.profile
        prepare = kind._prepare_trace

        @functools.wraps(prepare)
        def make_way(profile: Any) -> None:
            if self._profile not in (None, profile):
                self.end()
                self.was_displaced = True
            prepare(profile)

        kind._prepare_trace = make_way
        self._resume()

    def update(self) -> None:
        if self._is_recording:
            self.end()
            self._resume()

    def end(self) -> None:
        if not self._is_recording:
            return
        profile, self._profile = self._profile, None
        self._torch._C._autograd._enable_record_function(True)
        profile.__exit__(None, None, None)
        events = (e for e in profile.kineto_results.events() if e.name() == "[memory]")
        changes = [event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]
        levels = list(itertools.accumulate(changes, initial=self._held))
        self.peak, self._held = max(self.peak, *levels), levels[-1]

    @property
    def _is_recording(self) -> bool:
        """A profiler belongs to the thread that started it."""
        return self._profile is not None and threading.get_ident() == self._thread

    def _resume(self) -> None:
        self._profile = self._torch.autograd.profiler.profile(profile_memory=True)
        self._profile.__enter__()
        self._torch._C._autograd._enable_record_function(False)  # only allocations matter
