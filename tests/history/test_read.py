import json
import math

import pytest

import stepwatch
from stepwatch.errors import UserError
from stepwatch.history.read import read_history
from stepwatch.history.table import load_history
from tests.history.folders import Folder, levels
from tests.repos import CONFIG


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, commits=12)


def test_parameters_failures_skips_and_intervals_are_read(folder):
    folder.describe("s.time_a", {"n": ["1", "2"], "mode": ["'x'", "'y'"]})
    folder.add("s.time_a", [[1.0, None, math.nan, math.inf]], interval=0.1)
    records = load_history(folder.results, folder.repo)
    assert [(r["name"], r["status"], r["value"]) for r in records] == [
        ("s.time_a(1, 'x')", "ok", 1.0),
        ("s.time_a(1, 'y')", "failed", None),
        ("s.time_a(2, 'x')", "skipped", None),
        ("s.time_a(2, 'y')", "failed", None),
    ]
    assert records[0]["params"] == {"n": "1", "mode": "'x'"}
    assert (records[0]["low"], records[0]["high"], records[0]["subject"]) == (0.9, 1.1, "Change 0")


def test_format_1_is_read(folder):
    folder.describe("s.time_a")
    results = {
        "s.time_a": 2.0,
        "s.time_b": {"result": 1, "stats": [{"ci_99": [0.5, 1.5]}]},
        "s.mem_c": {"params": [["1", "2"]], "result": [3, None]},
    }
    folder.put(0, results, version=1, env_name=None, benchmark_version={"s.time_a": "v"})
    rows = [(r["name"], r["value"], r["high"], r["version"]) for r in load_history(folder.results)]
    assert sorted(rows) == [
        ("s.mem_c(1)", 3, None, None),
        ("s.mem_c(2)", None, None, None),
        ("s.time_a", 2, None, "v"),
        ("s.time_b", 1, 1.5, None),
    ]
    assert {s.benchmark.unit for s in folder.read().series} == {"seconds", "bytes"}


@pytest.mark.parametrize(
    "damage",
    [
        {"results": {"s.time_a": [[1, 2], [], "1"]}},
        {"results": {"s.time_a": 7}},
        {"commit_hash": "../../index"},
        {"date": 1e300},
        {"version": 3},
        b'{"commit_hash": ',
        b"[]",
        b"\xff\xfe\x00",
        b"[" * 100_000,
    ],
    ids=lambda damage: repr(damage)[:30],
)
def test_a_damaged_file_is_skipped_and_named(folder, damage):
    folder.add("s.time_a", [1.0, 2.0, 3.0])
    if isinstance(damage, bytes):
        folder.path(1).write_bytes(damage)
    else:
        folder.put(1, {}, **damage)
    (series,) = folder.read().series
    assert series.values.tolist() == [1.0, 3.0]
    (warning,) = folder.warnings
    assert str(folder.path(1)) in warning


def test_files_that_an_editor_saved_with_a_byte_order_mark_and_crlf_are_read(folder):
    folder.add_anchored("s.time_a", [1.0, 2.0], 1.0)
    for path in folder.results.parent.glob("results*/**/*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=2)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    (series,) = folder.read().series
    assert series.values.tolist() == [1.0, 2.0]
    assert series.anchored[1] / series.anchored[0] == pytest.approx(2)
    assert folder.warnings == []


def test_a_date_in_seconds_is_named_and_its_results_are_kept(folder):
    folder.add("s.time_a", [1.0, 2.0])
    folder.put(1, {}, date=1_739_071_106)
    assert sorted(folder.read().series[0].values) == [1.0, 2.0]
    (warning,) = folder.warnings
    assert str(folder.path(1)) in warning and "milliseconds" in warning


def test_results_are_read_without_benchmarks_json(folder):
    folder.add("s.time_a", [1.0])
    (folder.results / "benchmarks.json").unlink()
    (series,) = folder.read().series
    assert (series.benchmark.unit, series.retired) == ("seconds", False)
    assert "benchmarks.json" in folder.warnings[0]


def test_a_bad_attribute_costs_only_a_warning(folder):
    folder.describe("s.time_a", better="sideways")
    folder.add("s.time_a", [1.0])
    assert folder.read().series[0].rule.better == "lower"
    assert "s.time_a" in folder.warnings[0]


def test_git_orders_the_commits_and_dates_do_without_it(folder):
    folder.add("s.time_a", [1.0, 2.0, 3.0])
    folder.put(2, {}, date=0)  # As after a rebase, which keeps the author's date.
    assert folder.read().series[0].values.tolist() == [1.0, 2.0, 3.0]
    assert folder.read(with_repo=False).series[0].values.tolist() == [3.0, 1.0, 2.0]


def test_commits_of_other_branches_stay_off_the_line(folder):
    folder.add("s.time_a", [1.0, 2.0, 3.0, 4.0])
    folder.git("branch", "feature")
    folder.git("update-ref", "refs/heads/main", folder.hashes[1])
    assert folder.read().series[0].values.tolist() == [1.0, 2.0]
    assert "left out 2" in folder.warnings[0]
    assert len(folder.read(branch="feature").series[0].values) == 4
    with pytest.raises(UserError, match="nowhere"):
        folder.read(branch="nowhere")


def test_origin_counts_when_the_local_branch_is_behind(folder):
    folder.add("s.time_a", [1.0, 2.0, 3.0])
    folder.git("update-ref", "refs/remotes/origin/main", "main")
    folder.git("update-ref", "refs/heads/main", folder.hashes[0])
    assert len(folder.read().series[0].values) == 3


def test_a_shallow_clone_places_the_commits_it_lacks_by_date(folder, tmp_path):
    folder.add("s.time_a", list(map(float, range(12))))
    folder.git("clone", "--depth=3", folder.repo.as_uri(), "shallow")
    history = read_history(folder.results, tmp_path / "shallow", warn=folder.warnings.append)
    assert history.series[0].values.tolist() == list(range(12))
    assert "9 measured commit(s)" in folder.warnings[0]


def test_an_older_version_stays_visible_behind_a_break(folder):
    folder.add("s.time_a", levels((6, 1.0)), version="old")
    folder.add("s.time_a", levels((6, 2.0)), start=6, version="new")
    (series,) = folder.read().series
    assert (len(series.values), series.breaks) == (12, {6: "benchmark changed"})
    assert folder.story() == []


def test_results_with_earlier_parameters_stay_and_are_named_where_that_is_certain(folder):
    folder.describe("s.time_a", {"n": ["1"]})
    folder.add("s.time_a", [[1.0]])
    folder.describe("s.time_a", {"flag": ["True"]})
    folder.add("s.time_a", [[1.0]], start=1)
    folder.describe("s.time_a", {"a": ["True"], "n": ["1"], "b": ["True"]})
    folder.add("s.time_a", [[1.0]], start=2)
    assert [(s.named_params, s.retired) for s in folder.read().series] == [
        ({"a": "True", "n": "1", "b": "True"}, False),
        ({"n": "1"}, True),
        ({"param1": "True"}, True),
    ]


def test_a_failed_build_fails_every_set_of_parameters(folder):
    folder.describe("s.time_a", {"n": ["1", "2"]})
    folder.put(0, {"s.time_a": [None, []]})
    assert [s.failed.tolist() for s in folder.read().series] == [[True], [True]]


def test_environments_side_by_side_are_separate_series(folder):
    folder.add("s.time_a", [1.0] * 4, environment="py311")
    folder.add("s.time_a", [2.0] * 4, environment="py312")
    assert [s.environment for s in folder.read().series] == ["py311", "py312"]


def test_a_name_that_is_not_utf_8_is_read_as_asv_wrote_it(folder):
    folder.add("s.time_\udce9", [1.0])
    assert folder.read().series[0].name == "s.time_\udce9"


def test_a_folder_without_results_is_refused(folder):
    with pytest.raises(UserError, match="holds no results"):
        folder.read()
    with pytest.raises(UserError, match="no results folder"):
        read_history(folder.repo / "missing")


@pytest.mark.parametrize("name", ["asv.conf.json", "asv.conf.jsonc"])
def test_the_configured_branch_gives_the_order_whichever_name_its_file_has(folder, name):
    folder.add("s.time_a", [1.0] * 4)
    folder.git("branch", "release", folder.hashes[1])
    (folder.repo / name).write_text(json.dumps(CONFIG | {"branches": ["release"]}))
    records = stepwatch.load_history(folder.results, folder.repo)
    assert [record["commit"] for record in records] == folder.hashes[:2]
