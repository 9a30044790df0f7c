"""The part of GitHub's REST API that stepwatch uses, and the state behind it."""

import base64
import itertools
import subprocess
import time
from datetime import UTC, datetime

from tests.github.stand_in.server import REPOSITORY, Listing, Refused, Reply, Server, route

BOT = {"login": "github-actions[bot]"}
TALKING = ("issues", "pull-requests")


class FakeClock:
    """Time passes only in sleeps. `alarms` holds what happens at which moment."""

    def __init__(self):
        self.moment = float(int(time.time()))
        self.sleeps = []
        self.alarms = []

    def now(self):
        return self.moment

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.moment += seconds
        while self.alarms and self.alarms[0][0] <= self.moment:
            self.alarms.pop(0)[1]()


def _limited(text, most):
    if len(text) > most:
        raise Refused(422, f"Validation Failed: too long (maximum is {most} characters)")
    return text


class GitHub(Server):
    def __init__(self, bare=None, prefix=""):
        super().__init__(bare, prefix)
        self.clock = FakeClock()
        self.ids = itertools.count(1)
        self.roles = {"maintainer": "write", "triager": "read"}
        self.pulls, self.issues, self.runs = {}, {}, {}
        self.checks, self.page_builds = [], 0
        self.comments, self.events, self.files, self.jobs, self.artifacts = {}, {}, {}, {}, {}
        self.landed = {}  # the pull request that brought each commit
        self.pages = {"html_url": "https://octo.example/subject/", "build_type": "workflow"}

    def stamp(self):
        """Each event has a second of its own."""
        self.clock.moment += 1
        return datetime.fromtimestamp(self.clock.now(), UTC).strftime("%FT%TZ")

    def open_pull(self, sha, branch="topic", repository=REPOSITORY, base_sha="0" * 40):
        number = next(self.ids)
        self.pulls[number] = {
            "number": number,
            "state": "open",
            "head": {"ref": branch, "sha": sha, "repo": {"full_name": repository}},
            "base": {"ref": "main", "sha": base_sha, "repo": {"full_name": REPOSITORY}},
            "labels": [],
            "merged_at": None,
            "merge_commit_sha": None,
        }
        return self.pulls[number]

    def merge_pull(self, pull, *landed):
        pull |= {"state": "closed", "merged_at": self.stamp(), "merge_commit_sha": landed[-1]}
        self.landed |= dict.fromkeys(landed, pull["number"])

    def set_label(self, pull, user, name="accept-slowdown"):
        pull["labels"] = [{"name": name}]
        event = {"event": "labeled", "actor": {"login": user}, "label": {"name": name}}
        self.events.setdefault(pull["number"], []).append(event | {"created_at": self.stamp()})

    def start_run(self, head, event="pull_request", workflow="stepwatch-pull-request.yml"):
        number, now = next(self.ids), self.stamp()
        self.runs[number] = {
            "id": number,
            "path": f".github/workflows/{workflow}",
            "event": event,
            "status": "in_progress",
            "head_sha": head["sha"],
            "head_branch": head["ref"],
            "head_repository": head["repo"],
            "html_url": f"{self.url}/runs/{number}",
            "created_at": now,
            "run_started_at": now,
        }
        return self.runs[number]

    def set_job(self, run, name, status, conclusion=None, runner_name=None):
        ended = self.stamp() if conclusion else None
        job = {"name": name, "status": status, "conclusion": conclusion, "completed_at": ended}
        self.jobs.setdefault(run["id"], {})[name] = job | {"runner_name": runner_name}

    def add_artifact(self, run_id, name, archive):
        number = next(self.ids)
        self.blobs[str(number)] = archive
        facts = {"size_in_bytes": len(archive), "expired": False, "created_at": self.stamp()}
        self.artifacts.setdefault(run_id, []).append({"id": number, "name": name} | facts)
        return self.artifacts[run_id][-1]

    def bodies(self, item):
        return [comment["body"] for comment in self.comments.get(item["number"], [])]

    def check_on(self, sha):
        """The one that GitHub would show, and require."""
        return [check for check in self.checks if check["head_sha"] == sha][-1]

    @route("GET", "actions/runs/{run_id}", "actions")
    def _run(self, run_id):
        return self.runs[int(run_id)]

    @route("GET", "actions/runs/{run_id}/jobs", "actions")
    def _jobs(self, run_id, **paging):
        return Listing(list(self.jobs.get(int(run_id), {}).values()), "jobs")

    @route("GET", "actions/runs/{run_id}/artifacts", "actions")
    def _artifacts(self, run_id, **paging):
        return Listing(self.artifacts.get(int(run_id), []), "artifacts")

    @route("GET", "actions/artifacts/{artifact_id}/{archive_format}", "actions")
    def _archive(self, artifact_id, archive_format):
        return Reply(b"", 302, {"Location": self.blob_url(artifact_id)})

    @route("GET", "actions/workflows/{workflow_id}/runs", "actions")
    def _workflow_runs(self, workflow, head_sha, event, **paging):
        wanted = (f".github/workflows/{workflow}", head_sha, event)
        runs = [r for r in self.runs.values() if (r["path"], r["head_sha"], r["event"]) == wanted]
        return Listing(runs[::-1], "workflow_runs")

    @route("GET", "pulls", "pull-requests")
    def _pulls(self, state, head, **paging):
        def label(branch):
            return f"{branch['repo']['full_name'].split('/')[0]}:{branch['ref']}"

        return Listing(
            [p for p in self.pulls.values() if (p["state"], label(p["head"])) == (state, head)]
        )

    @route("GET", "pulls/{pull_number}", "pull-requests", "contents")
    def _pull(self, number):
        commits = list(self.landed.values()).count(int(number))
        return self.pulls[int(number)] | {"commits": commits or 2}

    @route("GET", "pulls/{pull_number}/files", "pull-requests")
    def _files(self, number, **paging):
        return Listing([{"filename": name} for name in self.files.get(int(number), [])])

    @route("GET", "commits/{commit_sha}/pulls", "pull-requests")
    def _pulls_of(self, sha, **paging):
        return Listing([self.pulls[self.landed[sha]]] if sha in self.landed else [])

    @route("GET", "contents/{path}", "contents")
    def _content(self, path, ref):
        shown = subprocess.run(
            ["git", "-C", self.bare, "show", f"{ref}:{path}"], capture_output=True
        )
        if shown.returncode:
            raise Refused(404, "Not Found")
        return {"type": "file", "content": base64.encodebytes(shown.stdout).decode()}

    @route("GET", "collaborators/{username}/permission")
    def _permission(self, user):
        return {"permission": self.roles.get(user, "none")}

    @route("GET", "commits/{ref}/check-runs", "checks")
    def _checks(self, sha, check_name, **paging):
        named = [c for c in self.checks if (c["head_sha"], c["name"]) == (sha, check_name)]
        return Listing(named[-1:], "check_runs")

    @route("POST", "check-runs", "checks")
    def _create_check(self, **fields):
        _limited(fields["output"]["summary"].encode(), 65_535)
        self.checks.append({"id": next(self.ids), "conclusion": None} | fields)
        return Reply(self.checks[-1], 201)

    @route("PATCH", "check-runs/{check_run_id}", "checks")
    def _update_check(self, number, **fields):
        _limited(fields["output"]["summary"].encode(), 65_535)
        (check,) = [each for each in self.checks if each["id"] == int(number)]
        check |= fields
        return check

    @route("GET", "issues/{issue_number}/events", *TALKING)
    def _events(self, number, **paging):
        return Listing(self.events.get(int(number), []))

    @route("DELETE", "issues/{issue_number}/labels/{name}", *TALKING)
    def _remove_label(self, number, name):
        labels = self.pulls[int(number)]["labels"]
        if {"name": name} not in labels:
            raise Refused(404, "Label does not exist")
        labels.remove({"name": name})
        return labels

    @route("GET", "issues/{issue_number}/comments", *TALKING)
    def _comments(self, number, **paging):
        return Listing(self.comments.get(int(number), []))

    @route("POST", "issues/{issue_number}/comments", *TALKING)
    def add_comment(self, number, body, user=BOT):
        comment = {"id": next(self.ids), "user": user, "body": _limited(body, 65_536)}
        self.comments.setdefault(int(number), []).append(comment)
        return Reply(comment, 201)

    @route("PATCH", "issues/comments/{comment_id}", *TALKING)
    def _edit_comment(self, number, body):
        (comment,) = [c for own in self.comments.values() for c in own if c["id"] == int(number)]
        comment["body"] = _limited(body, 65_536)
        return comment

    @route("DELETE", "issues/comments/{comment_id}", *TALKING)
    def _delete_comment(self, number):
        for own in self.comments.values():
            own[:] = [comment for comment in own if comment["id"] != int(number)]
        return Reply(b"", 204)

    @route("GET", "issues", "issues")
    def _issues(self, state, creator=None, labels=None, **paging):
        pulls = [
            {key: pull[key] for key in ("number", "state", "labels")}
            | {"pull_request": {"merged_at": pull["merged_at"]}, "user": BOT}
            for pull in self.pulls.values()
        ]
        return Listing(
            [
                issue
                for issue in (*self.issues.values(), *pulls)
                if state in ("all", issue["state"])
                and creator in (None, issue["user"]["login"])
                and (labels is None or {"name": labels} in issue["labels"])
            ]
        )

    @route("POST", "issues", "issues")
    def _open_issue(self, title, body):
        number = next(self.ids)
        text = {"title": _limited(title, 256), "body": _limited(body, 65_536)}
        self.issues[number] = {"number": number, "state": "open", "user": BOT, "labels": []} | text
        return Reply(self.issues[number], 201)

    @route("PATCH", "issues/{issue_number}", "issues")
    def _edit_issue(self, number, **fields):
        _limited(fields.get("body", ""), 65_536)
        self.issues[int(number)] |= fields
        return self.issues[int(number)]

    @route("GET", "pages", "pages")
    def _pages(self):
        if self.pages is None:
            raise Refused(404, "Not Found")
        return self.pages

    @route("POST", "pages/builds", "pages")
    def _build_pages(self):
        self.page_builds += 1
        return Reply({"status": "queued"}, 201)
