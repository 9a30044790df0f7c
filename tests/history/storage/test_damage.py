"""One damaged or absurd file gets a message, costs only itself, and is never lost."""

import json

import pytest

from stepwatch.bench.run_file import read_run
from stepwatch.errors import UserError
from stepwatch.history.machine import MachineEntry
from stepwatch.history.storage.write import Environment, Measured, ResultStore, Samples
from stepwatch.site.publish import publish
from tests.history.folders import Folder

DEEP = "[" * 200_000 + "]" * 200_000


@pytest.mark.parametrize(
    "absurd", [{"error": 1e200}, {"error": -1e308}, {"ratio": 5e-324}, {"ratio": 1e308}]
)
def test_an_absurd_anchor_row_is_named_and_the_rest_is_published(tmp_path, absurd):
    folder = Folder(tmp_path / "project", commits=12)
    folder.add_anchored("s.time_a", [1.0] * 6 + [2.0] * 6, 1.0)
    folder.anchor(2, {"s.time_a": absurd.get("ratio", 1.0)}, error=absurd.get("error", 0.003))
    publish(folder.results, tmp_path / "site", repo=folder.repo, warn=folder.warnings.append)
    (warning,) = folder.warnings
    assert "s.time_a" in warning and folder.hashes[2][:12] in warning
    assert folder.story() == [("regression", 6)]


def test_large_ratios_that_multiply_along_a_chain_stay_finite(tmp_path):
    folder = Folder(tmp_path / "project", commits=8)
    folder.add("s.time_a", [1.0] * 8)
    for index in range(1, 8):
        folder.anchor(index, {"s.time_a": 1e90}, to=index - 1)
    assert all(0 < value < 1e300 for value in folder.read().series[0].anchored)


@pytest.mark.parametrize("name", ["box/machine.json", "benchmarks.json", "box/aaaaaaaa-py3.json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.rstrip("}\n") + ",}",
        lambda text: "",
        lambda text: DEEP,
        lambda text: text.replace('"version"', '"vresion"'),
    ],
    ids=["comma", "empty", "deep", "no version"],
)
def test_a_damaged_file_is_kept_when_it_is_replaced(tmp_path, name, damage):
    warnings, results = [], [Measured({"name": "s.time_a"}, {0: Samples([1.0])})]
    store = ResultStore(tmp_path, MachineEntry("box", {}), Environment("py3", "3"), warnings.append)
    store.write("a" * 40, 0, results)
    (tmp_path / name).write_text(damaged := damage((tmp_path / name).read_text()))
    store.write("a" * 40, 0, results)
    (kept,) = tmp_path.rglob("*.damaged")
    assert kept.read_text() == damaged and kept.name in warnings[0]
    assert json.loads((tmp_path / name).read_text())["version"]


@pytest.mark.parametrize("old, new", [("[1.0]", f"[{'9' * 400}]"), ("a" * 40, "x")])
def test_a_result_that_makes_no_sense_is_kept_too(tmp_path, old, new):
    results = [Measured({"name": "s.time_a"}, {0: Samples([1.0])})]
    store = ResultStore(tmp_path, MachineEntry("box", {}), Environment("py3", "3"), [].append)
    path = store.write("a" * 40, 0, results)
    path.write_text(path.read_text().replace(old, new))
    store.write("a" * 40, 0, results)
    assert [new in kept.read_text() for kept in tmp_path.rglob("*.damaged")] == [True]


def test_a_deeply_nested_bench_file_gets_a_message(tmp_path):
    (tmp_path / "run.json").write_text(DEEP)
    with pytest.raises(UserError, match="is not a bench run"):
        read_run(tmp_path / "run.json")
