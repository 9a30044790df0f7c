"""Waiting for the work that a benchmark has queued on a GPU."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

Clock = Callable[[], float]


def drain_devices() -> None:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return
    for index in range(cuda.device_count()):
        # Waiting for a card that is not in use would start it, and take its memory.
        if sys.modules["torch"]._C._cuda_hasPrimaryContext(index):
            cuda.synchronize(index)


def waiting_for_devices(clock: Clock) -> Clock:
    """A call then pays for all the work that it queued, and for none of its set-up's."""
    if clock in (time.process_time, time.thread_time):  # it asks for the host's time alone
        return clock

    def read() -> float:
        drain_devices()
        return clock()

    return read
