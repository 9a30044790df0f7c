"""Which changes on the main branch are new, and what bisecting them showed.

Both are records on the results branch, so that any later job can pick up from them.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from stepwatch.history.findings import Finding
from stepwatch.history.investigations import Investigation
from stepwatch.history.series import History
from stepwatch.history.series_change import SeriesChange
from stepwatch.history.storage.records import Record, Warn, read_records, write_record
from stepwatch.results.search import Search
from stepwatch.stats.paired.verdict import Verdict

_STARTS = "watches"
_NEARBY = 3


class ServiceStart(Record, frozen=True, kw_only=True):
    """The service first ran on `machine` when the branch was at `commit`. The rest is backfill."""

    machine: str


def read_starts(results_dir: Path, warn: Warn) -> list[ServiceStart]:
    return list(read_records(results_dir, _STARTS, ServiceStart, warn))


def write_start(results_dir: Path, start: ServiceStart) -> None:
    write_record(results_dir, _STARTS, start)


class BranchPositions:
    """Where commits lie on the branch's first-parent line."""

    def __init__(self, history: History) -> None:
        self._line = [commit.hash for commit in history.timeline.branch]
        self._at = {commit: place for place, commit in enumerate(self._line)}

    def span(self, good: str, bad: str) -> range:
        """Those of good..bad. Empty where a force push has taken an end away."""
        if good not in self._at or bad not in self._at:
            return range(0)
        return range(self._at[good] + 1, self._at[bad] + 1)

    def widened(self, good: str, bad: str, oldest: str | None = None) -> tuple[str, str]:
        """Noise can put a change in the history a few commits away from its cause."""
        first = min(self._at[good], max(self._at[good] - _NEARBY, self._at.get(oldest or "", 0)))
        return self._line[first], self._line[min(self._at[bad] + _NEARBY, len(self._line) - 1)]

    def overlap(self, change: SeriesChange, good: str, bad: str) -> bool:
        ours, theirs = self.span(change.previous.hash, change.commit.hash), self.span(good, bad)
        return max(ours.start, theirs.start) < min(ours.stop, theirs.stop)


def confirmed_by(search: Search) -> set[str]:
    return {row.name for row in search.ends if row.verdict in (Verdict.REGRESSED, Verdict.BROKEN)}


def settled_by(search: Search, benchmarks: Sequence[str]) -> tuple[str, ...]:
    """A search follows one benchmark. Among several commits, another may have another culprit."""
    one_commit = any((c.parent, c.commit) == (search.good, search.bad) for c in search.culprits)
    others = set() if one_commit else confirmed_by(search) - {search.benchmark}
    return tuple(name for name in benchmarks if name not in others)


def uninvestigated(
    findings: Sequence[Finding],
    positions: BranchPositions,
    start: ServiceStart,
    done: Sequence[Investigation],
) -> Iterator[list[SeriesChange]]:
    """For each commit, its new regressions and failures on the watched machine."""

    def is_covered(change: SeriesChange) -> bool:
        return any(
            each.machine == start.machine
            and change.series.name in each.benchmarks
            and positions.overlap(change, each.search.good, each.search.bad)
            for each in done
        )

    def is_new(change: SeriesChange) -> bool:
        return (
            change.series.machine == start.machine
            and change.is_worse_now
            and change.kind in ("regression", "failure")
            and not change.series.rule.report_only
            and bool(positions.span(start.commit, change.commit.hash))
            # Among several suspects, the accepted one may be innocent.
            and not (change.accepted and len(change.suspects or ()) == 1)
        )

    for finding in findings:
        if changes := [each for each in finding.changes if is_new(each) and not is_covered(each)]:
            yield changes
