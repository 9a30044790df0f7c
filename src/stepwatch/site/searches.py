"""What bisecting showed about each finding."""

from collections.abc import Sequence

from stepwatch.history.commits import Timeline
from stepwatch.history.findings import Finding
from stepwatch.history.investigations import Investigation


def searches_by_finding(
    findings: Sequence[Finding], investigations: Sequence[Investigation], timeline: Timeline
) -> dict[str, list[Investigation]]:
    """A search belongs to the findings whose series it covered, over commits that they suspect."""
    places = {commit.hash: place for place, commit in enumerate(timeline.branch)}
    found: dict[str, list[Investigation]] = {}
    for each in investigations:
        good, bad = places.get(each.search.good), places.get(each.search.bad)
        searched = () if good is None or bad is None else timeline.branch[good + 1 : bad + 1]
        hashes = {each.commit, *(commit.hash for commit in searched)}
        # It searches a few commits more than the history suspects, where another finding may lie.
        covered = [
            finding
            for finding in findings
            if finding.kind != "environment"
            and any(
                change.worse
                and change.series.machine == each.machine
                and change.series.name in each.benchmarks
                and any(commit.hash in hashes for commit in change.suspects or (change.commit,))
                for change in finding.changes
            )
        ]
        for finding in [f for f in covered if f.commit.hash == each.commit] or covered:
            found.setdefault(finding.id, []).append(each)
    return found
