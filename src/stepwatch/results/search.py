"""The result of `stepwatch find`."""

from typing import Literal

import msgspec

from stepwatch.results.comparison import Machine, Result

Outcome = Literal["found", "no-change", "ambiguous", "inconclusive"]


class Culprit(msgspec.Struct, frozen=True, kw_only=True):
    commit: str
    parent: str  # what it was confirmed against
    subject: str
    share: float  # of the whole change, as measured, so it can exceed 1
    result: Result
    merged_by: str | None = None


class Search(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    outcome: Outcome
    commits: tuple[str, ...]  # the culprits, largest share first, or the suspects, oldest first
    package: str | None = None  # then every other field has its versions in place of commits
    releases: tuple[str, ...] = ()
    good: str
    bad: str
    benchmark: str | None  # the one that was followed
    ends: tuple[Result, ...]  # BAD against GOOD
    culprits: tuple[Culprit, ...] = ()
    spread: bool = False  # many commits add up to the change, or to a part of it
    unrunnable: tuple[str, ...] = ()
    subjects: dict[str, str]
    machine: Machine
    versions: dict[str, str]
    budget_s: float
    elapsed_s: float
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return 0 if self.outcome == "found" else 1
