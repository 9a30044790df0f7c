"""The part of GitHub's REST API that stepwatch uses, and the state behind it."""

import base64

from tests.github.stand_in.pages import PagesHost
from tests.github.stand_in.runs import Runs
from tests.github.stand_in.server import REPOSITORY, Listing, Refused, Reply, route

BOT = {"login": "github-actions[bot]"}
TALKING = ("issues", "pull-requests")


def _limited(text, most):
    if len(text) > most:
        raise Refused(422, f"Validation Failed: too long (maximum is {most} characters)")
    return text


class GitHub(Runs, PagesHost):
    def __init__(self, bare=None, prefix=""):
        super().__init__(bare, prefix)
        self.roles = {"maintainer": "write", "triager": "read"}
        self.pulls, self.issues = {}, {}
        self.checks, self.statuses = [], {}
        self.comments, self.events, self.files, self.patches = {}, {}, {}, {}
        self.landed = {}  # the pull request that brought each commit
        self.authors = {}  # the account behind each commit

    def open_pull(self, sha, branch="topic", repository=REPOSITORY, base_sha="0" * 40):
        number = next(self.ids)
        self.pulls[number] = {
            "number": number,
            "state": "open",
            "head": {"ref": branch, "sha": sha, "repo": {"full_name": repository}},
            "base": {"ref": "main", "sha": base_sha, "repo": {"full_name": REPOSITORY}},
            "labels": [],
            "draft": False,
            "merged_at": None,
            "merge_commit_sha": None,
        }
        return self.pulls[number]

    def merge_pull(self, pull, *landed):
        pull |= {"state": "closed", "merged_at": self.stamp(), "merge_commit_sha": landed[-1]}
        self.landed |= dict.fromkeys(landed, pull["number"])

    def set_label(self, pull, user, name="accept-slowdown"):
        if {"name": name} not in pull["labels"]:
            pull["labels"].append({"name": name})
            self._label_event(pull, "labeled", user, name)

    def remove_label(self, pull, user, name="accept-slowdown"):
        pull["labels"].remove({"name": name})
        self._label_event(pull, "unlabeled", user, name)

    def _label_event(self, pull, kind, user, name):
        event = {"event": kind, "actor": {"login": user}, "label": {"name": name}}
        self.events.setdefault(pull["number"], []).append(event | {"created_at": self.stamp()})

    def bodies(self, item):
        return [comment["body"] for comment in self.comments.get(item["number"], [])]

    def check_on(self, sha):
        """The one that GitHub would show, and require."""
        return [check for check in self.checks if check["head_sha"] == sha][-1]

    def merge_box(self, sha, name="stepwatch"):
        """What a rule that requires `name` makes of the commit.

        A check run joins the commit's oldest suite, and only a workflow's newest suite is shown.
        Where a check and a status have the name, both must pass.
        """
        runs = [run["path"] for run in self.runs.values() if run["head_sha"] == sha]
        is_shown = runs and runs.count(runs[0]) == 1
        checks = [c["conclusion"] for c in self.checks if (c["head_sha"], c["name"]) == (sha, name)]
        statuses = [s["state"] for s in self.statuses.get(sha, []) if s["context"] == name]
        states = {*checks[-1:] * is_shown, *statuses[-1:]}
        if "failure" in states:
            return "fails"
        return "waits" if not states or states & {None, "pending"} else "passes"

    @route("POST", "statuses/{sha}", "statuses")
    def _create_status(self, sha, **fields):
        _limited(fields["description"], 140)
        self.statuses.setdefault(sha, []).append(fields)
        return Reply(fields, 201)

    @route("GET", "commits/{ref}/statuses", "statuses")
    def _statuses(self, sha, **paging):
        return Listing(self.statuses.get(sha, [])[::-1])

    @route("GET", "commits/{ref}", "contents")
    def _commit(self, sha):
        return {"author": {"login": self.authors[sha]} if sha in self.authors else None}

    @route("GET", "git/ref/{ref}", "contents")
    def _ref(self, ref):
        return {
            "object": {"sha": self.git("rev-parse", "--verify", f"refs/{ref}").decode().strip()}
        }

    @route("GET", "compare/{basehead}", "contents")
    def _compare(self, span):
        names = self.git("diff", "--name-only", span).decode().splitlines()
        return {"files": [{"filename": name} for name in names]}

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
        patch = {"patch": self.patches[int(number)]} if int(number) in self.patches else {}
        return Listing([{"filename": name} | patch for name in self.files.get(int(number), [])])

    @route("GET", "commits/{commit_sha}/pulls", "pull-requests")
    def _pulls_of(self, sha, **paging):
        return Listing([self.pulls[self.landed[sha]]] if sha in self.landed else [])

    @route("GET", "contents/{path}", "contents")
    def _content(self, path, ref):
        content = base64.encodebytes(self.git("show", f"{ref}:{path}"))
        return {"type": "file", "content": content.decode()}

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
        self._annotate(self.checks[-1])
        return Reply(self.checks[-1], 201)

    @route("PATCH", "check-runs/{check_run_id}", "checks")
    def _update_check(self, number, **fields):
        _limited(fields["output"]["summary"].encode(), 65_535)
        (check,) = [each for each in self.checks if each["id"] == int(number)]
        check |= fields
        self._annotate(check)
        return check

    def _annotate(self, check):
        """Each request adds to a check's annotations."""
        added = check["output"].pop("annotations", [])
        _limited(added, 50)
        if marks := [*check.get("annotations", []), *added]:
            check["annotations"], check["output"]["annotations_count"] = marks, len(marks)

    @route("GET", "issues/{issue_number}/events", *TALKING)
    def _events(self, number, **paging):
        return Listing(self.events.get(int(number), []))

    @route("DELETE", "issues/{issue_number}/labels/{name}", *TALKING)
    def _remove_label(self, number, name):
        labels = self.pulls[int(number)]["labels"]
        if {"name": name} not in labels:
            raise Refused(404, "Label does not exist")
        self.remove_label(self.pulls[int(number)], BOT["login"], name)
        return labels

    @route("POST", "issues/{issue_number}/labels", *TALKING)
    def _add_labels(self, number, labels):
        for name in labels:
            self.set_label(self.pulls[int(number)], BOT["login"], name)
        return self.pulls[int(number)]["labels"]

    @route("GET", "issues/{issue_number}/comments", *TALKING)
    def _comments(self, number, **paging):
        return Listing(self.comments.get(int(number), []))

    @route("POST", "issues/{issue_number}/comments", *TALKING)
    def add_comment(self, number, body, user=BOT):
        comment = {"id": next(self.ids), "user": user, "body": _limited(body, 65_536)}
        comment["created_at"] = self.stamp()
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
    def _open_issue(self, title, body, labels):
        number = next(self.ids)
        text = {"title": _limited(title, 256), "body": _limited(body, 65_536)}
        text["labels"] = [{"name": name} for name in labels]
        self.issues[number] = {"number": number, "state": "open", "user": BOT} | text
        return Reply(self.issues[number], 201)

    @route("PATCH", "issues/{issue_number}", "issues")
    def _edit_issue(self, number, **fields):
        _limited(fields.get("body", ""), 65_536)
        self.issues[int(number)] |= fields
        return self.issues[int(number)]
