"""The suite's own rules: what may skip in CI, what counts as slow, and commands that are forked."""

import re
import sys
from pathlib import Path

import pytest

from stepwatch.backends import Absent
from tests import lacking, repos
from tests.repos import run_module
from tests.workloads import support

ROOT = Path(__file__).parents[1]
SKIPPING = """
import pytest
from tests.lacking import lacking, no_device
@pytest.fixture
def program(): lacking("git-lfs")
def test_program(program): pass
def test_package(): pytest.importorskip("no_such_package")
@pytest.mark.skipif(True, reason="no mount")
def test_condition(): pass
def test_device(): no_device("CUDA")
"""
SORTED = """
import pytest
def helper(repo): return repo.compare("HEAD")
@pytest.fixture
def measured(): return helper(None)
def test_direct(): None.stepwatch("run")
def test_through_a_fixture_and_a_helper(measured): pass
@pytest.mark.quick
def test_exempt(): helper(None)
def test_plain(tmp_path): test_plain
"""


def pytest_says(folder, files, *flags, **variables):
    (folder / "tests").mkdir()
    for name in ("lacking.py", "slow.py"):
        (folder / "tests" / name).symlink_to(ROOT / "tests" / name)
    (folder / "pyproject.toml").symlink_to(ROOT / "pyproject.toml")
    for name, text in files.items():
        (folder / "tests" / name).write_text(text)
    (folder / "tests/conftest.py").write_text('pytest_plugins = ["tests.lacking", "tests.slow"]')
    variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    return run_module("pytest", "--quiet", *flags, cwd=folder, env=variables).stdout


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "5 skipped"), ("true", "1 failed, 1 skipped, 3 errors")]
)
def test_in_ci_only_an_absent_device_may_skip(tmp_path, ci, summary):
    files = {"test_a.py": SKIPPING, "test_b.py": "import pytest; pytest.importorskip('no_such')"}
    said = pytest_says(tmp_path, files, "--continue-on-collection-errors", CI=ci)
    assert said.splitlines()[-1].startswith(f"{summary} in "), said
    assert re.search(r"SKIPPED .*CUDA", said)


@pytest.mark.parametrize(
    ("backend", "is_device"), [("cpu", False), ("mlx", False), ("cuda", True), ("mps", True)]
)
def test_a_backend_that_needs_only_a_package_is_no_absent_device(monkeypatch, backend, is_device):
    def absent(name):
        raise Absent(f"no {name}")

    monkeypatch.setattr(support, "open_backend", absent)
    with pytest.raises(pytest.skip.Exception) as skipped:
        support.needs(backend)
    assert skipped.value.msg.startswith(lacking._NO_DEVICE) == is_device


def test_a_test_that_runs_a_command_is_slow_unless_it_is_marked_quick(tmp_path):
    said = pytest_says(tmp_path, {"test_a.py": SORTED}, "--collect-only", "-m", "not slow")
    assert re.findall(r"::test_(\w+)", said) == ["exempt", "plain"], said


@pytest.mark.skipif(sys.platform != "linux", reason="commands are forked only on Linux")
@pytest.mark.parametrize("words", ["--version", "publish", "compare --no-such-flag é"])
def test_a_forked_command_answers_as_a_new_interpreter_does(tmp_path, monkeypatch, words):
    def answer():
        done = run_module("stepwatch", *words.split(), cwd=tmp_path)
        return done.returncode, done.stdout, done.stderr

    with monkeypatch.context() as patch:
        patch.setattr(repos.subprocess, "run", None)
        forked = answer()
    monkeypatch.setattr(repos, "fork_server", None)
    assert forked == answer()
