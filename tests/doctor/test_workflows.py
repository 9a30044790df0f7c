from stepwatch.config.project import load_config
from stepwatch.doctor.workflows import check_workflows
from tests.github.test_outdated import ACTION, OUTDATED_ACTION
from tests.github.workflows.test_render import generated


def verdict(repo):
    return next(check_workflows(load_config(repo.path / "asv.conf.json")), None)


def test_workflows_are_out_of_date_once_init_would_write_others(repo):
    assert verdict(repo) is None
    repo.write(generated(repo).files)
    assert verdict(repo).level == "fine"
    repo.configure(stepwatch={"github": {"hosted_python": "3.13"}})
    assert verdict(repo).text.endswith("by hand: actions/stepwatch/action.yml.")
    assert "init --force" in verdict(repo).fix


def test_workflows_that_the_steps_would_refuse_are_a_fault(repo):
    repo.write(generated(repo).files | {ACTION: OUTDATED_ACTION})
    assert verdict(repo).level == "fault" and "stepwatch init --force" in verdict(repo).fix
