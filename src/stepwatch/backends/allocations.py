"""The CPU allocator's own events. It is handed torch, since a script imports that for itself."""

import os
from typing import Any


class AllocationRecording:
    """Records from when it is made."""

    def __init__(self, torch: Any) -> None:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs every start and stop
        self._torch = torch
        self._profile = torch.autograd.profiler.profile(profile_memory=True)
        self._profile.__enter__()
        # A generation makes millions of operator events, and only allocations matter here.
        torch._C._autograd._enable_record_function(False)

    def stop(self) -> list[int]:
        """The bytes of each event, in order. Those that were freed are negative."""
        self._torch._C._autograd._enable_record_function(True)
        self._profile.__exit__(None, None, None)
        events = (e for e in self._profile.kineto_results.events() if e.name() == "[memory]")
        return [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
