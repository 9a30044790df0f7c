#!/usr/bin/env python3
"""Plant a 5% slowdown among 32 commits, and see whom `stepwatch find` and `asv find` blame.

    python -m tools.find_trials [--trials 10] [--first-seed 0] [--flat] [--asv]

Each trial makes a fresh repository, and follows another of the yardstick's ten operations.
"""

import argparse
import json
import random
import re
import tempfile
import time
from pathlib import Path

from tests.repos import run_module
from tests.yardstick.make_repo import OPERATIONS, make_repo

COMMITS = 32


def with_stepwatch(repo: Path, hashes: list[str], operation: str) -> list[str]:
    report = repo.parent / "found.json"
    flags = ("--bench", f"'{operation}'", "--no-explain", "--json", report)
    run_module("stepwatch", "find", f"{hashes[0]}..{hashes[-1]}", *flags, cwd=repo)
    found = json.loads(report.read_text())
    return found["commits"] if found["outcome"] == "found" else []


def with_asv(repo: Path, hashes: list[str], operation: str) -> list[str]:
    """With its fastest launch method, and a range that lets it blame any of the commits."""
    home = {"HOME": str(repo.parent)}
    run_module("asv", "machine", "--yes", cwd=repo, env=home)
    arguments = (f"{hashes[0]}^..{hashes[-1]}", f"'{operation}'", "--launch-method=forkserver")
    printed = run_module("asv", "find", *arguments, cwd=repo, env=home).stdout
    blamed = re.search(r"Greatest regression found: ([0-9a-f]+)", printed)
    return [commit for commit in hashes if blamed and commit.startswith(blamed[1])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--flat", action="store_true", help="plant nothing")
    parser.add_argument("--asv", action="store_true", help="run stock asv instead")
    options = parser.parse_args()
    for seed in range(options.first_seed, options.first_seed + options.trials):
        operation = OPERATIONS[seed % len(OPERATIONS)]
        place = COMMITS + 1 if options.flat else random.Random(seed).randint(1, COMMITS)
        slowdowns = [{operation: 0.05} if i >= place else {} for i in range(-1, COMMITS + 1)]
        with tempfile.TemporaryDirectory() as folder:
            repo = Path(folder, "repo")
            hashes = make_repo(repo, slowdowns, seed)[1:]
            began = time.monotonic()
            blamed = (with_asv if options.asv else with_stepwatch)(repo, hashes, operation)
            took_s = time.monotonic() - began
        outcome = "nobody" if not blamed else "right" if blamed == hashes[place:][:1] else "WRONG"
        print(f"seed {seed}  {operation:<10} {outcome:<7} {took_s:4.0f} s", flush=True)


if __name__ == "__main__":
    main()
