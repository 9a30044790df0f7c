"""The real workflow files, run by act in a network namespace that holds only the stand-in."""

import subprocess
import sys
from pathlib import Path

from tests.github.programs import ROOT, program, without_network


def test_the_workflows_under_act(tmp_path):
    program("act")
    stories = sorted(Path(__file__).parent.glob("story_*.py"))
    flags = [
        "--durations=0",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}/story",
    ]
    command = [*without_network(), sys.executable, "-m", "pytest", *flags, *stories]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
