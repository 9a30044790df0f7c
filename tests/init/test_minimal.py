import os
import pty
import shlex
import subprocess
import sys

import pytest
import yaml

from tests.github.programs import ROOT
from tests.github.workflows.test_render import lint
from tests.init.projects import new_project, snapshot

SOURCE = f"git+https://example.com/stepwatch@{'a' * 40}"
WORKFLOW = ".github/workflows/stepwatch.yml"


def init(repo, *flags, **options):
    return repo.stepwatch("init", "--source", SOURCE, *flags, **options)


def steps(repo, name=WORKFLOW):
    return yaml.safe_load((repo.path / name).read_text())["jobs"]["stepwatch"]["steps"]


def test_a_script_gets_one_short_file_that_only_reads(tmp_path):
    repo = new_project(tmp_path / "project", {"train.py": "import torch"})
    before, command = snapshot(repo), """train.py --name="it's: #1" --out=é"""
    assert init(repo, "--minimal", "--script", command).returncode == 0
    assert snapshot(repo).keys() - before.keys() == {WORKFLOW}
    text = (repo.path / WORKFLOW).read_text()
    assert len(text.splitlines()) <= 40
    assert yaml.safe_load(text)["permissions"] == {"contents": "read"}
    *_, install, judge = steps(repo)
    assert install["run"].endswith("pip install torch\n")
    assert shlex.split(judge["run"])[1:] == ["github", "judge", "--script", command]
    lint(repo.path)


def test_the_readme_shows_it_whole(tmp_path):
    repo = new_project(tmp_path / "project", {"train.py": "import torch"})
    source = "git+https://github.com/OWNER/stepwatch@COMMIT"
    repo.stepwatch("init", "--minimal", "--script", "train.py --device=cpu", "--source", source)
    assert (repo.path / WORKFLOW).read_text() in (ROOT / "README.md").read_text()


def test_each_project_of_a_repository_gets_its_own(tmp_path):
    files = {f"services/{p}/{name}": "" for p in "ab" for name in ("train.py", "requirements.txt")}
    repo = new_project(tmp_path / "project", files)
    for project in "ab":
        init(repo, "--minimal", "--script", "train.py", cwd=repo.path / "services" / project)
        *_, install, judge = steps(repo, f".github/workflows/stepwatch.services.{project}.yml")
        assert judge["working-directory"] == f"services/{project}"
        assert f"cd ./services/{project} && pip install" in install["run"]


def test_a_terminal_is_offered_it_first_and_the_service_is_added_later(tmp_path):
    repo = new_project(tmp_path / "project", {"benchmarks/__init__.py": "def time_it(): pass"})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"\n")
    command = [sys.executable, "-m", "stepwatch", "init", "--source", SOURCE]
    subprocess.run(command, cwd=repo.path, stdin=terminal, capture_output=True, check=True)
    os.close(keyboard)
    os.close(terminal)
    assert [name for name in snapshot(repo) if name.startswith(".github")] == [WORKFLOW]
    assert steps(repo)[-1]["run"].endswith("github judge\n")

    said = init(repo, "--yes").stdout
    assert f"Delete {WORKFLOW}" in said
    for path in repo.path.glob(".github/workflows/stepwatch-*.yml"):
        (line,) = (line for line in said.splitlines() if f"/{path.name}" in line)
        jobs = yaml.safe_load(path.read_text())["jobs"].values()
        scopes = [job.get("permissions", {}).items() for job in jobs if "uses" not in job]
        assert all(scope in line for each in scopes for scope, right in each if right == "write")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--script", "train.py"], "needs --minimal"),
        (["--minimal", "--no-workflows"], "writes a workflow"),
        (["--minimal", "--script", "train.py '${{ github.head_ref }}'"], "GitHub would evaluate"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, flags, words):
    repo = new_project(tmp_path / "project", {"train.py": ""})
    before, done = snapshot(repo), init(repo, *flags)
    assert done.returncode == 2 and words in done.stderr and snapshot(repo) == before
