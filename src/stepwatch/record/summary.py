"""What `stepwatch run` says when it ends."""

from collections.abc import Sequence

from stepwatch.config.project import Config
from stepwatch.config.quantities import count
from stepwatch.history.changes import SeriesChange
from stepwatch.record.run import RunSummary
from stepwatch.report.terminal import make_console
from stepwatch.report.units import format_change, format_value
from stepwatch.report.wording import one_line

_MOST_CHANGES = 20


def print_summary(config: Config, summary: RunSummary, changes: Sequence[SeriesChange]) -> None:
    console = make_console()
    for change in changes[:_MOST_CHANGES]:
        console.print(_describe(change), style="red" if change.is_worse_now else "")
    if len(changes) > _MOST_CHANGES:
        console.print(f"and {len(changes) - _MOST_CHANGES} more")
    if summary.recorded:
        commits = count(len(summary.recorded), "commit")
        console.print(f"Recorded {commits} for {summary.machine} in {config.results_dir}.")
    if summary.left:
        console.print(f"The budget left {count(len(summary.left), 'commit')} for the next run.")
    elif not summary.recorded:
        console.print(f"Every commit already has results for {summary.machine}.")


def _describe(change: SeriesChange) -> str:
    if change.after is None:
        size = "fails"
    elif change.ratio is None:
        size = " → ".join(format_value(value, "") for value in (change.before, change.after))
    else:
        size = format_change(change.ratio)
    undone = ", since undone" if change.undone_by else ""
    return one_line(f"{change.kind} at {change.commit.short}: {change.series.name} {size}{undone}")
