"""All runners' parts as one verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Literal

import msgspec

from stepwatch.config.service import Runner
from stepwatch.github.pull_request.acceptance import Approvals
from stepwatch.github.pull_request.collecting import PartStatus
from stepwatch.github.pull_request.slowdown import Slowdown
from stepwatch.results.comparison import Comparison, Result, ruled_out_by_all, worst_first
from stepwatch.stats.paired.verdict import Verdict

Conclusion = Literal["success", "neutral", "failure", "skipped"]
_NO_NEWS = (Verdict.UNCHANGED, Verdict.SKIPPED, Verdict.INCONCLUSIVE, Verdict.NO_BASELINE)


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
        results = worst_first(list({row.name: row for row in rows}.values()))
        return msgspec.structs.replace(
            shards[0],
            results=tuple(results),
            ruled_out=ruled_out_by_all(results),
            notes=tuple(dict.fromkeys(note for shard in shards for note in shard.notes)),
            elapsed_s=max(shard.elapsed_s for shard in shards),
        )

    @property
    def only(self) -> str | None:
        """The pattern, where a command had it measure just some benchmarks."""
        return next(
            (each.file.only for each in self.statuses if each.file and each.file.only), None
        )

    @property
    def failing(self) -> list[Result]:
        rows = self.comparison.results if self.comparison and self.is_worse else ()
        return [row for row in rows if row.fails_gate]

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
        return bool(self.lost or self.unproven) or not (measured or self.is_waiting or self.only)

    @property
    def unproven(self) -> list[Result]:
        """They keep the check from passing, even once what has failed is accepted."""
        rows = self.comparison.incomplete if self.comparison else []
        return [row for row in rows if not row.fails_gate]

    @property
    def blocks(self) -> bool:
        """Being optional excuses a runner for being away, and for nothing else."""
        away = {status.state for status in self.lost} == {"missing"}
        return self.is_incomplete and not (self.runner.optional and away)

    def rank(self) -> tuple[bool, bool, int]:
        results = self.comparison.findings if self.comparison else []
        worst = min((list(Verdict).index(row.verdict) for row in results), default=len(Verdict))
        return not self.is_worse, not self.is_incomplete, worst


@dataclass(frozen=True)
class Outcome:
    head: str
    run_url: str
    statuses: Sequence[PartStatus]
    label: str
    approvals: Approvals = field(default_factory=Approvals)
    gate_edits: Sequence[str] = ()  # the files that the pull request is judged by, and changes
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by the runner's name
    has_commands: bool = False
    config_file: str = "asv.conf.json"  # from the repository's root
    is_from_a_fork: bool = False
    ahead: str = "success"  # the status of the merge queue's entry that this one is compared with

    @cached_property
    def runners(self) -> list[RunnerOutcome]:
        """Worst news first."""
        grouped = groupby(self.statuses, key=lambda status: status.part.runner)
        return sorted(
            (RunnerOutcome(key, list(own)) for key, own in grouped), key=RunnerOutcome.rank
        )

    @property
    def results(self) -> list[Result]:
        return [row for r in self.runners if r.comparison for row in r.comparison.findings]

    @property
    def is_worse(self) -> bool:
        return any(runner.is_worse for runner in self.runners)

    @cached_property
    def unaccepted(self) -> list[tuple[str, Result]]:
        """What fails the gate, each with its runner's name."""
        failing = ((each.runner.name, row) for each in self.runners for row in each.failing)
        return [(runner, row) for runner, row in failing if not self.approvals.covers(runner, row)]

    @property
    def is_accepted(self) -> bool:
        return self.is_worse and not self.unaccepted

    @property
    def is_skipped(self) -> bool:
        """Whether no runner had anything to measure."""
        return all(
            each.only and not (each.comparison or each.lost or each.is_waiting)
            for each in self.runners
        )

    @property
    def is_news(self) -> bool:
        return (
            any(row.is_bad_news or row.fixed or row.verdict not in _NO_NEWS for row in self.results)
            or self.is_worse
            or any(each.is_incomplete for each in self.runners)
            or bool(self.gate_edits)
        )

    def slowdowns(self, is_chosen: Callable[[str], bool]) -> dict[str, dict[str, Slowdown]]:
        """By runner and benchmark. A derived metric stands for its source, and follows it."""
        found = {}
        for each in self.runners:
            rows = each.comparison.results if each.comparison else ()
            chosen = {row.derived_from or row.name for row in rows if is_chosen(row.name)}
            found[each.runner.name] = {
                row.name: Slowdown.of(row)
                for row in each.failing
                if (row.derived_from or row.name) in chosen
            }
        return found

    @property
    def is_waiting(self) -> bool:
        is_held = self.ahead == "pending" and not self.exit_code
        return is_held or any(runner.is_waiting for runner in self.runners)

    @property
    def is_behind_a_failure(self) -> bool:
        """A queue may merge a failed entry with the one behind it, if that one passes."""
        return self.ahead not in ("success", "pending")

    @property
    def exit_code(self) -> int:
        if self.is_worse and not self.is_accepted:
            return 1
        nobody_came = bool(self.runners) and all(runner.is_incomplete for runner in self.runners)
        is_blocked = self.is_behind_a_failure or any(runner.blocks for runner in self.runners)
        return 2 if nobody_came or is_blocked else 0

    @property
    def conclusion(self) -> Conclusion:
        if self.exit_code:
            return "failure"
        if self.is_skipped:
            return "skipped"
        reserved = self.is_accepted or any(runner.is_incomplete for runner in self.runners)
        return "neutral" if reserved else "success"

    @property
    def verdict(self) -> str:
        """One word, for a workflow's later steps."""
        if self.is_waiting:
            return "measuring"
        if self.exit_code:
            return "regressed" if self.exit_code == 1 else "incomplete"
        return "skipped" if self.is_skipped else "accepted" if self.is_accepted else "passed"
