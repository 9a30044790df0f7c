#!/usr/bin/env python3
"""Record a history while the machine gets busy half-way, and print the changes that it shows.

    python -m tools.hog_history

Twelve commits, from 0. A hog for each core runs from commit 6 on, and commit 9 is 5% slower.
"""

import json
import math
import sys
import tempfile
from pathlib import Path

from tests.repos import run_module
from tests.yardstick.make_repo import make_repo
from tools.hogs import hogs

COMMITS, HOGS_FROM, SLOW_FROM = 12, 6, 9


def record(repo: Path, span: str) -> None:
    done = run_module("stepwatch", "run", span, "--bench", "'matmul'", "--machine", "m", cwd=repo)
    if done.returncode:
        sys.exit(done.stderr)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        repo = Path(folder)
        slowdowns = [{"matmul": 0.05} if i >= SLOW_FROM else {} for i in range(COMMITS)]
        hashes = make_repo(repo, slowdowns)
        record(repo, hashes[HOGS_FROM - 1])
        with hogs():
            record(repo, hashes[-1])
        run_module("stepwatch", "publish", cwd=repo)
        for index, commit in enumerate(hashes):
            (path,) = repo.glob(f".asv/results/m/{commit[:8]}-*.json")
            (row,) = json.loads(path.read_text())["results"].values()
            raw_s = next(value for value in row[0] if value and not math.isnan(value))
            print(f"commit {index:2}: raw {raw_s * 1e3:.2f} ms")
        for change in json.loads((repo / ".asv/html/changes.json").read_text())["changes"]:
            print(f"{change['kind']} at commit {hashes.index(change['commit'])}: {change['ratio']}")


if __name__ == "__main__":
    main()
