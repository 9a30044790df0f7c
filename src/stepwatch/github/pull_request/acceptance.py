"""Whether a label accepts a pull request's slowdown.

It is worked out afresh from what GitHub records, none of which a pull request can write. So the
check, the merge queue and the history agree, in whatever order their jobs run.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal
from urllib.parse import quote

from stepwatch.git import Repository
from stepwatch.github.api import Api
from stepwatch.github.models import Issue, IssueEvent, Permission, PullRequest, WorkflowRun
from stepwatch.github.names import PULL_REQUEST_WORKFLOW
from stepwatch.history.acceptances import Acceptance

_LOOKING_BACK = timedelta(days=90)


@dataclass(frozen=True)
class Labelling:
    user: str
    at: datetime
    standing: Literal["accepted", "stale", "not-allowed"]


def newest_run(api: Api, pull: PullRequest) -> WorkflowRun | None:
    """The run that the latest push of this head started. Running it again keeps its date."""
    path = f"actions/workflows/{PULL_REQUEST_WORKFLOW}/runs"
    runs = api.items(
        path, WorkflowRun, "workflow_runs", head_sha=pull.head.sha, event="pull_request"
    )
    own = [
        r
        for r in runs
        if r.head_branch == pull.head.ref and pull.head.repo in (None, r.head_repository)
    ]
    return max(own, key=lambda run: run.id, default=None)


def labelling(api: Api, pull: PullRequest, label: str) -> Labelling | None:
    if label.lower() not in (each.name.lower() for each in pull.labels):
        return None
    events = [
        event
        for event in api.items(f"issues/{pull.number}/events", IssueEvent)
        if event.event == "labeled" and event.label and event.label.name.lower() == label.lower()
    ]
    if not events or not (actor := events[-1].actor):
        return None
    at = events[-1].created_at
    run = newest_run(api, pull)
    if run is None or at <= run.created_at:
        return Labelling(actor.login, at, "stale")
    role = api.find(f"collaborators/{quote(actor.login, safe='')}/permission", Permission)
    may = role is not None and role.permission in ("admin", "write")
    return Labelling(actor.login, at, "accepted" if may else "not-allowed")


def merged_acceptances(
    api: Api, repository: Repository, label: str, known: set[int]
) -> Iterator[Acceptance]:
    """For each commit by which an accepted pull request that is not yet `known` has landed."""
    since = (datetime.fromtimestamp(api.clock.now(), UTC) - _LOOKING_BACK).strftime("%FT%TZ")
    for issue in api.items("issues", Issue, state="closed", labels=label, since=since):
        if issue.number in known or not (issue.pull_request or {}).get("merged_at"):
            continue
        pull = api.get(f"pulls/{issue.number}", PullRequest)
        landed = repository.find(pull.merge_commit_sha or "")
        if landed and (found := labelling(api, pull, label)) and found.standing == "accepted":
            yield from [
                Acceptance(
                    commit=each, user=found.user, pull_request=pull.number, accepted_at=found.at
                )
                for each in _landed_commits(api, repository, pull, landed)
            ]


def _landed_commits(
    api: Api, repository: Repository, pull: PullRequest, last: str
) -> Iterator[str]:
    """A merge or a squash lands one commit, and a rebase as many as the pull request had."""
    yield last
    for commit in repository.first_parents(f"-{pull.commits}", last)[1:]:
        if all(p.number != pull.number for p in api.items(f"commits/{commit}/pulls", PullRequest)):
            return
        yield commit
