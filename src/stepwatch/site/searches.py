"""What bisecting showed about each finding."""

from collections import defaultdict
from collections.abc import Sequence

from stepwatch.history.commits import Timeline
from stepwatch.history.findings import Finding
from stepwatch.history.investigations import Investigation
from stepwatch.history.series_change import SeriesChange


def searches_by_finding(
    findings: Sequence[Finding], investigations: Sequence[Investigation], timeline: Timeline
) -> dict[str, list[Investigation]]:
    """The searches of each finding: those that covered its series and a commit that it suspects."""
    worse: defaultdict[tuple[str, str], list[tuple[Finding, SeriesChange]]] = defaultdict(list)
    for finding in (finding for finding in findings if finding.kind != "environment"):
        for change in (change for change in finding.changes if change.worse):
            worse[change.series.machine, change.series.name].append((finding, change))
    found: dict[str, list[Investigation]] = {}
    for each in investigations:
        searched = timeline.between(each.search.good, each.search.bad) or ()
        hashes = {each.commit, *(commit.hash for commit in searched)}
        # It searches a few commits more than the history suspects, where another finding may lie.
        covered = {
            finding.id: finding
            for name in each.benchmarks
            for finding, change in worse[each.machine, name]
            if any(commit.hash in hashes for commit in change.suspects or (change.commit,))
        }.values()
        for finding in [f for f in covered if f.commit.hash == each.commit] or covered:
            found.setdefault(finding.id, []).append(each)
    return found
