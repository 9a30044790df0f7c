#!/usr/bin/env python3
"""Count what `stepwatch compare` finds on the yardstick's ten operations.

    python -m tools.compare_trials [--slowdown 0.05] [--trials 10] [--first-seed 0] [FLAG ...]

Each trial makes a fresh repository with a harmless edit, and slows three operations unless the
slowdown is 0. Other flags, such as --budget, go to `compare`.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

from tests.repos import run_module
from tests.yardstick.make_repo import OPERATIONS, make_repo


def trial(seed: int, slowdown: float, flags: list[str]) -> str:
    slowed = random.Random(seed).sample(OPERATIONS, 3) if slowdown else []
    with tempfile.TemporaryDirectory() as folder:
        repo, report = Path(folder, "repo"), Path(folder, "report.json")
        hashes = make_repo(repo, [{}, dict.fromkeys(slowed, slowdown)], seed)
        began = time.monotonic()
        done = run_module("stepwatch", "compare", *hashes, "--json", report, *flags, cwd=repo)
        took_s = time.monotonic() - began
        rows = {r["name"].split("'")[1]: r for r in json.loads(report.read_text())["results"]}
    regressed = {name for name, row in rows.items() if row["verdict"] == "regressed"}
    undecided = sum(row["verdict"] == "inconclusive" for row in rows.values())
    covered = sum(
        row["interval"][0] <= 1 + slowdown * (name in slowed) <= row["interval"][1]
        for name, row in rows.items()
        if row["interval"]
    )
    return (
        f"seed {seed}: exit {done.returncode}, found {len(regressed & set(slowed))} of "
        f"{len(slowed)}, {len(regressed - set(slowed))} false, {undecided} inconclusive, "
        f"{covered} of {len(rows)} intervals cover, {took_s:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slowdown", type=float, default=0.05)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    options, flags = parser.parse_known_args()
    for seed in range(options.first_seed, options.first_seed + options.trials):
        print(trial(seed, options.slowdown, flags), flush=True)


if __name__ == "__main__":
    main()
