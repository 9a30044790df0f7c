import shutil

from stepwatch.config.project import load_config
from stepwatch.doctor.workflows import check_workflows
from tests.github.workflows.test_render import generated
from tests.github.workspace import FIRST_WORKFLOWS


def verdict(repo):
    return next(check_workflows(load_config(repo.path / "asv.conf.json")), None)


def test_workflows_are_out_of_date_once_init_would_write_others(repo):
    assert verdict(repo) is None
    repo.write(generated(repo).files)
    assert verdict(repo).level == "fine"
    repo.configure(stepwatch={"github": {"hosted_python": "3.13"}})
    assert verdict(repo).text.endswith("by hand: actions/stepwatch/action.yml.")
    assert "init --force" in verdict(repo).fix


def test_the_first_releases_are_out_of_date(repo):
    shutil.copytree(FIRST_WORKFLOWS, repo.path / ".github")
    assert "stepwatch-pull-request.yml" in verdict(repo).text
