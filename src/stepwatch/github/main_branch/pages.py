"""Building the site, and getting it to GitHub Pages without replacing anyone else's."""

from pathlib import Path, PurePosixPath

from stepwatch.errors import UserError
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob
from stepwatch.github.main_branch import storing
from stepwatch.github.models import Pages, PagesSource
from stepwatch.github.workflows.warnings import other_pages_workflow
from stepwatch.history.branch.plumbing import Plumbing
from stepwatch.history.branch.pushing import SharedBranch
from stepwatch.site.output import MARKER
from stepwatch.site.publish import publish as publish_site
from stepwatch.text import count

_SUB_FOLDER = 'Give the history a sub-folder of it: "github": {"pages": "benchmarks"}.'


def build_site(job: ActionsJob, out: Path) -> None:
    if _fetch_results(job):
        _build(job, out)


def publish(job: ActionsJob, out: Path) -> None:
    """The result tells the workflow to `deploy` the site, or only to `keep` it as an artifact."""
    if not _fetch_results(job):
        return
    destination = _destination(job)
    # The job that deploys builds it, so that a late deployment never shows older results.
    if destination != "deploy":
        _build(job, out)
    if isinstance(destination, PagesSource):
        _commit_folder(job, out, destination, str(job.config.settings.github.pages))
        try:
            job.api.change("POST", "pages/builds")  # a push with this token starts no build
        except ApiError as error:
            job.warn(f"the site was committed, and shows after the next build of Pages: {error}")
        destination = "committed"
    job.set_output("result", destination)


def _fetch_results(job: ActionsJob) -> bool:
    if not (tip := storing.fetch(job)):
        job.warn("there are no results yet, so no site was built")
    return bool(tip)


def _build(job: ActionsJob, out: Path) -> None:
    site = publish_site(job.config.results_dir, out, config=job.config, warn=job.warn)
    commits = count(len(site.history.timeline.measured), "commit")
    job.summarize(f"Built the site: {commits}, {len(site.worse_now)} findings still worse.")


def site_url(job: ActionsJob) -> str | None:
    """Ending in a slash. None where our site is not served."""
    wanted = job.config.settings.github.pages
    pages = job.api.find("pages", Pages) if wanted else None
    if not pages or not pages.html_url or (wanted is True and _occupant(job, pages)):
        return None
    return f"{pages.html_url.rstrip('/')}/" + ("" if wanted is True else f"{wanted}/")


def _occupant(job: ActionsJob, pages: Pages) -> str | None:
    if pages.build_type != "workflow" and pages.source:
        return f"the branch {pages.source.branch}"
    return other_pages_workflow(job.root)


def _destination(job: ActionsJob) -> str | PagesSource:
    wanted = job.config.settings.github.pages
    if not wanted:
        return "keep"
    if (pages := job.api.find("pages", Pages)) is None:
        job.warn(
            "Pages is off, so the site is only an artifact. Under Settings > Pages choose the "
            'source "GitHub Actions", or set "github": {"pages": false}.'
        )
        return "keep"
    if wanted is True:
        if occupant := _occupant(job, pages):
            job.warn(f"the Pages site comes from {occupant}, and was left alone. {_SUB_FOLDER}")
        return "keep" if occupant else "deploy"
    if pages.build_type == "workflow" or not pages.source:
        return "keep"  # the project's own workflow takes the site in, with the step `site`
    if pages.source.branch == job.main_branch:
        job.warn(
            "Pages is served from the main branch, to which stepwatch never commits. Serve it "
            "from another branch or from a workflow."
        )
        return "keep"
    return pages.source


def _commit_folder(job: ActionsJob, site: Path, source: PagesSource, sub_folder: str) -> None:
    git = Plumbing(job.root)
    folder = PurePosixPath(source.path.strip("/"), sub_folder)
    files = {p.relative_to(site).as_posix(): p for p in sorted(site.rglob("*")) if p.is_file()}
    blobs = git.hash_files(files, store=True)

    def commit_on(tip: str | None) -> str | None:
        if tip is None:
            raise UserError(f"Pages is served from {source.branch}, but there is no such branch.")
        old = [name for name in git.entries(tip) if PurePosixPath(name).is_relative_to(folder)]
        if old and f"{folder}/{MARKER}" not in old:
            raise UserError(
                f"{folder} on the branch {source.branch} holds files that stepwatch did not "
                'publish, so it was left as it is. Name another folder under "pages".'
            )
        new = {f"{folder}/{name}": blob for name, blob in blobs.items()}
        commit = git.commit(tip, new, f"Update {folder}", removing=old)
        trees = git.run("rev-parse", f"{commit}^{{tree}}", f"{tip}^{{tree}}").split()
        return None if trees[0] == trees[1] else commit

    with job.git_logged_in():
        SharedBranch(git, "origin", source.branch).push(commit_on)
