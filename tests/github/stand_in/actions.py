"""What GitHub's own actions do, as far as our workflows depend on it. act runs this as a script."""

import base64
import io
import json
import os
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

INPUTS = {
    "checkout": ("fetch-depth", "persist-credentials", "ref"),
    "setup-python": ("python-version",),
    "upload-artifact": ("name", "path", "overwrite", "retention-days", "if-no-files-found"),
    "upload-pages-artifact": ("name", "path"),
    "cache": ("path", "key", "restore-keys"),
}


def tell(what, **fields):
    url = f"{os.environ['GITHUB_SERVER_URL']}/runner/{what}"
    urllib.request.urlopen(url, json.dumps(fields).encode()).close()


def checkout(inputs):
    assert inputs["persist-credentials"] == "false"
    variables = os.environ
    tell("job_started", job=variables["GITHUB_JOB"])
    login = base64.b64encode(f"x-access-token:{variables['TOKEN']}".encode()).decode()

    def git(*arguments):
        header = f"http.extraheader=AUTHORIZATION: basic {login}"
        subprocess.run(["git", "-c", header, *arguments], check=True)

    git("init", "--quiet", "--initial-branch=unborn")
    git(
        "remote",
        "add",
        "origin",
        f"{variables['GITHUB_SERVER_URL']}/{variables['GITHUB_REPOSITORY']}",
    )
    sha, ref, depth = variables["GITHUB_SHA"], variables["GITHUB_REF"], inputs["fetch-depth"]
    more = ["+refs/heads/*:refs/remotes/origin/*"] if depth == "0" else [f"--depth={depth}"]
    # Without a `ref` it is the event's commit, however far the branch has moved on.
    git("fetch", "--quiet", "origin", inputs["ref"] or sha, *more)
    sha = "FETCH_HEAD" if inputs["ref"] else sha
    on_branch = ref.startswith("refs/heads/")
    git("checkout", "--quiet", *(["-B", ref.split("/", 2)[2]] if on_branch else ["--detach"]), sha)


def upload(inputs):
    assert not set(inputs["name"]) & set('":<>|*?\\/')
    folder, archive = Path(inputs["path"]), io.BytesIO()
    files = [path for path in folder.rglob("[!.]*") if path.is_file()]
    with zipfile.ZipFile(archive, "w") as opened:
        for path in files:
            opened.write(path, path.relative_to(folder))
    if files:
        tell("uploaded", name=inputs["name"], archive=base64.b64encode(archive.getvalue()).decode())


if __name__ == "__main__":
    action, given = sys.argv[1], json.loads(os.environ["INPUTS"])
    if action == "checkout":
        checkout(given)
    elif action.startswith("upload"):
        upload(given)
