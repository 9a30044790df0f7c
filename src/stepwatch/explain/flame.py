"""Both sides' profiles as one tree of call stacks, for a differential flame graph."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from stepwatch.explain.blame import Blame, Location
from stepwatch.explain.medians import median_amounts
from stepwatch.measure.processes.replies import Profiled, SiteCost
from stepwatch.measure.side import BASE, HEAD
from stepwatch.results.comparison import FlameFrame, FlameGraph
from stepwatch.text import clip

_Path = tuple[tuple[str, bool], ...]  # each frame's name, and whether the diff touched it

_MOST_FRAMES = 150
_NARROWEST = 0.004  # of the whole
_SAME_LINE = 0.6  # how alike an edited line must be to share a frame with its old self


def flame_graph(
    profiles: Mapping[str, Sequence[Profiled]], blame: Blame, column: str, unit: str
) -> FlameGraph | None:
    totals: defaultdict[_Path, dict[str, float]] = defaultdict(lambda: {BASE: 0.0, HEAD: 0.0})
    namer = _Namer(blame)
    for side in (HEAD, BASE):
        amounts = median_amounts(profiles[side], column, functools.partial(namer.path, side))
        for path, amount in amounts.items():
            for depth in range(len(path) + 1):
                totals[path[:depth]][side] += amount
    widths = {path: max(sides.values()) for path, sides in totals.items()}
    widest = sorted(widths, key=lambda path: (-widths[path], len(path)))[:_MOST_FRAMES]
    frames = []
    for path in sorted(widest):
        if widths[path] > _NARROWEST * widths[()]:
            name, changed = path[-1] if path else ("all", False)
            base, head = (float(f"{totals[path][side]:.4g}") for side in (BASE, HEAD))
            frames.append(FlameFrame(len(path), name, base, head, changed))
    return FlameGraph(unit, tuple(frames)) if frames else None


class _Namer:
    """Names head's frames first, so that base's can take the same names."""

    def __init__(self, blame: Blame) -> None:
        self._blame = blame
        self._edited: dict[Location, None] = {}
        self._names: dict[tuple[str, str, int], tuple[str, bool]] = {}

    def path(self, side: str, cost: SiteCost) -> _Path:
        frames = [self._frame(side, file, line) for file, line, _ in cost.stack]
        return (*frames, *((name, False) for name in (cost.module, cost.name) if name))

    def _frame(self, side: str, file: str, line: int) -> tuple[str, bool]:
        if (side, file, line) not in self._names:
            location = self._blame.of_frame(side, file, line)
            if location.only_in_base:
                location = self._blame.successor(location, self._edited, _SAME_LINE) or location
            elif location.hunk:
                self._edited[location] = None
            where = f"{location.file}:{location.line}{' in base' if location.only_in_base else ''}"
            name = f"{where}  {clip(self._blame.text(location), 80)}"
            self._names[side, file, line] = name, bool(location.hunk)
        return self._names[side, file, line]
