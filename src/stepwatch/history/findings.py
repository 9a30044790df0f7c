"""The changes of a whole history, grouped by the commit at which they show."""

import math
import shlex
from collections import defaultdict
from dataclasses import dataclass

from stepwatch.history.changes import changes_of
from stepwatch.history.commits import Commit
from stepwatch.history.series import History
from stepwatch.history.series_change import Kind, SeriesChange, Status
from stepwatch.patterns import bench_pattern
from stepwatch.results.comparison import size_of

_HASH_LENGTH = 12


@dataclass(frozen=True)
class Finding:
    """All that one commit changed, or all that the environment changed at that commit."""

    changes: tuple[SeriesChange, ...]  # The gravest first.

    @property
    def headline(self) -> SeriesChange:
        return self.changes[0]

    @property
    def gravest(self) -> SeriesChange:
        """The headline may be a smaller change of the same benchmark, which has fewer suspects."""
        return min(self.changes, key=gravity)

    @property
    def widest(self) -> SeriesChange:
        """The step with the most suspects, which include those of all the others."""
        steps = [change for change in self.changes if change.kind != "drift"] or self.changes
        return max(steps, key=lambda change: len(change.suspects or ()))

    @property
    def has_one_origin(self) -> bool:
        """Whether all its changes have the same suspects and causes."""
        origins = {
            (c.causes, c.is_machine_speed, c.kind == "environment" or c.previous.hash)
            for c in self.changes
        }
        return len(origins) == 1

    @property
    def commit(self) -> Commit:
        return self.headline.commit

    @property
    def kind(self) -> Kind:
        return self.headline.kind

    @property
    def status(self) -> Status:
        return self.headline.status

    @property
    def id(self) -> str:
        """The same from one publish to the next, while the change stays at this commit."""
        return f"{self.commit.hash}-environment" if self.kind == "environment" else self.commit.hash

    @property
    def machines(self) -> list[str]:
        return sorted({change.series.machine for change in self.changes})

    @property
    def worse_now(self) -> list[SeriesChange]:
        """What is still worse because of it, accepted or not."""
        return [change for change in self.changes if change.is_worse_now]


def find_findings(history: History) -> list[Finding]:
    """The findings of all series, newest first."""
    groups: defaultdict[tuple[int, bool], list[SeriesChange]] = defaultdict(list)
    for series in history.series:
        for change in changes_of(series, history):
            groups[series.positions[change.entry], change.kind != "environment"].append(change)
    return [Finding(_arrange(groups[key])) for key in sorted(groups, reverse=True)]


def _arrange(changes: list[SeriesChange]) -> tuple[SeriesChange, ...]:
    """The changes, led by the gravest, as the machine with the fewest suspects saw it."""
    changes = sorted(changes, key=gravity)
    name, rank = changes[0].series.name, gravity(changes[0])[:-1]
    alike = [c for c in changes if c.series.name == name and gravity(c)[:-1] == rank]
    lead = min(alike, key=lambda change: len(change.suspects) if change.suspects else math.inf)
    return (lead, *(change for change in changes if change is not lead))


def gravity(change: SeriesChange) -> tuple[object, ...]:
    """A sort key: what needs attention comes first."""
    is_excused = change.accepted is not None or change.series.rule.report_only
    return (
        not change.is_worse_now,
        not change.worse,
        is_excused,
        change.kind != "failure",
        -size_of(change.ratio_now if change.is_worse_now else change.ratio),
    )


def find_command(change: SeriesChange) -> str:
    """The command that narrows a change to its commit, quoted for a POSIX shell."""
    span = f"{change.previous.hash[:_HASH_LENGTH]}..{change.commit.hash[:_HASH_LENGTH]}"
    series = change.series
    where = ["--environment", series.environment] if series.needs_environment else []
    return shlex.join(["stepwatch", "find", span, "--bench", bench_pattern(series.name), *where])
