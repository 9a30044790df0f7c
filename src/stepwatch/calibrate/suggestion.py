"""From forecasts to settings: a budget, and thresholds for what no sensible budget decides."""

import math
import re
import statistics
from collections.abc import Mapping
from typing import Any

from stepwatch.calibrate.costs import Cost, affordable_pairs, fair_share_s
from stepwatch.calibrate.trials import SelfComparisons
from stepwatch.config.project import Config
from stepwatch.config.settings import read_settings
from stepwatch.results.calibration import Suggestion
from stepwatch.stats.power.forecast import Case, Forecast, forecast

_MOST_GROWTH = 3  # beyond this many budgets, a wider threshold is the better bargain
_FAIR_PAIRS = 12  # what a job is granted, whatever they cost: enough to call a clear change
_HEADROOM = 1.25
_ROUND_NUMBERS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)


def suggest(
    config: Config,
    seen: SelfComparisons,
    costs: Mapping[str, Cost],
    cases: Mapping[str, Case],
    forecasts: Mapping[str, Forecast],
    benchmarks: int,
) -> Suggestion:
    given_s = config.settings.budget_s
    wants_s = _wants_s(seen, costs, forecasts)
    plenty_s = _MOST_GROWTH * given_s - seen.startup_s
    too_noisy = {
        job
        for job, cost in costs.items()
        if wants_s[job] > cost.of(_FAIR_PAIRS)
        and wants_s[job] > fair_share_s(plenty_s, (s for j, s in wants_s.items() if j != job))
    }
    granted_s = sum(costs[j].of(_FAIR_PAIRS) if j in too_noisy else s for j, s in wants_s.items())
    enough_s = _round_up_s(_HEADROOM * (seen.startup_s + granted_s))
    budget_s = max(given_s, enough_s)

    noisy = {
        name: c for name, c in cases.items() if seen.observations[name].cell.group in too_noisy
    }
    if budget_s > given_s:
        pairs = affordable_pairs(costs, wants_s, budget_s - seen.startup_s)
        noisy = {
            name: Case(case.noise, max(pairs[seen.observations[name].cell.group], _FAIR_PAIRS))
            for name, case in noisy.items()
        }
        forecasts = forecast(noisy, benchmarks)
    thresholds, tolerances = {}, {}
    for name, case in noisy.items():
        if (finest := forecasts[name].finest_margin) is None or finest <= case.noise.margin:
            continue
        if case.noise.relative:
            thresholds[name] = _round_up(math.expm1(finest))
        else:
            tolerances[name] = _round_up(finest)
    return Suggestion(
        enough_s=enough_s,
        budget_s=budget_s,
        thresholds=thresholds,
        tolerances=tolerances,
        settings=_section(config, budget_s, thresholds, tolerances),
    )


def _wants_s(
    seen: SelfComparisons, costs: Mapping[str, Cost], forecasts: Mapping[str, Forecast]
) -> dict[str, float]:
    """The time that each job needs at its present thresholds."""
    wants_s = dict.fromkeys(costs, 0.0)
    unreached = set()
    for name, observed in seen.observations.items():
        job = observed.cell.group
        if observed.derived_from or (observed.problem and not observed.pairs):
            continue
        if job not in costs:
            unreached.add(job)
            continue
        pairs = forecasts[name].pairs_needed if name in forecasts else _FAIR_PAIRS
        wants_s[job] = max(wants_s[job], math.inf if pairs is None else costs[job].of(pairs))
    typical_s = statistics.median(cost.of(_FAIR_PAIRS) for cost in costs.values())
    return wants_s | dict.fromkeys(unreached, typical_s)


def _section(
    config: Config,
    budget_s: float,
    thresholds: Mapping[str, float],
    tolerances: Mapping[str, float],
) -> dict[str, Any]:
    """The file's own section with the changes in it, so that pasting it loses no setting."""
    section = dict(config.document.get("stepwatch", {}))
    on_file = read_settings(section)
    if budget_s != on_file.budget_s:
        section["budget"] = f"{budget_s:g}s"
        if on_file.overtime_s:  # which a stated budget would otherwise turn off
            section.setdefault("overtime", f"{on_file.overtime_s:g}s")
    if config.settings.threshold != on_file.threshold:
        section["threshold"] = _percent(config.settings.threshold)
    changes: list[tuple[str, str, object]] = [
        *((name, "threshold", _percent(size)) for name, size in thresholds.items()),
        *((name, "tolerance", size) for name, size in tolerances.items()),
    ]
    for name, key, value in changes:
        rule = {"match": f"^{re.escape(name)}$", key: value}
        earlier = section.get("rules", [])
        kept = [old for old in earlier if old | {key: value} != rule]
        section["rules"] = [*kept, rule]  # last, as later rules beat earlier ones
    return section


def _percent(fraction: float) -> str:
    return f"{fraction * 100:g}%"


def _round_up(size: float) -> float:
    power = math.floor(math.log10(size))
    return next(n for digits in _ROUND_NUMBERS if (n := float(f"{digits}e{power}")) >= size)


def _round_up_s(time_s: float) -> float:
    return float(math.ceil(_round_up(time_s)) if time_s <= 60 else 30 * math.ceil(time_s / 30))
