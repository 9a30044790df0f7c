"""stepwatch as users get it: outside the checkout, with only the dependencies that it declares."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.init.projects import new_project
from tests.repos import run_module

ROOT = Path(__file__).parents[1]
OFFLINE = ("--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of this working tree, so that a file which git ignores is missed here too."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("*.egg-info"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return folder


def needed_by(name, found):
    for requirement in map(Requirement, metadata.requires(name) or ()):
        wanted = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if wanted and (other := canonicalize_name(requirement.name)) not in found:
            found.add(other)
            needed_by(other, found)
    return found


def environment_with_dependencies(folder):
    """They are linked from this environment, so that the test needs no package index."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for distribution in map(metadata.distribution, needed_by("stepwatch", {"setuptools"})):
        for top in {path.parts[0] for path in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    return folder / "bin/python"


def pip(*arguments, python=sys.executable):
    done = run_module("pip", *arguments, *OFFLINE, python=python)
    assert done.returncode == 0, done.stderr


def set_up_from(requirement, tmp_path, *flags):
    """A project, the installed program to run in it, and the action that its `init` wrote."""
    python = environment_with_dependencies(tmp_path / "venv")
    pip("install", *flags, requirement, python=python)
    assert "No module named torch" in run_module("torch", python=python).stderr
    (package,) = (tmp_path / "venv").glob("lib/*/site-packages/stepwatch")
    assert (package / "py.typed").exists()

    project = new_project(tmp_path / "project", {"table.py": "ROWS = 100"})
    active = os.environ | {"PATH": os.pathsep.join([str(python.parent), os.environ["PATH"]])}

    def stepwatch(*arguments, code=0):
        done = subprocess.run(
            ["stepwatch", *arguments], cwd=project.path, env=active, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    assert "a runner cannot reach" in stepwatch("init", "--yes")
    return project, stepwatch, (project.path / ".github/actions/stepwatch/action.yml").read_text()


def test_an_install_from_a_wheel_names_it_in_the_action(tmp_path, source):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    *_, action = set_up_from(wheel, tmp_path, "--no-compile")
    assert wheel.name in action


def test_from_nothing_to_a_verdict_and_a_site_without_torch(tmp_path, source):
    """pip builds the same wheel from git, so the rest is tried only here."""
    requirement = f"git+{source.as_uri()}"
    project, stepwatch, action = set_up_from(requirement, tmp_path)
    assert f"{requirement}@" in action
    assert "cpu: torch is not installed" in stepwatch("doctor")

    suite = "import table\ndef track_rows(): return table.ROWS"
    project.write({"benchmarks/rows.py": suite, "table.py": "ROWS = 150"})
    stepwatch(
        "compare",
        "--bench",
        "rows",
        "--json",
        tmp_path / "v.json",
        "--html",
        tmp_path / "v.html",
        code=1,
    )
    assert json.loads((tmp_path / "v.json").read_text())["results"][0]["ratio"] == 1.5

    project.commit()
    stepwatch("run", "--bench", "rows")
    assert "1 benchmark over 2 commits" in stepwatch("publish")
    assert "track_rows" in (project.path / ".asv/html/index.html").read_text()
    assert project.git("status", "--short") == ""
