"""A repository on the stand-in, whose real workflow files run under act."""

import base64
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import yaml

from stepwatch.config.project import load_config
from stepwatch.git import Repository
from stepwatch.github.workflows.render import ACTIONS, workflow_files
from stepwatch.init.plan import plan_minimal_workflow
from tests.github.programs import ROOT, bring_up_loopback, program
from tests.github.stand_in import actions
from tests.github.stand_in.github import GitHub
from tests.github.stand_in.server import REPOSITORY
from tests.github.stories import subject
from tests.repos import Repo

TOKEN = "the-jobs-token"


@dataclass
class Acted:
    run: dict
    passed: bool
    log: str


class Installation:
    """What all stories share, since it is slow to make: our wheel, and the runner's copy of it."""

    def __init__(self, folder):
        bring_up_loopback()
        self.home, self.wheel = folder, _wheel(folder)
        self.flags = [*_stand_in_actions(folder), "--env", f"PYTHONPATH={_libraries(folder)}"]


class ActedGitHub(GitHub):
    """act ignores `permissions`, so each job's are read from its workflow and enforced here."""

    def __init__(self, folder, installation):
        super().__init__(folder / "origin.git")
        self.clock.moment -= 600  # events must not lie in the future of the jobs' real clock
        self.folder, self._installation = folder, installation
        self.variables = {}  # more for the jobs
        self.started = []  # the jobs of the latest run
        self.repo = Repo(folder / "project")
        self.repo.git("init", "--bare", "-b", "main", self.bare)
        self.repo.git("-C", self.bare, "config", "uploadpack.allowAnySHA1InWant", "true")
        self.repo.git("remote", "add", "origin", self.bare)
        for kept in installation.home.glob(f".cache/act/tool_cache/stepwatch/{REPOSITORY}/outbox"):
            shutil.rmtree(kept)

    @property
    def wheel(self):
        return self._installation.wheel

    def lend_tool_to(self, prefix):
        """Spares a project the installing of stepwatch, where an earlier story has done that."""
        kept = self._installation.home / ".cache/act/tool_cache"
        if (installed := kept / "stepwatch" / REPOSITORY / "tool").exists():
            (folder := kept / prefix / REPOSITORY).mkdir(parents=True)
            (folder / "tool").symlink_to(installed)

    def set_up(self, suite, minimal=False, wheel=None, **settings):
        """Pushes a first commit, with the workflows that `init` writes for these settings."""
        self.repo.configure(stepwatch={"budget": "5m"} | settings)
        self.repo.write({"benchmarks/suite.py": suite} | subject.model())
        config = load_config(self.repo.path / "asv.conf.json")
        wheel = str(wheel or self.wheel)
        if minimal:
            self.repo.write(plan_minimal_workflow(config, Repository(self.repo.path), wheel).files)
        else:
            self.repo.write(workflow_files(config, wheel).files)
        commit = self.repo.commit(message="Set up stepwatch")
        self.repo.git("push", "origin", "main")
        return commit

    def job_started(self, job):
        (permissions,) = [
            w["jobs"][job].get("permissions", w["permissions"])
            for w in self._workflows
            if job in w["jobs"]
        ]
        self.started.append(job)
        self.tokens[TOKEN] = dict.fromkeys(permissions, "read") if self._read_only else permissions

    def uploaded(self, name, archive):
        self.add_artifact(self._acting["id"], name, base64.b64decode(archive))

    def artifact(self, run, name):
        *_, found = (each for each in self.artifacts[run["id"]] if each["name"] == name)
        return self.unpacked(found["id"])

    def tip(self, ref="main"):
        return self.repo.git("-C", self.bare, "rev-parse", ref)

    def on_main(self, workflow, event_name, event, sha=None):
        run = self.start_own_run(sha or self.tip(), event_name, workflow)
        return self.act(run, event, run["head_sha"], "refs/heads/main")

    def act(self, run, event, sha, ref, job=None):
        workflows = self.repo.path / ".github/workflows"
        path = self.repo.path / run["path"]
        called = [workflows / "stepwatch-machine.yml"] * ("history" in path.name)
        self._workflows = [yaml.safe_load(each.read_text()) for each in (path, *called)]
        self.tokens[TOKEN] = next(iter(self._workflows[0]["jobs"].values())).get("permissions", {})
        assert run["event"] in self._workflows[0][True]  # YAML reads `on` as true
        self._acting, self.started = run, []
        self._read_only = run["head_repository"]["full_name"] != REPOSITORY
        (self.folder / "event.json").write_text(json.dumps(event))
        variables = {
            "GITHUB_API_URL": self.api_url,
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": run["id"],
            "GITHUB_RUN_ATTEMPT": run["run_attempt"],
            "GITHUB_REF": ref,
            "SHA_REF": sha,
            "STEPWATCH_LOCK_DIR": self.folder / "locks",
            "PIP_NO_INDEX": 1,
            "PIP_NO_COMPILE": 0,  # which is how pip spells --no-compile
            **self.identity_variables,
            **self.variables,
        }
        command = [
            *(program("act"), run["event"], "-W", path, "-e", self.folder / "event.json"),
            *(["-j", job] if job else []),
            # A job with any other label is skipped, as if its runner were offline.
            *("-P", "ubuntu-latest=-self-hosted", "-s", f"{subject.SECRET}=from-the-settings"),
            *("--action-offline-mode", "--no-cache-server", "--no-skip-checkout"),
            *("--cache-server-addr", "127.0.0.1", "--artifact-server-addr", "127.0.0.1"),
            *("--container-daemon-socket", "-", "-s", f"GITHUB_TOKEN={TOKEN}"),
            *(word for name, value in variables.items() for word in ("--env", f"{name}={value}")),
            *self._installation.flags,
        ]
        only = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self._installation.home),
            "GIT_PAGER": "cat",
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{self.folder}/none.sock",
        }
        done = subprocess.run(
            command,
            cwd=self.repo.path,
            env=only,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        print(done.stdout)
        if run["status"] != "completed":
            run |= {
                "status": "completed",
                "conclusion": "failure" if done.returncode else "success",
            }
        return Acted(run, done.returncode == 0, done.stdout)


def _wheel(folder):
    """What a runner installs is what a user would get, templates and all."""
    source = folder / "source"
    shutil.copytree(
        ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info", "*.pyc")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = ["wheel", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "-w", folder]
    subprocess.run([sys.executable, "-m", "pip", *build, source], check=True)
    return next(folder.glob("*.whl"))


def _libraries(folder):
    """Nothing can be downloaded here, so pip is shown our dependencies as already installed."""
    (libraries := folder / "libraries").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "stepwatch" not in entry.name:
            (libraries / entry.name).symlink_to(entry)
    return libraries


def _stand_in_actions(folder):
    for name, (sha, _) in ACTIONS.items():
        step = {
            "shell": "bash",
            "env": {"INPUTS": "${{ toJSON(inputs) }}", "TOKEN": "${{ github.token }}"},
            "run": f"'{sys.executable}' -IS '{actions.__file__}' {name}",
        }
        action = {
            "name": name,
            "inputs": {key: {"required": False} for key in actions.INPUTS[name]},
            "runs": {"using": "composite", "steps": [step]},
        }
        (place := folder / "actions" / name).mkdir(parents=True)
        (place / "action.yml").write_text(yaml.safe_dump(action))
        yield from ("--local-repository", f"actions/{name}@{sha}={place}")
