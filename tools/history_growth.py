#!/usr/bin/env python3
"""Time and memory on a history, and on one ten times as long. See docs/figures.md.

The history has anchors, and steps, failures and upgrades at a steady rate. Imports are left out,
since a fixed cost would hide growth. Exits 1 if anything grows much faster than the history.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from stepwatch.config.project import load_config
from stepwatch.git import Repository
from stepwatch.history.anchors import read_anchor_records
from stepwatch.history.machine import MachineEntry
from stepwatch.history.storage.write import Environment, ResultStore
from stepwatch.history.table import load_history
from stepwatch.measure.description import Description
from stepwatch.measure.discovery import Cell
from stepwatch.record.anchoring import Anchors
from stepwatch.record.backlog import lacking_results
from stepwatch.record.commits import commits_to_record
from stepwatch.site.publish import publish as publish_site
from tests.history.folders import Folder
from tests.repos import Repo

GROWTH = 10
MOST_GROWTH = 13  # sorting, and noise
COMMITS_A_STEP, COMMITS_A_FAILURE, COMMITS_AN_UPGRADE = 100, 200, 500


def make(path: Path, commits: int, benchmarks: int) -> None:
    folder, rng = Folder(path, commits), np.random.default_rng(0)
    Repo(path)
    names = [f"suite.time_{number}" for number in range(benchmarks)]
    shape = (commits, benchmarks)
    steps = rng.choice([-0.08, 0.08], shape) * (rng.random(shape) < 1 / COMMITS_A_STEP)
    ratios = np.exp(steps.cumsum(axis=0) + rng.normal(0, 0.003, shape))
    for name in names:
        folder.describe(name)
    for index, row in enumerate(ratios.tolist()):
        speed = float(np.exp(rng.normal(0, 0.02)))
        ran = {
            n: r for n, r in zip(names, row, strict=True) if rng.random() > 1 / COMMITS_A_FAILURE
        }
        results = {name: [[ran[name] * speed] if name in ran else None, [], "1"] for name in names}
        folder.put(index, results, facts={"torch": f"2.{index // COMMITS_AN_UPGRADE}"})
        folder.anchor(index, ran, value=speed)


def publish(path: Path) -> None:
    config = load_config(path)
    publish_site(config.results_dir, config.html_dir, config=config)


def load(path: Path) -> None:
    load_history(path / ".asv/results", path)


def choose(path: Path) -> None:
    """All that `run main` reads before it measures. With a range, it opens every result."""
    config, repository = load_config(path), Repository(path)
    store = ResultStore(config.results_dir, MachineEntry("runner", {}), Environment("py3", "3"))
    cell = Cell(
        config.suite_dir,
        "suite",
        Description.decode({"name": "suite.time_0", "version": "1"}),
        None,
        "",
        False,
    )
    Anchors(repository, read_anchor_records(config.results_dir), ("runner", "py3"), None)
    commits = commits_to_record(config, repository, "main")
    assert not lacking_results(store, commits, set(commits), [cell])


def cost(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    """Seconds, and the megabytes that it adds to the peak."""

    def peak_mb() -> float:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak * (1 if sys.platform == "darwin" else 1024) / 1e6

    began, before_mb = time.perf_counter(), peak_mb()
    work(*arguments)
    return time.perf_counter() - began, peak_mb() - before_mb


def cost_in_a_fork(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(cost, work, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--benchmarks", type=int, default=10)
    arguments = parser.parse_args()
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "short"), Path(folder, "long")
        for path, factor in zip(paths, (1, GROWTH), strict=True):
            cost_in_a_fork(make, path, arguments.commits * factor, arguments.benchmarks)
        for work in (publish, load, choose):
            (short_s, short_mb), (long_s, long_mb) = (cost_in_a_fork(work, p) for p in paths)
            print(
                f"{work.__name__:8} {short_s:5.2f} s to {long_s:5.2f} s ({long_s / short_s:.1f}×), "
                f"{short_mb:3.0f} MB to {long_mb:3.0f} MB ({long_mb / short_mb:.1f}×)"
            )
            worst = max(worst, long_s / short_s, long_mb / short_mb)
    return 0 if worst <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
