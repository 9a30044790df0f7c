"""What a job needs around its checkout: data, large files, and a torch that suits the machine."""

import os
import shutil
import sys
from pathlib import Path

from stepwatch.config.service import Runner
from stepwatch.environments.asv_env import WITHHELD
from stepwatch.errors import UserError
from stepwatch.github.job import ActionsJob
from stepwatch.github.pull_request.plan import proposed_change
from stepwatch.github.runner.installing import CPU_TORCH_INDEX

_CPU_TORCH = {
    "PIP_EXTRA_INDEX_URL": CPU_TORCH_INDEX,
    "UV_TORCH_BACKEND": "cpu",
}
_MOST_LFS_COMMITS = 100


def measuring_variables(job: ActionsJob, runner: Runner) -> dict[str, str]:
    """A secret that a fork does not get is unset, since libraries take an empty one for a token."""
    unset = {name for name in job.config.settings.github.secrets if not os.environ.get(name)}
    variables = {
        k: v for k, v in os.environ.items() if not k.startswith(WITHHELD) and k not in unset
    }
    has_gpu = "cuda" in runner.backends or shutil.which("nvidia-smi")
    # PyPI's torch for Linux brings gigabytes of CUDA. pip prefers the "+cpu" build of a version.
    is_plain_hosted = variables.get("RUNNER_ENVIRONMENT") == "github-hosted" and not has_gpu
    return _CPU_TORCH | variables if is_plain_hosted and sys.platform == "linux" else variables


def link_data(root: Path, runner: Runner) -> None:
    for data in runner.data:
        source, link = Path(data.source).expanduser(), root / data.path
        if not source.exists():
            raise UserError(
                f"{source} does not exist on the runner {runner.name}. Put the data there, or "
                'change the runner\'s "data" in asv.conf.json.'
            )
        is_linked = link.is_symlink() and link.resolve() == source.resolve()
        is_taken = os.path.lexists(link) or not link.parent.resolve().is_relative_to(root)
        if is_taken and not is_linked:
            raise UserError(
                f'the checkout already has {data.path}, or leads elsewhere there. Under "data", '
                "name a path that git ignores."
            )
        if not is_linked:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


def fetch_large_files(job: ActionsJob) -> None:
    """The checkout brings those of one commit, and the step that measures has no token."""
    if job.event.pull_request or job.event.merge_group:
        commits = [proposed_change(job).base]
    else:
        commits = job.repository.first_parents(f"-{_MOST_LFS_COMMITS}", "HEAD")
    with job.git_logged_in():
        job.repository.run("lfs", "fetch", "--", "origin", *commits)
