import pytest

from stepwatch.github.api import Api
from tests.github.stand_in.github import GitHub
from tests.github.stand_in.server import REPOSITORY
from tests.github.workspace import EVERYTHING, Workspace, runner


@pytest.fixture
def github(tmp_path):
    """At the path that GitHub Enterprise Server uses. The stories use github.com's."""
    github = GitHub(tmp_path / "origin.git", prefix="/api/v3")
    github.tokens["token"] = dict(EVERYTHING)
    yield github
    github.close()


@pytest.fixture
def api(github):
    return Api(github.api_url, REPOSITORY, "token", github.clock)


@pytest.fixture
def workspace(github, api, repo, tmp_path, monkeypatch):
    return Workspace(github, api, repo, tmp_path, monkeypatch)


@pytest.fixture
def proposed(workspace):
    workspace.set_up(runners=[runner("cpu")])
    return workspace.propose()
