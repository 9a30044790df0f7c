import os
import shutil

import pytest

from stepwatch.errors import UserError
from stepwatch.github.main_branch import deployment, pages, recording, storing
from tests.github.stand_in.server import Fault, Reply
from tests.github.workspace import zipped
from tests.history.folders import Folder, levels

FROM_BRANCH = {"build_type": "legacy", "source": {"branch": "gh-pages", "path": "/docs"}}


@pytest.fixture
def publish(workspace):
    folder = Folder(workspace.repo.path, commits=5)
    folder.add("suite.time_step", levels((5, 1.0)))
    storing.push(workspace.job(), "runner")

    def publish(setting):
        workspace.repo.configure(stepwatch={"github": {"pages": setting}})
        pages.publish(workspace.job(), workspace.folder / "site")
        return (workspace.folder / "output").read_text().split("=")[-1].strip()

    return publish


def serve_from_branch(workspace, files):
    workspace.github.pages |= FROM_BRANCH
    workspace.repo.commit(files)
    workspace.repo.git("push", workspace.github.bare, "HEAD:refs/heads/gh-pages")


def served(workspace):
    listing = ("ls-tree", "-r", "--name-only", "gh-pages", "docs")
    return set(workspace.repo.git("-C", workspace.github.bare, *listing).splitlines())


def test_the_site_is_deployed_only_where_it_replaces_no_other(workspace, github, publish):
    assert publish(True) == "deploy"
    assert publish(False) == publish("speed") == "keep"
    workspace.repo.write({".github/workflows/docs.yml": "uses: actions/deploy-pages@v5"})
    assert publish(True) == "keep"
    workspace.repo.write({".github/workflows/docs.yml": None})
    github.pages |= FROM_BRANCH
    assert publish(True) == "keep"
    github.pages = None
    assert publish(True) == "keep"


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


def test_each_machines_results_are_deployed_though_they_share_an_event(workspace, github, publish):
    assert deploy(workspace, "first") == "first"
    workspace.enter("machine", "publish")
    results = workspace.repo.path / ".asv/results"
    shutil.copytree(results / "runner", results / "second")
    storing.push(workspace.job(), "second")
    assert deploy(workspace, "second") == "second"


def test_a_refused_version_falls_back_on_the_event_and_a_failure_is_an_error(
    workspace, github, publish
):
    os.environ["GITHUB_SHA"] = workspace.repo.git("rev-parse", "main")
    workspace.repo.git("push", github.bare, "main")
    github.faults.append(Fault("POST pages/deployments", Reply({"message": "Invalid"}, 422)))
    deploy(workspace, "first")
    assert list(github.deployments) == [os.environ["GITHUB_SHA"]]
    github.faults.append(Fault("GET pages/deployments", Reply({"status": "deployment_failed"})))
    with pytest.raises(UserError, match="deployment_failed"):
        deploy(workspace, "second")


def test_a_sub_folder_of_a_branchs_site_is_replaced_and_the_rest_is_kept(
    workspace, github, publish
):
    earlier = {"docs/speed/.stepwatch-site": "", "docs/speed/stale.html": ""}
    serve_from_branch(workspace, {"docs/index.html": "Ours", "docs/speedy.html": ""} | earlier)
    assert publish("speed") == "committed"
    assert {"docs/index.html", "docs/speedy.html", "docs/speed/index.html"} <= served(workspace)
    assert "docs/speed/stale.html" not in served(workspace)
    assert github.page_builds == 1
    assert pages.site_url(workspace.job()) == "https://octo.example/subject/speed/"


def test_a_sub_folder_that_is_someone_elses_is_left_alone(workspace, publish):
    serve_from_branch(workspace, {"docs/speed/index.html": "Ours"})
    with pytest.raises(UserError, match="did not publish"):
        publish("speed")
    assert served(workspace) == {"docs/speed/index.html"}


def test_a_projects_own_workflow_can_take_the_site_in(workspace, publish):
    workspace.repo.write({"_site/index.html": "Ours"})
    done = workspace.repo.stepwatch("github", "site", "--out", "_site/speed")
    assert done.returncode == 0, done.stdout
    assert "suite.time_step" in (workspace.repo.path / "_site/speed/index.html").read_text()
    assert (workspace.repo.path / "_site/index.html").read_text() == "Ours"


def test_the_history_is_recorded_from_the_main_branch_alone(workspace):
    workspace.set_up()
    os.environ["GITHUB_REF"] = "refs/pull/1/merge"
    with pytest.raises(UserError, match="from refs/heads/main alone"):
        recording.record(workspace.job(), "", workspace.folder / "out")
