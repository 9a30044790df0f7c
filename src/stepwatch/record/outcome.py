"""What a run found, and whether that fails its gate."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwatch.history.series_change import SeriesChange
from stepwatch.record.recorder import Recorded


@dataclass(frozen=True)
class RunSummary:
    machine: str
    recorded: tuple[Recorded, ...]  # newest first
    left: tuple[str, ...]  # the commits that the budget did not reach
    measured_again: tuple[str, ...]  # the commits that had results, and got more ratios
    changes: tuple[SeriesChange, ...]  # those that this run's results show, newest first


def fails_gate(changes: Sequence[SeriesChange]) -> bool:
    """A regression counts even if later results cannot tell whether it still stands."""
    return any(
        change.worse
        and change.status != "undone"
        and change.kind != "environment"
        and not (change.accepted or change.series.rule.report_only)
        for change in changes
    )
