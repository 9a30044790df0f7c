"""What `stepwatch run` found, whether that fails its gate, and the words for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepwatch.config.project import Config
from stepwatch.history.series_change import SeriesChange
from stepwatch.record.recorder import Recorded
from stepwatch.report.plain_text import one_line
from stepwatch.report.terminal import make_console
from stepwatch.report.units import format_apart, format_change
from stepwatch.stats.paired.precision import FEWEST_PAIRS, half_width
from stepwatch.text import count

_MOST_CHANGES = 20


@dataclass(frozen=True)
class RunSummary:
    machine: str
    recorded: tuple[Recorded, ...]  # newest first
    left: tuple[str, ...]  # the commits that the budget did not reach
    measured_again: tuple[str, ...]  # the commits that had results, and got more ratios
    changes: tuple[SeriesChange, ...]  # those that this run's results show, newest first
    lost_modules: Mapping[str, str]  # that had results and no longer load, with the reason
    why_unjudged: str | None  # a gate could not have seen what the newest commit did

    def why_unfinished(self, is_gate: bool) -> str | None:
        """For exit code 2: the cause, and what to change."""
        if self.left and not self.recorded:
            return "the budget ran out before one commit was measured. Raise --budget."
        gave_none = not any(done.measured or done.left_out for done in self.recorded)
        if self.recorded and gave_none and not self.changes:
            return (
                "no benchmark gave a value: all were skipped or failed. Fix what the lines above "
                "say, or run on a machine that has what they need."
            )
        for module, reason in self.lost_modules.items():
            return f"{module} was not recorded, since it no longer loads ({reason}). Mend it."
        if is_gate and self.left:
            return "the budget left commits that could fail the gate. Run the same command again."
        return self.why_unjudged if is_gate else None


def fails_gate(changes: Sequence[SeriesChange]) -> bool:
    """Whether any is a regression, even if later results cannot tell whether it still stands."""
    return any(
        change.worse
        and change.status != "undone"
        and change.kind != "environment"
        and not (change.accepted or change.series.rule.report_only)
        for change in changes
    )


def describe_recorded(done: Recorded) -> str:
    counts = {
        "measured": done.measured,
        "short of the precision": len(done.vague),
        "failed": len(done.failures),
        "skipped": done.skipped,
        "edited, so their values start a new line": done.restarted,
        "left out, since the edited suite cannot run them here": done.left_out,
    }
    outcome = ", ".join(f"{number} {what}" for what, number in counts.items() if number)
    if not done.failures:
        return outcome
    name, reason = next(iter(done.failures.items()))
    last_line = (reason.splitlines() or [""])[-1]
    return f"{outcome} ({name}: {reason})" if done.built else f"does not build ({last_line})"


def print_summary(config: Config, summary: RunSummary) -> None:
    console, changes = make_console(), summary.changes
    if len(changes) > _MOST_CHANGES:  # what fails the gate must not be among those left out
        changes = tuple(sorted(changes, key=lambda change: not fails_gate([change])))
    for change in changes[:_MOST_CHANGES]:
        console.print(_describe(change), style="red" if fails_gate([change]) else "")
    if len(changes) > _MOST_CHANGES:
        console.print(f"and {len(changes) - _MOST_CHANGES} more")
    if missed := _missed_precision(config, summary):
        console.print(missed)
    if summary.recorded:
        commits = count(len(summary.recorded), "commit")
        console.print(f"Recorded {commits} for {summary.machine} in {config.results_dir}.")
    if summary.left:
        console.print(f"The budget left {count(len(summary.left), 'commit')} for the next run.")
    elif not summary.recorded:
        console.print(f"Every commit already has results for {summary.machine}.")
    if summary.measured_again:
        console.print(f"Measured {count(len(summary.measured_again), 'commit')} again.")


def _missed_precision(config: Config, summary: RunSummary) -> str | None:
    vague = [
        (half_width(row.log_error or 0.0, row.pairs), row.pairs, row.name, done.commit)
        for done in summary.recorded
        for row in done.vague
    ]
    if not vague:
        return None
    width, pairs, name, commit = max(vague)
    wanted = f"±{config.settings.precision * 100:g}%"
    return one_line(
        f"{count(len(vague), 'result')} missed the precision of {wanted} in {FEWEST_PAIRS} or more "
        f"pairs, so a small step may not show. The vaguest was {name} at {commit[:8]}, with "
        f'±{width:.1%} from {count(pairs, "pair")}. Raise "budget" in asv.conf.json, or use a '
        "quieter machine."
    )


def _describe(change: SeriesChange) -> str:
    if change.after is None:
        size = "fails"
    elif change.ratio is None:
        size = " → ".join(format_apart(change.before, change.after, change.series.benchmark.unit))
    else:
        size = format_change(change.ratio)
    others = len(change.suspects or ()) - 1
    remarks = {
        f"or up to {count(others, 'commit')} earlier": others > 0
        and change.kind not in ("drift", "environment"),
        f"with {', '.join(change.causes)}": change.causes,
        "since undone": change.status == "undone",
        "accepted": change.accepted,
        "only reported": change.worse and change.series.rule.report_only,
    }
    said = "".join(f", {remark}" for remark, applies in remarks.items() if applies)
    return one_line(f"{change.kind} at {change.commit.short}: {change.series.name} {size}{said}")
