"""Whether a label or a command accepts a pull request's slowdown.

It is worked out afresh from what GitHub records, none of which a pull request can write. So the
check, the merge queue and the history agree, in whatever order their jobs run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal
from urllib.parse import quote

from stepwatch.github.api import Api
from stepwatch.github.models import IssueEvent, Permission, PullRequest, WorkflowRun
from stepwatch.github.names import ACCEPTED_BY_COMMAND, prefix
from stepwatch.github.pull_request.files import diff_digest
from stepwatch.github.pull_request.receipts import AcceptReceipt, all_receipts
from stepwatch.github.pull_request.runs import newest_run
from stepwatch.results.comparison import Result

_TIME_TO_NOTICE = timedelta(minutes=1)  # a fork could push while someone is about to accept


@dataclass(frozen=True)
class Labelling:
    """`carried` is from before the branch was updated. `unknown`: no run of this head is listed."""

    user: str
    at: datetime
    standing: Literal["accepted", "carried", "stale", "not-allowed", "unknown"]


@dataclass(frozen=True)
class Approvals:
    head: str = ""
    labelling: Labelling | None = None
    receipts: Sequence[AcceptReceipt] = ()  # for this head, or for one with the same diff

    @property
    def covers_all(self) -> bool:
        return self.labelling is not None and self.labelling.standing == "accepted"

    def covers(self, runner: str, row: Result) -> bool:
        return self.covers_all or self.receipt_for(runner, row) is not None

    def receipt_for(self, runner: str, row: Result) -> AcceptReceipt | None:
        for receipt in reversed(self.receipts):
            if runner in receipt.slowdowns:
                accepted = receipt.slowdowns[runner].get(row.name)
                if accepted is not None and accepted.includes(row):
                    return receipt
            # A runner of the merge queue had no figure to show.
            elif receipt.head == self.head and row.name in receipt.benchmarks:
                return receipt
        return None

    def has_outgrown(self, runner: str, row: Result) -> bool:
        was_accepted = any(row.name in each.slowdowns.get(runner, {}) for each in self.receipts)
        return was_accepted and not self.covers(runner, row)


def may_write(api: Api, user: str) -> bool:
    role = api.find(f"collaborators/{quote(user, safe='')}/permission", Permission)
    return role is not None and role.permission in ("admin", "write")


def could_have_seen(pull: PullRequest, run: WorkflowRun, acted_at: datetime) -> bool:
    """Whether someone who acted then knew of the push that started `run`."""
    is_own = pull.base.repo is not None and pull.is_from(pull.base.repo.full_name)
    return run.created_at + (timedelta(0) if is_own else _TIME_TO_NOTICE) < acted_at


def find_approvals(
    api: Api, pull: PullRequest, label: str, known: Iterable[WorkflowRun] = ()
) -> Approvals:
    labelling = _labelling(api, pull, label, known)
    stale_at = labelling.at if labelling and labelling.standing == "stale" else None
    by_command = pull.has_label(ACCEPTED_BY_COMMAND)
    if not stale_at and not by_command:
        return Approvals(pull.head.sha, labelling)
    withdrawals = _label_events(api, pull, "unlabeled", ACCEPTED_BY_COMMAND)

    def stands(receipt: AcceptReceipt) -> bool:
        if receipt.comment_id is None:
            return receipt.at == stale_at
        return by_command and all(receipt.at > each.created_at for each in withdrawals)

    receipts = list(filter(stands, all_receipts(api, pull.number, AcceptReceipt)))
    diff = diff_digest(api, pull) if any(r.head != pull.head.sha for r in receipts) else None
    receipts = [
        each
        for each in receipts
        if (each.head == pull.head.sha or (diff and each.diff == diff))
        and may_write(api, each.user)
    ]
    # Projects share the label, so one that it accepted nothing of must not take it for stale.
    if labelling and any(each.comment_id is None for each in receipts):
        labelling = replace(labelling, standing="carried")
    return Approvals(pull.head.sha, labelling, [r for r in receipts if r.prefix == prefix()])


def _labelling(
    api: Api, pull: PullRequest, label: str, known: Iterable[WorkflowRun]
) -> Labelling | None:
    if not pull.has_label(label):
        return None
    events = _label_events(api, pull, "labeled", label)
    if not events or not (actor := events[-1].actor):
        return None
    at = events[-1].created_at
    if (run := newest_run(api, pull, known)) is None:
        return Labelling(actor.login, at, "unknown")
    if not could_have_seen(pull, run, at):
        return Labelling(actor.login, at, "stale")
    return Labelling(actor.login, at, "accepted" if may_write(api, actor.login) else "not-allowed")


def _label_events(api: Api, pull: PullRequest, kind: str, label: str) -> list[IssueEvent]:
    return [
        event
        for event in api.items(f"issues/{pull.number}/events", IssueEvent)
        if event.event == kind and event.label and event.label.name.lower() == label.lower()
    ]
