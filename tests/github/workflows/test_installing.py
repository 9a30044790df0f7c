"""How the action installs stepwatch. The stories run it whole."""

import os
import subprocess
from importlib import metadata

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stepwatch.github.workflows.pins import PINS_FILE, installed_pins
from tests.github.programs import ROOT

# It passes or fails the check of its version, and says so when it is asked to make an environment.
PYTHON = '#!/bin/sh\n[ "$1" = -Ic ] && exit {too_old}\necho "made by ${{0##*/}}"; exit 9'


def test_every_dependency_is_pinned_to_a_version_that_stepwatch_allows():
    pins = dict(line.split("==") for line in PINS_FILE.read_text().split())
    needed = [Requirement(text) for text in metadata.requires("stepwatch") if "extra" not in text]
    for each in (each for each in needed if each.name != "pip"):
        assert pins[canonicalize_name(each.name)] in each.specifier
    # Only at the same versions, since a newer one may need other packages.
    installed = dict(line.split("==") for line in installed_pins().split())
    if all(installed.get(name, version) == version for name, version in pins.items()):
        assert pins.keys() == installed.keys()


@pytest.mark.parametrize(
    ("named", "too_old", "said"),
    [
        ("own", {"own": 0, "python3": 0}, "made by own"),
        ("", {"python3": 1, "python3.12": 0}, "made by python3.12"),
        ("", {"python3": 1}, "Install Python 3.11 or later"),
    ],
)
def test_it_uses_the_runners_python_or_finds_one_that_is_new_enough(tmp_path, named, too_old, said):
    action = yaml.safe_load((ROOT / ".github/actions/stepwatch/action.yml").read_text())
    (script,) = (step["run"] for step in action["runs"]["steps"] if "run" in step)
    for name, status in too_old.items():
        (tmp_path / name).write_text(PYTHON.format(too_old=status))
        (tmp_path / name).chmod(0o755)
    (tmp_path / "git").symlink_to("/usr/bin/true")
    variables = {"PATH": tmp_path, "RUNNER_TOOL_CACHE": tmp_path, "RUNNER_PYTHON": named}
    command = ["/bin/bash", "-eo", "pipefail", "-c", script]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert said in done.stdout and done.returncode != os.EX_OK
