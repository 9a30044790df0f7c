"""Which runners record or search the main branch in this run."""

from stepwatch.config.service import Runner
from stepwatch.github import matrix, path_filter
from stepwatch.github.job import ActionsJob
from stepwatch.github.models import CommitRange
from stepwatch.github.pull_request.files import paths_of

_MOST_LISTED = 300  # files of a range of commits


def history_jobs(job: ActionsJob) -> str:
    return matrix.encode(matrix.entry(matrix.Part(runner)) for runner in _chosen(job))


def _chosen(job: ActionsJob) -> list[Runner]:
    runners, event = matrix.runners(job.config), job.event
    if job.given("runner") or job.given("range"):  # a search takes the first runner by default
        return [matrix.runner_named(job.config, job.given("runner"))]
    if event.after and not _is_worth_measuring(job):
        job.summarize("No changed file passes the path filters, so nothing is measured now.")
        return []
    is_nightly = job.given("nightly").lower() == "true"
    triggers = {"push"} if event.after else {"nightly"} if is_nightly else {"push", "nightly"}
    return [runner for runner in runners if triggers & {*runner.when}]


def _is_worth_measuring(job: ActionsJob) -> bool:
    if not path_filter.is_filtered(job.config):
        return True
    pushed = job.api.find(f"compare/{job.event.before}...{job.event.after}", CommitRange)
    if pushed is None or not 0 < len(pushed.files) < _MOST_LISTED:
        return True
    return path_filter.is_worth_measuring(job.config, job.root, paths_of(pushed.files))
