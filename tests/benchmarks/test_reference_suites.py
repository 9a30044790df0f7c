"""This repository's own suites, under stock asv."""

import re
import shutil
from pathlib import Path

import pytest

from tests.repos import Repo

ROOT = Path(__file__).parents[2]

# asv measures each commit once, and a busy machine can double any amount of real work. A wait
# takes the same time however busy it is. Single tokens are spared, to keep generation short.
SLOW = """

import time
def _slow(self, *arguments, _sound={name}):
    if not arguments or arguments[0].size(1) > 1:
        time.sleep(0.1)
    return _sound(self, *arguments)
{name} = _slow
"""
PLANTS = {
    "gpt.py": SLOW.format(name="Block.forward"),
    "moe.py": SLOW.format(name="Block.forward"),
    "shard_guard.py": SLOW.format(name="ShardGuard.check"),
}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("suites") / "project")
    for folder in ("benchmarks", "src/stepwatch_reference"):
        shutil.copytree(ROOT / folder, repo.path / folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "asv.conf.json", repo.path)
    repo.commit()
    good = repo.commit()
    for name, plant in PLANTS.items():
        with (repo.path / "src/stepwatch_reference" / name).open("a") as source:
            source.write(plant)
    culprit = repo.commit()
    return repo, good, culprit, repo.commit()


@pytest.mark.parametrize(
    "name",
    [
        "train_step.Train.track_step_time('gpt', 'small', 'cpu', 'float32')",
        "dtype_parity.Parity.track_step_time('small', 'cpu', 'float32')",
        "generation.Generate.track_generation_time('gpt', 'small', 'cpu', 'float32')",
        "guard_cost.ShardLayout.track_guard_time('unscoped', 'small', 'cpu')",
    ],
    ids=lambda name: name.partition(".")[0],
)
def test_stock_asv_find_names_a_planted_regression(history, name):
    repo, good, culprit, bad = history
    done = repo.asv("find", f"{good}^..{bad}", re.escape(name), "--show-stderr")
    assert f"Greatest regression found: {culprit[:8]}" in done.stdout, done.stdout
