"""The real workflow files, run by act in a network namespace that holds only the stand-in."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.github.programs import ROOT, program, without_network


@pytest.mark.parametrize("story", ["pull_requests", "history"])
def test_the_workflows_under_act(story, tmp_path):
    program("act")
    stories = Path(__file__).with_name(f"story_{story}.py")
    flags = [
        "--durations=0",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}/story",
    ]
    command = [*without_network(), sys.executable, "-m", "pytest", *flags, stories]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
