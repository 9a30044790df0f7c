"""This repository's own suites, under stock asv."""

import ast
import itertools
import re
import shutil
import statistics
import sys
from pathlib import Path

import pytest
from asv_runner.discovery import get_benchmark_from_name

from stepwatch.backends import base
from stepwatch_reference import gpt, moe, shard_guard
from tests.repos import Repo
from tests.workloads.fixtures import one_thread_and_no_selection  # noqa: F401

ROOT = Path(__file__).parents[2]
GENERATION = "generation.Generate.track_generation_time('gpt', 'small', 'cpu', 'float32')"
MEASURED_CODE = {
    "train_step.Train.track_step_time('gpt', 'small', 'cpu', 'float32')": (gpt.Block, "forward"),
    "dtype_parity.Parity.track_step_time('small', 'cpu', 'float32')": (moe.Block, "forward"),
    GENERATION: (gpt.Block, "forward"),
    "guard_cost.ShardLayout.track_guard_time('unscoped', 'small', 'cpu')": (
        shard_guard.ShardGuard,
        "check",
    ),
}

# asv measures each commit once, and a busy machine can double any amount of real work. A wait
# takes the same time however busy it is. Single tokens are spared, to keep generation short.
SLOW = """

import time
def _slow(self, *arguments, _sound=Block.forward):
    if arguments[0].size(1) > 1:
        time.sleep(0.1)
    return _sound(self, *arguments)
Block.forward = _slow
"""


def test_stock_asv_find_names_a_planted_regression(tmp_path):
    repo = Repo(tmp_path / "project")
    for folder in ("benchmarks", "src/stepwatch_reference"):
        shutil.copytree(ROOT / folder, repo.path / folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "asv.conf.json", repo.path)
    repo.commit()
    good = repo.commit()
    with (repo.path / "src/stepwatch_reference/gpt.py").open("a") as source:
        source.write(SLOW)
    culprit, bad = repo.commit(), repo.commit()
    done = repo.asv("find", f"{good}^..{bad}", re.escape(GENERATION), "--show-stderr")
    assert f"Greatest regression found: {culprit[:8]}" in done.stdout, done.stdout


def value_from_asvs_runner(cell):
    """By the calls that asv makes in a benchmark's process. `asv find` compares these medians."""
    name, _, arguments = cell.partition("(")
    benchmark = get_benchmark_from_name(str(ROOT / "benchmarks"), name)
    cells = list(itertools.product(*benchmark.params))
    benchmark.set_param_idx(cells.index(tuple(map(repr, ast.literal_eval(f"({arguments}")))))
    assert not benchmark.do_setup(), "it was skipped"
    try:
        return statistics.median(benchmark.do_run()["samples"])
    finally:
        benchmark.do_teardown()


@pytest.mark.parametrize("cell", MEASURED_CODE, ids=lambda cell: cell.partition(".")[0])
def test_each_suite_shows_asv_a_planted_regression(monkeypatch, cell):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))  # asv adds an importer
    sound, delays, readings = getattr(*MEASURED_CODE[cell]), [], itertools.count()
    monkeypatch.setattr(base, "perf_counter", lambda: next(readings) + sum(delays))
    before = value_from_asvs_runner(cell)
    monkeypatch.setattr(*MEASURED_CODE[cell], lambda *a: delays.append(1000) or sound(*a))
    assert value_from_asvs_runner(cell) >= before + 1000
