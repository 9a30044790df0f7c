import pytest

from tests.github.stories.act import ActedGitHub, Installation


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("installation"))


@pytest.fixture
def hub(tmp_path, installation):
    hub = ActedGitHub(tmp_path, installation)
    yield hub
    hub.close()
