"""Steps run without act: a checkout, the variables of a job, and made-up measurements."""

import functools
import io
import json
import os
import zipfile

import yaml

from stepwatch.config.project import load_config
from stepwatch.github.job import ActionsJob
from stepwatch.github.pull_request import commands, plan, reporting
from stepwatch.github.pull_request import relay as relaying
from stepwatch.github.pull_request.part_file import PartFile
from stepwatch.report.json_form import render_json
from stepwatch.results.comparison import Comparison, Machine, Result
from stepwatch.stats.paired.verdict import Verdict
from tests.github.programs import ROOT
from tests.github.stand_in.server import REPOSITORY

EVERYTHING = dict.fromkeys(
    ("actions", "checks", "contents", "issues", "pages", "pull-requests", "statuses"), "write"
)
FORK = "stranger/subject"
MACHINE = Machine(name="host", os="Linux", cpu="CPU", cores=2, memory_bytes=2**30)


@functools.cache
def permissions_of(workflow, job):
    text = (ROOT / f".github/workflows/stepwatch-{workflow}.yml").read_text()
    return yaml.safe_load(text)["jobs"][job]["permissions"]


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


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, content in files.items():
            opened.writestr(str(name), content)
    return stream.getvalue()


def archive(content, name="part.json"):
    return zipped({name: content})


def runner(name, **fields):
    return {"name": name, "labels": ["self-hosted", name]} | fields


class Workspace:
    def __init__(self, github, api, repo, folder, monkeypatch):
        self.github, self.api, self.repo, self.folder = github, api, repo, folder
        # Steps change the environment, and under Actions it already describes another job.
        monkeypatch.setattr(os, "environ", dict(os.environ))
        self._merges = {}  # the test merge of each head
        self.is_read_only = False
        os.environ.pop("RUNNER_ENVIRONMENT", None)
        os.environ |= {
            "STEPWATCH_WORKFLOWS": "3",
            "GITHUB_RUN_ID": "1",
            "GITHUB_RUN_ATTEMPT": "1",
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
        (self.folder / "output").write_text("")
        job.api = self.api
        return job

    def enter(self, workflow, job, run=None):
        """The token gets the permissions that the generated workflow gives this job."""
        granted = permissions_of(workflow, job)
        is_forks = run and run["head_repository"]["full_name"] != REPOSITORY
        read_only = dict.fromkeys(granted, "read")
        self.github.tokens["token"] = read_only if is_forks or self.is_read_only else granted
        if run:
            os.environ["GITHUB_RUN_ID"] = str(run["id"])
            os.environ["GITHUB_RUN_ATTEMPT"] = str(run["run_attempt"])

    def in_run(self, job, pull):
        """A job of the latest run. `pull` may be a merge group."""
        sha = pull["head_sha"] if "head_sha" in pull else pull["head"]["sha"]
        *_, run = (
            run
            for run in self.github.runs.values()
            if run["head_sha"] == sha and "pull-request" in run["path"]
        )
        self.enter("pull-request", job, run)
        if "head_sha" in pull:
            self.repo.git("switch", "--detach", sha)
            return self.job(merge_group=pull)
        os.environ["GITHUB_SHA"] = self._merges[sha]
        self.repo.git("switch", "--detach", self._merges[sha])
        return self.job(pull_request=pull)

    def outside_run(self, **event):
        self.enter("relay", "relay")
        self.repo.git("switch", "main")
        return self.job(**event)

    def enqueue(self, pull):
        """Returns the merge group and its run."""
        base, sha = self.repo.git("rev-parse", "main"), self._merges[pull["head"]["sha"]]
        branch = f"gh-readonly-queue/main/pr-{pull['number']}-{base}"
        self.repo.git("push", self.github.bare, f"{sha}:refs/heads/{branch}")
        run = self.github.start_own_run(sha, "merge_group", "stepwatch-pull-request.yml", branch)
        return {"head_sha": sha, "head_ref": f"refs/heads/{branch}", "base_sha": base}, run

    def upload(self, run, name, folder):
        files = {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
        return self.github.add_artifact(run["id"], name, zipped(files)) if files else None

    def propose(self, files=None, pull=None, repository=REPOSITORY):
        """The checkout becomes the test merge. Returns the pull request and its run."""
        self.repo.git("switch", "--detach", "main")
        head = self.repo.commit(files, f"Push {len(self.github.runs)}")
        self.repo.git("switch", "--detach", "main")
        self.repo.git("merge", "--no-ff", "-m", "Merge", head)
        pull = pull or self.github.open_pull(head, repository=repository)
        pull["head"]["sha"] = head
        self._merges[head] = self.repo.git("rev-parse", "HEAD")
        self.github.files[pull["number"]] = list(files or ())
        run = self.github.start_run(pull["head"])
        os.environ |= {
            "GITHUB_SHA": self._merges[head],
            "GITHUB_RUN_ID": str(run["id"]),
        }
        return pull, run

    def deliver(self, run, part, *results, **fields):
        usual = {"head": run["head_sha"], "comparison": comparison(*results) if results else None}
        content = render_json(PartFile(part=part, **usual | fields))
        return self.github.add_artifact(run["id"], f"stepwatch-part-{part}", archive(content))

    @property
    def summary(self):
        return (self.folder / "summary.md").read_text()

    @property
    def outputs(self):
        """Of the latest job."""
        return dict(
            line.split("=", 1) for line in (self.folder / "output").read_text().splitlines()
        )


SLOW = result(verdict="regressed")


def planned(workspace, pull):
    """The pattern that narrows each measuring job, by the job's name."""
    plan.plan_jobs(workspace.in_run("plan", pull))
    return {each["part"]: each["only"] for each in json.loads(workspace.outputs["result"])}


def report(workspace, pull):
    return reporting.report(workspace.in_run("report", pull), workspace.folder / "out")


def watch(workspace, pull):
    reporting.watch(workspace.in_run("watch", pull), workspace.folder / "out")


def relay(workspace, run, action="completed"):
    if action == "completed":
        run["status"] = "completed"
    return relaying.relay(workspace.outside_run(workflow_run=run, action=action))


def relay_label(workspace, pull):
    return relay(
        workspace, workspace.github.start_run(pull["head"], workflow="stepwatch-label.yml")
    )


def write_comment(github, pull, body, user="maintainer"):
    """Returns the event."""
    comment = github.add_comment(pull["number"], body, {"login": user}).body
    issue = {"number": pull["number"], "state": pull["state"], "pull_request": {"url": ""}}
    return {"action": "created", "issue": issue, "comment": comment}


def answer(workspace, event):
    """The relay's steps for a comment. Returns the latest comment."""
    github = workspace.github
    run = github.start_own_run("0" * 40, "issue_comment", "stepwatch-relay.yml")
    os.environ["GITHUB_RUN_ID"] = str(run["id"])
    out = workspace.folder / f"earlier-{run['id']}"
    assert commands.answer(workspace.outside_run(**event), out) == 0
    workspace.upload(run, "stepwatch-earlier", out)
    if workspace.outputs.get("result") == "rerun":
        assert commands.rerun(workspace.outside_run(**event)) == 0
    return github.bodies(event["issue"])[-1]


def command(workspace, pull, body, user="maintainer"):
    return answer(workspace, write_comment(workspace.github, pull, body, user))


def shown(github, pull):
    """The check's conclusion, and the one comment that reports."""
    (comment,) = (body for body in github.bodies(pull) if body.startswith("<!-- stepwatch run "))
    return github.check_on(pull["head"]["sha"])["conclusion"], comment
