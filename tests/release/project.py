"""A clone of the toy project, in which commands and workflow steps run as on a runner."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from typer.testing import CliRunner

from tests.release.github import REPOSITORY, GitHub
from tests.repos import run_module

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/release.json"))
RESULTS_BRANCH = "stepwatch-results"
MACHINE = "box"

# One process for several commands, so that torch is imported once.
_SEVERAL_COMMANDS = """
import json, sys
from stepwatch.cli.app import app
for arguments in json.loads(sys.argv[1]):
    if status := app(arguments, standalone_mode=False):
        sys.exit(f"{arguments} exited with {status}")
"""


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def deliberate_breaks():
    lines = (HERE / "breaks.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def released_names(release, section):
    """Those that its user docs show, less the ones that were since removed on purpose."""
    names = read_json(release / "surface.json")["names"][section]
    return sorted({*names} - {*deliberate_breaks()})


def released_fields(release, report):
    """The same for a report's JSON, with the types of each field."""
    fields, breaks = read_json(release / "surface.json")["fields"][report], deliberate_breaks()
    return {path: types for path, types in fields.items() if path not in breaks}


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", str(folder), *identity, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout.decode()


def run_in_one_process(commands, cwd):
    command = [sys.executable, "-P", "-c", _SEVERAL_COMMANDS, json.dumps(commands)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_init(scratch, out):
    """Put the configuration that `init` writes in `out`/init."""
    project = scratch / "new"
    (project / "benchmarks").mkdir(parents=True)
    (project / "benchmarks/suite.py").write_text("def track_one():\n    return 1\n")
    git(project, "init", "-b", "main")
    done = run_module("stepwatch", "init", "--yes", "--no-workflows", cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr
    (out / "init").mkdir()
    shutil.copy(project / "asv.conf.json", out / "init")


def action_variables(inputs):
    """What the action sets for these inputs. One that is not given is empty."""
    given = {f"STEPWATCH_{n.upper()}": str(inputs.get(n, "")) for n in ("runner", "shard", "out")}
    return given | {"STEPWATCH_WORKFLOWS": "3", "STEPWATCH_CONFIG": "asv.conf.json"}


class Step(NamedTuple):
    log: str
    result: str  # the action's output


class Project:
    """`folder` gets a bare `origin.git` with the release's branches, and a clone of it."""

    def __init__(self, release, folder):
        self.release, self.folder = release, folder
        self.origin, self.path = folder / "origin.git", folder / "project"
        git(folder, "init", "--bare", "--object-format=sha1", "-b", "main", self.origin)
        git(self.origin, "fast-import", input=(release / "branches.fast-export").read_bytes())
        git(folder, "clone", "--no-local", "--single-branch", self.origin, self.path)

    def git(self, *arguments):
        return git(self.path, *arguments).strip()

    def stored(self):
        """The text of each file on origin's results branch."""
        command = ["git", "-C", self.origin, "archive", RESULTS_BRANCH]
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
            files = (member for member in archive if member.isfile())
            return {file.name: archive.extractfile(file).read().decode() for file in files}

    def check_out_the_pull_request(self):
        """Returns its event. The checkout is the test merge, as on GitHub."""
        self.git("fetch", "origin", "refs/pull/merge")
        self.git("switch", "--detach", "FETCH_HEAD")
        own = {"full_name": REPOSITORY}
        head = {"ref": "wider", "sha": self.git("rev-parse", "HEAD^2"), "repo": own}
        base = {"ref": "main", "sha": self.git("rev-parse", "HEAD^1"), "repo": own}
        return {"pull_request": {"number": 9, "head": head, "base": base, "labels": []}}

    def machines_under(self, config):
        """The runners that record the history, under another configuration."""
        shutil.copy(config, self.path / "asv.conf.json")
        return [job["runner"] for job in json.loads(self.step("machines").result)]

    def fetch_results(self):
        with GitHub() as github:
            self.step("store", github=github)

    def stepwatch(self, *arguments, exits_with=0, env=None):
        # A home of its own, because asv keeps a machine file there.
        variables = {"HOME": str(self.folder), "STEPWATCH_BACKENDS": "", "STEPWATCH_PRESET": ""}
        done = run_module("stepwatch", *arguments, cwd=self.path, env=variables | (env or {}))
        assert done.returncode == exits_with, done.stdout + done.stderr
        return done

    def step(self, step, *, github=None, event=None, exits_with=0, **inputs):
        """Run a step as the action does."""
        event_file, output_file = self.folder / "event.json", self.folder / "output"
        event_file.write_text(json.dumps(event or {}))
        output_file.write_text("")
        variables = {
            "GITHUB_EVENT_PATH": str(event_file),
            "GITHUB_OUTPUT": str(output_file),
            "GITHUB_STEP_SUMMARY": str(self.folder / "summary.md"),
            "GITHUB_WORKSPACE": str(self.path),
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_SHA": self.git("rev-parse", "HEAD"),
            "GITHUB_RUN_ID": "1",
            "GITHUB_API_URL": github.url if github else "",
            "GITHUB_SERVER_URL": github.url if github else "",
            "RUNNER_TOOL_CACHE": str(self.folder / "tool-cache"),
            "STEPWATCH_LOCK_DIR": str(self.folder / "locks"),
            "no_proxy": "127.0.0.1",
        }
        variables |= action_variables(inputs) | {"GITHUB_TOKEN": "token" if github else ""}
        if step in ("measure", "record"):
            log = self.stepwatch("github", step, exits_with=exits_with, env=variables).stdout
        else:
            log = self._in_this_process(["github", step], exits_with, variables)
        outputs = dict(line.split("=", 1) for line in output_file.read_text().splitlines())
        return Step(log, outputs.get("result", ""))

    def record(self, github, event):
        """A machine's job, and the hosted one that stores its results. Returns their logs."""
        out = self.folder / "recorded"
        log = self.step("record", runner=MACHINE, event=event, github=github, out=out).log
        github.upload_results(MACHINE, out)
        return log + self.step("store", github=github).log

    def _in_this_process(self, arguments, exits_with, variables):
        """For steps that measure nothing, whose time is nearly all imports."""
        from stepwatch.cli.app import app  # not before write.py has chosen the release

        stderr = os.dup(2)  # a step joins it to stdout
        try:
            with contextlib.chdir(self.path), mock.patch.dict(os.environ, variables):
                done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        assert done.exit_code == exits_with, done.output
        return done.output
