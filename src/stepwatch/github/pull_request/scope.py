"""Which runners measure a change, and why the others do not. The base's settings decide."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from stepwatch.config.project import Config
from stepwatch.config.service import Runner, Trigger
from stepwatch.github import matrix, names, path_filter
from stepwatch.github.job import ActionsJob
from stepwatch.github.matrix import Part
from stepwatch.github.models import PullRequest
from stepwatch.github.pull_request.receipts import RunReceipt, read_receipts

_OCCASIONS: Mapping[Trigger, str] = {
    "pull_request": "on pull requests",
    "merge_queue": "in the merge queue",
    "push": "on the main branch",
    "nightly": "nightly",
}


@dataclass(frozen=True)
class Scope:
    parts: Sequence[Part]  # all that the base lists
    left_out: Mapping[str, str] = field(default_factory=dict)  # why, by the runner's name
    request: RunReceipt | None = None  # the latest `/stepwatch run`

    def requires(self, part: Part) -> bool:
        return part.runner.name not in self.left_out

    @property
    def jobs(self) -> list[tuple[Part, str]]:
        """Each with the pattern that narrows it. What is required is measured whole once."""
        jobs, request = [], self.request
        for part in self.parts:
            if self.requires(part) and not (request and part.name in request.whole):
                jobs.append((part, ""))
            elif request and part.runner.name in request.runners:
                jobs.append((part, request.pattern))
        return jobs


def find_scope(
    job: ActionsJob,
    gate: Config,
    pull: PullRequest | None,
    changed: Callable[[], Collection[str] | None],
    run_id: int,
    attempt: int,
) -> Scope:
    """`pull` is None in the merge queue. `changed` gives None where the files are not known."""
    parts = matrix.parts(gate)
    skip = None
    if pull and pull.draft and gate.settings.github.skip_drafts and _runs_when_ready(job):
        skip = "this is a draft"
    elif path_filter.is_filtered(gate) and (files := changed()) is not None:
        is_worth = path_filter.is_worth_measuring(gate, job.root, files)
        skip = None if is_worth else "no changed file passes the path filters"
    reasons = {runner.name: _why_not(runner, pull, skip) for runner in matrix.runners(gate)}
    receipts = read_receipts(job.api, pull.number, RunReceipt) if pull and attempt > 1 else []
    requests = [each for each in receipts if each.run_id == run_id and each.attempt <= attempt]
    left_out = {name: why for name, why in reasons.items() if why}
    return Scope(parts, left_out, requests[-1] if requests else None)


def _runs_when_ready(job: ActionsJob) -> bool:
    """Without this trigger, a skipped draft would stay green once it is ready."""
    path = job.root / ".github/workflows" / names.workflow("pull-request")
    if path.is_file() and b"ready_for_review" in path.read_bytes():
        return True
    job.warn('drafts are measured until `stepwatch init --force` has applied "skip_drafts"')
    return False


def _why_not(runner: Runner, pull: PullRequest | None, skip: str | None) -> str | None:
    if pull and "label" in runner.when and pull.has_label(runner.opt_in_label):
        return None
    if ("pull_request" if pull else "merge_queue") in runner.when:
        return skip
    occasions = [
        _OCCASIONS.get(trigger, f"with the label `{runner.opt_in_label}`")
        for trigger in runner.when
    ]
    return f"the runner measures only {' or '.join(occasions) or 'on request'}"
