import pytest

from stepwatch.github.main_branch import pages, storing
from tests.history.folders import Folder, levels


@pytest.fixture
def publish(workspace):
    """The step `publish`, on a history of five commits. It returns the step's result."""
    folder = Folder(workspace.repo.path, commits=5)
    folder.add("suite.time_step", levels((5, 1.0)))
    storing.push(workspace.job(), "runner")

    def publish(setting, **service):
        workspace.repo.configure(stepwatch={"github": {"pages": setting} | service})
        pages.publish(workspace.job(), workspace.folder / "site")
        return workspace.outputs["result"]

    return publish
