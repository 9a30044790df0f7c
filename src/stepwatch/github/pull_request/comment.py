"""What the comment, the check and the summary say. Others' text only ever appears as code."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from stepwatch.github.pull_request import advice
from stepwatch.github.pull_request.outcome import Outcome, RunnerOutcome
from stepwatch.github.text import Cut, fitted
from stepwatch.patterns import bench_pattern
from stepwatch.report import wording
from stepwatch.report.headline import headline, tally
from stepwatch.report.markdown import code, code_block, folded, render_page
from stepwatch.results.comparison import Comparison
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import clip, count

_MOST_REPRODUCED = 5
_MOST_EDITS = 10


def title(outcome: Outcome) -> str:
    results = outcome.results
    failing = tally(row for row in results if row.fails_gate)
    gaps = "; ".join(_shortfalls(outcome))
    if outcome.is_waiting:
        return f"Measuring: {failing} so far" if outcome.is_worse else "Measuring"
    if outcome.is_skipped:
        reasons = set(outcome.left_out.values())
        is_one = len(reasons) == 1 and not outcome.runners
        return f"Skipped: {reasons.pop() if is_one else 'no runner had anything to measure'}"
    if outcome.exit_code == 2:
        return f"Incomplete: {gaps}"
    opening = headline(results, accepted=outcome.is_accepted)
    return f"{opening}; {gaps}" if gaps else opening


def _shortfalls(outcome: Outcome) -> Iterator[str]:
    if lost := sum(each.is_incomplete and not each.unproven for each in outcome.runners):
        yield f"{count(lost, 'runner')} did not measure"
    if unproven := sum(len(each.unproven) for each in outcome.runners):
        yield f"{count(unproven, 'result')} could not support a pass"


def render(outcome: Outcome, most_bytes: int) -> str:
    home = outcome.run_url.rpartition("/actions/runs/")[0]
    pages = {
        each.runner.name: replace(wording.page(each.comparison), repository_url=home)
        for each in outcome.runners
        if each.comparison
    }
    opening = [f"## stepwatch: {title(outcome)}", *_notices(outcome), _overview(outcome)]
    source = f"<sub>For {outcome.head[:8]} · [logs and HTML report]({outcome.run_url})</sub>"
    closing = [advice.not_judged(outcome), advice.next_step(outcome), source]

    def at(cut: Cut) -> str:
        sections = (
            _section(each, cut.apply(pages[each.runner.name]), each.comparison)
            for each in outcome.runners
            if each.comparison
        )
        return "\n\n".join(filter(None, [*opening, *sections, *closing])) + "\n"

    return fitted(at, most_bytes)


def _notices(outcome: Outcome) -> Iterator[str]:
    if outcome.gate_edits:
        edits = advice.listed(outcome.gate_edits, _MOST_EDITS)
        yield (
            f"> [!WARNING]\n> This pull request edits what judges it: {edits}. Thresholds, "
            "rules and runners come from the base; the suite and the workflow are its own."
        )
    if outcome.is_worse:
        yield from _acceptances(outcome)


def _acceptances(outcome: Outcome) -> Iterator[str]:
    approvals, label = outcome.approvals, code(outcome.label)
    if labelling := approvals.labelling:
        user = code(labelling.user)
        yield {
            "accepted": f"{user} accepted this with the label {label}.",
            "carried": f"{user} set the label {label} before the branch was updated.",
            "stale": f"The label {label} was set before this commit could be seen, so it is void.",
            "not-allowed": f"{user} set the label {label}, but has no write permission.",
            "unknown": f"GitHub did not list this commit's run, so {label} does not count yet.",
        }[labelling.standing]
    if approvals.covers_all:
        return
    by_user: dict[str, list[str]] = {}
    for each in outcome.runners:
        for row in each.failing:
            if receipt := approvals.receipt_for(each.runner.name, row):
                by_user.setdefault(receipt.user, []).append(row.name)
    for user, names in by_user.items():
        yield f"{code(user)} accepted {advice.listed(names)}."
    if grown := [row.name for on, row in outcome.unaccepted if approvals.has_outgrown(on, row)]:
        yield f"Worse than when it was accepted, so it counts again: {advice.listed(grown)}."


def _overview(outcome: Outcome) -> str:
    rows = [f"| {code(each.runner.name)} | {_status(each)} |" for each in outcome.runners]
    return "\n".join(["| Runner | Result |", "|---|---|", *rows]) if rows else ""


def _status(outcome: RunnerOutcome) -> str:
    said = [tally(outcome.comparison.findings)] if outcome.comparison else []
    sharded = outcome.runner.shards > 1
    for lost in outcome.lost[:3]:
        which = f"shard {lost.part.shard} " if sharded else ""
        said.append(f"**{which}{lost.state}**: {code(clip(lost.reason, 400), in_table=True)}")
    if len(outcome.lost) > 3:
        said.append(f"**{len(outcome.lost) - 3} more shards** gave no result")
    if outcome.is_waiting:
        said.append("waiting")
    elif outcome.unproven:
        said.append("**a regression was not ruled out**")
    elif outcome.is_incomplete and not outcome.lost:
        said.append("**nothing was compared**")
    return "; ".join(filter(None, said)) or "no benchmark matches"


def _section(outcome: RunnerOutcome, page: wording.Page, comparison: Comparison) -> str:
    name = outcome.runner.name
    # One shard's good news is not the runner's.
    partial = outcome.lost or outcome.is_waiting
    summary = f"Incomplete: {tally(comparison.findings)}" if partial else page.headline
    body = render_page(replace(page, headline=f"{code(name)} · {summary}")).rstrip()
    if outcome.is_worse:
        return f"{body}\n\nTo reproduce it:\n\n{code_block(_command(outcome, comparison))}"
    quiet = all(row.verdict in (Verdict.UNCHANGED, Verdict.SKIPPED) for row in comparison.findings)
    if quiet and not comparison.notes and not outcome.is_incomplete:
        return folded(f"Details of <code>{name}</code>", body)
    return body


def _command(outcome: RunnerOutcome, comparison: Comparison) -> str:
    runner, merge = outcome.runner, comparison.head
    chosen = {"STEPWATCH_BACKENDS": ",".join(runner.backends), "STEPWATCH_PRESET": runner.preset}
    words = [f"{key}={shlex.quote(text)}" for key, text in chosen.items() if text]
    words += ["stepwatch", "compare", comparison.base[:12], merge[:12]]
    failing = [row.name for row in comparison.results if row.fails_gate]
    if len(failing) <= _MOST_REPRODUCED and all(len(name) <= 300 for name in failing):
        words += [f"--bench {shlex.quote(bench_pattern(name))}" for name in failing]
    return f"git fetch origin {merge} && git switch --detach {merge[:12]}\n{' '.join(words)}"
