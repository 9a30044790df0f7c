"""networkx's unedited asv suite on five of its commits, with stepwatch and with stock asv.

    python -m tools.large_suite URL_OR_CLONE FOLDER [--ways WAY ...] [--commits COMMIT ...]

Each commit is compared backwards, so that a speed-up is a real regression. `tripwire` finds the
benchmarks that run an edited function, and `--affected` must leave out none of them. FOLDER keeps
the clone and each run's output, and a run that it holds is not repeated. It needs Python 3.12 or
later, with pandas. Nine benchmarks download a graph, and skip if they cannot.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tools import tripwire

SUITE_AT = "cfc6b79fc"
COMMITS = ("e55ffa30d", "802c0a2d8", "c1c468d52", "7f7afab19", "416c3e26d")
# The project's own asks for conda environments. Both tools get the same overlay instead.
CONFIG = {
    "version": 1,
    "project": "networkx",
    "repo": ".",
    "branches": ["HEAD"],
    "benchmark_dir": "benchmarks/benchmarks",
    "plugins": [".stepwatch.asv_plugin"],
    "environment_type": "overlay",
    "matrix": {"env_nobuild": {"OMP_NUM_THREADS": ["1"]}},
    "env_dir": ".asv/env",
    "results_dir": ".asv/results",
}
WAYS = {
    # By default asv would import the suite, which takes half a minute, anew for each benchmark.
    "asv": ("asv", "continuous", "--launch-method", "forkserver"),
    "affected": ("stepwatch", "compare", "--affected"),
    "everything": ("stepwatch", "compare"),
    "tripwire": ("asv", "run", "--quick", "--launch-method", "forkserver"),
}
ASV_CHANGE = re.compile(r"^\| ([-+]) .*\| (\S.*?) *\|$", re.MULTILINE)


def clone(source, repo):
    subprocess.run(["git", "clone", "--quiet", source, repo], check=True)
    subprocess.run(["git", "-C", repo, "checkout", "--quiet", SUITE_AT], check=True)
    (repo / "asv.conf.json").write_text(json.dumps(CONFIG))
    subprocess.run([sys.executable, "-P", "-m", "asv", "machine", "--yes"], cwd=repo, check=True)


def run(repo, way, commit, stem):
    def call(*arguments, check=False):
        command = [sys.executable, "-P", "-m", *arguments]
        subprocess.run(command, cwd=repo, stdout=output, stderr=subprocess.STDOUT, check=check)

    report, sides = stem.with_suffix(".json"), (commit, f"{commit}~1")
    began = time.monotonic()
    with stem.with_suffix(".txt").open("w") as output:
        if way == "tripwire":
            wired = tripwire.commit_wires(repo, commit)
            call(*WAYS[way], f"{wired}^!")
            [results] = (repo / CONFIG["results_dir"]).glob(f"*/{wired[:8]}-*.json")
            shutil.move(results, report)
        else:
            call(*WAYS[way], *sides, *([] if way == "asv" else ["--json", report]))
        took_s = time.monotonic() - began
        if way == "asv":  # it ends without its table once any benchmark has failed
            call("asv", "compare", *sides, check=True)
    stem.with_suffix(".seconds").write_text(f"{took_s:.0f}")


def changes(way, stem):
    """What it flagged, and what it left out."""
    if way == "asv":
        found = ASV_CHANGE.findall(stem.with_suffix(".txt").read_text())
        return {name: "regressed" if sign == "+" else "improved" for sign, name in found}, set()
    if way == "tripwire":
        return dict.fromkeys(sorted(tripwire.failed(stem.with_suffix(".json"))), "failed"), set()
    rows = json.loads(stem.with_suffix(".json").read_text())["results"]
    changed = {r["name"]: r["verdict"] for r in rows if r["verdict"] in ("regressed", "improved")}
    return changed, {row["name"] for row in rows if row["untouched"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--commits", nargs="+", default=COMMITS)
    options = parser.parse_args()
    folder = options.folder.resolve()
    if not (repo := folder / "networkx").exists():
        clone(options.source, repo)
    for commit in options.commits:
        left_out, found = set(), {}
        for way in options.ways:
            stem = folder / f"{commit}-{way}"
            if not stem.with_suffix(".seconds").exists():
                run(repo, way, commit, stem)
            found[way], untouched = changes(way, stem)
            left_out |= untouched
            seconds = stem.with_suffix(".seconds").read_text()
            print(f"{commit} {way}: {seconds} s, {len(untouched)} left out", flush=True)
            for name, verdict in found[way].items():
                print(f"    {verdict} {name}", flush=True)
        for way, flagged in found.items():
            if way != "affected" and "affected" in found:
                both = left_out & set(flagged)
                print(f"{commit} {way}: {len(both)} of its {len(flagged)} were left out")


if __name__ == "__main__":
    main()
