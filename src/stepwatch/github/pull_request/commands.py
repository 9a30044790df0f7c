"""`/stepwatch run` and `/stepwatch accept`. Nothing here checks out or runs a pull request."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from stepwatch.errors import UserError
from stepwatch.github import matrix, names
from stepwatch.github.job import ActionsJob
from stepwatch.github.models import PullRequest
from stepwatch.github.pull_request import advice, earlier, relay, runs
from stepwatch.github.pull_request.acceptance import could_have_seen, may_write
from stepwatch.github.pull_request.collecting import PartStatus
from stepwatch.github.pull_request.command_text import CommentCommand, is_command, parse_command
from stepwatch.github.pull_request.files import diff_digest
from stepwatch.github.pull_request.receipts import (
    AcceptReceipt,
    RefusalReceipt,
    RunReceipt,
    post_receipt,
    read_receipts,
)
from stepwatch.github.pull_request.reporter import Reporter
from stepwatch.report.markdown import code
from stepwatch.text import clip, count

_RUN_AGAIN_WITHIN = timedelta(days=30)  # GitHub's limit
_MOST_NAMED = 10


@dataclass(frozen=True)
class _Asker:
    number: int
    user: str
    at: datetime
    comment_id: int
    body: str


def answer(job: ActionsJob, out: Path) -> int:
    """Where the command was `run`, the result tells the workflow to go on to `rerun`."""
    if (asker := _asker(job)) is None:
        return 0
    if job.event.action == "deleted":
        return _withdraw(job, asker)
    if not may_write(job.api, asker.user):
        refusals = read_receipts(job.api, asker.number, RefusalReceipt)
        if all(each.user != asker.user for each in refusals):
            _refuse(job, asker, "only someone with write permission can give a command.")
        return 0
    try:
        command = parse_command(asker.body)
        pull = job.api.get(f"pulls/{asker.number}", PullRequest)
        reporter = _reporter_for_what_was_seen(job, pull, asker)
        if command.verb == "accept":
            return _accept(reporter, pull, asker, command)
        _request_run(reporter, asker, command, out)
    except UserError as error:
        _refuse(job, asker, str(error))
    return 0


def rerun(job: ActionsJob) -> int:
    """A step of its own, since the earlier results must be uploaded before they are deleted."""
    if (asker := _asker(job)) is None:
        raise UserError("this step needs the issue_comment event of a command. Check `on:`.")
    requests = read_receipts(job.api, asker.number, RunReceipt)
    if not requests or requests[-1].comment_id != asker.comment_id:
        return 0  # a later command has taken over
    pull = job.api.get(f"pulls/{asker.number}", PullRequest)
    run = runs.get_run(job.api, requests[-1].run_id)
    try:
        # Starting an older push's run would cancel the newer one's.
        if run.head_sha != pull.head.sha:
            raise UserError("a new commit was pushed after your comment. Look at it first.")
        return relay.run_again(job, pull, run)
    except UserError as error:
        _refuse(job, asker, str(error))
        raise


def _asker(job: ActionsJob) -> _Asker | None:
    issue, comment = job.event.issue, job.event.comment
    if not (issue and issue.pull_request and comment and comment.user and comment.created_at):
        return None
    if job.event.action not in ("created", "deleted") or not is_command(comment.body):
        return None
    return _Asker(issue.number, comment.user.login, comment.created_at, comment.id, comment.body)


def _withdraw(job: ActionsJob, asker: _Asker) -> int:
    """An acceptance goes with its comment, so the verdict may have changed."""
    pull = job.api.get(f"pulls/{asker.number}", PullRequest)
    may_have_changed = pull.state == "open" and pull.has_label(names.ACCEPTED_BY_COMMAND)
    run = runs.find_run(job.api, pull) if may_have_changed else None
    return relay.report_if_done(relay.reporter_for(job, pull, run)) if run else 0


def _refuse(job: ActionsJob, asker: _Asker, why: str) -> None:
    receipt = RefusalReceipt(user=asker.user, at=asker.at, comment_id=asker.comment_id)
    text = f"The command of {code(asker.user)} was not carried out: {code(clip(why, 600))}"
    job.summarize(text)
    post_receipt(job.api, asker.number, receipt, text)


def _reporter_for_what_was_seen(job: ActionsJob, pull: PullRequest, asker: _Asker) -> Reporter:
    if pull.state != "open":
        raise UserError("this pull request is closed.")
    if (run := runs.find_run(job.api, pull)) is None:
        raise UserError(f"no run has started for {pull.head.sha[:8]}. Resolve any conflict first.")
    if not could_have_seen(pull, run, asker.at):
        raise UserError(
            f"{pull.head.sha[:8]} was pushed after your comment, or just before it. Look at that "
            "commit, and comment again."
        )
    if run.conclusion == "action_required":
        raise UserError("the run of this commit is waiting for approval. Approve it first.")
    return relay.reporter_for(job, pull, run)


def _accept(reporter: Reporter, pull: PullRequest, asker: _Asker, command: CommentCommand) -> int:
    api, statuses = reporter.job.api, reporter.collector.snapshot().statuses
    seen = reporter.outcome(
        [
            PartStatus(each.part, "waiting") if (each.uploaded_at or asker.at) > asker.at else each
            for each in statuses
        ]
    )
    receipt = AcceptReceipt(
        user=asker.user,
        at=asker.at,
        comment_id=asker.comment_id,
        head=pull.head.sha,
        diff=diff_digest(api, pull),
        slowdowns=seen.slowdowns(command.selection.matches),
    )
    if not (accepted := sorted(receipt.benchmarks)):
        raise UserError(
            f"no benchmark that had failed the check by then matches {command.pattern!r}. Take "
            "the name from the report."
        )
    text = (
        f"{code(asker.user)} accepted {count(len(accepted), 'benchmark')} at {pull.head.sha[:8]}: "
        f"{advice.listed(accepted, _MOST_NAMED)}. All others still count."
    )
    api.change("POST", f"issues/{pull.number}/labels", {"labels": [names.ACCEPTED_BY_COMMAND]})
    post_receipt(api, pull.number, receipt, text)
    return relay.report_if_done(reporter)


def _request_run(reporter: Reporter, asker: _Asker, command: CommentCommand, out: Path) -> None:
    job, run = reporter.job, reporter.run
    if asker.at - run.created_at > _RUN_AGAIN_WITHIN:
        raise UserError("GitHub does not repeat a run after 30 days. Push, or update the branch.")
    if command.runner:
        chosen = [matrix.runner_named(reporter.gate, command.runner)]
    else:
        chosen = [r for r in matrix.runners(reporter.gate) if {"pull_request", "label"} & {*r.when}]
    if not chosen:
        raise UserError("no runner measures pull requests. Name one with --runner NAME.")
    files = {s.part: s.file for s in reporter.collector.snapshot().statuses if s.file}
    whole = {part: file for part, file in files.items() if not file.only}
    asked = [part for part in reporter.scope.parts if part.runner in chosen]
    known = [r.name for file in whole.values() if file.comparison for r in file.comparison.results]
    if all(part in whole for part in asked) and not any(map(command.selection.matches, known)):
        raise UserError(f"no benchmark matches {command.pattern!r}. Take the name from the report.")
    earlier.save(out, files.values())
    receipt = RunReceipt(
        user=asker.user,
        at=asker.at,
        comment_id=asker.comment_id,
        run_id=run.id,
        attempt=run.run_attempt + 1,
        pattern=command.pattern,
        runners=tuple(runner.name for runner in chosen),
        earlier_run_id=job.run_id,
        whole=tuple(part.name for part in whole),
    )
    what = code(command.pattern) if command.pattern else "every benchmark"
    where = ", ".join(map(code, receipt.runners))
    text = f"[Measuring]({run.html_url}) {what} at {run.head_sha[:8]} on {where}."
    post_receipt(job.api, asker.number, receipt, text)
    job.set_output("result", "rerun")
