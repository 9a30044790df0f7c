"""What each torch operator cost, from the events of torch's profiler."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from typing import Any

Costs = dict[str, list[float]]  # name -> [calls, own seconds, bytes allocated]

WAITING = "waiting for the GPU"

_BOOKKEEPING = re.compile(r"aten::(_|as_strided|empty|resize_|resolve_|result_type)")
_DRIVER_CALL = re.compile(r"(cuda|cu|hip)[A-Z]")
_BLOCKS = re.compile(r"Synchronize|Memcpy")  # a copy to pageable memory waits for the queue
_NOT_THE_PROGRAMS = ("[memory]", "Activity Buffer Request")


def operator_costs(events: Sequence[Any]) -> Costs:
    """An operator's time is the longer of the host's and the GPU's, since the two overlap.

    The host's waits are listed apart. They last as long as the work that others queued.
    """
    on_host = [e for e in events if e.device_type.name == "CPU" and e.name not in _NOT_THE_PROGRAMS]
    costs: Costs = collections.defaultdict(lambda: [0, 0.0, 0])
    for event in on_host:
        owner = _owner(event)
        if _DRIVER_CALL.match(event.name) and _BLOCKS.search(event.name):
            cost = costs[f"{WAITING} in {owner.name}" if _is_operator(owner) else WAITING]
            cost[0] += "Synchronize" in event.name
        elif _is_operator(owner):
            cost = costs[owner.name]
            cost[0] += owner is event
        else:
            continue  # an annotation, whose own time is Python's
        cost[1] += event.self_cpu_time_total / 1e6
        cost[2] += max(event.self_cpu_memory_usage, 0) + max(event.self_device_memory_usage, 0)

    launches = {event.id: event for event in on_host if _DRIVER_CALL.match(event.name)}
    device_s: dict[str, float] = collections.defaultdict(float)
    for kernel in events:
        if kernel.device_type.name == "CPU" or kernel.is_user_annotation:
            continue
        name = _launching_operator(launches.get(kernel.id))
        if name is None:  # Triton's, an extension's, or one of a replayed graph
            name = _kernel_name(kernel.name)
            costs[name][0] += 1
        device_s[name] += kernel.time_range.elapsed_us() / 1e6
    for name, seconds in device_s.items():
        costs[name][1] = max(costs[name][1], seconds)
    return dict(costs)


def _is_operator(event: Any) -> bool:
    return "::" in event.name


def _owner(event: Any) -> Any:
    """The operator that a person would know: `aten::item`, not `aten::_local_scalar_dense`."""
    while (parent := event.cpu_parent) is not None and parent.name.startswith("aten::"):
        if event.name.startswith("aten::") and not _BOOKKEEPING.match(event.name):
            break
        event = parent
    return event


def _launching_operator(launch: Any) -> str | None:
    if launch is None or launch.cpu_parent is None:
        return None
    owner = _owner(launch.cpu_parent)
    return owner.name if _is_operator(owner) else None


def _kernel_name(signature: str) -> str:
    """Without C++'s template arguments and parameters, which run to hundreds of characters."""
    plain = signature.removeprefix("void ").replace("(anonymous namespace)::", "")
    return re.split(r"<|(?<! )\(", plain)[0]
