"""Hold `calibrate`'s forecast to real planted slowdowns.

    python -m tools.forecast_trials [--trials N]

It calibrates on the ten small ML operations, and then stretches three of them at a time by just the
regression that 80% of comparisons are said to report.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from tests.repos import run_module
from tests.yardstick.make_repo import OPERATIONS, make_repo

FLAGS = ("--budget", "20", "--threshold", "1%", "--json", "-")


def rows(command, slowdown, seed, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        make_repo(repo := Path(folder, "repo"), [{}, slowdown], seed)
        done = run_module("stepwatch", command, *arguments, *FLAGS, cwd=repo)
    return {row["name"].split("'")[1]: row for row in json.loads(done.stdout)["results"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=10)
    trials = parser.parse_args().trials
    forecast = {name: row["detectable"] for name, row in rows("calibrate", {}, 0).items()}
    print(f"Said to be detected: {forecast}", flush=True)
    found = []
    for seed in range(trials):
        chosen = random.Random(seed).sample([name for name in OPERATIONS if forecast[name]], 3)
        planted = {name: forecast[name] for name in chosen}
        results = rows("compare", planted, seed, "c0", "c1", "--no-explain")
        found += [results[name]["verdict"] == "regressed" for name in planted]
        print(f"Found {sum(found)} of {len(found)}", flush=True)


if __name__ == "__main__":
    main()
