"""A comparison as one self-contained HTML file, each interval drawn against its threshold."""

import base64
import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from stepwatch.report import flame, wording
from stepwatch.report.headline import worse_by
from stepwatch.report.plain_text import one_line
from stepwatch.report.units import format_value
from stepwatch.results.comparison import Result

_MOST_UNFOLDED = 12  # unchanged rows
_WIDEST_AXIS = 200  # thresholds to either side; a larger change runs off the end


@dataclass(frozen=True)
class Gauge:
    """Positions in percent of the width. No change is at 50."""

    band: float  # the half-width of what does not matter
    point: float
    low: float
    high: float
    beyond: str  # "left" or "right" where the estimate is off the scale
    label: str


@functools.cache
def _templates() -> jinja2.Environment:
    """Compiling them costs far more than drawing, and a run may have hundreds of parts."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader("stepwatch.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(page: wording.Page) -> str:
    environment = _templates()
    drawn = gauges([line.result for line in page.lines])
    gauge_of = {id(line): gauge for line, gauge in zip(page.lines, drawn, strict=True)}
    news, calm = (
        [[(line, gauge_of[id(line)]) for line in group] for group in _groups(lines)]
        for lines in page.split()
    )
    script = environment.get_template("comparison.js").render()
    return environment.get_template("comparison.html").render(
        page=page,
        news=news,
        calm=calm,
        folded=len(calm) > _MOST_UNFOLDED,
        in_full=_in_full,
        describe_ruled_out=describe_ruled_out,
        gate_mark=wording.GATE_MARK,
        boxes=flame.boxes,
        one_line=one_line,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _in_full(line: wording.Line) -> wording.Line | None:
    """The row with its own reason, if it refers to the one above, which a filter may hide."""
    return wording.line(line.result, line.derived) if line.remarks == ("as above",) else None


def describe_ruled_out(result: Result) -> str:
    """What a row that did not regress has excluded. Nothing where it claims no bound."""
    if result.ruled_out is None or result.is_bad_news or result.derived_from or result.traced:
        return ""
    unit = "steps" if "step_time" in result.name else "calls"
    calls = f", over {result.calls_seen:,} {unit}" if (result.calls_seen or 1) > 1 else ""
    return f"not {worse_by(result.ruled_out)}{calls}"


def _groups(lines: Sequence[wording.Line]) -> list[list[wording.Line]]:
    """Each row, with those that are derived from it."""
    groups: list[list[wording.Line]] = []
    for line in lines:
        if not (line.derived and groups):
            groups.append([])
        groups[-1].append(line)
    return groups


def gauges(results: Sequence[Result]) -> list[Gauge | None]:
    """All share one axis, counted in thresholds, so that their bands line up.

    Far from the band it is compressed, so that one large change does not flatten the rest.
    """
    scaled = [_in_thresholds(result) for result in results]
    farthest = max((abs(found[0]) for found in scaled if found), default=0)
    reach = min(max(farthest * 1.25, 3), _WIDEST_AXIS)

    def place(value: float) -> float:
        return round(50 + 47 * max(-1, min(1, math.asinh(value) / math.asinh(reach))), 2)

    drawn: list[Gauge | None] = []
    for result, found in zip(results, scaled, strict=True):
        if found is None:
            drawn.append(None)
            continue
        point, low, high = found
        beyond = "" if abs(point) <= reach else "right" if point > 0 else "left"
        band = round(place(1) - 50, 2) if result.threshold or result.tolerance else 0
        drawn.append(Gauge(band, place(point), place(low), place(high), beyond, _limit(result)))
    return drawn


def _in_thresholds(result: Result) -> tuple[float, float, float] | None:
    if result.base is None or result.head is None or result.difference_interval is None:
        return None
    changes = [result.head - result.base, *result.difference_interval]
    if result.margin.relative:
        changes = [math.log(max(1 + change / result.base, 1e-300)) for change in changes]
    point, low, high = (change / max(result.margin.size, 1e-300) for change in changes)
    return point, low, high


def _limit(result: Result) -> str:
    if wording.is_absolute(result) and result.tolerance:
        return f"±{one_line(format_value(result.tolerance, result.unit))}"
    return f"±{result.threshold * 100:g}%"
