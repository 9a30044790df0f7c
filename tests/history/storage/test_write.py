import json
import math
import platform
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwatch.errors import UserError
from stepwatch.history.machine import MachineEntry, this_machine
from stepwatch.history.storage.merging import dump_result, merge_results
from stepwatch.history.storage.reader import parse_result
from stepwatch.history.storage.write import Measured, NoValue, ResultStore, Samples
from tests.history.stores import COMMIT, ENVIRONMENT, described, loaded, record, store_in, values

SIZES = [["1", "2", "3"]]
NUMBERS = st.floats(-1e30, 1e30, width=64)
OUTCOMES = st.sampled_from(NoValue) | st.builds(
    Samples, st.lists(NUMBERS, min_size=1, max_size=12), st.integers(1, 99)
)
PARAMS = st.lists(st.lists(st.text(max_size=3), min_size=1, max_size=3, unique=True), max_size=2)


@st.composite
def two_writes(draw):
    params = draw(PARAMS)
    cells = st.dictionaries(st.integers(0, math.prod(map(len, params)) - 1), OUTCOMES)
    return described("s." + draw(st.text(max_size=5)), params), draw(cells), draw(cells)


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(two_writes())
def test_asv_loads_the_last_outcome_of_every_cell(tmp_path_factory, case):
    benchmark, first, second = case
    folder = tmp_path_factory.mktemp("results")
    store = store_in(folder)
    for cells in (first, second):
        store.write(COMMIT, 12.5, [Measured(benchmark, cells)])

    result, key = loaded(folder), (benchmark["name"], benchmark["params"])
    assert (result.date, result.env_vars) == (12_500, ENVIRONMENT.env_vars)
    untried = []
    for i, value in enumerate(result.get_result_value(*key)):
        outcome = (first | second).get(i)
        if isinstance(outcome, Samples):
            assert value == pytest.approx(statistics.median(outcome.values))
            assert result.get_result_samples(*key)[i] == outcome.values
            stats = result.get_result_stats(*key)[i]
            assert (stats["number"], stats["repeat"]) == (outcome.number, len(outcome.values))
        else:
            assert value is None if outcome is NoValue.FAILED else math.isnan(value)
            untried += [i] * (outcome is None)
    assert store.missing(COMMIT, [benchmark]).get(benchmark["name"], []) == untried


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(two_writes())
def test_writers_reach_the_same_file_in_any_order(tmp_path_factory, case):
    benchmark, *writes = case
    paths = [
        store_in(tmp_path_factory.mktemp("results")).write(COMMIT, 0, [Measured(benchmark, cells)])
        for cells in writes
    ]
    first, second = (parse_result(path.read_bytes(), "") for path in paths)
    merged = merge_results(first, second)
    for other in (merge_results(second, first), *map(merge_results, [merged] * 2, [first, second])):
        assert dump_result(other) == dump_result(merged)


def test_stock_asv_compares_and_publishes(repo):
    repo.configure(plugins=[], environment_type="virtualenv")
    commits = [repo.commit() for _ in range(3)]
    store = store_in(repo.path / ".asv/results")
    plain, sized = described("s.time_a"), described("s.time_b", SIZES)
    for commit, level in zip(commits, (1, 2), strict=False):
        samples = Samples([level + i / 1000 for i in range(11)])
        cells = {0: samples, 1: NoValue.SKIPPED if level == 1 else NoValue.FAILED}
        store.write(commit, 1e9, [Measured(plain, {0: samples}), Measured(sized, cells)])
    store.write_build_failure(commits[2], 1e9, [plain, sized])

    compared = repo.asv("compare", "--machine", "runner", *commits[:2])
    assert compared.returncode == 0, compared.stderr
    (line,) = [line for line in compared.stdout.splitlines() if "s.time_a" in line]
    assert line.startswith("| +") and " 2 " in line.replace("2.00 ", "2 ")
    published = repo.asv("publish", "--no-pull")
    assert published.returncode == 0, published.stderr
    (graph,) = (repo.path / ".asv/html/graphs").glob("**/machine-runner/**/s.time_a.json")
    assert [value for _, value in json.loads(graph.read_text())][:2] == [1.005, 2.005]


def test_other_rows_and_dropped_parameters_stay(tmp_path):
    record(tmp_path, "s.time_other", 5.0)
    record(tmp_path, value=1.0, params=[["1", "2"]])
    record(tmp_path, value=3.0, params=[["2", "3"]], cell=1)
    assert values(tmp_path, "s.time_other") == [5.0]
    assert values(tmp_path, params=SIZES) == pytest.approx([1, math.nan, 3], nan_ok=True)
    listing = json.loads((tmp_path / "benchmarks.json").read_text())
    assert listing.keys() == {"s.time_a", "s.time_other", "version"}


def test_a_row_of_another_version_counts_as_whole_and_passes_on_no_cell(tmp_path):
    store, edited = store_in(tmp_path), described("s.time_a", SIZES, "2")
    assert not store.has(COMMIT)
    record(tmp_path, params=SIZES)
    assert store.has(COMMIT)
    assert store.missing(COMMIT, [edited]) == {}
    record(tmp_path, params=SIZES, version="2", cell=1)
    assert store.missing(COMMIT, [edited]) == {"s.time_a": [0, 2]}


def test_a_new_axis_replaces_no_row_and_one_with_no_version_keeps_its_cells(tmp_path):
    record(tmp_path, version=None, params=SIZES)
    store = store_in(tmp_path)
    assert store.missing(COMMIT, [described("s.time_a", [*SIZES, ["4"]])]) == {}
    record(tmp_path, value=2.0, params=SIZES, cell=1)
    assert values(tmp_path, params=SIZES)[:2] == [1.0, 2.0]


def test_a_failed_build_is_recorded_and_erases_nothing(tmp_path):
    record(tmp_path, params=SIZES)
    store, suite = store_in(tmp_path), [described("s.time_a", SIZES), described("s.time_b")]
    store.write_build_failure(COMMIT, 0, suite)
    assert values(tmp_path, params=SIZES) == [1.0, None, None]
    assert store.missing(COMMIT, suite) == {}


@pytest.mark.parametrize("samples", [[1, math.nan], [math.inf], []])
def test_a_diverged_value_is_a_failure_and_not_a_skip(tmp_path, samples):
    record(tmp_path, value=Samples(samples))
    assert values(tmp_path) == [None]


def test_a_format_1_file_keeps_its_rows(tmp_path):
    path = record(tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 1, "results": {"x": 7}}))
    record(tmp_path)
    assert (values(tmp_path, "x"), values(tmp_path)) == ([7], [1.0])


def test_a_damaged_file_is_set_aside_and_a_newer_one_refused(tmp_path, capsys):
    path = record(tmp_path)
    path.write_text('{"commit_')
    record(tmp_path, value=2.0)
    assert values(tmp_path) == [2.0]
    assert [kept.read_text() for kept in path.parent.glob("*.damaged")] == ['{"commit_']
    assert path.name in capsys.readouterr().err

    path.write_text('{"version": 3}')
    with pytest.raises(UserError, match="Upgrade"):
        record(tmp_path)
    assert path.read_text() == '{"version": 3}'


def test_commits_that_start_alike_are_not_mixed(tmp_path):
    record(tmp_path)
    with pytest.raises(UserError, match="start alike"):
        record(tmp_path, commit=COMMIT[:8] + "0" * 32)


def test_concurrent_writers_of_one_file_lose_nothing(tmp_path):
    names = [f"s.time_{i}" for i in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: record(tmp_path, name), names))
    assert set(loaded(tmp_path).get_all_result_keys()) == set(names)


def test_a_killed_writer_leaves_no_lock(tmp_path):
    script = (
        "import os, pathlib, sys; from stepwatch.history.storage.storing import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -9
    assert record(tmp_path).is_file()


def test_the_machine_stays_the_same_after_a_kernel_update(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    machine = this_machine(tmp_path / "results")
    assert machine.name == platform.node() and machine.fields["arch"] == platform.machine()
    older = MachineEntry(machine.name, {**machine.fields, "os": "Linux 1.0"})
    ResultStore(tmp_path / "results", older, ENVIRONMENT).write(COMMIT, 0, [])
    assert this_machine(tmp_path / "results") == older


def test_the_users_machine_file_comes_first(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    entry = {"machine": "runner", "gpu": "H100"}
    (tmp_path / ".asv-machine.json").write_text(json.dumps({"runner": entry, "version": 1}))
    record(tmp_path / "results")
    assert this_machine(tmp_path / "results") == MachineEntry("runner", {"gpu": "H100"})
    assert "gpu" not in this_machine(tmp_path / "results", "other").fields


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", "a\nb", "benchmarks.json"])
def test_a_machine_name_must_name_a_folder(name):
    with pytest.raises(UserError, match="machine name"):
        MachineEntry(name, {})
