"""Ranks what grew between two sides' profiles, by the line that is responsible."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from stepwatch.explain.blame import Blame, Location, Stack
from stepwatch.explain.line_diff import shown_source
from stepwatch.explain.overhead import OVERHEAD
from stepwatch.measure.processes.replies import Profiled, SiteCost
from stepwatch.measure.side import BASE, HEAD
from stepwatch.measure.worker.operators import WAITING
from stepwatch.results.comparison import Cause, SourceLine
from stepwatch.stats.paired.estimate import Floats

SECONDS = "seconds"

_MOST_LINES, _MOST_IN_A_LINE, _MOST_GONE = 5, 3, 2
_SLIGHT, _LARGE = 0.1, 0.4  # of the largest growth
_SLIGHT_IF_CHANGED = 0.03
_NEGLIGIBLE, _ENOUGH = 0.03, 0.85  # of the measured change
_SURE = 0.8  # the share of pairs of profiles in which head must be the costlier
_STALL = 2.0  # times an operator's median
_ROUNDING = 1e-6  # a call in every tenth step counts as one
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")
_TENSOR_METHOD = "torch/_tensor.py:"


@dataclass(eq=False)
class _Entry:
    """An operator or a function at one line, with a figure for each profile of each side."""

    location: Location
    name: str
    amounts: dict[str, Floats]
    calls: dict[str, Floats]
    modules: set[str] = field(default_factory=set)
    stack: Stack = ()  # one of those by which head reaches it
    overhead_s: float = 0.0  # taken out of each of head's profiles, as the profiler's own cost

    def amount(self, side: str) -> float:
        return float(np.median(self.amounts[side]))

    def without_stalls(self, side: str) -> Floats:
        """The amounts, capped, since a busy machine stalls a few operators in every profile."""
        return np.minimum(self.amounts[side], _STALL * self.amount(side))

    def call_count(self, side: str) -> int:
        return math.ceil(np.median(self.calls[side]) - _ROUNDING)

    @property
    def growth(self) -> float:
        return self.amount(HEAD) - self.amount(BASE)

    @property
    def most_growth(self) -> float:
        """The growth with the overhead put back where that rough estimate could hide new calls."""
        has_new_calls = self.is_operator and self.call_count(HEAD) > self.call_count(BASE)
        return self.growth + self.overhead_s if has_new_calls else self.growth

    @property
    def is_operator(self) -> bool:
        return "::" in self.name

    @property
    def is_gone(self) -> bool:
        return not self.call_count(HEAD) and not self.amount(HEAD)


def rank_causes(
    profiles: Mapping[str, Sequence[Profiled]],
    blame: Blame,
    column: str = SECONDS,
    unit: str = SECONDS,
    change: float | None = None,
) -> tuple[Cause, ...]:
    """What grew, line by line; then any new wait for the GPU, and the operators that are gone.

    `change` is what was measured, in the unit of `column`.
    """
    if not profiles[BASE] or not profiles[HEAD]:
        return ()
    entries = _entries(profiles, blame, column)
    waits = [entry for entry in entries if entry.name.startswith(WAITING)]
    work = [entry for entry in entries if not entry.name.startswith(WAITING)]
    lines = _by_line(work)
    growths = _growth_by_line(lines)
    if column == SECONDS and change and sum(growths.values()) < _NEGLIGIBLE * change:
        growths = {}  # among many lines, a few grow by luck
    shown = [entry for line in _lines_to_show(growths, change) for entry in _largest(lines[line])]
    if column == "peak_memory" and shown and not shown[0].location.hunk:
        shown = _upstream(profiles, blame, _SLIGHT * max(growths.values())) + shown
    # An old wait grows with whatever it waits for.
    waits = [entry for entry in waits if entry.call_count(HEAD) > entry.call_count(BASE)]
    shown += sorted(waits, key=lambda entry: -entry.growth)[:1]
    least = _SLIGHT * max(growths.values(), default=math.inf)
    gone = [e for e in work if e.is_gone and e.is_operator and e.amount(BASE) >= least]
    shown += sorted(gone, key=lambda entry: entry.growth)[:_MOST_GONE]
    causes = [_cause(entry, blame, unit) for entry in shown]
    if shown and not shown[0].location.hunk and (found := _feeding(shown[0], lines, blame)):
        fed_by = SourceLine(found.file, found.line, shown_source(blame.text(found)))
        causes[0] = msgspec.structs.replace(causes[0], fed_by=fed_by)
    return tuple(causes)


def _entries(profiles: Mapping[str, Sequence[Profiled]], blame: Blame, column: str) -> list[_Entry]:
    entries: dict[tuple[Location, str], _Entry] = {}
    lines_of: defaultdict[str, list[Location]] = defaultdict(list)  # in head, by name

    def entry_for(side: str, cost: SiteCost) -> _Entry:
        location = blame.of(side, cost.stack)
        if location.only_in_base:
            location = blame.successor(location, lines_of[cost.name]) or location
        if (location, cost.name) not in entries:
            amounts, calls = ({s: np.zeros(len(profiles[s])) for s in profiles} for _ in range(2))
            entries[location, cost.name] = _Entry(location, cost.name, amounts, calls)
            if side == HEAD:
                lines_of[cost.name].append(location)
        return entries[location, cost.name]

    for side in (HEAD, BASE):
        known: dict[object, _Entry] = {}
        for index, profile in enumerate(profiles[side]):
            for cost in profile.costs:
                if (key := (cost.stack, cost.name)) not in known:
                    known[key] = entry_for(side, cost)
                entry, amount = known[key], cost.amounts.get(column, 0)
                entry.amounts[side][index] += amount
                calls = entry.calls[side]
                if cost.stack and cost.name == f"{cost.stack[-1][0]}:{cost.stack[-1][2]}":
                    calls[index] = max(calls[index], cost.calls)  # each line reports the same calls
                else:
                    calls[index] += cost.calls
                if side == HEAD and amount:
                    entry.overhead_s += cost.amounts.get(OVERHEAD, 0) / len(profiles[HEAD])
                    entry.modules.add(cost.module)
                    entry.stack = entry.stack or cost.stack
    return list(entries.values())


def _by_line(entries: Iterable[_Entry]) -> dict[Location, list[_Entry]]:
    lines: dict[Location, list[_Entry]] = {}
    for entry in entries:
        lines.setdefault(entry.location, []).append(entry)
    return lines


def _upstream(
    profiles: Mapping[str, Sequence[Profiled]], blame: Blame, least_bytes: float
) -> list[_Entry]:
    """The changed line that allocates most, such as a cast whose tensor is gone by the peak."""
    lines = _by_line(e for e in _entries(profiles, blame, "allocated") if e.location.hunk)
    growths = _growth_by_line(lines)
    line = max(growths, key=growths.__getitem__, default=None)
    return _largest(lines[line]) if line and growths[line] >= least_bytes else []


def _feeding(first: _Entry, lines: Iterable[Location], blame: Blame) -> Location | None:
    if first.stack:
        return blame.feeding(first.stack)
    # A library's model runs no line of the project's, but its weights know the one that built it.
    changed = [line for line in lines if line.hunk and not line.only_in_base]
    return changed[0] if len(changed) == 1 else None


def _growth_by_line(lines: Mapping[Location, Sequence[_Entry]]) -> dict[Location, float]:
    """Each line's share of its hunk's net growth, since new lines replace the cost of old ones."""
    groups: defaultdict[object, list[Location]] = defaultdict(list)
    for line in lines:
        groups[(line.file, line.hunk) if line.hunk else line].append(line)
    growths: dict[Location, float] = {}
    for members in groups.values():
        entries = [entry for line in members for entry in lines[line]]
        # The scatter of a large operator that runs as before can hide the new ones beside it.
        net = _sure_growth(entries) or _sure_growth(list(filter(_has_moved, entries)))
        own = {line: sum(entry.growth for entry in _largest(lines[line])) for line in members}
        if net > 0 and (total := sum(own.values())):
            growths |= {line: net * growth / total for line, growth in own.items() if growth}
    return growths


def _has_moved(entry: _Entry) -> bool:
    """Whether it is called more or less often, or has surely become cheaper."""
    cheaper = _is_surely_less(entry.without_stalls(HEAD), entry.without_stalls(BASE))
    return cheaper or entry.call_count(BASE) != entry.call_count(HEAD)


def _sure_growth(entries: Sequence[_Entry]) -> float:
    """The growth of their sum, or 0 where the profiles' own scatter could explain it."""
    base, head = (
        np.sum([e.without_stalls(side) for e in entries], axis=0) for side in (BASE, HEAD)
    )
    return float(np.median(head) - np.median(base)) if _is_surely_less(base, head) else 0.0


def _is_surely_less(some: Floats, others: Floats) -> bool:
    return bool(np.mean(np.less.outer(some, others)) >= _SURE)


def _largest(entries: Sequence[_Entry]) -> list[_Entry]:
    grown = sorted((entry for entry in entries if entry.growth > 0), key=lambda e: -e.growth)
    kept = [entry for entry in grown if entry.most_growth >= _SLIGHT * grown[0].growth]

    def says_little(entry: _Entry) -> bool:
        """A comprehension is only the line itself, and a Tensor's method mostly wraps operators."""
        is_wrapper = entry.name.startswith(_TENSOR_METHOD) and entry is not grown[0]
        return is_wrapper or entry.name.endswith(_COMPREHENSIONS)

    return sorted(kept, key=says_little)[:_MOST_IN_A_LINE]


def _lines_to_show(growths: Mapping[Location, float], change: float | None) -> list[Location]:
    """The diff's lines and then others, without small ones once the change is accounted for."""
    largest = max(growths.values(), default=0.0)
    left = _ENOUGH * change if change and change > 0 else math.inf
    chosen: list[Location] = []
    for line in sorted(growths, key=lambda line: (not line.hunk, -growths[line])):
        least = _SLIGHT_IF_CHANGED if line.hunk and not chosen else _SLIGHT
        if growths[line] >= largest * (least if left > 0 else _LARGE):
            chosen.append(line)
            left -= growths[line]
    return chosen[:_MOST_LINES]


def _cause(entry: _Entry, blame: Blame, unit: str) -> Cause:
    calls = entry.call_count(BASE), entry.call_count(HEAD)
    base, head = entry.amount(BASE), entry.amount(HEAD)
    fields = blame.cause_fields(entry.location)
    fields["module"] = _common_module(entry.modules) or None
    if unit == SECONDS:
        return Cause(entry.name, *calls, base, head, **fields)
    kind = "bytes" if unit == "bytes" else "count"
    fields |= {f"base_{kind}": round(base), f"head_{kind}": round(head)}
    return Cause(entry.name, *calls, 0.0, 0.0, **fields)


def _common_module(paths: Iterable[str]) -> str:
    levels = zip(*(path.split(".") for path in paths), strict=False)
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return ".".join(names[0] for names in shared)
