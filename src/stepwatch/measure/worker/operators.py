"""What each torch operator cost at each site, from the events of torch's profiler."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .sites import HASH, CallSite, graft

WAITING = "waiting for the GPU"

_BOOKKEEPING = re.compile(r"aten::(_|as_strided|empty|resize_|resolve_|result_type)")
_DRIVER_CALL = re.compile(r"(cuda|cu|hip)[A-Z]")
_BLOCKS = re.compile(r"Synchronize|Memcpy")  # a copy to pageable memory waits for the queue
_QUEUE_IS_FULL = "Command Buffer Full"  # a launch then waits for an earlier kernel to end
_NOT_THE_PROGRAMS = ("[memory]", "Activity Buffer Request")
_BACKWARD = "autograd::engine::evaluate_function: "


@dataclass
class OperatorCost:
    calls: int = 0
    events: int = 0  # of the profiler
    host_s: float = 0.0
    device_s: float = 0.0
    allocated_bytes: int = 0

    @property
    def seconds(self) -> float:
        """The host and the GPU work at the same time."""
        return max(self.host_s, self.device_s)


def operator_costs(
    events: Sequence[Any],
    site_at: Callable[[float], CallSite],
    claim: Callable[[Any], float] = lambda event: event.self_cpu_time_total / 1e6,
) -> dict[tuple[CallSite, str], OperatorCost]:
    """`site_at` takes the events' microseconds. `claim` gives the own seconds of each listed here.

    The host's waits are listed apart. They last as long as the work that others queued.
    """
    on_host = [e for e in events if e.device_type.name == "CPU" and e.name not in _NOT_THE_PROGRAMS]
    sites = _sites(on_host, site_at)
    costs: dict[tuple[CallSite, str], OperatorCost] = collections.defaultdict(OperatorCost)
    for event in on_host:
        owner = _owner(event)
        name = _operator_name(owner)
        if _DRIVER_CALL.match(event.name) and _BLOCKS.search(event.name):
            cost = costs[sites[id(owner)], f"{WAITING} in {name}" if name else WAITING]
            is_call = "Synchronize" in event.name
        elif event.name == _QUEUE_IS_FULL:
            cost, is_call = costs[sites[id(event)], WAITING], False
        elif name:
            cost, is_call = costs[sites[id(owner)], name], owner is event
        else:
            continue  # an annotation, whose own time is Python's
        if is_call:
            cost.calls += 1
        cost.events += 1
        cost.host_s += claim(event)
        cost.allocated_bytes += max(event.self_cpu_memory_usage, 0)
        cost.allocated_bytes += max(event.self_device_memory_usage, 0)

    launches = {event.id: event for event in on_host if _DRIVER_CALL.match(event.name)}
    for kernel in events:
        if kernel.device_type.name == "CPU" or kernel.is_user_annotation:
            continue
        launch = launches.get(kernel.id)
        owner = launch and launch.cpu_parent and _owner(launch.cpu_parent)
        if owner and "::" in owner.name and not owner.name.startswith(_BACKWARD):
            cost = costs[sites[id(owner)], owner.name]
        else:  # Triton's, an extension's, or one of a replayed graph
            cost = costs[sites[id(launch)] if launch else CallSite(), kernel_name(kernel.name)]
            cost.calls += 1
        cost.device_s += kernel.time_range.elapsed_us() / 1e6
    return dict(costs)


def kernel_name(signature: str) -> str:
    """A kernel's name without its C++ arguments, which run to hundreds of characters."""
    plain = signature.removeprefix("void ").replace("(anonymous namespace)::", "")
    return HASH.sub("generated", re.split(r"<|(?<! )\(", plain)[0])


def _sites(events: Sequence[Any], site_at: Callable[[float], CallSite]) -> dict[int, CallSite]:
    """Each event's site, by its id. A backward operator has the site of its forward one."""
    sites: dict[int, CallSite] = {}
    forward: dict[tuple[int, int], CallSite] = {}  # by thread and autograd node
    nodes: dict[int, tuple[CallSite, CallSite]] = {}  # the sites of forward and of `backward()`
    last = CallSite()
    for event in sorted(events, key=lambda e: (e.time_range.start, -e.time_range.end)):
        span, parent = event.time_range, event.cpu_parent
        site = site_at((span.start + span.end) / 2)
        if event.name.startswith(_BACKWARD):
            # A node that accumulates a gradient has no number, and follows the one that made it.
            last = site = forward.get((event.fwd_thread, event.sequence_nr), last)
            nodes[id(event)] = last, site_at(span.start)
        elif id(parent) in nodes:
            origin, caller = nodes[id(event)] = nodes[id(parent)]
            inner = (
                CallSite()
                if site == caller
                else CallSite(site.stack[len(caller.stack) :], site.module)
            )
            site = graft(origin, inner)
        if event.sequence_nr >= 0 and not event.fwd_thread:
            forward[event.thread, event.sequence_nr] = site  # the last with a number made its node
        sites[id(event)] = site
    return sites


def _operator_name(event: Any) -> str | None:
    return str(event.name).removeprefix(_BACKWARD) if "::" in event.name else None


def _owner(event: Any) -> Any:
    """The operator that a person would know: `aten::item`, not `aten::_local_scalar_dense`."""
    while (parent := event.cpu_parent) is not None:
        if parent.name == _BACKWARD + event.name:
            return parent
        known = event.name.startswith("aten::") and not _BOOKKEEPING.match(event.name)
        if known or not parent.name.startswith("aten::"):
            break
        event = parent
    return event
