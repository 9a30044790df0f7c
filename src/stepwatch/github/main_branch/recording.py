"""A machine's job on the main branch: measuring new commits, and bisecting regressions."""

from collections.abc import Callable
from pathlib import Path

from stepwatch.config.service import Runner
from stepwatch.errors import UserError
from stepwatch.github import matrix, names
from stepwatch.github.activity import is_pull_request_waiting
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob
from stepwatch.github.main_branch import investigations, storing
from stepwatch.github.main_branch.investigations import BranchPositions, ServiceStart
from stepwatch.github.main_branch.outbox import Outbox
from stepwatch.github.main_branch.uploads import waiting_uploads
from stepwatch.github.runner.prepare import PreparedRunner, prepare_runner
from stepwatch.github.text import MOST_BODY_BYTES, fitted_page
from stepwatch.history.branch.merge import Mirror
from stepwatch.history.findings import find_findings
from stepwatch.history.investigations import Investigation, read_investigations, write_investigation
from stepwatch.history.read import read_history
from stepwatch.patterns import bench_pattern
from stepwatch.report.search import search_page

_MOST_SEARCHES = 4  # in one job; the next job takes the rest
_MOST_BENCHMARKS = 8  # whose ends one search compares


def record(job: ActionsJob, runner_name: str, out: Path) -> None:
    runner = matrix.runner_named(job.config, runner_name)
    storing.pull(job)
    mirror, kept = Mirror(job.config.results_dir, job.warn), job.kept_folder / "outbox"
    outbox = Outbox(mirror, runner.name, kept / runner.name, out, job.without_secrets)
    outbox.recover(*(upload.files for upload in waiting_uploads(job, runner.name)))

    def gives_way() -> bool:
        outbox.update()
        if must := not runner.is_hosted and _is_wanted_elsewhere(job, runner):
            job.summarize("A pull request is waiting for this machine. A new job does the rest.")
            outbox.mark_unfinished()
        return must

    try:
        _measure(job, runner, gives_way)
    finally:
        outbox.update()


def _measure(job: ActionsJob, runner: Runner, gives_way: Callable[[], bool]) -> None:
    """`gives_way` is asked after each commit or search, so that every job makes progress."""
    service, start = job.config.settings.github, _service_start(job, runner.name)
    results = _result_files(job, runner)

    def should_stop() -> bool:
        nonlocal results
        before, results = results, _result_files(job, runner)
        return bool(results - before) and gives_way()

    with prepare_runner(job, runner) as prepared:
        flags = ("--machine", runner.name, "--budget", f"{service.history_budget:f}")
        status = prepared.run("stepwatch", "run", *flags, should_stop=should_stop)
        if status:
            raise UserError(f"`stepwatch run` ended with {status}. The job's log says why.")
        if status is not None and service.issues and not should_stop():
            _investigate(job, prepared, start, gives_way)


def _result_files(job: ActionsJob, runner: Runner) -> set[str]:
    """A commit's file is written when all else about it has been."""
    folder = job.config.results_dir / runner.name
    return {path.name for path in folder.glob("*.json")} - {"machine.json"}


def _is_wanted_elsewhere(job: ActionsJob, runner: Runner) -> bool:
    try:
        return is_pull_request_waiting(job.api, runner)
    except ApiError as error:
        print(f"Could not see whether a pull request is waiting: {error}", flush=True)
        return False


def _service_start(job: ActionsJob, machine: str) -> ServiceStart:
    """A machine's service starts at the push that brought it or else at the tip."""
    line = job.repository.first_parents("HEAD")
    on_line = set(line)
    starts = investigations.read_starts(job.config.results_dir, job.warn)
    if own := [each for each in starts if each.machine == machine and each.commit in on_line]:
        return max(own, key=lambda each: line.index(each.commit))
    workflow = f".github/workflows/{names.workflow('history')}"
    set_up = job.repository.run("rev-list", "--first-parent", "HEAD", "--", workflow).split()[-1:]
    before = job.event.before if job.event.before in on_line else line[0]
    start = ServiceStart(commit=min([before or line[0], *set_up], key=line.index), machine=machine)
    investigations.write_start(job.config.results_dir, start)
    return start


def _investigate(
    job: ActionsJob, prepared: PreparedRunner, start: ServiceStart, gives_way: Callable[[], bool]
) -> None:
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
        write_investigation(results_dir, record)
        job.summarize(fitted_page(search_page(found), MOST_BODY_BYTES))
        if gives_way():
            return
