"""Counts code that runs on real tensors."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator

from stepwatch.counting.counter import Locate, WorkCounter
from stepwatch.counting.memory import MemoryLedger
from stepwatch.counting.patching import run_uncompiled
from stepwatch.counting.records import Count


@contextlib.contextmanager
def counting_real_work(locate: Locate) -> Iterator[Callable[[], Count]]:
    """Gives a function that returns the count so far. Memory from before it began is left out."""
    memory = MemoryLedger(ignores_older=True)
    counter = WorkCounter(locate, memory)
    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            run_uncompiled(stack)
        stack.enter_context(counter)
        yield lambda: dataclasses.replace(
            counter.count(),
            at_peak=memory.at_peak(),
            allocated=memory.allocated(),
            kept=memory.in_use(),
        )
