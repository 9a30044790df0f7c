"""Memory that every step keeps for good."""

import contextlib
import ctypes
import functools
import gc
import itertools
import sys
import tracemalloc
from collections.abc import Callable, Iterator

from stepwatch.backends import Backend
from stepwatch.workloads.base import Metric

_SMALLEST_BYTES = 1024  # less is a list of losses, or the allocator's own books
_WINDOWS = 3
_FEW_OBJECTS = 4

MEMORY_GROWTH = Metric(
    "memory_growth", "bytes", threshold=0.1, tolerance=_SMALLEST_BYTES, deterministic=True
)


class _GlibcHeap(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 10)]  # struct mallinfo2


class _DarwinHeap(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 5)]  # struct mstats


def growth_per_step(
    runtime: Backend,
    step: Callable[[], object],
    window: int,
    on_any_rank: Callable[[bool], bool] = bool,
) -> int:
    """`on_any_rank` keeps ranks in step, since what one finds decides how many more are taken."""

    def least_growth(*gauges: Callable[[], int]) -> list[int]:
        """Of several windows of steps, since a cache grows in only some of them."""
        levels = []
        for steps in (1, *[window] * _WINDOWS):
            for _ in range(steps):
                step()
            runtime.wait()
            gc.collect()
            levels.append([gauge() for gauge in gauges])
        changes = ([b - a for a, b in itertools.pairwise(c)] for c in zip(*levels, strict=True))
        return [max(min(change), 0) // window for change in changes]

    gc.freeze()  # so that each collection looks only at what these steps make
    try:
        host, objects, device = least_growth(
            native_bytes, sys.getallocatedblocks, runtime.allocated_bytes
        )
        # Small objects are not on the C heap, and tracing them is too slow to do without cause.
        if on_any_rank(objects >= _FEW_OBJECTS):
            with _tracing():
                host = max(host, *least_growth(lambda: tracemalloc.get_traced_memory()[0]))
    finally:
        gc.unfreeze()
    total = host + device if runtime.has_own_memory() else max(host, device)
    return total if total > _SMALLEST_BYTES else 0


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    already = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        yield
    finally:
        if not already:
            tracemalloc.stop()


@functools.cache  # loading it makes objects that would count as growth
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def native_bytes() -> int:
    """In use on the C heap, which holds CPU tensors and autograd's graphs."""
    libc = _libc()
    if sys.platform == "darwin":
        libc.mstats.restype = _DarwinHeap
        return int(libc.mstats().sizes[2])  # bytes_used
    if not hasattr(libc, "mallinfo2"):  # before glibc 2.33, or musl: only Python's own heap is seen
        return 0
    libc.mallinfo2.restype = _GlibcHeap
    sizes = libc.mallinfo2().sizes
    return int(sizes[4] + sizes[7])  # hblkhd and uordblks
