import os
import shutil

import pytest

from stepwatch.errors import UserError
from stepwatch.github.main_branch import pages, recording, storing
from tests.github.main_branch.sites import FROM_BRANCH, deploy, serve_from_branch, served
from tests.github.stand_in.server import Fault, Reply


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


def test_nothing_links_to_a_sub_folder_that_nobody_publishes(workspace, github, publish):
    assert publish("speed") == "keep" and pages.site_url(workspace.job()) is None
    workspace.repo.write({".github/workflows/docs.yml": "with:\n  step: site"})
    assert pages.site_url(workspace.job()) == "https://octo.example/subject/speed/"
    github.pages |= {"build_type": "legacy", "source": {"branch": "main", "path": "/docs"}}
    assert publish("speed") == "keep" and pages.site_url(workspace.job()) is None


def test_the_history_is_recorded_from_the_main_branch_alone(workspace):
    workspace.set_up()
    os.environ["GITHUB_REF"] = "refs/pull/1/merge"
    with pytest.raises(UserError, match="from refs/heads/main alone"):
        recording.record(workspace.job(), "", workspace.folder / "out")
