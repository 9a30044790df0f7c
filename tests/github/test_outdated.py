"""Workflows that today's steps cannot run under, and the upgrade that their error names."""

import pytest

from stepwatch.config.project import load_config
from stepwatch.doctor.workflows import check_workflows
from tests.init.projects import snapshot

SOURCE = f"git+https://example.com/stepwatch@{'a' * 40}"
ACTION = ".github/actions/stepwatch/action.yml"
OUTDATED_ACTION = """\
runs:
  steps:
    - env:
        SOURCE: "git+https://example.com/stepwatch"
        STEPWATCH_CONFIG: "asv.conf.json"
"""


def run_in_a_job(repo, step, version):
    variables = {"GITHUB_WORKSPACE": str(repo.path), "STEPWATCH_WORKFLOWS": version}
    return repo.stepwatch("github", step, env=variables)


@pytest.mark.parametrize(
    ("step", "version"),
    [
        ("record", ""),  # it would otherwise miss its --out
        ("push", ""),
        ("plan", "2"),
        ("pull", "3"),  # only the action was replaced
    ],
)
def test_whichever_step_comes_first_gives_one_error_with_the_fix(repo, step, version):
    done = run_in_a_job(repo, step, version)
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 2 and line.startswith("::error title=stepwatch::")
    assert "outdated" in line and "`stepwatch init --force`" in line


@pytest.mark.parametrize(
    ("step", "words"), [("push", "stepwatch init --force"), ("plan", "GITHUB_WORKSPACE is not set")]
)
def test_outside_a_job_the_error_is_a_plain_one(repo, step, words):
    done = repo.stepwatch("github", step, env={"GITHUB_WORKSPACE": ""})
    assert done.returncode == 2 and done.stderr.startswith("error: ") and words in done.stderr


@pytest.mark.parametrize("config", ["asv.conf.json", "speed.json", "models/gpt/asv.conf.json"])
def test_init_force_renews_the_workflows_and_touches_nothing_else(repo, config):
    suite = config.rpartition("/")[0] or "."
    repo.write(
        {
            "asv.conf.json": None,
            config: '{"version": 1, "repo": ".", // ours\n "stepwatch": {"threshold": "9%"}}',
            f"{suite}/benchmarks/starter.py": "def time_mine(): pass",
            ".gitignore": "env/\nresults*/\nhtml/",
            ACTION: OUTDATED_ACTION.replace("asv.conf.json", config),
            ".github/workflows/stepwatch-machine.yml": "uses: actions/deploy-pages@v5",
            ".github/workflows/tests.yml": "ours",
        }
    )
    before = snapshot(repo)
    done = repo.stepwatch("init", "--force", "--source", SOURCE)
    assert done.returncode == 0 and "already deploys" not in done.stdout

    after = snapshot(repo)
    changed = {name for name in after if after[name] != before.get(name)}
    assert set(before) <= set(after)
    assert all(name.startswith(".github/") and "stepwatch" in name for name in changed), changed
    assert f'STEPWATCH_CONFIG: "{config}"'.encode() in after[ACTION]
    assert next(check_workflows(load_config(repo.path / config))).level == "fine"
