#!/usr/bin/env python3
"""What stays on a runner's disk after many commits. See docs/figures.md.

Each commit edits one file, renames another and is built. Exits 1 if the work folder grows.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from stepwatch.config.project import load_config
from stepwatch.environments.revisions import Revision
from stepwatch.git import Repository, git
from stepwatch.measure.session import SessionOptions, open_session
from stepwatch.measure.side import HEAD
from stepwatch.progress import Progress
from tests.repos import Repo

WARM_UP = 5  # commits, by which asv's cache of builds is full
SUITE = "import lib\ndef track_cost(): return lib.COST\ntrack_cost.deterministic = True"


def make(path: Path, count: int) -> tuple[Repo, list[str]]:
    repo = Repo(path, build_command=["cp lib.py {build_cache_dir}"], install_command=[])
    first = repo.commit({"benchmarks/s.py": SUITE, "lib.py": "COST = 1"})
    stream = "".join(
        "commit refs/heads/main\ncommitter test <test@example.com> 1700000000 +0000\ndata 0\n"
        + (f"D part{number - 1:06}.py\n" if number else f"from {first}\n")
        + "".join(
            f"M 100644 inline {name}\ndata <<END\nCOST = {100_000 + number}\nEND\n"
            for name in ("lib.py", f"part{number:06}.py")
        )
        for number in range(count)
    )
    git(path, "fast-import", "--quiet", stdin=stream)
    return repo, repo.git("rev-list", "--reverse", "main").split()


def usage(label: str, *folders: Path) -> tuple[int, int]:
    paths = [path for folder in folders for path in folder.rglob("*")]
    size = sum(path.lstat().st_size for path in paths if not path.is_dir())
    print(f"{label:28} {len(paths):5} files and folders {size:10,} bytes")
    return len(paths), size


def install(path: Path, count: int, temporary: Path) -> list[tuple[int, int]]:
    commits, config, seen = make(path, count)[1], load_config(path), []
    with open_session(config, Repository(path), SessionOptions(), Progress()) as session:
        for number, commit in enumerate(commits[1:], 1):
            assert not session.install(HEAD, Revision(commit)).build_problem
            if number in (WARM_UP, count):
                seen.append(usage(f"installed {number} commits", config.work_dir, temporary))
    return seen


def run(path: Path, count: int, temporary: Path) -> list[tuple[int, int]]:
    (repo, commits), seen = make(path, count), []
    for number in (WARM_UP, count):
        done = repo.stepwatch("run", f"{commits[0]}..{commits[number]}", "--sync")
        assert done.returncode == 0, done.stderr
        seen.append(usage(f"ran {number} commits", load_config(path).work_dir, temporary))
    return seen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--installs", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=25, help="commits for `stepwatch run --sync`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (temporary := Path(folder, "tmp")).mkdir()
        os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
        pairs = [
            install(Path(folder, "install"), arguments.installs, temporary),
            run(Path(folder, "run"), arguments.runs, temporary),
        ]
    grew = any(late[0] > early[0] or late[1] > 1.01 * early[1] for early, late in pairs)
    return int(grew)


if __name__ == "__main__":
    sys.exit(main())
