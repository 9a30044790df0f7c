"""The steps that report on a pull request or a merge group from within its own run."""

from pathlib import Path

from stepwatch.files import write_atomically
from stepwatch.github.job import ActionsJob
from stepwatch.github.pull_request import comment, plan
from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.github.pull_request.reporter import Reporter
from stepwatch.github.pull_request.runs import get_run
from stepwatch.report import html, wording
from stepwatch.report.json_form import render_json


def report(job: ActionsJob, out: Path) -> int:
    reporter = _reporter(job)
    outcome, _ = reporter.follow("done", all_ended=True)
    _write_reports(outcome, out)
    reporter.finish(outcome)
    if outcome.is_waiting:  # for the entry ahead, in a merge group that has become obsolete
        return 2
    if outcome.exit_code:
        job.annotate("error", comment.title(outcome))
    return outcome.exit_code


def watch(job: ActionsJob, out: Path) -> None:
    """Where a runner never comes, `report` would never start, so this reports in its place."""
    reporter = _reporter(job)
    outcome, end_run = reporter.follow("taken")
    if end_run:
        _write_reports(outcome, out)
        reporter.finish(outcome, end_run=True)


def _reporter(job: ActionsJob) -> Reporter:
    change = plan.proposed_change(job)
    gate = plan.config_at(job, change.base)
    pull = job.event.pull_request
    is_from_a_fork = pull is not None and not pull.is_from(job.repository_name)
    return Reporter(
        job,
        get_run(job.api, job.run_id),
        gate,
        plan.scope_of(job, change, gate, job.attempt),
        change.number,
        change.base_branch,
        is_from_a_fork,
        queue_base=None if pull else change.base,
        may_post=not is_from_a_fork,
    )


def _write_reports(outcome: Outcome, out: Path) -> None:
    for each in outcome.runners:
        if each.comparison:
            page = html.render_page(wording.page(each.comparison))
            write_atomically(out / f"{each.runner.name}.html", page)
            write_atomically(out / f"{each.runner.name}.json", render_json(each.comparison))
