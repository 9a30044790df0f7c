import json

import pytest

from stepwatch.github.activity import is_pull_request_waiting
from stepwatch.github.main_branch.machines import history_jobs
from stepwatch.github.matrix import runner_named
from tests.github.workspace import runner


def test_each_machine_records_when_it_is_meant_to(workspace, github):
    runners = [runner(name, when=[name]) for name in ("push", "nightly", "label")]
    commits = [workspace.set_up(runners=runners, github={"paths_ignore": ["docs"]})]
    commits += [workspace.repo.commit({path: ""}) for path in ("docs/a.md", "model.py")]
    workspace.repo.git("push", github.bare, "main")
    workspace.enter("history", "plan")

    def chosen(**event):
        return [each["runner"] for each in json.loads(history_jobs(workspace.job(**event)))]

    assert chosen(before=commits[0], after=commits[1]) == []
    assert chosen(before=commits[0], after=commits[2]) == ["push"]
    assert chosen(before="0" * 40, after=commits[1]) == ["push"]
    assert chosen(inputs={"nightly": "true"}) == ["nightly"]
    assert chosen(inputs={}) == ["push", "nightly"]
    assert chosen(inputs={"runner": "label"}) == ["label"]


@pytest.mark.parametrize(
    ("status", "labels", "is_waiting"),
    [("queued", ["GPU"], True), ("queued", ["mac"], False), ("in_progress", ["gpu"], False)],
)
def test_a_machine_gives_way_only_to_a_job_that_it_could_take(
    workspace, github, api, status, labels, is_waiting
):
    workspace.repo.configure(stepwatch={"runners": [runner("gpu")]})
    run = github.start_run(github.open_pull("1" * 40)["head"])
    github.set_job(run, "measure it", status, labels=labels)
    assert is_pull_request_waiting(api, runner_named(workspace.job().config, "gpu")) == is_waiting
