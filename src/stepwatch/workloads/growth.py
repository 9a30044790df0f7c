"""Memory that every step keeps for good."""

import contextlib
import ctypes
import functools
import gc
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator

from stepwatch.backends import Backend
from stepwatch.workloads.base import Metric

SMALLEST_BYTES = 1024  # less is a list of losses, or the allocator's own books
# A library's threads and queues take hundreds of kilobytes in fits and starts, above all on a busy
# machine. That stops, and a leak does not, so a small growth has to show in many windows.
_SETTLING_BYTES = 2**20
_FEWEST_WINDOWS, _MOST_WINDOWS, _CONFIRMING_S = 3, 12, 15.0
_FEW_OBJECTS = 4

MEMORY_GROWTH = Metric(
    "memory_growth", "bytes", threshold=0.1, tolerance=SMALLEST_BYTES, deterministic=True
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
    smallest_bytes: int = SMALLEST_BYTES,
) -> int:
    """`on_any_rank` keeps ranks in step, since what one finds decides how many more are taken."""

    def least_growths(*gauges: Callable[[], int]) -> Iterator[list[int]]:
        """From the first few windows of steps on, since a cache grows in only some of them."""

        def levels_after(steps: int) -> list[int]:
            for _ in range(steps):
                step()
            runtime.wait()
            gc.collect()
            return [gauge() for gauge in gauges]

        least, before = [sys.maxsize] * len(gauges), levels_after(1)
        for windows in range(1, _MOST_WINDOWS + 1):
            after = levels_after(window)
            changes = (max(b - a, 0) // window for a, b in zip(before, after, strict=True))
            least, before = list(map(min, least, changes)), after
            if windows >= _FEWEST_WINDOWS:
                yield least

    gc.freeze()  # so that each collection looks only at what these steps make
    try:
        deadline = time.monotonic() + _CONFIRMING_S
        for least in least_growths(native_bytes, sys.getallocatedblocks, runtime.allocated_bytes):
            host, objects, device = least
            may_be_settling = smallest_bytes < host < _SETTLING_BYTES / window
            if not on_any_rank(may_be_settling and time.monotonic() < deadline):
                break
        # Small objects are not on the C heap, and tracing them is too slow to do without cause.
        if on_any_rank(objects >= _FEW_OBJECTS):
            with _tracing():
                host = max(host, *next(least_growths(lambda: tracemalloc.get_traced_memory()[0])))
    finally:
        gc.unfreeze()
    total = host + device if runtime.has_own_memory() else max(host, device)
    return total if total > smallest_bytes else 0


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
