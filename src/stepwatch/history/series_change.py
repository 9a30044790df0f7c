"""One step, drift or failure in one series."""

import math
from dataclasses import dataclass
from typing import Literal

from stepwatch.history.acceptances import Acceptance
from stepwatch.history.commits import Commit
from stepwatch.history.failures import FailureReason
from stepwatch.history.series import Series

Kind = Literal["failure", "regression", "drift", "improvement", "environment"]
Status = Literal["standing", "undone", "unknown"]
# Why later results cannot tell whether a change stands: the series is no longer measured, or it
# has a break, such as an edit of the benchmark.
Uncertainty = Literal["retired", "break"]


@dataclass(frozen=True)
class SeriesChange:
    """The change lies after `previous`, and no later than `commit`."""

    series: Series
    entry: int  # Into the series' arrays: that of `commit`.
    kind: Kind
    commit: Commit  # The first that is surely at the new level.
    previous: Commit  # The last that is surely at the old level.
    suspects: tuple[Commit, ...] | None  # previous..commit; None without the repository.
    before: float
    after: float | None  # None for a failure.
    worse: bool
    anchored: bool = False  # Whether the ratios to an anchor show it.
    is_machine_speed: bool = False  # The anchor moved alike, and no upgrade explains that.
    status: Status = "standing"
    uncertainty: Uncertainty | None = None  # Why the status is "unknown".
    undone_by: Commit | None = None  # None too where it faded away without a marker.
    undone_by_environment: tuple[str, ...] | None = None  # The causes, if it was not that commit.
    # Only while it stands:
    now: float | None = None  # `after`, less what was taken back later.
    best: float | None = None  # The series' best level. If it must stay, that before this change.
    today: float | None = None  # The series' level now.
    # Only for a failure, and where they were stored:
    first_reason: FailureReason | None = None
    reason: FailureReason | None = None  # The latest.
    causes: tuple[str, ...] = ()  # What changed in the environment.
    accepted: Acceptance | None = None

    @property
    def ratio(self) -> float | None:
        """Its own size, whatever came later."""
        return ratio_of(self.after, self.before)

    @property
    def ratio_now(self) -> float | None:
        """What is left of its own size. Later regressions do not add to it."""
        return ratio_of(self.now, self.before)

    @property
    def is_worse_now(self) -> bool:
        return self.worse and self.status == "standing" and not self.is_machine_speed

    @property
    def may_be_worse_now(self) -> bool:
        """Whether nothing undid it, but it lies behind a break, which results cannot see across."""
        return self.worse and self.uncertainty == "break" and not self.is_machine_speed


def ratio_of(after: float | None, before: float | None) -> float | None:
    if after is None or not before:
        return None
    return after / before if math.isfinite(after / before) else None
