"""The memory of the script's process: its device's where it has one, and otherwise the host's."""

import contextlib
import gc
import multiprocessing
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

from stepwatch.backends.allocations import TensorBytes
from stepwatch.backends.patches import for_good
from stepwatch.guard.import_hook import after_import
from stepwatch.measure.worker.devices import device_in_use, peak_resident_bytes, started_cards
from stepwatch.workloads.growth import native_bytes

_STEPS_BETWEEN_LOOKS = 4
_WORTH_COLLECTING_BYTES = 2**18


class PeakMemory:
    """The peak so far. For a torch script on the CPU, that is the bytes in its tensors."""

    def __init__(self, is_wanted: bool) -> None:
        self._tensors = TensorBytes(None)
        self._recording_thread: int | None = None  # a profiler belongs to the one that started it
        self._was_displaced = False  # by a profiler of the script's own
        self._children_bytes = self._earlier_peak_bytes = self._looks = 0
        self._is_wanted = is_wanted
        if is_wanted:
            after_import("torch", self._watch_torch)
            after_import(
                "mlx.core", lambda mx: for_good.before(mx, "reset_peak_memory", self._keep_peak)
            )

    def end(self) -> bool:
        """Returns whether it was recording."""
        if is_recording := self._recording_thread == threading.get_ident():
            self._recording_thread = None
            self._tensors.stop()
        return is_recording

    def read(self, device: str, is_thorough: bool) -> int | None:
        """The peak. Looking takes milliseconds, so unless `is_thorough` it may be steps old."""
        if not self._is_wanted:
            return 0
        if device != "cpu":
            self.end()
            return max(self._earlier_peak_bytes, _peak_of_process(device))
        self._looks += 1
        if is_thorough or self._looks % _STEPS_BETWEEN_LOOKS == 0:
            if self.end():
                self._record()
            self._weigh_children()
        if self._was_displaced:
            return None
        return (self._tensors.peak or _peak_of_process(device)) + self._children_bytes

    def _record(self) -> None:
        self._tensors.start()
        self._recording_thread = threading.get_ident()

    def _make_way(self, *_: object) -> None:
        self._was_displaced |= self._recording_thread is not None
        self.end()

    def _weigh_children(self, *_: object) -> None:
        if not sys.is_finalizing():
            self._children_bytes = max(self._children_bytes, _children_bytes())

    def _keep_peak(self, *_: object) -> None:
        if (device := device_in_use()) != "cpu":
            self._earlier_peak_bytes = max(self._earlier_peak_bytes, _peak_of_process(device))

    def _watch_torch(self, torch: Any) -> None:
        """A validation's workers begin and end between two steps, and so may a peak on a card."""
        self._tensors = TensorBytes(torch)
        self._record()
        os.register_at_fork(after_in_child=self.end)  # a loader's worker would record for ever
        for_good.before(torch.autograd.profiler.profile, "_prepare_trace", self._make_way)
        loader = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
        for_good.before(loader, "_shutdown_workers", self._weigh_children)
        for module in (torch.cuda, torch.cuda.memory):
            for_good.before(module, "reset_peak_memory_stats", self._keep_peak)


def _peak_of_process(device: str) -> int:
    torch: Any = sys.modules.get("torch")
    if device == "cuda":
        return sum(_peak_on_card(torch, index) for index in started_cards(torch))
    if device == "mps":  # older torch keeps no peak there, and the pool seldom shrinks
        return int(torch.mps.driver_allocated_memory())
    if device == "cpu":
        return peak_resident_bytes()
    return int(sys.modules["mlx.core"].get_peak_memory())


def _children_bytes() -> int:
    """What a DataLoader's workers hold now, and do not share with the script. Linux only."""
    total, queued = 0, {}
    for child in multiprocessing.active_children():
        with contextlib.suppress(OSError):
            sizes = Path(f"/proc/{child.pid}/smaps_rollup").read_bytes()
            total += 1024 * sum(map(int, re.findall(rb"Private_Dirty:\s*(\d+)", sizes)))
            # A batch that waits to be fetched is mapped by nobody.
            for link in Path(f"/proc/{child.pid}/fd").iterdir():
                if (name := str(link.readlink())).startswith(f"/dev/shm/torch_{child.pid}_"):
                    queued[name] = link.stat().st_size
    return total + sum(queued.values())


class HeldMemory:
    """What the process holds for good, on the host and on its device."""

    def __init__(self) -> None:
        self._last_bytes = 0

    def read(self, device: str, is_thorough: bool) -> int:
        """A collection of ours saves the script one, so there is none unless memory has risen."""
        if not (is_thorough or gc.isenabled()):  # its garbage is for the peak to show
            return self._last_bytes
        if is_thorough or _held_bytes(device) > self._last_bytes + _WORTH_COLLECTING_BYTES:
            gc.collect()
        self._last_bytes = _held_bytes(device)
        return self._last_bytes


def _held_bytes(device: str) -> int:
    torch: Any = sys.modules.get("torch")
    held = native_bytes() + 16 * sys.getallocatedblocks()  # the least that a small object takes
    if device == "cuda":
        return held + sum(int(torch.cuda.memory_allocated(index)) for index in started_cards(torch))
    if device == "mps":
        return held + int(torch.mps.current_allocated_memory())
    return held if device == "cpu" else held + int(sys.modules["mlx.core"].get_active_memory())


def _peak_on_card(torch: Any, index: int) -> int:
    """The most bytes that were asked for, as for a workload, since blocks vary in size."""
    requested = torch.cuda.memory_stats(index).get("requested_bytes.all.peak")
    return int(requested or torch.cuda.max_memory_allocated(index))
