import json
import os
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

from stepwatch.config.project import load_config
from stepwatch.git import Repository
from stepwatch.github import matrix
from stepwatch.github.main_branch.machines import history_jobs
from stepwatch.github.pull_request.measuring import Shard
from stepwatch.github.pull_request.part_file import PartFile
from stepwatch.github.runner.installing import relevant_files
from stepwatch.github.runner.prepare import venv_spec
from stepwatch.github.runner.venvs import Environments, prune
from stepwatch.measure.suite.description import Description
from stepwatch.measure.suite.discovery import Cell
from tests.github.workspace import planned, runner

# Stands for installing a dependency: the environment gets the version that the commit asks for.
INSTALL = (
    'cp requirements.txt "$(echo "$VIRTUAL_ENV"/lib/*/site-packages)/dependency.py"; '
    'echo "${GITHUB_TOKEN-no token}" >>"$BUILDS"'
)


@pytest.fixture
def offline(workspace):
    """With no index, nothing that stepwatch needs can get into the project's environment."""
    builds = workspace.folder / "builds"
    os.environ |= {"PIP_NO_INDEX": "1", "BUILDS": str(builds)}
    return builds


def measure(workspace, pull, shard=1):
    workspace.job(pull_request=pull)
    out = workspace.folder / "out"
    done = workspace.repo.stepwatch("github", "measure", "--shard", shard, "--out", out)
    return done, msgspec.json.decode((out / "part.json").read_bytes(), type=PartFile)


def test_a_change_of_dependencies_gets_two_environments_which_are_kept(workspace, offline):
    suite = "import dependency\ndef track_cost(): return dependency.COST"
    files = {"benchmarks/suite.py": suite, "requirements.txt": "COST = 100"}
    workspace.set_up(files, runners=[runner("box", install=INSTALL, shards=2)])
    pull, _ = workspace.propose({"requirements.txt": "COST = 130"})
    done, part = measure(workspace, pull)
    assert done.returncode == 1, 'or "Re-run failed jobs" would not measure it again'
    (row,) = part.comparison.results
    assert (row.verdict, row.base, row.head) == ("regressed", 100, 130)
    done, spare = measure(workspace, pull, shard=2)
    assert done.returncode == 0 and spare.comparison is spare.error is None
    assert offline.read_text().splitlines() == ["no token"] * 2

    # So it does in an asv project where init chose the overlay.
    settings = {"environment": "overlay", "runners": [runner("box", install=INSTALL)]}
    workspace.repo.git("switch", "main")
    workspace.repo.configure(environment_type="virtualenv", stepwatch=settings)
    workspace.repo.commit()
    pull, _ = workspace.propose({"requirements.txt": "COST = 130"})
    (row,) = measure(workspace, pull)[1].comparison.results
    assert (row.verdict, row.base, row.head) == ("regressed", 100, 130)
    assert offline.read_text().splitlines() == ["no token"] * 2


@pytest.mark.parametrize(
    ("subdir", "files", "ran"),
    [
        ("", ["requirements.txt", "setup.py"], "project: --requirement requirements.txt"),
        ("", ["kit/setup.py"], ""),
        ("my kit", ["my kit/pyproject.toml"], "my kit: ."),
        ("./kit/", ["kit/requirements.txt", "setup.py"], "kit: --requirement requirements.txt"),
        ("kit", ["requirements.txt"], "project: --requirement requirements.txt"),
        ("kit", ["kit/setup.py", "requirements.txt"], "kit: ."),
    ],
)
def test_the_default_install_is_that_of_the_projects_folder_or_else_the_roots(
    repo, tmp_path, subdir, files, ran
):
    repo.configure(repo_subdir=subdir)
    commit = repo.commit(dict.fromkeys(files, "[project]"))
    environments = Environments(tmp_path, Repository(repo.path), {})
    command = environments.install_command(venv_spec(load_config(repo.path), matrix.HOSTED, commit))
    script = f'pip() {{ printf %s "${{PWD##*/}}: ${{*:2}}"; }}; {command}'
    assert subprocess.check_output(["bash", "-c", script], cwd=repo.path, text=True) == ran


def test_a_neighbours_dependencies_rebuild_no_environment_unless_they_are_named():
    texts = {
        "uv.lock": "",
        "requirements/dev.txt": "",
        "services/model/requirements.txt": "-r ../common/requirements.txt",
        "services/common/requirements.txt": "-e ../../libs/kernels",
        "libs/kernels/setup.py": "",
        "services/api/uv.lock": "",
        "services/batch/requirements.txt": "",
    }
    own = relevant_files(texts, texts.get, "pip install ./services/batch", "services/model")
    assert texts.keys() - own == {"services/api/uv.lock"}
    assert relevant_files(texts, texts.get, "", "") == texts.keys()


def test_the_minimal_workflow_marks_the_line_and_judges_a_queue_from_its_branch(workspace):
    suite = "import model\ndef time_step(): model.step()\ntime_step.threshold = '300%'"
    model = "import time\ndef step():\n    time.sleep({})"
    workspace.set_up({"benchmarks/suite.py": suite, "model.py": model.format(0.001)})
    workspace.repo.git("fetch", workspace.github.bare, "main:refs/remotes/origin/main")
    workspace.repo.git("switch", "--detach")
    ahead = workspace.repo.commit({"model.py": model.format(0.03)})
    harmless = workspace.repo.commit({"README.md": "Hello"})
    branch = f"refs/heads/gh-readonly-queue/main/pr-2-{ahead}"
    workspace.job(merge_group={"head_sha": harmless, "head_ref": branch, "base_sha": ahead})
    done = workspace.repo.stepwatch("github", "judge")
    assert done.returncode == 1, done.stdout
    place = "::warning title=stepwatch blames this line,file=model.py,line=3::suite.time_step"
    assert done.stdout.splitlines()[-1].startswith(place)


def test_a_pull_request_has_a_job_for_each_shard_and_the_history_for_each_runner(workspace):
    workspace.set_up(runners=[runner("a", shards=2), runner("b")])

    def names(jobs):
        return [entry["part"] for entry in json.loads(jobs)]

    assert list(planned(workspace, workspace.propose()[0])) == ["a (1 of 2)", "a (2 of 2)", "b"]
    assert [entry["runner"] for entry in json.loads(history_jobs(workspace.job()))] == ["a", "b"]
    assert names(history_jobs(workspace.job(inputs={"range": "x..y", "runner": "b"}))) == ["b"]
    assert names(history_jobs(workspace.job(inputs={"range": "x..y"}))) == ["a (1 of 2)"]


def test_the_projects_packages_may_conflict_with_ours(workspace, offline):
    install = 'echo COST = 3 >"$(echo "$VIRTUAL_ENV"/lib/*/site-packages)/plotly.py"'
    suite = "import model, plotly\ndef track_cost(): return plotly.COST * model.SIZE"
    files = {"benchmarks/suite.py": suite, "model.py": "SIZE = 1"}
    workspace.set_up(files, runners=[runner("box", install=install)])
    _, part = measure(workspace, workspace.propose({"model.py": "SIZE = 2"})[0])
    assert [(row.base, row.head) for row in part.comparison.results] == [(3, 6)]


def test_a_runner_that_lacks_a_backend_fails(workspace, offline):
    absent = "cuda" if sys.platform == "darwin" else "mps"
    workspace.set_up(runners=[runner("box", backends=[absent])])
    done, part = measure(workspace, workspace.propose()[0])
    assert done.returncode == 2 and f"the runner box lacks {absent}" in part.error


def test_a_failed_install_is_reported_and_nothing_it_prints_is_obeyed(workspace, offline):
    install = "echo '::add-mask::a'; echo '##[group]b' >&2; false\n::warning::c"
    workspace.set_up(runners=[runner("box", install=install)])
    done, part = measure(workspace, workspace.propose()[0])
    assert done.returncode == 2 and "could not be built" in part.error
    first, *lines = done.stdout.splitlines()
    resumed = lines.index(f"::{first.removeprefix('::stop-commands::')}::")
    assert {"::add-mask::a", "##[group]b"} <= set(lines[:resumed]) and not done.stderr
    (annotation,) = lines[resumed + 1 :]
    assert annotation.startswith("::error title=stepwatch::") and "##[" not in annotation


def test_only_old_and_surplus_environments_are_deleted(tmp_path):
    folder = tmp_path
    for days in range(2, 8):
        (ready := folder / f"{days}-days" / "ready").parent.mkdir(parents=True)
        ready.touch()
        os.utime(ready, (time.time() - days * 86400,) * 2)
    prune(folder)
    assert sorted(path.name for path in folder.glob("*-days")) == [
        f"{n}-days" for n in (2, 3, 4, 5)
    ]
    os.utime(folder / "4-days/ready")
    for name in "abcd":
        (folder / name).mkdir()
    prune(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["4-days", *"abcd"]


def test_shards_divide_the_suite_and_keep_a_metric_with_its_source():
    def cell(name, index, **more):
        return Cell(
            Path(),
            "caf\udce9",  # a module whose name is not UTF-8
            Description({"name": f"caf\udce9.{name}"} | more),
            index,
            f"({index})",
            False,
        )

    cells = [cell("track_time", n) for n in range(10)]
    cells += [cell("track_rate", n, derived_from="time") for n in range(10)]
    shards = [Shard(n, 3).choose({each.name: each for each in cells}) for n in (1, 2, 3)]
    assert sorted(c.name for shard in shards for c in shard) == sorted(c.name for c in cells)
    assert sorted(map(len, shards)) == [6, 6, 8]
    assert all(len({c.index for c in shard}) * 2 == len(shard) for shard in shards)


def test_outside_a_job_it_says_what_to_use_instead(repo):
    done = repo.stepwatch("github", "plan", env={"GITHUB_WORKSPACE": ""})
    assert done.returncode == 2 and "use compare, run or find" in done.stderr
