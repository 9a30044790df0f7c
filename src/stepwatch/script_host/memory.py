"""The memory of the script's process: its device's where it has one, and otherwise the host's."""

import contextlib
import gc
import multiprocessing
import re
import resource
import sys
from pathlib import Path
from typing import Any

from stepwatch.measure.worker.devices import started_cards
from stepwatch.workloads.growth import native_bytes

_STATUS = Path("/proc/self/status")


def peak_bytes(device: str) -> int:
    torch: Any = sys.modules.get("torch")
    if device == "cuda":
        return sum(_peak_on_card(torch, index) for index in started_cards(torch))
    if device == "mps":  # older torch keeps no peak there, and the pool seldom shrinks
        return int(torch.mps.driver_allocated_memory())
    if device != "cpu":
        return int(sys.modules["mlx.core"].get_peak_memory())
    # Linux's ru_maxrss starts at the peak of the process that started this one.
    if sys.platform == "linux" and (peak := re.search(rb"VmHWM:\s*(\d+)", _STATUS.read_bytes())):
        return int(peak[1]) * 1024
    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale


def children_bytes() -> int:
    """What a DataLoader's workers hold now, and do not share with the script. Linux only."""
    total = 0
    for child in multiprocessing.active_children():
        with contextlib.suppress(OSError):
            sizes = Path(f"/proc/{child.pid}/smaps_rollup").read_bytes()
            total += 1024 * sum(map(int, re.findall(rb"Private_Dirty:\s*(\d+)", sizes)))
    return total


def held_bytes(device: str) -> int:
    gc.collect()
    torch: Any = sys.modules.get("torch")
    held = native_bytes() + 16 * sys.getallocatedblocks()  # the least that a small object takes
    if device == "cuda":
        return held + sum(int(torch.cuda.memory_allocated(index)) for index in started_cards(torch))
    if device == "mps":
        return held + int(torch.mps.current_allocated_memory())
    return held if device == "cpu" else held + int(sys.modules["mlx.core"].get_active_memory())


def _peak_on_card(torch: Any, index: int) -> int:
    """As for a workload: what was asked for, since blocks vary in size."""
    requested = torch.cuda.memory_stats(index).get("requested_bytes.all.peak")
    return int(requested or torch.cuda.max_memory_allocated(index))
