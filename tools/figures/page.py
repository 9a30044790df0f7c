"""Saved results, and the table that they make in docs/figures.md."""

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from tools.figures.running import Run, Scenario

PEER_GOAL, FLOOR_GOAL = 0.5, 3.0  # the most that our time may be, as a multiple of the other's
_BUSY_SHARE = 0.25
_GENERATED = re.compile(r"(?s)(<!-- generated -->\n).*(<!-- end of generated -->)")
_HEADINGS = ("What", "Input", "stepwatch", "Beside", "Its cost", "Ratio", "Goal")


class Trial(msgspec.Struct, frozen=True):
    """One run of a scenario's command, and one of its peer or floor."""

    ours: Run
    other: Run | None
    commit: str
    machine: str  # the hardware and the versions
    busy_share: float  # of all cores, just before


Results = dict[str, list[Trial]]  # by the scenario's title


def rewritten(page: str, scenarios: Sequence[Scenario], results: Mapping[str, list[Trial]]) -> str:
    """The page with a new table. What is outside its two markers is kept by hand."""
    if not _GENERATED.search(page):
        raise ValueError("the page has lost the markers around its table")
    trials = [trial for scenario in scenarios for trial in results.get(scenario.title, [])]
    rows = [_HEADINGS, ["---"] * len(_HEADINGS)]
    rows += [cells(scenario, results.get(scenario.title, [])) for scenario in scenarios]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    counts = sorted({len(results[each.title]) for each in scenarios if each.title in results})
    commits = " and ".join(sorted({trial.commit for trial in trials}))
    machines = " and ".join(sorted({trial.machine for trial in trials}))
    method = f"Measured at commit {commits}, on {machines}."
    method += f" Runs of each command: {' or '.join(map(str, counts))}."
    if busy := sum(trial.busy_share > _BUSY_SHARE for trial in trials):
        method += (
            f" **The machine was loaded when {busy} of the {len(trials)} trials began, so their"
            " times are inflated, and their ratios and answers are rough.**"
        )
    return _GENERATED.sub(lambda found: f"{found[1]}{method}\n\n{table}\n{found[2]}", page)


def cells(scenario: Scenario, trials: Sequence[Trial]) -> list[str]:
    if not trials:
        return [scenario.name, scenario.size, "Not run", "", "", "", ""]
    ours = [trial.ours for trial in trials]
    others = [trial.other for trial in trials if trial.other]
    row = [scenario.name, scenario.size, cost(ours)]
    if not scenario.other:
        return [*row, "", "", "", ""]
    row += [scenario.other.name, cost(others)]
    if any(run.failure for run in ours):
        return [*row, "", "Missed"]
    if any(run.failure for run in others):
        return [*row, "", "Unknown"]
    ratio = _median(run.wall_s for run in ours) / _median(run.wall_s for run in others)
    is_as_right = sum(run.errors for run in ours) <= sum(run.errors for run in others)
    is_quick = ratio <= (PEER_GOAL if scenario.other.answer else FLOOR_GOAL)
    return [*row, f"{ratio:.2f}", "Met" if is_as_right and is_quick else "Missed"]


def cost(runs: Sequence[Run]) -> str:
    """The median time and memory of the runs that ended, and all that went wrong."""
    parts = []
    if ended := [run for run in runs if not run.failure]:
        wall_s = _median(run.wall_s for run in ended)
        peak_mb = _median(run.peak_bytes for run in ended) / 1e6
        parts.append(f"{wall_s:.{1 if wall_s >= 1 else 2}f} s, {peak_mb:.0f} MB")
    if wrong := [run for run in runs if run.errors]:
        missed, false = sum(len(run.missed) for run in wrong), sum(len(run.false) for run in wrong)
        counts = [
            f"{count} {what}" for count, what in ((missed, "missed"), (false, "false")) if count
        ]
        parts.append(f"**wrong{_how_often(wrong, runs)}: {', '.join(counts)}**")
    if failed := [run for run in runs if run.failure]:
        parts.append(f"**failed{_how_often(failed, runs)}: {failed[0].failure}**")
    return ", ".join(parts)


def _how_often(some: Sequence[Run], runs: Sequence[Run]) -> str:
    return f" in {len(some)} of {len(runs)}" if len(runs) > 1 else ""


def _median(values: Iterable[float | None]) -> float:
    return statistics.median(value for value in values if value is not None)
