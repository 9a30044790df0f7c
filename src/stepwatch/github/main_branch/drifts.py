"""An issue for each stretch of commits over which benchmarks slowly got worse."""

import re
from collections.abc import Sequence
from functools import partial

from stepwatch.github.job import ActionsJob
from stepwatch.github.main_branch.investigations import BranchPositions, read_starts
from stepwatch.github.main_branch.pages import site_url
from stepwatch.github.main_branch.tracker import Tracker
from stepwatch.github.models import Issue
from stepwatch.github.names import prefix
from stepwatch.history.changes import changes_of
from stepwatch.history.findings import gravity
from stepwatch.history.series import History
from stepwatch.history.series_change import SeriesChange
from stepwatch.report.markdown import code
from stepwatch.site import wording
from stepwatch.site.urls import series_url
from stepwatch.text import clip

_MARKER = re.compile(r"<!-- \S+ drift ([0-9a-f]+) ([0-9a-f]+) -->")
_MOST_LISTED = 30


def update_drift_issues(job: ActionsJob, history: History, tracker: Tracker) -> None:
    """A drift's ends move as results come in, so it belongs to any issue that it overlaps."""
    positions = BranchPositions(history)
    drifts = sorted(_standing_drifts(job, history, positions), key=gravity)
    unclaimed = drifts
    for issue in tracker.issues:
        if not (marker := _MARKER.match(issue.body or "")):
            continue
        span = marker[1], marker[2]
        unclaimed = [each for each in unclaimed if not positions.overlap(each, *span)]
        if issue.state != "open":
            continue
        if own := [each for each in drifts if positions.overlap(each, *span)]:
            tracker.update(issue, _body(job, tracker, span, own))
        else:
            tracker.close(issue, "The history no longer shows this drift.", is_fixed=True)
    while unclaimed:
        lead, *others = unclaimed
        span = lead.previous.hash, lead.commit.hash
        own = [lead, *(each for each in others if positions.overlap(each, *span))]
        unclaimed = [each for each in others if not positions.overlap(each, *span)]
        name = clip(" ".join(lead.series.name.split()), 150)
        title = f"{name} drifted ({clip(wording.size_now(lead), 60)}) after {span[0][:8]}"
        tracker.open(title, _body(job, tracker, span, own), partial(_is_about, span))


def _standing_drifts(
    job: ActionsJob, history: History, positions: BranchPositions
) -> list[SeriesChange]:
    starts = read_starts(job.config.results_dir, job.warn)
    return [
        change
        for series in history.series
        if not series.rule.report_only
        for change in changes_of(series, history)
        if change.kind == "drift" and change.is_worse_now and not change.accepted
        if positions.span(change.previous.hash, change.commit.hash)
        if any(
            start.machine == series.machine and positions.span(start.commit, change.commit.hash)
            for start in starts
        )
    ]


def _is_about(span: tuple[str, str], issue: Issue) -> bool:
    marker = _MARKER.match(issue.body or "")
    return marker is not None and marker.groups() == span


def _body(
    job: ActionsJob, tracker: Tracker, span: tuple[str, str], drifts: Sequence[SeriesChange]
) -> str:
    site = site_url(job)
    lines = [
        f"<!-- {prefix()} drift {span[0]} {span[1]} -->",
        "These benchmarks got worse a little at a time, so no one commit is to blame. This issue "
        f"closes when they recover.{tracker.mentions()}\n",
    ]
    for each in drifts[:_MOST_LISTED]:
        link = f" ([history]({site}{series_url(each.series, each.commit)}))" if site else ""
        lines.append(
            f"- {code(clip(each.series.name, 200))} on {code(each.series.machine)}: "
            f"{code(clip(wording.size_now(each), 60))} from {each.previous.hash[:12]} to "
            f"{each.commit.hash[:12]}{link}"
        )
    if len(drifts) > _MOST_LISTED:
        lines.append(f"- and {len(drifts) - _MOST_LISTED:,} more")
    command = f"stepwatch compare {span[0][:12]} {span[1][:12]}"
    return "\n".join([*lines, f"\nTo measure the two ends against each other, run `{command}`."])
