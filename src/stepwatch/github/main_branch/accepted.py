"""The commits by which accepted slowdowns have reached the main branch."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from stepwatch.git import Repository
from stepwatch.github.api import Api
from stepwatch.github.models import Issue, PullRequest
from stepwatch.github.names import ACCEPTED_BY_COMMAND, prefix
from stepwatch.github.pull_request.acceptance import find_approvals
from stepwatch.github.pull_request.status import latest_state
from stepwatch.history.acceptances import Acceptance

_LOOKING_BACK = timedelta(days=90)


def merged_acceptances(
    api: Api, repository: Repository, label: str, known: set[int]
) -> Iterator[Acceptance]:
    """For each commit by which an accepted pull request that is not yet `known` has landed."""
    since = (datetime.fromtimestamp(api.clock.now(), UTC) - _LOOKING_BACK).strftime("%FT%TZ")
    merged = {
        issue.number
        for name in (label, ACCEPTED_BY_COMMAND)
        for issue in api.items("issues", Issue, state="closed", labels=name, since=since)
        if (issue.pull_request or {}).get("merged_at")
    }
    for number in sorted(merged - known):
        pull = api.get(f"pulls/{number}", PullRequest)
        landed = repository.find(pull.merge_commit_sha or "")
        if landed and (accepted := list(_accepted(api, pull, label))):
            yield from [
                Acceptance(
                    commit=commit, user=user, pull_request=number, accepted_at=at, benchmarks=names
                )
                for commit in _landed_commits(api, repository, pull, landed)
                for user, at, names in accepted
            ]


def _accepted(
    api: Api, pull: PullRequest, label: str
) -> Iterator[tuple[str, datetime, tuple[str, ...] | None]]:
    """Who accepted which benchmarks, and when. None stands for all."""
    approvals = find_approvals(api, pull, label)
    if approvals.labelling and approvals.covers_all:
        yield approvals.labelling.user, approvals.labelling.at, None
        return
    for receipt in approvals.receipts:
        # Only the check knows whether the slowdown kept its size when the branch was updated.
        if receipt.head == pull.head.sha or latest_state(api, pull.head.sha, prefix()) == "success":
            yield receipt.user, receipt.at, tuple(sorted(receipt.benchmarks))


def _landed_commits(
    api: Api, repository: Repository, pull: PullRequest, last: str
) -> Iterator[str]:
    """A merge or a squash lands one commit, and a rebase as many as the pull request had."""
    yield last
    for commit in repository.first_parents(f"-{pull.commits}", last)[1:]:
        if all(p.number != pull.number for p in api.items(f"commits/{commit}/pulls", PullRequest)):
            return
        yield commit
