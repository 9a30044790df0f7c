"""Fetching the results branch, and pushing to it from a job that runs no pull request's code."""

import os

from stepwatch.errors import UserError
from stepwatch.github import matrix, names
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob
from stepwatch.github.main_branch.accepted import merged_acceptances
from stepwatch.github.main_branch.outbox import UNFINISHED, take_in
from stepwatch.github.main_branch.privacy import check_results_branch
from stepwatch.github.main_branch.uploads import waiting_uploads
from stepwatch.history.acceptances import read_acceptances, write_acceptance
from stepwatch.history.branch.merge import Mirror
from stepwatch.history.branch.sync import ResultsBranch


def fetch(job: ActionsJob) -> str | None:
    """Returns the branch's commit, if it exists."""
    with job.git_logged_in():
        return _branch(job).fetch()


def pull(job: ActionsJob) -> None:
    """Fetch the results branch, and record the slowdowns that were accepted."""
    _require_main_branch(job)
    fetch(job)
    results_dir = job.config.results_dir
    known = {record.pull_request for record in read_acceptances(results_dir, job.warn)}
    label = job.config.settings.github.accept_label
    try:
        for acceptance in merged_acceptances(job.api, job.repository, label, known):
            write_acceptance(results_dir, acceptance)
    except ApiError as error:
        job.warn(f"accepted slowdowns could not be looked up; the next job tries again: {error}")


def push(job: ActionsJob, source: str) -> None:
    check_results_branch(job)
    with job.git_logged_in():
        commit = _branch(job).push(f"Add results of {source}")
    print(f"Pushed {commit[:8]}." if commit else "There was nothing new to push.")


def store(job: ActionsJob) -> None:
    """Every machine's uploads, since the job that was to store one may have died."""
    pull(job)
    mirror, uploads = Mirror(job.config.results_dir, job.warn), {}
    unfinished = set()
    for runner in matrix.runners(job.config):
        for upload in waiting_uploads(job, runner.name):
            take_in(mirror, runner.name, upload.files)
            uploads[upload.artifact_id] = runner.name
            unfinished |= {runner.name} if UNFINISHED in upload.files else set()
    push(job, ", ".join(dict.fromkeys(uploads.values())) or "pull requests")
    for machine in sorted(unfinished):
        request = {"ref": job.main_branch, "inputs": {"runner": machine}}
        job.api.change("POST", f"actions/workflows/{names.workflow('history')}/dispatches", request)
    for artifact_id in uploads:
        job.api.delete(f"actions/artifacts/{artifact_id}")


def _require_main_branch(job: ActionsJob) -> None:
    """The suite is the checkout's, so another branch would put unmerged work in the history."""
    wanted = f"refs/heads/{job.main_branch}"
    if (ref := os.environ.get("GITHUB_REF")) != wanted:
        raise UserError(f"the history is recorded from {wanted} alone, not {ref}. Run it there.")


def _branch(job: ActionsJob) -> ResultsBranch:
    config = job.config
    return ResultsBranch(
        job.root, config.results_dir, config.settings.results_branch, warn=job.warn
    )
