"""Steps run without act: a checkout, the variables of a job, and made-up measurements."""

import io
import json
import os
import zipfile

import msgspec

from stepwatch.config.project import load_config
from stepwatch.github.job import ActionsJob
from stepwatch.github.pull_request import reporting
from stepwatch.github.pull_request.part_file import PartFile
from stepwatch.results.comparison import Comparison, Machine, Result
from stepwatch.stats.paired.verdict import Verdict
from tests.github.stand_in.server import REPOSITORY

EVERYTHING = dict.fromkeys(
    ("actions", "checks", "contents", "issues", "pages", "pull-requests"), "write"
)
MACHINE = Machine(name="host", os="Linux", cpu="CPU", cores=2, memory_bytes=2**30)


def result(name="suite.time_step", verdict="unchanged", **fields):
    ratio = 1.5 if verdict == "regressed" else 1.0
    usual = {"base": 1.0, "head": ratio, "ratio": ratio, "pairs": 6, "unit": "seconds"}
    failing = verdict in ("regressed", "broken")
    return Result(name=name, verdict=Verdict(verdict), fails_gate=failing, **usual | fields)


def comparison(*results, **fields):
    usual = {"base": "a" * 40, "head": "b" * 40, "base_subject": "Base", "head_subject": "Merge"}
    return Comparison(
        results=results,
        machine=MACHINE,
        environment="overlay",
        base_versions={},
        head_versions={},
        launch_method="fork",
        budget_s=60,
        elapsed_s=5,
        **usual | fields,
    )


def archive(content, name="part.json"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr(name, content)
    return stream.getvalue()


def runner(name, **fields):
    return {"name": name, "labels": ["self-hosted", name]} | fields


class Workspace:
    def __init__(self, github, api, repo, folder, monkeypatch):
        self.github, self.api, self.repo, self.folder = github, api, repo, folder
        # Steps change the environment, and under Actions it already describes another job.
        monkeypatch.setattr(os, "environ", dict(os.environ))
        os.environ |= {
            "GITHUB_WORKSPACE": str(repo.path),
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_API_URL": github.api_url,
            "GITHUB_SERVER_URL": github.url,
            "GITHUB_TOKEN": "token",
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_OUTPUT": str(folder / "output"),
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
            "RUNNER_TOOL_CACHE": str(folder / "cache"),
            "STEPWATCH_LOCK_DIR": str(folder / "locks"),
        }
        repo.git("init", "--bare", "-b", "main", github.bare)
        repo.git("remote", "add", "origin", f"{github.url}/{REPOSITORY}")

    def set_up(self, files=None, **settings):
        self.repo.configure(stepwatch=settings)
        commit = self.repo.commit(files, "Set up")
        self.repo.git("push", self.github.bare, "main")
        return commit

    def job(self, config="asv.conf.json", **event):
        (self.folder / "event.json").write_text(json.dumps(event))
        job = ActionsJob(load_config(self.repo.path / config))
        job.api = self.api
        return job

    def propose(self, files=None, pull=None, repository=REPOSITORY):
        """The checkout becomes the test merge. Returns the pull request and its run."""
        self.repo.git("switch", "--detach", "main")
        head = self.repo.commit(files, f"Push {len(self.github.runs)}")
        self.repo.git("switch", "--detach", "main")
        self.repo.git("merge", "--no-ff", "-m", "Merge", head)
        pull = pull or self.github.open_pull(head, repository=repository)
        pull["head"]["sha"] = head
        run = self.github.start_run(pull["head"])
        os.environ |= {
            "GITHUB_SHA": self.repo.git("rev-parse", "HEAD"),
            "GITHUB_RUN_ID": str(run["id"]),
        }
        return pull, run

    def deliver(self, run, part, *results, **fields):
        usual = {"head": run["head_sha"], "comparison": comparison(*results) if results else None}
        content = msgspec.json.encode(PartFile(part=part, **usual | fields))
        return self.github.add_artifact(run["id"], f"stepwatch-part-{part}", archive(content))

    @property
    def summary(self):
        return (self.folder / "summary.md").read_text()


SLOW = result(verdict="regressed")


def report(workspace, pull):
    return reporting.report(workspace.job(pull_request=pull), workspace.folder / "out")


def relay(workspace, run):
    workspace.repo.git("switch", "main")
    return reporting.relay(workspace.job(workflow_run=run))


def shown(github, pull):
    (comment,) = github.bodies(pull)
    return github.check_on(pull["head"]["sha"])["conclusion"], comment
