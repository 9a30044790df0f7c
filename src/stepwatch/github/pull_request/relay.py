"""Reporting on a run from outside it, with the default branch's code and a token that may write."""

import base64
from urllib.parse import quote

from stepwatch.config.project import Config
from stepwatch.errors import UserError
from stepwatch.github import names
from stepwatch.github.activity import jobs_of
from stepwatch.github.job import ActionsJob
from stepwatch.github.models import FileContent, PullRequest, WorkflowRun
from stepwatch.github.pull_request import plan, runs
from stepwatch.github.pull_request.files import all_changed_paths
from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.github.pull_request.reporter import Reporter, Until
from stepwatch.github.pull_request.scope import find_scope
from stepwatch.github.pull_request.status import is_main_branch, post_status

_PLAN_PAUSES_S = (5, 10, 15, 30, 60)


def relay(job: ActionsJob) -> int:
    """Its job is to deliver a verdict, so it fails only if it could not."""
    woke = job.event.workflow_run
    if woke is None:
        raise UserError("this step needs a workflow_run event. Check `on:`.")
    is_measuring = woke.is_of(names.workflow("pull-request"))
    if not is_measuring:
        runs.cancel_obsolete_groups(job.api)  # leaving the queue wakes us, as a label does
    pull = _pull_request_of(job, woke)
    if pull is None or not (run := runs.find_run(job.api, pull, [woke] if is_measuring else [])):
        job.summarize(f"No open pull request is being measured at {woke.head_sha[:8]}.")
        return 0
    reporter = reporter_for(job, pull, run)
    if run.conclusion == "action_required":
        # The commit may be green from when it was skipped as a draft.
        post_status(
            job.api, run.head_sha, reporter.check, "pending", "Waiting for approval", run.html_url
        )
        return 0
    if not is_measuring and _lacks_a_labelled_runner(reporter, pull):
        return run_again(job, pull, run)
    if run.status == "completed":
        return _follow(reporter, "done")
    if job.event.action == "in_progress" and run.id == woke.id:
        return _follow(reporter, "taken")
    return report_if_done(reporter)


def run_again(job: ActionsJob, pull: PullRequest, run: WorkflowRun) -> int:
    """What our token starts may wake no relay, so we report a fork's attempt to its end."""
    reporter = reporter_for(job, pull, runs.restart(job.api, run))
    return _follow(reporter, "taken" if pull.is_from(job.repository_name) else "done")


def report_if_done(reporter: Reporter) -> int:
    """A run that is still measuring has someone else to report on it."""
    snapshot = reporter.collector.snapshot()
    if snapshot.is_waiting:
        return 0
    reporter.post(outcome := reporter.outcome(snapshot.statuses))
    return _finish(reporter, outcome, snapshot.needs_watching)


def reporter_for(job: ActionsJob, pull: PullRequest, run: WorkflowRun) -> Reporter:
    gate = _base_config(job, pull)
    scope = find_scope(
        job, gate, pull, lambda: all_changed_paths(job.api, pull.number), run.id, run.run_attempt
    )
    is_from_a_fork = not pull.is_from(job.repository_name)
    return Reporter(job, run, gate, scope, pull.number, pull.base.ref, is_from_a_fork)


def _follow(reporter: Reporter, until: Until) -> int:
    return _finish(reporter, *reporter.follow(until))


def _finish(reporter: Reporter, outcome: Outcome, end_run: bool) -> int:
    reporter.finish(outcome, end_run)
    return (outcome.exit_code or 2) if reporter.problems else 0


def _base_config(job: ActionsJob, pull: PullRequest) -> Config:
    stored = job.api.find(f"contents/{quote(job.config_file)}", FileContent, ref=pull.base.ref)
    return plan.readable_or_own(job, base64.b64decode(stored.content)) if stored else job.config


def _pull_request_of(job: ActionsJob, run: WorkflowRun) -> PullRequest | None:
    """The event names none for a fork, and an artifact could name any."""
    if run.head_repository is None:
        return None
    head = f"{run.head_repository.full_name.partition('/')[0]}:{run.head_branch}"
    found = [
        pull
        for pull in job.api.items("pulls", PullRequest, state="open", head=head)
        if (pull.head.sha, pull.head.repo) == (run.head_sha, run.head_repository)
        and run.is_against(pull.base.ref)
    ]
    return max(found, key=lambda pull: is_main_branch(job.config, pull.base.ref), default=None)


def _lacks_a_labelled_runner(reporter: Reporter, pull: PullRequest) -> bool:
    """Whether a runner's label came after the run had made its plan."""
    api = reporter.job.api
    wanted = {
        part.job_name
        for part, _ in reporter.scope.jobs
        if "label" in part.runner.when and pull.has_label(part.runner.opt_in_label)
    }
    if not wanted:
        return False
    for pause_s in _PLAN_PAUSES_S:
        jobs = {job.name for job in jobs_of(api, reporter.run)}
        # A job that `needs` another is listed once that has ended.
        if jobs - {"plan"} or reporter.run.status == "completed":
            return not wanted <= jobs
        api.clock.sleep(pause_s)
    return False  # `plan` is still queued, and will see the label
