"""The words for a change, shared by the pages and the feed."""

import re
from datetime import datetime

from stepwatch.config.quantities import count
from stepwatch.history.changes import SeriesChange
from stepwatch.history.findings import Finding
from stepwatch.report.units import format_apart, format_change, format_value


def day(date: datetime) -> str:
    return f"{date.day} {date:%b %Y}"


def plain(value: str) -> str:
    """A parameter's repr without the quotes of a string."""
    match = re.fullmatch(r"'([^']+)'", value)
    return match[1] if match else value


def ratio_text(ratio: float) -> str:
    """A fall to a hundredth says more as ×0.01 than as −99%."""
    text = f"×{ratio:.2g}" if ratio < 0.1 else format_change(ratio)
    return text.replace("-", "−")


def size(change: SeriesChange, now: bool = False) -> str:
    after, ratio = (change.now, change.ratio_now) if now else (change.after, change.ratio)
    if after is None:
        return "fails"
    if ratio and ratio > 0 and change.before > 0:
        return ratio_text(ratio)
    difference = format_value(abs(after - change.before), change.series.benchmark.unit)
    return f"{'+' if after > change.before else '−'}{difference}"


def levels(change: SeriesChange) -> str:
    before, after = format_apart(change.before, change.after, change.series.benchmark.unit)
    return f"{before} → {'fails' if change.after is None else after}"


def tone(change: SeriesChange) -> str:
    if change.kind == "environment":
        return "neutral"
    return "worse" if change.worse else "better"


def verdict(change: SeriesChange) -> str:
    return {"environment": "environment", "failure": "failed"}.get(change.kind, tone(change))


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
    return ("▲▼" if change.worse else "△▽")[change.after < change.before]


def title(finding: Finding) -> str:
    change, others = finding.headline, len(finding.changes) - 1
    more = f" and {count(others, 'more', 'more')}" if others else ""
    return f"{label(change)} at {finding.commit.short}: {change.series.name} {size(change)}{more}"
