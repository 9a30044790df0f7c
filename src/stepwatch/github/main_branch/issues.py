"""One issue for each confirmed regression on the main branch, closed when it is over."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from stepwatch.github.job import ActionsJob, variable
from stepwatch.github.main_branch.drifts import update_drift_issues
from stepwatch.github.main_branch.investigations import (
    BranchPositions,
    confirmed_by,
)
from stepwatch.github.main_branch.pages import site_url
from stepwatch.github.main_branch.tracker import Tracker
from stepwatch.github.models import Issue
from stepwatch.github.names import prefix
from stepwatch.github.text import MOST_BODY_BYTES, Cut, fitted
from stepwatch.history.changes import changes_of
from stepwatch.history.findings import find_command
from stepwatch.history.investigations import Investigation, read_investigations
from stepwatch.history.read import read_history
from stepwatch.history.series import History
from stepwatch.history.series_change import SeriesChange
from stepwatch.report import wording
from stepwatch.report.markdown import code, code_block, render_page
from stepwatch.report.plain_text import one_line
from stepwatch.report.search import search_page
from stepwatch.results.comparison import Result
from stepwatch.site.urls import series_url
from stepwatch.site.wording import undone_by_environment
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import clip

_MARKER = re.compile(r"<!-- \S+ regression ((?:[0-9a-f]{12} )+)-->")
_MOST_SUSPECTS = 200


@dataclass(frozen=True)
class ConfirmedRegression:
    """What one search holds against one commit, or against several that it could not separate."""

    investigation: Investigation
    suspects: tuple[str, ...]
    result: Result
    changes: tuple[SeriesChange, ...]  # as the history sees it now
    accepted: bool

    @property
    def is_standing(self) -> bool:
        return not self.accepted and any(change.is_worse_now for change in self.changes)

    @property
    def is_over(self) -> bool:
        """With no change left at all, later results have shown it to be a blip."""
        return self.accepted or all(c.status == "undone" for c in self.changes)


def update_issues(job: ActionsJob) -> None:
    results_dir, tracker = job.config.results_dir, Tracker(job)
    if not any(results_dir.glob("*/*.json")):
        return
    history = read_history(results_dir, config=job.config, warn=job.warn)
    investigations = read_investigations(results_dir, job.warn)
    for group in _grouped([s for each in investigations for s in _confirmed(each, history)]):
        is_about_it = partial(_names_any, {commit[:12] for commit in group[0].suspects})
        known = list(filter(is_about_it, tracker.issues))
        body = _body(job, tracker, group) if any(s.is_standing for s in group) else None
        if body and not known:
            tracker.open(_title(group[0]), body, is_about_it)
        for issue in (each for each in known if each.state == "open"):
            if all(regression.is_over for regression in group):
                _close(tracker, issue, group)
            elif body:
                tracker.update(issue, body)
    update_drift_issues(job, history, tracker)


def _confirmed(investigation: Investigation, history: History) -> Iterator[ConfirmedRegression]:
    search, positions = investigation.search, BranchPositions(history)
    confirmed = confirmed_by(search) & set(investigation.benchmarks)
    followed = [row for row in search.ends if row.name == search.benchmark]
    if search.benchmark not in confirmed or not positions.span(search.good, search.bad):
        return
    moves = [
        change
        for series in history.series
        if series.machine == investigation.machine and series.name in confirmed
        for change in changes_of(series, history)
        if change.worse and change.kind != "environment"
    ]
    spans = ((search.good, search.bad), positions.widened(search.good, search.bad))
    exact, nearby = (tuple(c for c in moves if positions.overlap(c, *span)) for span in spans)
    changes = exact or nearby
    accepted = {each.commit for each in history.acceptances if each.covers(followed[0].name)}
    for culprit in search.culprits:
        # A commit inside a merged branch reached the main branch, and was accepted, as its merge.
        excused = (culprit.merged_by or culprit.commit) in accepted
        yield ConfirmedRegression(
            investigation, (culprit.commit,), culprit.result, changes, excused
        )
    if not search.culprits and search.commits:
        excused = bool(accepted & set(search.commits))
        yield ConfirmedRegression(investigation, search.commits, followed[0], changes, excused)


def _grouped(regressions: Sequence[ConfirmedRegression]) -> list[list[ConfirmedRegression]]:
    """Machines that blame the same commit share an issue. The surest regression leads."""
    groups: defaultdict[frozenset[str], list[ConfirmedRegression]] = defaultdict(list)
    for each in sorted(regressions, key=lambda s: (len(s.suspects), s.investigation.machine)):
        own = frozenset(each.suspects)
        groups[next((key for key in groups if key & own), own)].append(each)
    return list(groups.values())


def _names_any(suspects: set[str], issue: Issue) -> bool:
    marker = _MARKER.match(issue.body or "")
    return marker is not None and not suspects.isdisjoint(marker[1].split())


def _title(lead: ConfirmedRegression) -> str:
    broke = lead.result.verdict is Verdict.BROKEN
    what = "is broken" if broke else f"regressed ({wording.line(lead.result).change})"
    first, last = lead.suspects[0][:8], lead.suspects[-1][:8]
    where = f"since {last}" if first == last else f"between {first} and {last}"
    return f"{clip(one_line(lead.result.name), 150)} {clip(what, 60)} {where}"


def _body(job: ActionsJob, tracker: Tracker, group: Sequence[ConfirmedRegression]) -> str:
    lead, site = group[0], site_url(job)
    home = f"{variable('GITHUB_SERVER_URL')}/{job.repository_name}"
    named = " ".join(commit[:12] for commit in lead.suspects[-_MOST_SUSPECTS:])
    if len(lead.suspects) == 1:
        subject = clip(job.repository.subject(lead.suspects[0]), 200)
        opening = f"{lead.suspects[0]} ({code(subject)}) made this worse"
    else:
        opening = (
            f"One of the {len(lead.suspects)} commits up to {lead.suspects[-1]} made this worse"
        )

    mentions = tracker.mentions(lead.suspects[0] if len(lead.suspects) == 1 else None)

    def at(cut: Cut) -> str:
        blocks = [
            f"<!-- {prefix()} regression {named} -->\n{opening}. It was measured again, and "
            "confirmed, on the runner that saw it. This issue closes when the benchmark recovers."
            + mentions
        ]
        for each in group:
            blocks.append(f"## On {code(each.investigation.machine)}")
            page = replace(search_page(each.investigation.search), repository_url=home)
            blocks.append(render_page(cut.apply(page)).rstrip())
            for change in each.changes[:5]:
                name = code(clip(change.series.name, 300))
                link = (
                    f" ([history]({site}{series_url(change.series, change.commit)}))"
                    if site
                    else ""
                )
                blocks.append(f"To reproduce {name}{link}:\n\n{code_block(find_command(change))}")
        return "\n\n".join(blocks)

    return fitted(at, MOST_BODY_BYTES)


def _close(tracker: Tracker, issue: Issue, group: Sequence[ConfirmedRegression]) -> None:
    fixed = [c for each in group for c in each.changes if c.undone_by]
    accepted = all(each.accepted for each in group)
    recovered = "The benchmark recovered."
    if fixed and fixed[-1].undone_by:
        upgrade = undone_by_environment(fixed[-1])
        cause = f"{code(clip(upgrade, 200))}, at " if upgrade else ""
        recovered = f"The benchmark recovered with {cause}{fixed[-1].undone_by.hash}."
    text = "This slowdown was accepted on its pull request." if accepted else recovered
    tracker.close(issue, text, is_fixed=not accepted)
