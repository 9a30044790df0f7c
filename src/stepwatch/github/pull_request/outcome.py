"""All runners' parts as one verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal

import msgspec

from stepwatch.config.service import Runner
from stepwatch.github.pull_request.acceptance import Labelling
from stepwatch.github.pull_request.collecting import PartStatus
from stepwatch.results.comparison import Comparison, worst_first
from stepwatch.stats.paired.verdict import Verdict

Conclusion = Literal["success", "neutral", "failure"]


@dataclass(frozen=True)
class RunnerOutcome:
    runner: Runner
    statuses: Sequence[PartStatus]

    @cached_property
    def comparison(self) -> Comparison | None:
        """Its shards together. Every shard reports a suite module that cannot be imported."""
        shards = [status.comparison for status in self.statuses if status.comparison]
        if not shards:
            return None
        # Of two rows with one name, the worse comes later and stays.
        rows = sorted((row for s in shards for row in s.results), key=lambda row: row.fails_gate)
        return msgspec.structs.replace(
            shards[0],
            results=tuple(worst_first(list({row.name: row for row in rows}.values()))),
            notes=tuple(dict.fromkeys(note for shard in shards for note in shard.notes)),
            elapsed_s=max(shard.elapsed_s for shard in shards),
        )

    @property
    def lost(self) -> list[PartStatus]:
        return [status for status in self.statuses if status.state in ("failed", "missing")]

    @property
    def is_waiting(self) -> bool:
        return any(status.state == "waiting" for status in self.statuses)

    @property
    def is_worse(self) -> bool:
        return self.comparison is not None and self.comparison.exit_code == 1

    @property
    def is_incomplete(self) -> bool:
        """Measuring nothing is never a pass."""
        measured = self.comparison is not None and self.comparison.exit_code != 2
        return bool(self.lost) or not (measured or self.is_waiting)

    @property
    def blocks(self) -> bool:
        """Being optional excuses a runner for being away, and for nothing else."""
        away = {status.state for status in self.lost} == {"missing"}
        return self.is_incomplete and not (self.runner.optional and away)

    def rank(self) -> tuple[bool, bool, int]:
        results = self.comparison.primary_results if self.comparison else []
        worst = min((list(Verdict).index(row.verdict) for row in results), default=len(Verdict))
        return not self.is_worse, not self.is_incomplete, worst


@dataclass(frozen=True)
class Outcome:
    head: str
    run_url: str
    statuses: Sequence[PartStatus]
    label: str
    labelling: Labelling | None = None
    gate_edits: Sequence[str] = ()  # the files that the pull request is judged by, and changes

    @cached_property
    def runners(self) -> list[RunnerOutcome]:
        """Worst news first."""
        grouped = groupby(self.statuses, key=lambda status: status.part.runner)
        return sorted(
            (RunnerOutcome(key, list(own)) for key, own in grouped), key=RunnerOutcome.rank
        )

    @property
    def is_worse(self) -> bool:
        return any(runner.is_worse for runner in self.runners)

    @property
    def is_accepted(self) -> bool:
        return (
            self.is_worse and self.labelling is not None and self.labelling.standing == "accepted"
        )

    @property
    def is_waiting(self) -> bool:
        return any(runner.is_waiting for runner in self.runners)

    @property
    def exit_code(self) -> int:
        if self.is_worse and not self.is_accepted:
            return 1
        nobody_came = all(runner.is_incomplete for runner in self.runners)
        return 2 if nobody_came or any(runner.blocks for runner in self.runners) else 0

    @property
    def conclusion(self) -> Conclusion:
        if self.exit_code:
            return "failure"
        reserved = self.is_accepted or any(runner.is_incomplete for runner in self.runners)
        return "neutral" if reserved else "success"
