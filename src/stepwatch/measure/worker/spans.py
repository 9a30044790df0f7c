"""Joins the line timer's spans with the events of torch's profiler, by their common clock."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from .line_timer import Place
from .sites import CallSite


class Spans:
    """Times are in microseconds since `origin_ns`. `thread` is the profiler's for the timed one."""

    def __init__(
        self, spans: Sequence[tuple[int, int, Place]], origin_ns: int, thread: int | None
    ) -> None:
        self._starts = [(start - origin_ns) / 1e3 for start, _, _ in spans]
        self._ends = [(end - origin_ns) / 1e3 for _, end, _ in spans]
        self._places = [place for _, _, place in spans]
        self._thread = thread

    def site_at(self, time_us: float) -> CallSite:
        index = self._index(time_us)
        return self._places[index].site if index >= 0 else CallSite()

    def claim(self, event: Any) -> float:
        """Takes an event's own seconds from the lines that ran it, and returns them.

        Python that runs inside an operator, as a hook does, stays with its own lines.
        """
        edges = [event.time_range.start]
        for child in event.cpu_children:
            edges += [child.time_range.start, child.time_range.end]
        edges.append(event.time_range.end)
        total_us = 0.0
        for start, end in zip(edges[::2], edges[1::2]):
            first, last = self._index(start), self._index(end)
            if first == last or first < 0 or event.thread != self._thread:
                parts = {last: end - start}
            else:
                parts = {first: self._ends[first] - start, last: end - self._starts[last]}
            for index, length_us in parts.items():
                total_us += max(length_us, 0)
                if index >= 0 and start < self._ends[index]:
                    self._places[index].ns -= round(max(length_us, 0) * 1e3)
        return total_us / 1e6

    def _index(self, time_us: float) -> int:
        return bisect.bisect(self._starts, time_us) - 1
