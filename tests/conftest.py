import sys

import pytest

from tests import repos
from tests.fork_server import ForkServer
from tests.repos import Repo

pytest_plugins = ["tests.backends.cards", "tests.lacking", "tests.slow"]

# First, so that no worker is left alone with a long test at the end. An idle worker takes the
# last tests of the other, so these also stay together and build their shared fixtures once.
_LONGEST = (
    "test_stories.py",
    "test_reference_suites.py",
    "test_in_commands.py",
    "test_commands.py",
    "test_causes.py",
    "test_docs.py",
    "test_demo.py",
    "test_measuring.py",
    "test_compare.py",
)


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(_LONGEST)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "project")


@pytest.fixture(scope="session", autouse=True)
def own_surroundings(tmp_path_factory):
    """Or, on a machine with a GPU, every test's command would wait for all the others."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPWATCH_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "STEPWATCH_PYTHON"):  # they choose the Python
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    if sys.platform == "linux":  # macOS's own libraries do not survive a fork
        repos.fork_server = ForkServer()
    yield
    if repos.fork_server:
        repos.fork_server.close()
