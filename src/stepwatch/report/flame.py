"""Lays out a differential flame graph, once with each side's widths."""

from dataclasses import dataclass

from stepwatch.report.plain_text import one_line
from stepwatch.report.units import format_apart
from stepwatch.results.comparison import FlameGraph

_NARROWEST = 0.15  # percent


@dataclass(frozen=True)
class Box:
    depth: int
    left: float  # in percent of the costlier side's total, so that both drawings share a scale
    width: float
    name: str
    title: str
    heat: int  # -100 to 100: how much it shrank or grew, beside the frame that moved most
    changed: bool


def boxes(graph: FlameGraph, side: str) -> list[Box]:
    if not graph.frames:
        return []
    whole = max(graph.frames[0].base, graph.frames[0].head) or 1.0
    most = max(abs(frame.head - frame.base) for frame in graph.frames) or 1.0
    found: list[Box] = []
    edges = [0.0]  # where the next frame of each depth begins
    for frame in graph.frames:
        depth = max(0, min(frame.depth, len(edges) - 1))
        left, width = edges[depth], 100 * getattr(frame, side) / whole
        edges[depth:] = [left + width, left]
        if width >= _NARROWEST:
            name, growth = one_line(frame.name), (frame.head - frame.base) / most
            amounts = " → ".join(format_apart(frame.base, frame.head, one_line(graph.unit)))
            # A frame that is new or gone stands out, though it is a small part of the change.
            own = (frame.head - frame.base) / max(frame.base, frame.head)
            heat = round(100 * abs(growth * own) ** 0.4) * (1 if growth > 0 else -1)
            place = (depth, round(left, 2), round(width, 2))
            found.append(Box(*place, name, f"{name}: {amounts}", heat, frame.changed))
    return found
