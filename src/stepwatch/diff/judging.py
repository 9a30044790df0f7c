"""One series at two commits: its two values, how far apart they are, and the verdict on that."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from stepwatch.config.settings import MetricRule
from stepwatch.diff.points import Points
from stepwatch.diff.verdicts import Found, Move, Observation, decide
from stepwatch.history.series import NO_PIECE, Series
from stepwatch.history.setups import is_other_hardware
from stepwatch.results.comparison import Interval
from stepwatch.results.diff import RecordedResult
from stepwatch.stats.paired.verdict import Verdict

Z_95 = 1.96
ROUNDING = 1e-9
MOST_LOG = 600.0


class _Reading(NamedTuple):
    value: float
    error: float


def judge_series(points: Points, base: int, head: int, sigmas: float) -> RecordedResult | None:
    """The verdict between two positions. None where the series has a result at neither."""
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
    observed = Observation(_found(series, old), _found(series, new), rule.better)
    gates = not (rule.report_only or series.derived_from)
    if old is not None and new is not None and observed.base == observed.head == "value":
        move: Move = "edited"
        if series.versions[old] == series.versions[new]:
            result, move = _between_values(result, points, old, new, sigmas)
            # Raw values of other hardware may well be worse, but nobody can act on that.
            gates &= result.anchored or not is_other_hardware(*map(series.file_at, (old, new)))
        observed = observed._replace(move=move, is_noise_known=bool(result.difference_interval))
    verdict, reason, is_news = decide(observed)
    causes = series.causes(old, new) if old is not None and new is not None else ()
    if causes and observed.move not in (None, "within"):
        reason = "; ".join(filter(None, (reason, f"{', '.join(causes)} in between")))
    return msgspec.structs.replace(
        result, verdict=verdict, reason=reason, fails_gate=is_news and gates
    )


def _entry_at(series: Series, position: int) -> int | None:
    entries = np.flatnonzero(series.positions == position)
    return int(entries[-1]) if len(entries) else None


def _value(series: Series, entry: int | None) -> float | None:
    return float(series.values[entry]) if _found(series, entry) == "value" else None


def _found(series: Series, entry: int | None) -> Found:
    if entry is None:
        return "none"
    if series.failed[entry]:
        return "failed"
    return "skipped" if math.isnan(series.values[entry]) else "value"


def _between_values(
    result: RecordedResult, points: Points, old: int, new: int, sigmas: float
) -> tuple[RecordedResult, Move]:
    series = points.series
    anchored = bool(series.pieces[old] == series.pieces[new] != NO_PIECE)
    values, errors = (
        (series.anchored, points.anchored_errors) if anchored else (series.values, points.errors)
    )
    base, head = (_Reading(float(values[e]), float(errors[e])) for e in (old, new))
    if old == new:
        base = head = _Reading(base.value, 0.0)
    move, ends = _measure(base, head, series.rule, sigmas)
    ratio = head.value / base.value if base.value else math.nan
    result = msgspec.structs.replace(
        result,
        base=base.value,
        head=head.value,
        ratio=ratio if math.isfinite(ratio) else None,
        interval=_interval(*(e / base.value for e in ends)) if ends and base.value else None,
        difference_interval=_interval(*(end - base.value for end in ends)) if ends else None,
        anchored=anchored,
    )
    return result, move


def _measure(
    base: _Reading, head: _Reading, rule: MetricRule, sigmas: float
) -> tuple[Move, Interval | None]:
    """The move by `compare`'s margins, and the 95% interval of head's value if there is one.

    No table can hold every pair of commits, so site/static/distance.js does this arithmetic too.
    """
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
        factor = math.exp(min(Z_95 * error, MOST_LOG))
        ends = head.value / factor, head.value * factor
    else:
        ends = head.value - Z_95 * error, head.value + Z_95 * error

    distance = abs(change)
    matters = distance >= margin * (1 - ROUNDING) and distance > tolerated * (1 + ROUNDING)
    if matters and distance > sigmas * error:
        return "rose" if change > 0 else "fell", ends
    is_within = not matters and distance + Z_95 * error <= margin * (1 + ROUNDING)
    return "within" if is_within else "unclear", ends


def _interval(*ends: float) -> Interval | None:
    return (min(ends), max(ends)) if all(map(math.isfinite, ends)) else None
