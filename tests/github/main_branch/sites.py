"""The places that a site can be published in, on the stand-in."""

import os

from stepwatch.github.main_branch import deployment, storing
from tests.github.workspace import zipped

FROM_BRANCH = {"build_type": "legacy", "source": {"branch": "gh-pages", "path": "/docs"}}


def serve_from_branch(workspace, files):
    workspace.github.pages |= FROM_BRANCH
    workspace.repo.commit(files)
    workspace.repo.git("push", workspace.github.bare, "HEAD:refs/heads/gh-pages")


def served(workspace):
    listing = ("ls-tree", "-r", "--name-only", "gh-pages", "docs")
    return set(workspace.repo.git("-C", workspace.github.bare, *listing).splitlines())


def deploy(workspace, machine):
    """The job's last step, for a site that says whose it is."""
    github = workspace.github
    run = next(iter(github.runs.values()), None) or github.start_own_run("1" * 40)
    workspace.enter("machine", "deploy", run)
    os.environ |= github.identity_variables
    storing.fetch(workspace.job())
    github.add_artifact(run["id"], f"stepwatch-pages-{machine}-1", zipped({"by": machine}))
    deployment.deploy(workspace.job(), machine)
    return github.site["by"].decode()
