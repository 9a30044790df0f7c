"""The verdict on one series between two commits. site/static/judging.js gives the same."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from stepwatch.config.settings import MetricRule
from stepwatch.diff.points import Points
from stepwatch.history.series import NO_PIECE, Series
from stepwatch.results.comparison import Interval
from stepwatch.results.diff import RecordedResult
from stepwatch.stats.paired.verdict import Status, Verdict, judge_statuses

_Z_95 = 1.96
_ROUNDING = 1e-9
_MOST_LOG = 600.0


class _Reading(NamedTuple):
    value: float
    error: float


def judge_series(points: Points, base: int, head: int, sigmas: float) -> RecordedResult | None:
    """`base` and `head` are positions. None where the series has a result at neither."""
    series, rule = points.series, points.series.rule
    old, new = _entry_at(series, base), _entry_at(series, head)
    if old is None and new is None:
        return None
    result = RecordedResult(
        name=series.name,
        machine=series.machine,
        environment=series.environment,
        verdict=Verdict.SKIPPED,
        base=_value(series, old),
        head=_value(series, new),
        unit=series.benchmark.unit,
        better=rule.better,
        threshold=rule.threshold,
        tolerance=rule.tolerance,
        report_only=rule.report_only,
        derived_from=series.derived_from,
    )
    statuses = _status(series, old), _status(series, new)
    if new is None:
        return msgspec.structs.replace(result, reason="head has no result")
    if verdict := judge_statuses(*statuses):
        reason = _why_incomplete(*statuses, has_base=old is not None)
        result = msgspec.structs.replace(result, verdict=verdict, reason=reason)
    elif old is not None:
        result = _between_values(result, points, old, new, sigmas)
    is_news = result.verdict in (Verdict.REGRESSED, Verdict.BROKEN)
    is_excused = statuses[0] is Status.FAILURE or rule.report_only or bool(series.derived_from)
    return msgspec.structs.replace(result, fails_gate=is_news and not is_excused)


def _entry_at(series: Series, position: int) -> int | None:
    entries = np.flatnonzero(series.positions == position)
    return int(entries[-1]) if len(entries) else None


def _value(series: Series, entry: int | None) -> float | None:
    return float(series.values[entry]) if _status(series, entry) is Status.VALUE else None


def _status(series: Series, entry: int | None) -> Status:
    if entry is not None and series.failed[entry]:
        return Status.FAILURE
    return Status.SKIP if entry is None or math.isnan(series.values[entry]) else Status.VALUE


def _why_incomplete(base: Status, head: Status, *, has_base: bool) -> str:
    if head is Status.FAILURE:
        return "it fails on both" if base is Status.FAILURE else "it fails on head"
    if head is Status.SKIP:
        gave_value = base is Status.VALUE
        return "skipped on head, though base gave a value" if gave_value else "skipped on head"
    if base is Status.FAILURE:
        return "base failed"
    return "base skipped it" if has_base else "base has no result"


def _between_values(
    result: RecordedResult, points: Points, old: int, new: int, sigmas: float
) -> RecordedResult:
    series = points.series
    if series.versions[old] != series.versions[new]:
        edited = "the benchmark changed in between"
        return msgspec.structs.replace(result, verdict=Verdict.NO_BASELINE, reason=edited)
    anchored = bool(series.pieces[old] == series.pieces[new] != NO_PIECE)
    values, errors = (
        (series.anchored, points.anchored_errors) if anchored else (series.values, points.errors)
    )
    base, head = (_Reading(float(values[e]), float(errors[e])) for e in (old, new))
    if old == new:
        base = head = _Reading(base.value, 0.0)
    verdict, ends = _judge(base, head, series.rule, sigmas)
    first, last = sorted(series.positions[[old, new]])
    reason = None
    if not anchored and ((first < points.upgrades) & (points.upgrades <= last)).any():
        reason = "the machine or its environment changed in between"
        verdict = verdict if verdict is Verdict.UNCHANGED else Verdict.INCONCLUSIVE
    elif ends is None and verdict is not Verdict.UNCHANGED:
        reason = "its noise is unknown, so only the threshold was applied"
    ratio = head.value / base.value if base.value else math.nan
    return msgspec.structs.replace(
        result,
        verdict=verdict,
        base=base.value,
        head=head.value,
        ratio=ratio if math.isfinite(ratio) else None,
        interval=_interval(*(e / base.value for e in ends)) if ends and base.value else None,
        difference_interval=_interval(*(end - base.value for end in ends)) if ends else None,
        anchored=anchored,
        reason=reason,
    )


def _judge(
    base: _Reading, head: _Reading, rule: MetricRule, sigmas: float
) -> tuple[Verdict, Interval | None]:
    """The verdict by `compare`'s margins, and the 95% interval of head's value if there is one."""
    smaller = min(abs(base.value), abs(head.value))
    relative = min(base.value, head.value) > 0 and rule.tolerance <= rule.threshold * smaller
    if relative:
        change = math.log(head.value) - math.log(base.value)
        error = math.hypot(base.error / base.value, head.error / head.value)
        margin, tolerated = math.log1p(rule.threshold), 0.0
    else:
        change, error = head.value - base.value, math.hypot(base.error, head.error)
        margin, tolerated = max(rule.tolerance, rule.threshold * smaller), rule.tolerance
    ends = None
    if math.isnan(error):
        error = 0.0
    elif relative:
        factor = math.exp(min(_Z_95 * error, _MOST_LOG))
        ends = head.value / factor, head.value * factor
    else:
        ends = head.value - _Z_95 * error, head.value + _Z_95 * error

    distance = abs(change)
    matters = distance >= margin * (1 - _ROUNDING) and distance > tolerated * (1 + _ROUNDING)
    if matters and distance > sigmas * error:
        worse = rule.better == "same" or (change > 0) == (rule.better == "lower")
        return Verdict.REGRESSED if worse else Verdict.IMPROVED, ends
    is_within = not matters and distance + _Z_95 * error <= margin * (1 + _ROUNDING)
    return Verdict.UNCHANGED if is_within else Verdict.INCONCLUSIVE, ends


def _interval(*ends: float) -> Interval | None:
    return (min(ends), max(ends)) if all(map(math.isfinite, ends)) else None
