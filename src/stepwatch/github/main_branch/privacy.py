"""Keeping a private repository's history off a Pages site that anyone can read.

The API is asked each time, since an event may lack the repository, and a re-run's is stale. What
the API does not tell counts as a private repository and a public site.
"""

from stepwatch.errors import UserError
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob
from stepwatch.github.models import Pages, PagesSource, RepoSettings

OPT_IN = (
    "To let anyone read the history, with its commit subjects, authors and source lines, set "
    '"github": {"public_site": true}.'
)


def why_withheld(job: ActionsJob) -> str | None:
    """Why the history must stay off Pages, as a clause. None where it may go there."""
    if job.config.settings.github.public_site:
        return None
    try:
        repository = job.api.repository(RepoSettings)
    except ApiError as error:
        return f"this repository may be private ({error})"
    if repository.is_public:
        return None
    kind = "internal" if repository.visibility == "internal" else "private"
    try:
        pages = job.api.find("pages", Pages)
    except ApiError as error:
        return f"this repository is {kind}, and its Pages site may be public ({error})"
    if pages and pages.public is False:
        return None
    return f"this repository is {kind}, and anyone could read its Pages site"


def check_results_branch(job: ActionsJob) -> None:
    """Refuse a results branch that Pages would publish. It holds all that the site shows."""
    branch = job.config.settings.results_branch
    if not (reason := why_withheld(job)):
        return
    pages = job.api.find("pages", Pages)
    if pages and pages.served_branch == PagesSource(branch, "/"):
        raise UserError(
            f"no results were pushed, because Pages serves the branch {branch}, and {reason}. "
            "What is on that branch stays readable until you unpublish the site or choose another "
            f"source, under Settings > Pages. The next job then pushes the results. {OPT_IN}"
        )
