"""What a machine is doing for other runs. Listing the runners themselves takes admin rights."""

from collections.abc import Iterator
from itertools import chain, islice

from stepwatch.config.service import Runner
from stepwatch.github import names
from stepwatch.github.api import Api
from stepwatch.github.models import WorkflowJob, WorkflowRun

_MOST_RUNS = 20  # of each listing, since every run costs a request


def jobs_of(api: Api, run: WorkflowRun) -> Iterator[WorkflowJob]:
    return api.items(f"actions/runs/{run.id}/jobs", WorkflowJob, "jobs")


def unfinished_runs(api: Api, path: str, **query: str) -> Iterator[WorkflowRun]:
    """GitHub calls a run queued or in progress when it has jobs of both kinds."""
    for status in ("in_progress", "queued"):
        yield from api.items(path, WorkflowRun, "workflow_runs", status=status, **query)


def last_seen_working(api: Api, runner: Runner, since: float) -> float | None:
    """When, after `since`, a machine that could take this runner's jobs last had any job."""
    history = unfinished_runs(api, f"actions/workflows/{names.workflow('history')}/runs")
    # The listing with no filter does not lag, and has the runs that have just ended.
    latest = api.items("actions/runs", WorkflowRun, "workflow_runs")
    listings = (history, unfinished_runs(api, "actions/runs"), latest)
    seen, moments = set(), []
    for run in chain.from_iterable(islice(listing, _MOST_RUNS) for listing in listings):
        if run.id in seen:
            continue
        seen.add(run.id)
        for job in jobs_of(api, run):
            is_in_group = runner.group in (None, job.runner_group_name)
            if job.runner_name and is_in_group and _folded(runner.labels) <= _folded(job.labels):
                if job.status == "in_progress":
                    return api.clock.now()
                moments.append(job.completed_at.timestamp() if job.completed_at else since)
    return max((moment for moment in moments if moment > since), default=None)


def is_pull_request_waiting(api: Api, runner: Runner) -> bool:
    """Whether a pull request's job is queued that this runner's machine could take."""
    runs = unfinished_runs(api, f"actions/workflows/{names.workflow('pull-request')}/runs")
    return any(
        job.status == "queued"
        and job.name.startswith(names.MEASURING_JOB)
        and _folded(job.labels) <= _folded(runner.labels)
        for run in islice(runs, _MOST_RUNS)
        for job in jobs_of(api, run)
    )


def _folded(labels: tuple[str, ...]) -> set[str]:
    return {label.lower() for label in labels}
