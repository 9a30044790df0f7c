"""What a run found, and whether that fails its gate."""

from collections.abc import Sequence

from stepwatch.config.project import Config
from stepwatch.history.changes import SeriesChange
from stepwatch.history.findings import find_findings
from stepwatch.history.read import read_history
from stepwatch.record.run import RunSummary


def new_changes(config: Config, summary: RunSummary) -> list[SeriesChange]:
    """The changes that show at a commit which this run measured, newest first."""
    commits = {recorded.commit for recorded in summary.recorded}
    if not commits:
        return []
    return [
        change
        for finding in find_findings(read_history(config.results_dir, config=config))
        for change in finding.changes
        if change.series.machine == summary.machine and change.commit.hash in commits
    ]


def fails_gate(changes: Sequence[SeriesChange]) -> bool:
    return any(change.is_worse_now and not change.accepted for change in changes)
