"""The devices and memory that a process uses, and waiting for the work that it has begun."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .linux import living_children

Clock = Callable[[], float]

WALL_CLOCKS = (time.perf_counter, time.monotonic, time.time)
_DEEPEST = 4  # levels of containers in a result
_STATUS = Path("/proc/self/status")


def may_use_a_device() -> bool:
    return "torch" in sys.modules or "mlx.core" in sys.modules


def helpers() -> int:
    """Other Python threads and child processes. tqdm's thread only redraws a stalled bar."""
    threads = [each for each in threading.enumerate() if type(each).__name__ != "TMonitor"]
    processes = sys.modules.get("multiprocessing")
    children = len(processes.active_children()) if processes else 0  # on any system
    return len(threads) - 1 + (children or living_children())


def drain_devices() -> None:
    if mlx := sys.modules.get("mlx.core"):
        mlx.synchronize()
    torch: Any = sys.modules.get("torch")
    if _has_metal(torch):
        torch.mps.synchronize()
    # Waiting for a card that is not in use would start it, and take its memory.
    for index in started_cards(torch):
        torch.cuda.synchronize(index)


def gpus_in_use() -> list[str]:
    """The cards' UUIDs, as nvidia-smi spells them."""
    torch: Any = sys.modules.get("torch")
    cards = (torch.cuda.get_device_properties(index) for index in started_cards(torch))
    return [f"GPU-{card.uuid}" for card in cards if hasattr(card, "uuid")]  # since torch 2.5


def peak_resident_bytes() -> int:
    # Linux's ru_maxrss starts at the peak of the process that started this one.
    with contextlib.suppress(OSError):
        if peak := re.search(rb"VmHWM:\s*(\d+)", _STATUS.read_bytes()):
            return int(peak[1]) * 1024
    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale


def metal_bytes() -> int:
    """Apple's GPU takes the host's memory, but that is no part of a process's resident size."""
    torch: Any = sys.modules.get("torch")
    held = torch.mps.driver_allocated_memory() if _has_metal(torch) else 0
    mlx = sys.modules.get("mlx.core")
    if mlx and sys.platform == "darwin" and hasattr(mlx, "get_cache_memory"):
        held += mlx.get_active_memory() + mlx.get_cache_memory()
    return int(held)


def device_in_use() -> str:
    """The device of a plain benchmark, which does not name one."""
    torch: Any = sys.modules.get("torch")
    if started_cards(torch):  # merely asking for a card's name starts CUDA, but no card
        return "cuda"
    if _has_metal(torch) and torch.mps.current_allocated_memory():
        return "mps"
    mlx = sys.modules.get("mlx.core")
    return "mlx's GPU" if mlx and mlx.default_device() == mlx.gpu else "cpu"


def waiting_for_devices(clock: Clock) -> Clock:
    """A call then pays for all the work that it queued, and for none of its set-up's."""
    if clock in (time.process_time, time.thread_time):  # it asks for the host's time alone
        return clock

    def read() -> float:
        drain_devices()
        return clock()

    return read


def finish(result: Any) -> bool:
    """Compute or await whatever a call returned unfinished. Says whether there was any."""
    mlx = sys.modules.get("mlx.core")
    futures = sys.modules.get("concurrent.futures")
    arrays, waited = [], False
    for part in _parts(result, _DEEPEST):
        kind = type(part)
        if mlx and isinstance(part, mlx.array):
            arrays.append(part)
        elif inspect.isawaitable(part):
            finish(_event_loop().run_until_complete(part))
        elif futures and isinstance(part, futures.Future):
            finish(part.result())
        elif isinstance(part, threading.Thread) and not part.daemon and part.ident:
            part.join()
        elif hasattr(kind, "block_until_ready"):  # JAX
            part.block_until_ready()
        elif kind.__module__.startswith("torch") and kind.__name__ in ("Future", "Work"):
            part.wait()
        else:
            continue
        waited = True
    if mlx and arrays:
        mlx.eval(arrays)
    return waited


def _parts(result: Any, depth: int) -> Iterator[Any]:
    if hasattr(type(result), "__dataclass_fields__") and hasattr(result, "__dict__"):
        result = vars(result)
    if not isinstance(result, (list, tuple, dict)):
        yield result
    elif depth:
        for member in result.values() if isinstance(result, dict) else result:
            yield from _parts(member, depth - 1)


@functools.cache
def _event_loop() -> Any:
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def started_cards(torch: Any) -> list[int]:
    has_started = hasattr(torch, "cuda") and torch.cuda.is_initialized()
    count = torch.cuda.device_count() if has_started else 0
    return [index for index in range(count) if torch._C._cuda_hasPrimaryContext(index)]


def _has_metal(torch: Any) -> bool:
    return sys.platform == "darwin" and hasattr(torch, "mps") and torch.backends.mps.is_available()
