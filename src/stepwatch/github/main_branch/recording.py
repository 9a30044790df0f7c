"""The steps of a machine's history job. The one that measures is the one without a token."""

import os

from stepwatch.errors import UserError
from stepwatch.github import names
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob
from stepwatch.github.main_branch import investigations
from stepwatch.github.main_branch.investigations import BranchPositions, ServiceStart
from stepwatch.github.pull_request import plan
from stepwatch.github.pull_request.acceptance import merged_acceptances
from stepwatch.github.runner.prepare import PreparedRunner, prepare_runner
from stepwatch.github.text import MOST_BODY_BYTES, fitted_page
from stepwatch.history.acceptances import read_acceptances, write_acceptance
from stepwatch.history.branch.sync import ResultsBranch
from stepwatch.history.findings import bench_pattern, find_findings
from stepwatch.history.investigations import Investigation, read_investigations
from stepwatch.history.read import read_history
from stepwatch.report.search import search_page

_MOST_SEARCHES = 4  # in one job; the next job takes the rest
_MOST_BENCHMARKS = 8  # whose ends one search compares


def results_branch(job: ActionsJob) -> ResultsBranch:
    job.let_git_in()
    config = job.config
    return ResultsBranch(
        job.root, config.results_dir, config.settings.results_branch, warn=job.warn
    )


def pull(job: ActionsJob) -> None:
    _require_main_branch(job)
    results_branch(job).fetch()
    results_dir = job.config.results_dir
    known = {record.pull_request for record in read_acceptances(results_dir, job.warn)}
    label = job.config.settings.github.accept_label
    try:
        for acceptance in merged_acceptances(job.api, job.repository, label, known):
            write_acceptance(results_dir, acceptance)
    except ApiError as error:
        job.warn(f"accepted slowdowns could not be looked up; the next job tries again: {error}")


def push(job: ActionsJob, runner_name: str) -> None:
    _require_main_branch(job)
    commit = results_branch(job).push(f"Add results of {runner_name}")
    print(f"Pushed {commit[:8]}." if commit else "There was nothing new to push.")


def record(job: ActionsJob, runner_name: str) -> None:
    _require_main_branch(job)
    runner = plan.runner_named(job.config, runner_name)
    service = job.config.settings.github
    start = _service_start(job, runner.name)
    with prepare_runner(job, runner) as prepared:
        flags = ("--machine", runner.name, "--budget", f"{service.history_budget:f}")
        if status := prepared.run("stepwatch", "run", *flags):
            raise UserError(f"`stepwatch run` ended with {status}. The job's log says why.")
        if service.issues:
            _investigate(job, prepared, start)


def _require_main_branch(job: ActionsJob) -> None:
    """The suite is the checkout's, so another branch would put unmerged work in the history."""
    wanted = f"refs/heads/{job.main_branch.removeprefix('origin/')}"
    if (ref := os.environ.get("GITHUB_REF")) != wanted:
        raise UserError(f"the history is recorded from {wanted} alone, not {ref}. Run it there.")


def _service_start(job: ActionsJob, machine: str) -> ServiceStart:
    """A machine's service starts at the push that brought it or else at the tip."""
    line = job.repository.first_parents("HEAD")
    on_line = set(line)
    starts = investigations.read_starts(job.config.results_dir, job.warn)
    if own := [each for each in starts if each.machine == machine and each.commit in on_line]:
        return max(own, key=lambda each: line.index(each.commit))
    workflow = f".github/workflows/{names.HISTORY_WORKFLOW}"
    set_up = job.repository.run("rev-list", "--first-parent", "HEAD", "--", workflow).split()[-1:]
    before = job.event.before if job.event.before in on_line else line[0]
    start = ServiceStart(commit=min([before or line[0], *set_up], key=line.index), machine=machine)
    investigations.store(job.config.results_dir, start)
    return start


def _investigate(job: ActionsJob, prepared: PreparedRunner, start: ServiceStart) -> None:
    results_dir = job.config.results_dir
    history = read_history(results_dir, config=job.config, warn=job.warn)
    done = read_investigations(results_dir, job.warn)
    positions = BranchPositions(history)
    waiting = investigations.uninvestigated(find_findings(history), positions, start, done)
    for changes in list(waiting)[:_MOST_SEARCHES]:
        good, bad = changes[0].previous.hash, changes[0].commit.hash
        alike = [c for c in changes if c.previous.hash == good]
        benchmarks = tuple(dict.fromkeys(change.series.name for change in alike))
        patterns = [bench_pattern(name) for name in benchmarks[:_MOST_BENCHMARKS]]
        found = prepared.search(f"{good}..{bad}", patterns)
        wider = positions.widened(good, bad, start.commit)
        if found and found.outcome == "no-change" and wider != (good, bad):
            found = prepared.search("..".join(wider), patterns) or found
        if found is None:
            job.warn(f"the change at {bad[:8]} could not be searched; the next job tries again")
            continue
        settled = investigations.settled_by(found, benchmarks)
        record = Investigation(commit=bad, machine=start.machine, benchmarks=settled, search=found)
        investigations.store(results_dir, record)
        job.summarize(fitted_page(search_page(found), MOST_BODY_BYTES))
