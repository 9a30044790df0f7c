"""Whole commands that are killed, share a repository or run out of space."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.lacking import lacking

ROOT = Path(__file__).parents[2]
OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")


def passes(*arguments, prefix=()):
    command = [*prefix, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_command_goes_on_after_a_kill():
    passes("-m", "tests.faults.kills", "--kills", 4, "--seed", 0, "--pace", 1)


def test_commands_at_once_do_not_corrupt_each_other(tmp_path):
    passes("-m", "tests.faults.stories", "two_at_once", tmp_path)


def test_a_full_disk_is_named_blames_no_commit_and_loses_nothing(tmp_path):
    try:
        subprocess.run([*OWN_MOUNTS, "mount", "-t", "tmpfs", "probe", tmp_path], check=True)
    except (OSError, subprocess.CalledProcessError):
        lacking("a small disk cannot be mounted here: it needs Linux and user namespaces")
    passes("-m", "tests.faults.stories", "full_disk", tmp_path, prefix=OWN_MOUNTS)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_log_on_a_full_disk_does_not_read_as_a_regression(tmp_path):
    with Path("/dev/full").open("w") as full:
        for argument in ("--version", "publish"):
            command = [sys.executable, "-m", "stepwatch", argument]
            assert subprocess.call(command, cwd=tmp_path, stdout=full, stderr=full) == 2
