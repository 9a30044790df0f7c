"""Trials as a Markdown table."""

import statistics
from collections.abc import Iterable, Sequence

from tools.side_by_side.scenarios import SCENARIOS
from tools.side_by_side.trial import Row, Trial

_HEADINGS = (
    *("Scenario", "Comparisons", "Found", "With a false alarm"),
    *("Rightly decided", "Intervals that cover", "Median time"),
)


def table(trials: Sequence[Trial]) -> str:
    groups = ([trial for trial in trials if trial.scenario == name] for name in SCENARIOS)
    lines = [_HEADINGS, ["---"] * len(_HEADINGS), *(cells(group) for group in groups if group)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cells(trials: Sequence[Trial]) -> list[str]:
    scenario = SCENARIOS[trials[0].scenario]
    rows = [row for trial in trials for row in trial.rows.values()]
    false_alarms = (
        any(row.verdict == "regressed" for row in untouched)
        for trial in trials
        if (untouched := [row for row in trial.rows.values() if row.planted == 1])
    )
    # Real work has no exact ratio, unless it is left alone.
    known = [row for row in rows if scenario.exact or row.planted == 1]
    return [
        trials[0].scenario,
        str(len(trials)),
        _share(row.verdict == "regressed" for row in rows if row.planted > 1),
        _share(false_alarms),
        _share(_is_right(row) for row in rows if scenario.tool == "stepwatch"),
        _share(_covers(row.interval, row.planted) for row in known if row.interval),
        f"{statistics.median(trial.took_s for trial in trials):.0f} s",
    ]


def _covers(interval: tuple[float, float], ratio: float) -> bool:
    """An exact metric's interval is one point, which rounding may have moved."""
    return round(interval[0], 12) <= ratio <= round(interval[1], 12)


def _is_right(row: Row) -> bool:
    return row.verdict == ("regressed" if row.planted > 1 else "unchanged")


def _share(outcomes: Iterable[bool]) -> str:
    listed = list(outcomes)
    return f"{sum(listed)} of {len(listed)}" if listed else ""
