"""What the comment, the check and the summary say. Others' text only ever appears as code."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from stepwatch.config.project import FILE_NAMES
from stepwatch.github import names
from stepwatch.github.pull_request import advice
from stepwatch.github.pull_request.outcome import Outcome, RunnerOutcome
from stepwatch.github.text import Cut, fitted
from stepwatch.patterns import bench_pattern
from stepwatch.report import wording
from stepwatch.report.headline import headline, tally
from stepwatch.report.markdown import code, code_block, folded, line_url, render_page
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
    if outcome.is_behind_a_failure and outcome.exit_code == 2:
        return "Incomplete: the entry ahead of this one in the merge queue has failed"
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


def render(outcome: Outcome, most_bytes: int, *, folding: bool = False) -> str:
    """With `folding`, only the first line and the reasons to distrust it stay in sight."""
    home = outcome.run_url.rpartition("/actions/runs/")[0]
    pages = {
        each.runner.name: replace(wording.page(each.comparison), repository_url=home)
        for each in outcome.runners
        if each.comparison
    }
    first_line = f"**{names.prefix()}: {title(outcome)}.** {_worst(outcome, home)}".rstrip()
    before = [*(_acceptances(outcome) if outcome.is_worse else ()), _overview(outcome)]
    after = [advice.not_judged(outcome), advice.next_step(outcome)]

    def at(cut: Cut) -> str:
        sections = (
            _section(each, cut.apply(pages[each.runner.name]), each.comparison, outcome.config_file)
            for each in outcome.runners
            if each.comparison
        )
        body = "\n\n".join(filter(None, [*before, *sections, *after]))
        body = folded("All results, and what to do next", body) if folding else body
        blocks = [first_line, _edits_warning(outcome), body, _footer(outcome)]
        return "\n\n".join(filter(None, blocks)) + "\n"

    return fitted(at, most_bytes)


def _worst(outcome: Outcome, home: str) -> str:
    """The worst of what fails the gate, with its size and the line that is blamed for it."""
    rows = (
        (each, row)
        for each in outcome.runners
        for row in each.failing
        if outcome.is_accepted or not outcome.approvals.covers(each.runner.name, row)
    )
    each, row = next(rows, (None, None))
    if not (each and each.comparison and row):
        return ""
    line = wording.line(row)
    what = "is broken" if row.verdict is Verdict.BROKEN else code(clip(line.change or "moved", 60))
    text = f"{code(clip(row.name, 200))} {what}"
    if len(outcome.runners) > 1:
        text += f" on {code(each.runner.name)}"
    if why := next((why.clipped(200) for why in line.causes if why.file), None):
        place = code(why.place)
        url = line_url(why, f"{home}/blob/{each.comparison.head}")
        if url and not re.search(r"[][]", why.file):
            place = f"[{place}]({url})"
        text += f", at {place}"
    return f"{text}."


def _edits_warning(outcome: Outcome) -> str:
    if not outcome.gate_edits:
        return ""
    edits = advice.listed(outcome.gate_edits, _MOST_EDITS)
    return (
        f"> [!WARNING]\n> This pull request edits what judges it: {edits}. stepwatch itself, the "
        "thresholds and the runners come from the base; the suite and the workflow are its own."
    )


def _footer(outcome: Outcome) -> str:
    parts = [f"For {outcome.head[:8]}", f"[logs and HTML report]({outcome.run_url})"]
    if outcome.is_from_a_fork:
        parts.append(
            "This fork's code ran in the job that measured it, so it could have forged every "
            "figure here. Read its changes before you trust a pass."
        )
    return f"<sub>{' · '.join(parts)}</sub>"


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
    for user, benchmarks in by_user.items():
        yield f"{code(user)} accepted {advice.listed(benchmarks)}."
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


def _section(
    outcome: RunnerOutcome, page: wording.Page, comparison: Comparison, config_file: str
) -> str:
    name = outcome.runner.name
    # One shard's good news is not the runner's.
    partial = outcome.lost or outcome.is_waiting
    summary = f"Incomplete: {tally(comparison.findings)}" if partial else page.headline
    body = render_page(replace(page, headline=f"{code(name)} · {summary}")).rstrip()
    if outcome.is_worse:
        command = _command(outcome, comparison, config_file)
        return f"{body}\n\nTo reproduce it:\n\n{code_block(command)}"
    quiet = all(row.verdict in (Verdict.UNCHANGED, Verdict.SKIPPED) for row in comparison.findings)
    if quiet and not comparison.notes and not outcome.is_incomplete:
        return folded(f"Details of <code>{name}</code>", body)
    return body


def _command(outcome: RunnerOutcome, comparison: Comparison, config_file: str) -> str:
    runner, merge = outcome.runner, comparison.head
    chosen = {"STEPWATCH_BACKENDS": ",".join(runner.backends), "STEPWATCH_PRESET": runner.preset}
    words = [f"{key}={shlex.quote(text)}" for key, text in chosen.items() if text]
    words += ["stepwatch", "compare", comparison.base[:12], merge[:12]]
    if config_file not in FILE_NAMES:
        words += ["--config", shlex.quote(config_file)]
    failing = [row.name for row in comparison.results if row.fails_gate]
    if len(failing) <= _MOST_REPRODUCED and all(len(name) <= 300 for name in failing):
        words += [f"--bench {shlex.quote(bench_pattern(name))}" for name in failing]
    return f"git fetch origin {merge} && git switch --detach {merge[:12]}\n{' '.join(words)}"
