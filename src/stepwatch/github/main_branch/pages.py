"""Building the site, and getting it to GitHub Pages without replacing anyone else's."""

from pathlib import Path, PurePosixPath

from stepwatch.errors import UserError
from stepwatch.github import names
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob, variable
from stepwatch.github.main_branch import storing
from stepwatch.github.main_branch.privacy import OPT_IN, why_withheld
from stepwatch.github.models import Pages, PagesSource
from stepwatch.github.workflows.warnings import has_site_step, other_pages_workflow
from stepwatch.history.branch.plumbing import Plumbing
from stepwatch.history.branch.pushing import SharedBranch
from stepwatch.site.output import MARKER
from stepwatch.site.publish import publish as publish_site
from stepwatch.text import count

_SUB_FOLDER = 'Give the history a sub-folder of it: "github": {"pages": "benchmarks"}.'


def build_site(job: ActionsJob, out: Path) -> None:
    """For a job that goes on to deploy `out`. Failing would keep the rest of its site back too."""
    if reason := why_withheld(job):
        job.warn(
            f"the history was left out of the site, because {reason}. An earlier copy stays "
            "readable until the next deployment, or until you unpublish the site under Settings > "
            f"Pages. The workflow `{names.prefix()} history` keeps it as an artifact. {OPT_IN}"
        )
    elif _fetch_results(job):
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
    if destination == "keep":
        job.summarize(_how_to_download(job))
    job.set_output("result", destination)


def _fetch_results(job: ActionsJob) -> bool:
    if not (tip := storing.fetch(job)):
        job.warn("there are no results yet, so no site was built")
    return bool(tip)


def _build(job: ActionsJob, out: Path) -> None:
    site = publish_site(job.config.results_dir, out, config=job.config, warn=job.warn)
    commits = count(len(site.history.timeline.measured), "commit")
    job.summarize(f"Built the site: {commits}, {len(site.worse_now)} findings still worse.")


def _how_to_download(job: ActionsJob) -> str:
    repository = f"{variable('GITHUB_SERVER_URL')}/{job.repository_name}"
    return (
        "\nThe site is kept for 7 days as this run's artifact `stepwatch-site-RUNNER`. Download it "
        "from the run's page or with this command, and open `index.html`:\n\n"
        f"```sh\ngh run download {job.run_id} --repo {repository} --pattern 'stepwatch-site-*'\n```"
    )


def site_url(job: ActionsJob) -> str | None:
    """Ending in a slash. None where our site is not served."""
    wanted = job.config.settings.github.pages
    pages = job.api.find("pages", Pages) if wanted and not why_withheld(job) else None
    if not pages or not pages.html_url or _obstacle(job, pages):
        return None
    if wanted is not True and not pages.served_branch and not has_site_step(job.root):
        return None
    return f"{pages.html_url.rstrip('/')}/" + ("" if wanted is True else f"{wanted}/")


def _obstacle(job: ActionsJob, pages: Pages) -> str | None:
    """What keeps our site from the place that the setting asks for, and the fix."""
    source = pages.served_branch
    if job.config.settings.github.pages is True:
        rival = other_pages_workflow(job.root, names.prefix())
        if occupant := f"the branch {source.branch}" if source else rival:
            return f"the Pages site comes from {occupant}, and was left alone. {_SUB_FOLDER}"
    elif source and source.branch == job.main_branch:
        return (
            "Pages is served from the main branch, to which stepwatch never commits. Serve it "
            "from another branch or from a workflow."
        )
    return None


def _destination(job: ActionsJob) -> str | PagesSource:
    wanted = job.config.settings.github.pages
    if not wanted:
        return "keep"
    if reason := why_withheld(job):
        _explain_withholding(job, reason)
        return "keep"
    if (pages := job.api.find("pages", Pages)) is None:
        job.warn(
            "Pages is off, so the site is only an artifact. Under Settings > Pages choose the "
            'source "GitHub Actions", or set "github": {"pages": false}.'
        )
        return "keep"
    if obstacle := _obstacle(job, pages):
        job.warn(obstacle)
        return "keep"
    if wanted is True:
        return "deploy"
    # With no branch, the project's own workflow takes the site in, with the step `site`.
    return pages.served_branch or "keep"


def _explain_withholding(job: ActionsJob, reason: str) -> None:
    """With Pages off, nothing is wrong, so that is no warning."""
    kept = f"The site is only an artifact, because {reason}. {OPT_IN}"
    try:
        pages = job.api.find("pages", Pages)
    except ApiError:
        pages = Pages()
    if pages is None or _obstacle(job, pages):
        print(kept, flush=True)
        job.summarize(f"{kept}\n")
        return
    folder, source = job.config.settings.github.pages, pages.served_branch
    if isinstance(folder, str) and source:
        removal = f"you delete {_folder_on(source, folder)} from the branch {source.branch}"
    elif isinstance(folder, str):
        removal = "your own workflow deploys again, or you unpublish it under Settings > Pages"
    else:
        removal = 'you choose "Unpublish site" under Settings > Pages'
    message = (
        f"{kept} If an earlier job published it, that copy stays readable until {removal}. "
        'After that, "pages": false ends this warning.'
    )
    job.warn(message)
    job.summarize(f"{message}\n")


def _folder_on(source: PagesSource, sub_folder: str) -> PurePosixPath:
    return PurePosixPath(source.path.strip("/"), sub_folder)


def _commit_folder(job: ActionsJob, site: Path, source: PagesSource, sub_folder: str) -> None:
    git = Plumbing(job.root)
    folder = _folder_on(source, sub_folder)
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
