"""Deploying the site to GitHub Pages.

actions/deploy-pages names every deployment by the event's commit, and GitHub may drop a second one
of that name. So ours is named by the commit of the results branch that it shows.
"""

import httpx

from stepwatch.errors import UserError
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob, variable
from stepwatch.github.main_branch.privacy import OPT_IN, why_withheld
from stepwatch.github.models import Artifact, PagesDeployment

_PAUSE_S = 5
_MOST_PAUSES = 120  # GitHub allows a deployment ten minutes
_FAILED = (
    "deployment_failed",
    "deployment_content_failed",
    "deployment_cancelled",
    "deployment_lost",
)


def deploy(job: ActionsJob, runner_name: str) -> None:
    """The artifact is this job's, and holds the results branch as it was last fetched."""
    # "Re-run failed jobs" keeps the answer that `publish` gave, however old it is.
    if reason := why_withheld(job):
        raise UserError(f"the site was not deployed, because {reason}. {OPT_IN}")
    api, name = job.api, f"stepwatch-pages-{runner_name}-{job.attempt}"
    listed = api.items(f"actions/runs/{job.run_id}/artifacts", Artifact, "artifacts", name=name)
    if (artifact := next(listed, None)) is None:
        raise UserError(f"this run has no artifact {name}. Run the job again.")
    body = {"artifact_id": artifact.id, "oidc_token": _identity_token()}

    def create(version: str) -> str:
        request = body | {"pages_build_version": version}
        return str(api.post("pages/deployments", request, PagesDeployment).id or version)

    results = f"refs/remotes/origin/{job.config.settings.results_branch}"
    try:
        deployment = create(job.repository.resolve(results))
    except ApiError as error:
        if error.status not in (400, 404, 422):
            raise
        job.warn(f"the site is deployed under the event's commit, so it may lag: {error}")
        deployment = create(variable("GITHUB_SHA"))
    for _ in range(_MOST_PAUSES):
        found = api.find(f"pages/deployments/{deployment}", PagesDeployment)
        if found and found.status == "succeed":
            job.summarize("Deployed the site.")
            return
        if found and found.status in _FAILED:
            raise UserError(f"GitHub Pages answered {found.status}. Run the job again.")
        api.clock.sleep(_PAUSE_S)
    raise UserError("GitHub Pages did not finish the deployment in ten minutes. Run the job again.")


def _identity_token() -> str:
    """It proves to Pages which environment this job runs in."""
    headers = {"Authorization": f"Bearer {variable('ACTIONS_ID_TOKEN_REQUEST_TOKEN')}"}
    try:
        response = httpx.get(variable("ACTIONS_ID_TOKEN_REQUEST_URL"), headers=headers, timeout=30)
        return str(response.raise_for_status().json()["value"])
    except (httpx.HTTPError, ValueError, KeyError) as error:
        raise UserError(
            f"GitHub gave this job no identity token ({type(error).__name__}). Check that it has "
            "`id-token: write`, and run it again."
        ) from None
