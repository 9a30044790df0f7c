"""A diff of two recorded commits, in the terminal."""

from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console

from stepwatch.report import wording
from stepwatch.report.headline import tally
from stepwatch.report.plain_text import one_line
from stepwatch.report.terminal import print_facts, print_table
from stepwatch.results.diff import Diff, RecordedResult
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import count

_MOST_QUIET_ROWS = 30
_NEWS = (Verdict.BROKEN, Verdict.REGRESSED, Verdict.IMPROVED)


def print_diff(diff: Diff, console: Console) -> None:
    sides = (("base", diff.base, diff.base_subject), ("head", diff.head, diff.head_subject))
    print_facts(((side, one_line(f"{c[:8]} {s or ''}")) for side, c, s in sides), console)
    places: defaultdict[tuple[str, str], list[RecordedResult]] = defaultdict(list)
    for result in diff.results:
        places[result.machine, result.environment].append(result)
    for (machine, environment), results in sorted(places.items()):
        title = one_line(f"{machine}, {environment}: {_kind_of_values(results)}")
        console.print(f"\n{title}", style="bold")
        _print_results(results, console)
    console.print()
    for note in diff.notes:
        console.print(f"Note: {one_line(note)}", style="yellow")
    total = tally(result for result in diff.results if not result.derived_from)
    console.print(total, style="bold red" if diff.exit_code == 1 else "bold")


def _kind_of_values(results: Sequence[RecordedResult]) -> str:
    compared = [r for r in results if r.base is not None and r.head is not None]
    raw = sum(not result.anchored for result in compared)
    if raw == len(compared):
        return "raw values"
    return f"anchored values, and {raw:,} raw" if raw else "anchored values"


def _print_results(results: Sequence[RecordedResult], console: Console) -> None:
    shown = [result for result in results if result.verdict is not Verdict.SKIPPED]
    if sum(result.verdict not in _NEWS for result in shown) > _MOST_QUIET_ROWS:
        news = {result.name for result in shown if result.verdict in _NEWS}
        shown = [r for r in shown if r.name in news or r.derived_from in news]
    listed = {result.name for result in shown}
    print_table([wording.line(r, derived=r.derived_from in listed) for r in shown], console)
    if hidden := [result for result in results if result.name not in listed]:
        rows = count(len(hidden), "more row")
        console.print(f"{rows} ({tally(hidden)}), which --json lists", style="dim")
