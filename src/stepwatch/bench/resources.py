"""The cores and the memory that this process may use."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from stepwatch.process import core_count

_OUT_OF_MEMORY = re.compile(
    r"out of memory|(can't|cannot|unable to) allocate|malloc|bad_alloc|ALLOC_FAILED"
    r"|invalid buffer size",
    re.IGNORECASE,
)


def usable_cores() -> float:
    cores: float = core_count()
    with contextlib.suppress(OSError, ValueError):  # a container's quota, unless it is "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, int(quota) / int(period))
    return cores


@contextlib.contextmanager
def memory_limit(backend: str) -> Iterator[None]:
    """Has Linux refuse an allocation that it would otherwise grant, and later kill us for."""
    if sys.platform != "linux" or backend != "cpu":
        yield
        return
    import resource

    room = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # a container's limit, unless it is "max"
        room = min(room, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    before = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + room
    if before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
