"""What a report says about a result's causes and its work, as plain text."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stepwatch.report.plain_text import one_line
from stepwatch.report.units import format_apart, format_change, format_value
from stepwatch.results.comparison import Cause, Result
from stepwatch.text import clip, count, some_of

_FEEDS = "its value seems to reach the lines that grew"
_WORK = {  # the unit, and the words after a figure
    "flops": ("FLOPs", ""),
    "bytes_moved": ("bytes", " moved"),
    "operator_calls": ("", " operator calls"),
    "host_syncs": ("", " host syncs"),
}


@dataclass(frozen=True)
class Why:
    """A line to look at, and the operators and functions that grew there."""

    items: tuple[str, ...]
    file: str = ""  # as it is, for a link
    line: int = 0
    changed: bool = False
    source: str = ""
    module: str = ""

    @property
    def place(self) -> str:
        return one_line(f"{self.file}:{self.line}") if self.file else ""

    @property
    def heading(self) -> str:
        """The place and the module. It is empty where the causes belong to no line."""
        module = f"in {self.module}" if self.module else ""
        return ", ".join(filter(None, (self.place, "changed" if self.changed else "", module)))

    def clipped(self, most: int) -> "Why":
        return replace(
            self,
            items=tuple(clip(item, most) for item in self.items[:4]),
            file=self.file if len(self.file) <= most else "",
            source=clip(self.source, most),
            module=clip(self.module, most),
        )

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.heading, self.source, "; ".join(self.items))))


def whys(result: Result) -> tuple[Why, ...]:
    def place(cause: Cause) -> tuple[str | None, int | None]:
        if cause.package:
            return cause.package, None
        return (None, None) if _is_gone(cause) else (cause.file, cause.line)

    groups = (list(causes) for _, causes in itertools.groupby(result.causes, place))
    leads = (cause.fed_by for cause in result.causes if cause.fed_by)
    return (
        *(Why((_FEEDS,), lead.file, lead.line, True, one_line(lead.source)) for lead in leads),
        *(_why(causes, result.unit) for causes in groups),
    )


def describe_cause(cause: Cause, unit: str = "") -> str:
    if cause.step is not None or cause.package:
        return one_line(cause.name)
    if cause.base_bytes is not None:
        cost = format_apart(cause.base_bytes, cause.head_bytes, "bytes")
    elif cause.base_count is not None:
        cost = format_apart(cause.base_count, cause.head_count, one_line(unit))
    else:
        cost = format_apart(cause.base_seconds, cause.head_seconds, "seconds")
    name = one_line(cause.name)
    calls = f"{name}  {cause.base_calls:,} → {cause.head_calls:,} calls"
    if name.startswith(("graph break: ", "recompiled, ")):  # these are no calls
        return calls.removesuffix(" calls")
    if (cause.base_count, cause.head_count) == (cause.base_calls, cause.head_calls):
        return calls
    if cause.base_calls == cause.head_calls:
        among = f" in {count(cause.head_calls, 'call')}" if cause.head_calls else ""
        return f"{name}  {cost[0]} → {cost[1]}{among}"
    if not cause.head_calls:
        return f"{calls}, which took {cost[0]}"
    return f"{calls}, {cost[0]} → {cost[1]}" if cause.base_calls else f"{calls}, {cost[1]}"


def describe_work(result: Result) -> str:
    """A line on the work that was counted, if any was."""
    if not result.work:
        return ""
    moved, same = [], []
    for name, (unit, words) in _WORK.items():
        if (sides := result.work.get(name)) is None:
            continue
        if sides.base == sides.head:
            singular = words.removesuffix("s") if sides.head == 1 else words
            same.append(format_value(sides.head, unit) + singular)
            continue
        base, head = format_apart(sides.base, sides.head, unit)
        change = f" ({format_change(sides.head / sides.base)})" if sides.base else ""
        moved.append(f"{base} → {head}{words}{change}")
    parts = [", ".join(moved), f"the same: {', '.join(same)}" if same else ""]
    if result.uncounted:
        parts.append(f"no FLOP formula for {one_line(some_of(result.uncounted))}")
    return f"work: {'; '.join(filter(None, parts))}"


def _is_gone(cause: Cause) -> bool:
    return cause.base_calls > 0 and cause.head_calls == 0


def _why(causes: Sequence[Cause], unit: str) -> Why:
    first, items = causes[0], tuple(describe_cause(cause, unit) for cause in causes)
    if _is_gone(first):
        return Why(items)
    where = (first.file or "", first.line or 0, bool(first.changed))
    return Why(items, *where, one_line(first.source or ""), one_line(first.module or ""))
