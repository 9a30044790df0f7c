import pytest

from tests.release.github import GitHub
from tests.release.project import RELEASES, Project

assert RELEASES, "with no release, every test here would be skipped"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def project(release, tmp_path):
    return Project(release, tmp_path)


@pytest.fixture
def github():
    with GitHub() as server:
        yield server
