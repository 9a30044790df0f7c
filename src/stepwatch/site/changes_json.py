"""`changes.json`: the findings for programs. docs/reference/formats.md describes the fields."""

from collections.abc import Sequence
from typing import Any

import msgspec

from stepwatch.history.findings import Finding, find_command
from stepwatch.history.series_change import SeriesChange
from stepwatch.site.embedding import to_json
from stepwatch.site.urls import finding_url

FORMAT = 1


def changes_json(findings: Sequence[Finding]) -> str:
    document: dict[str, Any] = {"format": FORMAT, "changes": [], "failures": []}
    for finding in findings:
        for change in finding.changes:
            key = "failures" if change.kind == "failure" else "changes"
            document[key].append(_entry(change, finding))
    return msgspec.json.format(to_json(document), indent=1).decode() + "\n"


def _entry(change: SeriesChange, finding: Finding) -> dict[str, Any]:
    series, accepted = change.series, change.accepted
    return {
        "name": series.name,
        "machine": series.machine,
        "environment": series.environment,
        "commit": change.commit.hash,
        "previous": change.previous.hash,
        "suspects": None if change.suspects is None else len(change.suspects),
        "kind": change.kind,
        "ratio": change.ratio,
        "before": change.before,
        "after": change.after,
        "unit": series.benchmark.unit,
        "worse": change.worse,
        "anchored": change.anchored,
        "report_only": series.rule.report_only,
        "status": change.status,
        "undone": change.status == "undone",
        "undone_by": change.undone_by and change.undone_by.hash,
        "worse_now": change.is_worse_now,
        "now": change.now,
        "best": change.best,
        "today": change.today,
        "reason": change.reason and change.reason.message,
        "accepted": accepted and {"user": accepted.user, "pull_request": accepted.pull_request},
        "causes": change.causes,
        "find": None if change.kind == "environment" else find_command(change),
        "finding": finding.id,
        "url": finding_url(finding),
    }
