"""What a CUDA card spends, and what state it is in, while it repeats one piece of work."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from stepwatch.backends import Backend, Unknown
from stepwatch.backends.gpus import Gpu
from stepwatch.backends.nvml import Sensors, open_sensors
from stepwatch.measure.gpu_monitor import GpuMonitor, Polled
from stepwatch.results.machine import gpu_warnings

# The energy counter lags. Under a steady load, the lags at the two ends cancel.
_LEAD_IN_S, _COUNTING_S = 0.3, 2.0


def card_figures(
    runtime: Backend, run: Callable[[], object], work: str, tokens: int, others: Sequence[str] = ()
) -> dict[str, Any]:
    """`run` does one `work`, such as a step, of that many tokens, and waits for the device.

    The energy includes that of the `others`, which are the UUIDs of the other ranks' cards.
    """
    if (uuid := runtime.device_uuid()) is None:
        return {}
    keys = (f"energy_per_{work}_j", "energy_per_token_j")
    cards = []
    for sensors in map(open_sensors, (uuid, *others)):
        if isinstance(sensors, Unknown):
            return dict.fromkeys(keys, sensors)
        cards.append(sensors)
    monitor, polled = GpuMonitor([Gpu(uuid, runtime.device_name(), "")]), Polled()
    monitor.note_use(work, [uuid])
    _repeat(run, _LEAD_IN_S)
    began = time.monotonic()
    with monitor.polling(work, polled):
        joules = _joules_per_call(cards, run)
    monitor.admit(work, polled, {work: [(began, time.monotonic())]}, is_timed=False)
    (use,) = monitor.used()
    if use.other_processes:  # this process is one of them
        use = msgspec.structs.replace(use, other_processes=use.other_processes - 1)
    return {
        keys[0]: joules,
        keys[1]: joules if isinstance(joules, Unknown) else joules / tokens,
        "clock_mhz": use.clock_mhz or Unknown("the card does not report its clock"),
        "gpu": msgspec.to_builtins(use),
        "caveats": list(gpu_warnings([use])),
    }


def _joules_per_call(cards: Sequence[Sensors], run: Callable[[], object]) -> float | Unknown:
    starts = [card.energy_j() for card in cards]
    calls = _repeat(run, _COUNTING_S)
    joules = 0.0
    for before, after in zip(starts, [card.energy_j() for card in cards], strict=True):
        if before is None or after is None or after <= before:
            return Unknown("the card has no energy counter that moves")
        joules += after - before
    return joules / calls


def _repeat(run: Callable[[], object], seconds: float) -> int:
    calls, end = 0, time.monotonic() + seconds
    while not calls or time.monotonic() < end:
        run()
        calls += 1
    return calls
