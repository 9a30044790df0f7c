"""The commit status. A check run can vanish from the merge box, and a status cannot.

Both have one name. Where that name is required, GitHub requires each of the two that it shows.
"""

from typing import Literal

from stepwatch.config.project import Config
from stepwatch.git import main_names
from stepwatch.github import names
from stepwatch.github.api import Api, ApiError
from stepwatch.github.job import ActionsJob, variable
from stepwatch.github.models import CommitStatus
from stepwatch.text import clip

StatusState = Literal["pending", "success", "failure"]


def is_main_branch(config: Config, branch: str) -> bool:
    return branch in main_names((config.asv.branches[0] or "").removeprefix("origin/"))


def check_name(gate: Config, base_branch: str) -> str:
    """Statuses are a commit's, and pull requests into several branches may share the commit."""
    return names.prefix() if is_main_branch(gate, base_branch) else names.check_into(base_branch)


def post_status(
    api: Api, commit: str, name: str, state: StatusState, description: str, url: str
) -> None:
    body = {"context": name, "state": state, "description": clip(description, 130)}
    api.change("POST", f"statuses/{commit}", body | {"target_url": url})


def post_pending(job: ActionsJob, commit: str, name: str) -> None:
    """An earlier run, such as a draft's, may have left this commit green."""
    url = f"{variable('GITHUB_SERVER_URL')}/{job.repository_name}/actions/runs/{job.run_id}"
    try:
        post_status(job.api, commit, name, "pending", "Measuring", url)
    except ApiError as error:
        job.warn(f"could not mark the commit as being measured: {error}")


def latest_state(api: Api, commit: str, name: str) -> str:
    newest_first = api.items(f"commits/{commit}/statuses", CommitStatus)
    return next((each.state for each in newest_first if each.context == name), "pending")
