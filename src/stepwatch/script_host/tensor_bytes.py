"""The bytes in a script's CPU tensors, from the allocator's own events.

Unlike the resident size, they repeat exactly.
"""

import functools
import itertools
import os
import threading
from typing import Any

from stepwatch.backends.allocations import AllocationRecording


class TensorBytes:
    def __init__(self) -> None:
        self.peak = 0
        self.was_displaced = False  # by a profiler of the script's own
        self._held = 0
        self._recording: AllocationRecording | None = None
        self._thread: int | None = None

    def begin(self, torch: Any) -> None:
        self._torch, self._thread = torch, threading.get_ident()
        os.register_at_fork(after_in_child=self.end)  # a loader's worker would record for ever
        kind = torch.autograd.profiler.profile
        prepare = kind._prepare_trace

        @functools.wraps(prepare)
        def make_way(profile: Any) -> None:
            if self._recording:  # our own is not yet kept while it starts
                self.end()
                self.was_displaced = True
            prepare(profile)

        kind._prepare_trace = make_way
        self._resume()

    def update(self) -> None:
        if self._own_recording:
            self.end()
            self._resume()

    def end(self) -> None:
        if not (recording := self._own_recording):
            return
        self._recording = None
        levels = list(itertools.accumulate(recording.stop(), initial=self._held))
        self.peak, self._held = max(self.peak, *levels), levels[-1]

    @property
    def _own_recording(self) -> AllocationRecording | None:
        """A profiler belongs to the thread that started it."""
        return self._recording if threading.get_ident() == self._thread else None

    def _resume(self) -> None:
        self._recording = AllocationRecording(self._torch)
