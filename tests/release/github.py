"""Fixed answers from GitHub's API, served on the loopback interface."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

REPOSITORY = "example/toy"
BOT = {"login": "github-actions[bot]"}


class GitHub:
    """`answers` is by path, or by path and `?state=`. `changes` keeps the other requests."""

    def __init__(self):
        pages = {"html_url": "https://example.com/toy/", "build_type": "workflow"}
        self.answers = {"pages": pages, "issues?state=all": [], "issues?state=closed": []}
        self.answers[f"/repos/{REPOSITORY}"] = {"private": False, "visibility": "public"}
        nothing = {"artifacts": []}
        self.answers |= {"actions/artifacts": nothing, "actions/runs/1/artifacts": nothing}
        self.changes = []
        self._server = HTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def sent(self, method, path):
        return [body for *request, body in self.changes if request == [method, path]]

    def accept(self, number, commit):
        """A pull request that a maintainer labelled after its last push, merged as `commit`."""
        label, branch = {"name": "accept-slowdown"}, {"ref": "topic", "sha": "0" * 40}
        pull = {"number": number, "head": branch, "base": branch, "labels": [label]}
        labelled = {"event": "labeled", "actor": {"login": "maintainer"}, "label": label}
        merged = {"merged_at": "2026-01-03T00:00:00Z"}
        self.answers["issues?state=closed"].append(
            {"number": number, "state": "closed", "pull_request": merged}
        )
        self.answers |= {
            f"pulls/{number}": pull | {"merge_commit_sha": commit},
            f"issues/{number}/events": [labelled | {"created_at": "2026-01-02T00:00:00Z"}],
            "actions/workflows/stepwatch-pull-request.yml/runs": {"workflow_runs": [_run(branch)]},
            "collaborators/maintainer/permission": {"permission": "write"},
        }

    def upload_results(self, machine, folder):
        """A run of the history, whose job on `machine` uploaded `folder`."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as opened:
            for path in folder.rglob("*.json"):
                opened.write(path, path.relative_to(folder))
        artifact = {"id": 2, "name": f"stepwatch-results-{machine}", "workflow_run": {"id": 2}}
        artifact |= {"expired": False, "created_at": None, "size_in_bytes": 1000}
        run = _run({"sha": "0" * 40, "ref": "main"}) | {"id": 2, "event": "push"}
        run |= {"path": ".github/workflows/stepwatch-history.yml"}
        self.answers |= {
            "actions/artifacts": {"artifacts": [artifact]},
            "actions/artifacts/2/zip": archive.getvalue(),
            "actions/runs/2": run | {"head_repository": {"full_name": REPOSITORY}},
        }

    def finish_run(self, pull, part_file, comments=()):
        """A run of the pull request's workflow, whose one measuring job uploaded `part_file`."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as opened:
            opened.write(part_file, "part.json")
        part = json.loads(part_file.read_bytes())["part"]
        artifact = {"id": 1, "name": f"stepwatch-part-{part}", "expired": False, "created_at": None}
        job = {"name": f"measure {part}", "status": "completed", "conclusion": "success"}
        self.answers |= {
            "actions/runs/1": _run(pull["head"]),
            "actions/runs/1/jobs": {"jobs": [job | {"completed_at": "2026-01-01T01:00:00Z"}]},
            "actions/runs/1/artifacts": {"artifacts": [artifact | {"size_in_bytes": 1000}]},
            "actions/artifacts/1/zip": archive.getvalue(),
            f"commits/{pull['head']['sha']}/check-runs": {"check_runs": []},
            f"pulls/{pull['number']}": pull,
            f"pulls/{pull['number']}/files": [],
            f"issues/{pull['number']}/comments": list(comments),
        }


def _run(head):
    return {
        "id": 1,
        "status": "completed",
        "head_sha": head["sha"],
        "head_branch": head["ref"],
        "html_url": "https://example.com/runs/1",
        "created_at": "2026-01-01T00:00:00Z",
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self._path()
        if state := parse_qs(urlsplit(self.path).query).get("state"):
            path += f"?state={state[0]}"
        answers = self.server.github.answers
        self._answer(200 if path in answers else 404, answers.get(path, {"message": "Not Found"}))

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.github.changes.append((self.command, self._path(), json.loads(body or "null")))
        self._answer(200, {})

    do_PATCH = do_DELETE = do_POST

    def log_message(self, *arguments):
        pass

    def _path(self):
        return urlsplit(self.path).path.removeprefix(f"/repos/{REPOSITORY}/")

    def _answer(self, status, content):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
