"""The words for a change, shared by the pages and the feed."""

import math
import re
from datetime import datetime
from typing import NamedTuple

from stepwatch.history.failures import FailureReason
from stepwatch.history.findings import Finding
from stepwatch.history.series import Series
from stepwatch.history.series_change import SeriesChange
from stepwatch.report.units import format_apart, format_change, format_value
from stepwatch.site.series_view import SeriesView
from stepwatch.text import count

UNRECORDED = "an upgrade that was not recorded"

_RETIREMENTS = {
    "benchmark": "not in the suite",
    "parameters": "earlier parameters",
    "environment": "retired environment",
    "machine": "retired machine",
}


class News(NamedTuple):
    """The state of a series, in a few words."""

    style: str  # CSS classes
    text: str
    remark: str


def day(date: datetime) -> str:
    return f"{date.day} {date:%b %Y}"


def ratio_text(ratio: float) -> str:
    """A ratio in words. A fall to a hundredth says more as ×0.01 than as −99%."""
    text = f"×{ratio:.2g}" if ratio < 0.1 else format_change(ratio)
    return text.replace("-", "−")


def size(change: SeriesChange) -> str:
    """What this change did by itself."""
    if change.after is None:
        return "fails"
    return _size_of_move(change.before, change.after, change.series.benchmark.unit)


def _size_of_move(before: float, after: float, unit: str) -> str:
    if before > 0 and 0 < after / before < math.inf:
        return ratio_text(after / before)
    return f"{'+' if after > before else '−'}{format_value(abs(after - before), unit)}"


def size_now(change: SeriesChange) -> str:
    """What is left of it today."""
    if change.now is None:
        return size(change)
    return _size_of_move(change.before, change.now, change.series.benchmark.unit)


def size_in_all(line: SeriesView) -> str:
    """How far today's level is from the best. Nothing where the series is not in that state."""
    before, now = line.standing.before, line.standing.now
    if before is None or now is None:
        return ""
    return _size_of_move(before, now, line.series.benchmark.unit)


def summary(change: SeriesChange) -> str:
    text = label(change) if change.after is None else f"{label(change)} {size(change)}"
    return ", ".join(filter(None, (text, origin(change))))


def origin(change: SeriesChange) -> str:
    """What may have brought it. Nothing where its commit is the only suspect."""
    causes = ", ".join(change.causes)
    if change.is_machine_speed:
        return causes or "the machine's speed"
    if change.kind == "environment":
        return causes or UNRECORDED
    if change.suspects is None:
        commits = f"after {change.previous.short}"
    elif change.kind == "drift":
        commits = f"over {count(len(change.suspects), 'commit')}"
    else:
        commits = f"{len(change.suspects):,} suspects" if len(change.suspects) > 1 else ""
    return f"{commits or 'this commit'}, or {causes}" if causes else commits


def undone_by_environment(change: SeriesChange) -> str:
    """The upgrade that undid it. Nothing where a commit did, or the machine's speed came back."""
    if change.undone_by_environment is None or change.is_machine_speed:
        return ""
    return ", ".join(change.undone_by_environment) or UNRECORDED


def notes(change: SeriesChange) -> tuple[str, ...]:
    found = []
    if change.is_worse_now and size_now(change) != size(change):
        found.append(f"{size_now(change)} of {size(change)} is left")
    if accepted := change.accepted:
        found.append(f"accepted by {accepted.user} in #{accepted.pull_request}")
    if change.series.rule.report_only:
        found.append("report only")
    return tuple(found)


def news(line: SeriesView) -> News:
    series, standing = line.series, line.standing
    if series.retirement:
        return News("tag", _RETIREMENTS[series.retirement], "")
    if standing.state == "failing" and standing.since:
        return News("worse", f"✕ since {day(standing.since.date)}", "")
    if standing.before is not None and standing.now is not None:
        arrow = "▼" if standing.now < standing.before else "▲"
        remark = "accepted" if line.is_accepted else "worse"
        return News("delta worse", f"{arrow} {size_in_all(line)}", remark)
    if standing.state == "maybe-worse":
        return News("unsure", "may be worse", "")
    if change := line.latest_change:
        return News(f"delta {tone(change)}", f"{glyph(change)} {size(change)}", verdict(change))
    if series.derived_from:
        return News("", "", "derived")
    return News("", "", next(reversed(series.breaks.values()), ""))


def failure_kind(reason: FailureReason | None, *, check: str = "check failed") -> str:
    kinds = {"check": check, "error": "crashed", "timeout": "timed out", "build": "build failed"}
    return kinds.get(reason.kind, "failed") if reason else "failed"


def failure(reason: FailureReason | None) -> str:
    """The kind of failure and its message, or nothing where no reason was stored."""
    return f"{failure_kind(reason)}: {reason.message}" if reason else ""


def why_it_fails(change: SeriesChange) -> str:
    """The latest reason, and the first too if it was another."""
    latest, first = failure(change.reason), failure(change.first_reason)
    if first in ("", latest):
        return latest
    return f"{latest or 'no reason was stored'} (at first, {first})"


def limit(series: Series) -> str:
    """What a move must reach to be a change."""
    rule, unit = series.rule, series.benchmark.unit
    tolerance = f" and {format_value(rule.tolerance, unit)}" if rule.tolerance else ""
    return f"{rule.threshold * 100:g}%{tolerance}"


def fact(key: str, value: str) -> str:
    """A machine's fact for people. asv stores memory in bytes, and once did in KiB."""
    if key != "ram" or not re.fullmatch(r"[0-9]{6,18}", value):
        return value
    return format_value(int(value) * (1024 if int(value) < 2**31 else 1), "bytes")


def levels(change: SeriesChange) -> str:
    before, after = format_apart(change.before, change.after, change.series.benchmark.unit)
    return f"{before} → {'fails' if change.after is None else after}"


def tone(change: SeriesChange) -> str:
    if change.is_machine_speed:
        return "neutral"
    return "worse" if change.worse else "better"


def verdict(change: SeriesChange) -> str:
    if change.is_machine_speed:
        return "environment"
    return "failed" if change.kind == "failure" else tone(change)


def label(change: SeriesChange) -> str:
    if change.kind == "drift":
        return "Drift, worse" if change.worse else "Drift, better"
    return change.kind.capitalize()


def glyph(change: SeriesChange) -> str:
    """The way the value went; filled when that is worse."""
    if change.after is None:
        return "✕"
    if change.kind == "environment":
        return "◇"
    up, down = ("▲", "▼") if change.worse else ("△", "▽")
    return down if change.after < change.before else up


def title(finding: Finding) -> str:
    change, others = finding.headline, len(finding.changes) - 1
    more = f" and {others:,} more" if others else ""
    return f"{label(change)} at {finding.commit.short}: {change.series.name} {size(change)}{more}"
