"""What ran when, for a trace viewer: the project's lines, torch's operators and GPU kernels."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import Any

from .line_timer import Place
from .operators import kernel_name

Slice = tuple[str, str, float, float]  # the track, the name, and the start and length in µs

_MOST_SLICES = 20_000


def timeline(
    spans: Sequence[tuple[int, int, Place]], events: Sequence[Any], origin_ns: int
) -> list[Slice]:
    """The longest slices. Times count from `origin_ns`, as those of the events do."""
    slices = [*_lines(spans, origin_ns), *map(_operator, events)]
    return heapq.nlargest(_MOST_SLICES, slices, key=lambda item: item[3])


def _lines(spans: Sequence[tuple[int, int, Place]], origin_ns: int) -> Iterator[Slice]:
    running: list[tuple[str, int]] = []
    current, ended = None, 0
    for start, end, place in [*spans, (0, 0, None)]:
        if place is not current:
            names = _names(place) if place else []
            while [name for name, _ in running] != names[: len(running)]:
                name, began = running.pop()
                yield "Python", name, (began - origin_ns) / 1e3, (ended - began) / 1e3
            running += [(name, start) for name in names[len(running) :]]
        current, ended = place, end


def _names(place: Place) -> list[str]:
    lines = [f"{file}:{line} {function}" for file, line, function in place.site.stack]
    return lines if place.is_line or not place.name else [*lines, place.name]


def _operator(event: Any) -> Slice:
    span = event.time_range
    on_host = event.device_type.name == "CPU"
    stream = getattr(event, "device_resource_id", event.thread)  # its name before torch 2.4
    track = f"torch, thread {event.thread}" if on_host else f"GPU, stream {stream}"
    return track, kernel_name(event.name), span.start, span.end - span.start
