"""Each way by which a private repository's history could reach a site that anyone can read."""

import shutil

import pytest

from stepwatch.errors import UserError
from stepwatch.github.main_branch import pages, storing
from tests.github.main_branch.sites import deploy, serve_from_branch, served
from tests.github.stand_in.server import Fault, Reply

OPT_IN = '"public_site": true'
RESULTS_SERVED = {"build_type": "legacy", "source": {"branch": "stepwatch-results", "path": "/"}}
REPOSITORY, PAGES = "GET $", "GET pages$"


def always(github, request, reply):
    github.faults += [Fault(request, reply) for _ in range(100)]


def assert_only_an_artifact(workspace):
    assert "suite.time_step" in (workspace.folder / "site/index.html").read_text()
    assert "gh run download 1 " in workspace.summary and OPT_IN in workspace.summary
    assert pages.site_url(workspace.job()) is None


@pytest.mark.parametrize("visibility", ["private", "internal"])
def test_the_site_is_an_artifact_and_the_job_says_how_to_get_it_and_to_remove_the_old_one(
    workspace, github, publish, capsys, visibility
):
    github.visibility = visibility
    assert publish(True) == "keep"
    assert_only_an_artifact(workspace)
    (warning,) = (line for line in capsys.readouterr().out.splitlines() if "warning" in line)
    assert f"is {visibility}" in warning
    assert 'stays readable until you choose "Unpublish site" under Settings > Pages' in warning


def test_with_pages_off_nobody_is_told_to_turn_it_on(workspace, github, publish, capsys):
    github.visibility, github.pages = "private", None
    assert publish(True) == "keep"
    assert_only_an_artifact(workspace)
    assert "warning" not in capsys.readouterr().out and "Settings" not in workspace.summary


@pytest.mark.parametrize(("is_public", "opted_in"), [(False, False), (True, True)])
def test_a_restricted_site_or_the_setting_lets_it_deploy(
    workspace, github, publish, is_public, opted_in
):
    github.visibility, github.pages["public"] = "private", is_public
    assert publish(True, public_site=opted_in) == "deploy"
    assert pages.site_url(workspace.job()) == "https://octo.example/subject/"
    assert deploy(workspace, "runner") == "runner"


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        (REPOSITORY, Reply({"message": "Server Error"}, 500)),
        (REPOSITORY, Reply({"message": "Not Found"}, 404)),
        (REPOSITORY, Reply(b"<html>")),
        (REPOSITORY, Reply({})),
        (REPOSITORY, Reply({"private": True})),
        (REPOSITORY, Reply({"private": False, "visibility": "internal"})),
        (PAGES, Reply({"message": "Server Error"}, 500)),
        (PAGES, Reply({"message": "Resource not accessible by integration"}, 403)),
        (PAGES, Reply({"html_url": "https://octo.example/", "build_type": "workflow"})),
    ],
)
def test_what_github_does_not_tell_is_not_published(workspace, github, publish, request_, reply):
    github.visibility = "private" if request_ == PAGES else "public"
    always(github, request_, reply)
    assert publish(True) == "keep"
    assert_only_an_artifact(workspace)


def test_a_second_attempt_of_deploy_asks_again(workspace, github, publish):
    assert publish(True) == "deploy"
    github.visibility = "private"
    with pytest.raises(UserError, match="public_site"):
        deploy(workspace, "runner")
    assert not github.deployments


def test_nothing_is_committed_to_a_branch_that_serves_pages(workspace, github, publish):
    serve_from_branch(workspace, {"docs/index.html": "Ours"})
    github.visibility = "private"
    assert publish("speed") == "keep"
    assert served(workspace) == {"docs/index.html"} and not github.page_builds
    assert_only_an_artifact(workspace)
    assert "until you delete docs/speed from the branch gh-pages" in workspace.summary
    assert publish("speed", public_site=True) == "committed"


@pytest.mark.parametrize("setting", [True, False, "speed"])
def test_a_projects_own_workflow_gets_no_site_and_goes_on(workspace, github, publish, setting):
    github.visibility = "private"
    workspace.repo.configure(stepwatch={"github": {"pages": setting}})
    command = ("github", "site", "--out", "_site/speed")
    done = workspace.repo.stepwatch(*command, env={"STEPWATCH_WORKFLOWS": ""})
    assert done.returncode == 0 and "::warning" in done.stdout and OPT_IN in done.stdout
    assert not (workspace.repo.path / "_site").exists()


def pushes_more(workspace):
    """Whether new results reach the branch."""
    results = workspace.repo.path / ".asv/results"
    shutil.copytree(results / "runner", results / "second", dirs_exist_ok=True)
    try:
        storing.push(workspace.job(), "second")
    except UserError as error:
        print(error)
    return b"second" in workspace.github.git("ls-tree", "stepwatch-results:results")


@pytest.mark.parametrize(
    ("visibility", "site", "opted_in", "is_pushed"),
    [
        ("private", RESULTS_SERVED, False, False),
        ("private", RESULTS_SERVED, True, True),
        ("public", RESULTS_SERVED, False, True),
        ("private", RESULTS_SERVED | {"public": False}, False, True),
        ("private", RESULTS_SERVED | {"build_type": "workflow"}, False, True),
        ("private", RESULTS_SERVED | {"source": {"branch": "gh-pages", "path": "/"}}, False, True),
    ],
)
def test_results_are_not_pushed_to_a_branch_that_pages_would_publish(
    workspace, github, publish, capsys, visibility, site, opted_in, is_pushed
):
    workspace.repo.configure(stepwatch={"github": {"public_site": opted_in}})
    github.visibility = visibility
    github.pages |= site
    assert pushes_more(workspace) == is_pushed
    assert ("stays readable until you unpublish" in capsys.readouterr().out) != is_pushed


def test_results_wait_while_github_does_not_say_what_pages_serves(workspace, github, publish):
    github.visibility = "private"
    always(github, PAGES, Reply({"message": "Server Error"}, 500))
    assert not pushes_more(workspace)
    github.faults.clear()
    assert pushes_more(workspace)


def test_results_wait_if_the_job_may_not_read_the_settings_of_pages(workspace, github, publish):
    github.visibility = "private"
    del github.tokens["token"]["pages"]
    assert not pushes_more(workspace)
