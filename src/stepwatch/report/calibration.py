"""A calibration on the terminal."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console

from stepwatch.report.plain_text import one_line
from stepwatch.report.terminal import aligned, print_facts
from stepwatch.report.units import format_value
from stepwatch.report.wording import describe_machine, describe_revision
from stepwatch.results.calibration import CONFIDENCE, Calibration, Sensitivity, Suggestion
from stepwatch.stats.paired.verdict import FALSE_ALARM_RATE
from stepwatch.stats.power.simulation import SETTLED_SHARE
from stepwatch.text import count, some_of

_HEADINGS = ("benchmark", "value", "noise", "pairs", "threshold", "detects", "finest")
_WITHOUT_FIGURES = {"broken": ("✗", "red"), "unknown": ("?", "yellow"), "skipped": ("–", "dim")}


def print_calibration(calibration: Calibration, console: Console) -> None:
    print_facts(_facts(calibration), console)
    console.print()
    _print_table(calibration, console)
    _print_the_rest(calibration.results, console)
    if calibration.suggestion is None:
        return
    console.print()
    for sentence in _false_alarms(calibration):
        console.print(one_line(sentence), style="red" if calibration.false_alarms.alarms else "")
    for note in calibration.notes:
        console.print(f"Note: {note}", style="yellow")
    console.print()
    console.print(_advice(calibration.suggestion, calibration.budget_s), style="bold")
    console.print('In asv.conf.json, let this be the "stepwatch" section:\n')
    console.print(pasteable(calibration.suggestion.settings))


def why_nothing_was_measured(calibration: Calibration) -> str:
    if any(result.state == "unknown" for result in calibration.results):
        return "the budget ran out before any benchmark gave a value. Raise --budget."
    first = calibration.results[0]
    return (
        f"no benchmark gave a value ({one_line(f'{first.name}: {first.reason}')}). Fix the suite, "
        "install what it needs, or choose others with --bench."
    )


def _facts(calibration: Calibration) -> list[tuple[str, str]]:
    code = describe_revision(calibration.commit, calibration.subject, calibration.uncommitted)
    budget = f"{calibration.budget_s:g} s, of which start-up takes {calibration.startup_s:.1f} s"
    facts = [
        ("code", f"{code}, against itself"),
        ("machine", describe_machine(calibration.machine)),
        ("budget", budget),
        ("measured", f"in {calibration.elapsed_s:.0f} s"),
    ]
    return [(label, one_line(text)) for label, text in facts]


def _print_table(calibration: Calibration, console: Console) -> None:
    shown = [r for r in calibration.results if r.noise is not None and not r.derived_from]
    if not shown:
        return
    headings, *lines = aligned([_HEADINGS, *map(_cells, shown)])
    console.print(headings, style="dim")
    for result, line in zip(shown, lines, strict=True):
        finest = math.inf if result.finest_threshold is None else result.finest_threshold
        strained = result.detectable is None or finest > (result.threshold or 0)
        console.print(line, style="yellow" if strained else "")
        if result.reason:
            broken = "broken, " if result.state == "broken" else ""
            console.print(f"    {broken}{one_line(result.reason)}")
        if result.offset is not None:
            console.print(
                f"    it reads {_size(result, abs(result.offset))} "
                f"{'higher' if result.offset > 0 else 'lower'} as head than as base: does it "
                "depend on its checkout's path, or on what was cached there?"
            )
    legend = (
        ("noise", "the standard deviation of one pair of processes, over the pairs measured"),
        ("detects", f"the smallest regression that {calibration.power:.0%} of comparisons call"),
        ("finest", f"the lowest threshold at which {SETTLED_SHARE:.0%} settle on unchanged code"),
    )
    console.print()
    for heading, meaning in legend:
        simulated = "" if heading == "noise" else " (simulated)"
        console.print(f"{heading:<10}{meaning}{simulated}", style="dim")


def _cells(result: Sensitivity) -> tuple[str, ...]:
    return (
        one_line(result.name),
        one_line(format_value(result.value, result.unit)),
        _size(result, result.noise, zero="exact"),
        f"{result.pairs:,}",
        _size(result, result.threshold),
        _size(result, result.detectable, zero="any"),
        _size(result, result.finest_threshold, zero="any"),
    )


def _size(result: Sensitivity, size: float | None, zero: str = "0") -> str:
    if not size:
        return "–" if size is None else zero
    if result.relative:
        return f"{format_value(size * 100, '', digits=2)}%"
    return one_line(format_value(size, result.unit, digits=2))


def _print_the_rest(results: Sequence[Sensitivity], console: Console) -> None:
    groups: dict[tuple[str, str], list[str]] = {}
    for result in results:
        if result.noise is None and not result.derived_from:
            groups.setdefault((result.state, result.reason or ""), []).append(result.name)
    derived = [result.name for result in results if result.derived_from]
    if (groups or derived) and any(result.noise is not None for result in results):
        console.print()
    for (state, reason), names in sorted(groups.items()):
        symbol, style = _WITHOUT_FIGURES[state]
        console.print(one_line(f"{symbol} {state}  {some_of(names, 3)}: {reason}"), style=style)
    if derived:
        text = f"└ derived  {some_of(derived, 3)}: only their sources gate"
        console.print(one_line(text), style="dim")


def _false_alarms(calibration: Calibration) -> Iterator[str]:
    found, trials = calibration.false_alarms, calibration.trials
    if found.upper_bound is None:
        yield "False alarms: unknown, as no trial compared anything within the budget."
        return
    yield (
        f"False alarms: {found.alarms} in {count(found.trials, 'real trial')}, so the rate is at "
        f"most {format_value(found.upper_bound * 100, '', digits=2)}% "
        f"({CONFIDENCE:.0%} confidence)."
    )
    if not found.alarms and found.upper_bound > FALSE_ALARM_RATE:
        needed = math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-FALSE_ALARM_RATE))
        yield (
            f"That {'proves little' if found.upper_bound > 0.1 else 'leaves room'}: to confirm "
            f"the intended {FALSE_ALARM_RATE:.0%} takes --trials {needed} without an alarm."
        )
    for verdict in ("regressed", "improved", "inconclusive"):
        if times := Counter(name for trial in trials for name in getattr(trial, verdict)):
            names = [f"{name} ({n} of {len(trials)})" for name, n in times.most_common()]
            yield f"Called {verdict} in the trials: {some_of(names, 3)}."


def _advice(suggestion: Suggestion, given_s: float) -> str:
    if suggestion.budget_s > given_s:
        budget = f"Raise the budget to {suggestion.budget_s:g} s"
    elif suggestion.enough_s < given_s:
        budget = f"The budget of {given_s:g} s is enough ({suggestion.enough_s:g} s would do)"
    else:
        budget = f"The budget of {given_s:g} s is enough"
    if not (noisy := len(suggestion.thresholds) + len(suggestion.tolerances)):
        return f"{budget}, with the thresholds as they are."
    return f"{budget}, with wider limits for {count(noisy, 'noisy benchmark')}."


def pasteable(settings: Mapping[str, Any]) -> str:
    """JSON with a line for each setting and for each rule."""

    def text(value: object) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"
        return json.dumps(value)

    lines = ",\n".join(f"  {json.dumps(key)}: {text(value)}" for key, value in settings.items())
    return f'"stepwatch": {{\n{lines}\n}}'
