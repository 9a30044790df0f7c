"""A bisection that someone started by hand."""

from stepwatch.errors import UserError
from stepwatch.github import matrix
from stepwatch.github.job import ActionsJob
from stepwatch.github.runner.prepare import prepare_runner
from stepwatch.github.text import MOST_SUMMARY_BYTES, fitted_page
from stepwatch.report.markdown import code
from stepwatch.report.search import search_page


def find(job: ActionsJob, runner_name: str) -> int:
    good, dots, bad = job.given("range").partition("..")
    if not (good and dots) or bad.startswith("."):
        raise UserError(f"the range {job.given('range')!r} needs two dots. Write GOOD..BAD.")
    good, bad = _resolve(job, good), _resolve(job, bad or "HEAD")
    pattern = job.given("bench")
    runner = matrix.runner_named(job.config, runner_name)
    with prepare_runner(job, runner) as prepared:
        if not (tool := job.given("tool")).startswith("asv"):
            if (found := prepared.search(f"{good}..{bad}", [pattern])) is None:
                raise UserError("the search could not be made. The job's log says why.")
            job.summarize(fitted_page(search_page(found), MOST_SUMMARY_BYTES))
            return found.exit_code
        # asv leaves out the range's start, and could then never blame the commit after it.
        span = f"{good}^..{bad}" if job.repository.parents(good) else bad
        flags = ["--show-stderr", "--skip-save", *tool.split()[1:]]
        status = prepared.run("asv", "machine", "--yes")
        # The group keeps a pattern that starts with a dash from being read as a flag.
        status = status or prepared.run("asv", "find", span, f"(?:{pattern})", *flags)
    if status:
        raise UserError(f"`asv find` ended with {status}. The job's log says why.")
    job.summarize(
        f"### asv find {code(pattern)} in {good[:8]}..{bad[:8]}\n\nIts answer ends this job's log. "
        "It measures each commit once and names one even where nothing changed."
    )
    return 0


def _resolve(job: ActionsJob, name: str) -> str:
    """A checkout has the other branches only as origin's."""
    repository = job.repository
    return repository.find(name) or repository.find(f"origin/{name}") or repository.resolve(name)
