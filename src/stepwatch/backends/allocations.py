"""The bytes in CPU tensors, from the allocator's own events. Unlike the resident size, they repeat.

It is handed torch, since a script imports that for itself.
"""

import bisect
import os
from collections.abc import Iterable, Iterator
from typing import Any


class TensorBytes:
    """Follows the tensors that are made between any `start` and the `stop` after it."""

    def __init__(self, torch: Any) -> None:
        self.peak = self._held = 0
        self._torch = torch
        self._blocks: list[tuple[int, int]] = []  # in order, each with its start and its end

    def start(self) -> None:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs every start and stop
        self._profile = self._torch.autograd.profiler.profile(profile_memory=True)
        self._profile.__enter__()
        # A generation makes millions of operator events, and only allocations matter here.
        self._torch._C._autograd._enable_record_function(False)

    def stop(self) -> None:
        self._torch._C._autograd._enable_record_function(True)
        self._profile.__exit__(None, None, None)
        events = _allocations(self._profile.kineto_results.experimental_event_tree())
        for event in sorted(events, key=lambda event: event.start_time_ns):
            fields = event.extra_fields
            self._note(fields.ptr, max(fields.alloc_size, 0))

    def _note(self, start: int, size: int) -> None:
        """Whatever lay there is gone. The profiler is not told what another thread frees."""
        blocks = self._blocks
        first = bisect.bisect(blocks, (start,))
        last = bisect.bisect(blocks, (start + max(size, 1),), first)
        if first and blocks[first - 1][1] > start:
            first -= 1
        self._held += size - sum(end - begin for begin, end in blocks[first:last])
        blocks[first:last] = [(start, start + size)] if size else []
        self.peak = max(self.peak, self._held)


def _allocations(events: Iterable[Any]) -> Iterator[Any]:
    for event in events:
        if event.name == "[memory]":
            yield event
        else:
            yield from _allocations(event.children)
