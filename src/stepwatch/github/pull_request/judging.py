"""The only step of the minimal workflow. It has no token, so the job's result is the verdict."""

from stepwatch.comparing.run import CompareRequest, run_comparison
from stepwatch.github.job import ActionsJob
from stepwatch.github.pull_request import plan
from stepwatch.github.text import MOST_SUMMARY_BYTES, fitted_page
from stepwatch.report import wording
from stepwatch.report.forms import show
from stepwatch.report.progress import progress_on_stderr


def judge(job: ActionsJob) -> int:
    change = plan.proposed_change(job)
    config = plan.gated(job.config, plan.config_at(job, change.base))
    with progress_on_stderr() as progress:
        comparison = run_comparison(config, CompareRequest(change.base, change.merge), progress)
    page = wording.page(comparison)
    show(comparison, page)
    job.summarize(fitted_page(page, MOST_SUMMARY_BYTES))
    if comparison.exit_code == 2:
        job.annotations.append(("error", wording.why_no_verdict(comparison)))
    return comparison.exit_code
