"""What a pull request compares, by whose rules, and in which jobs."""

import os
import re
from dataclasses import dataclass, replace

import msgspec

from stepwatch.config.project import Config, parse_config
from stepwatch.errors import UserError
from stepwatch.git import GitError
from stepwatch.github import matrix
from stepwatch.github.job import ActionsJob, variable
from stepwatch.github.models import PullRequest
from stepwatch.github.pull_request.scope import Scope, find_scope
from stepwatch.github.pull_request.status import check_name, post_pending

_GATE = (
    *("threshold", "rule_out", "rules", "budget", "overtime", "shared", "writable"),
    *("runners", "github"),
    *("fail_on_inconclusive", "fail_on_looks_worse", "fail_on_broken", "affected", "jobs", "pins"),
)
_QUEUED = re.compile(r"gh-readonly-queue/(.+)/pr-(\d+)-[0-9a-f]+$")


@dataclass(frozen=True)
class ProposedChange:
    base: str
    merge: str  # what is measured
    head: str  # where the check goes
    number: int | None  # the pull request, also for its merge group
    base_branch: str


def plan_jobs(job: ActionsJob) -> None:
    change = proposed_change(job)
    gate = config_at(job, change.base)
    planned = scope_of(job, change, gate, job.attempt).jobs
    is_own = _is_own(job, change)
    entries = (matrix.entry(part, only=only, fork=not is_own) for part, only in planned)
    job.set_output("result", matrix.encode(entries))
    if not planned or not (is_own or job.event.merge_group):
        return
    post_pending(job, change.head, check_name(gate, change.base_branch))
    # The relay watches a fork's run and every later attempt.
    if job.attempt == 1 and not all(part.runner.is_hosted for part, _ in planned):
        job.set_output("watch", "true")


def _is_own(job: ActionsJob, change: ProposedChange) -> bool:
    """GitHub gives a merge group the secrets, even where its code is a fork's."""
    pull = job.event.pull_request
    if pull is None and change.number is not None:
        pull = job.api.get(f"pulls/{change.number}", PullRequest)
    return pull is not None and pull.is_from(job.repository_name)


def scope_of(job: ActionsJob, change: ProposedChange, gate: Config, attempt: int) -> Scope:
    """For the run that this job is in."""
    pull = job.event.pull_request
    if pull:
        # The event of a second attempt is still the first one's.
        current = job.api.get(f"pulls/{pull.number}", PullRequest)
        pull = msgspec.structs.replace(current, draft=current.draft and pull.draft)

    def changed() -> list[str]:
        return job.repository.files_between(change.base, change.merge)

    return find_scope(job, gate, pull, changed, job.run_id, attempt)


def proposed_change(job: ActionsJob) -> ProposedChange:
    repository, event = job.repository, job.event
    if group := event.merge_group:
        queued = _QUEUED.search(group.head_ref)
        branch, number = (queued[1], int(queued[2])) if queued else (job.main_branch, None)
        base = repository.resolve(group.base_sha)
        return ProposedChange(base, group.head_sha, group.head_sha, number, branch)
    if not (pull := event.pull_request):
        raise UserError("this step needs a pull_request or merge_group event. Check `on:`.")
    # The event's base.sha may be stale. The first parent is what the merge was really made on.
    merge = repository.resolve(variable("GITHUB_SHA"))
    base = repository.resolve(f"{merge}^1")
    return ProposedChange(base, merge, pull.head.sha, pull.number, pull.base.ref)


def config_at(job: ActionsJob, commit: str) -> Config:
    """That commit's configuration, or the checked-out one if it has none that can be read."""
    try:
        content = os.fsencode(job.repository.run("cat-file", "blob", f"{commit}:{job.config_file}"))
    except GitError:
        return job.config
    return readable_or_own(job, content)


def readable_or_own(job: ActionsJob, content: bytes) -> Config:
    """Otherwise the pull request that repairs the file could never pass."""
    try:
        return parse_config(content, job.config.path)
    except UserError as error:
        job.warn(f"the base's configuration cannot be read, so it does not set the gate: {error}")
        return job.config


def gated(head: Config, base: Config) -> Config:
    """Head says how to build and run the code, and base says how it is judged."""
    gate = {key: getattr(base.settings, key) for key in _GATE}
    return replace(head, settings=msgspec.structs.replace(head.settings, **gate))
