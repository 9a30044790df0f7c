import json
import math

import numpy as np
import pytest

from stepwatch.diff.run import diff_history, run_diff
from stepwatch.errors import UserError
from tests.history.folders import Folder, levels
from tests.repos import run_module


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "project", commits=30)


def diff(folder, base=0, head=29, **options):
    refs = (folder.hashes[each] if isinstance(each, int) else each for each in (base, head))
    options = {"repo": folder.repo, "warn": folder.warnings.append} | options
    return run_diff(folder.results, *refs, **options)


def verdicts(found):
    return {result.name: result.verdict for result in found.results}


def test_the_command_takes_tags_and_writes_results_as_compare_does(folder):
    folder.add("s.time_a", levels((15, 1.0), (15, 1.2)))
    folder.add("s.time_a", levels((30, 2.0)), machine="mac")
    folder.git("tag", "v1", folder.hashes[3])
    where = ("--results", folder.results, "--repo", folder.repo)
    done = run_module("stepwatch", "diff", "v1", "main", *where, "--json", "-", cwd=folder.repo)
    document = json.loads(done.stdout)
    assert (done.returncode, document["base"]) == (1, folder.hashes[3])
    rows = [(r["machine"], r["verdict"], r["ratio"]) for r in document["results"]]
    assert rows == [
        ("runner", "regressed", pytest.approx(1.2, rel=0.02)),
        ("mac", "unchanged", pytest.approx(1, rel=0.02)),
    ]
    assert "1 regressed, 1 unchanged" in done.stderr
    assert diff(folder, "v1", "main", machine="mac").exit_code == 0


def test_each_metric_is_judged_in_its_own_direction(folder):
    folder.describe("s.track_rate", unit="tokens/s")
    folder.describe("s.track_loss", unit="loss", better="same")
    folder.describe("s.track_error", unit="unit", tolerance=0.6)
    folder.describe("s.track_restated", unit="steps/s", derived_from="time_a")
    for name in ("time_a", "track_rate", "track_loss", "track_error", "track_restated"):
        folder.add(f"s.{name}", [1.0] * 15 + [0.5] * 15)
    found = diff(folder)
    assert [(r.name, r.verdict, r.fails_gate) for r in found.results] == [
        ("s.track_loss", "regressed", True),
        ("s.track_rate", "regressed", True),
        ("s.time_a", "improved", False),
        ("s.track_restated", "regressed", False),
        ("s.track_error", "unchanged", False),
    ]
    assert verdicts(diff(folder, 29, 0))["s.track_rate"] == "improved"
    assert set(verdicts(diff(folder, 7, 7)).values()) == {"unchanged"}


def test_anchored_values_see_through_a_machine_that_changed_speed(folder):
    folder.add_anchored("s.time_same", [1.0] * 30, [1.0] * 15 + [2.0] * 15)
    folder.add_anchored("s.time_hidden", [1.0] * 15 + [1.25] * 15, [1.0] * 15 + [0.8] * 15)
    rows = [(r.name, r.verdict, r.ratio, r.anchored) for r in diff(folder).results]
    assert rows == [
        ("s.time_hidden", "regressed", pytest.approx(1.25), True),
        ("s.time_same", "unchanged", pytest.approx(1), True),
    ]


@pytest.mark.parametrize(("fact", "fails_gate"), [("torch", True), ("cpu", False)])
def test_values_across_an_upgrade_are_judged_and_name_it(folder, fact, fails_gate):
    folder.add("s.time_a", [1.0] * 15, facts={fact: "12"})
    folder.add("s.time_a", [2.0] * 10 + [3.0] * 5, start=15, facts={fact: "13"})
    (across,) = diff(folder).results
    assert (across.verdict, across.ratio, across.fails_gate) == ("regressed", 3, fails_gate)
    assert across.reason == f"{fact} 12 → 13 in between"
    assert verdicts(diff(folder, 15, 29)) == {"s.time_a": "regressed"}


@pytest.mark.parametrize(
    ("base", "head", "verdict", "exit_code"),
    [
        (1.0, None, "broken", 1),
        (None, None, "broken", 0),
        (1.0, math.nan, "broken", 1),
        (None, 1.0, "no-baseline", 0),
        (math.nan, math.nan, "skipped", 0),
        (0.0, 0.0, "unchanged", 0),
        (0.0, 3.0, "regressed", 1),
        (-2.0, -3.0, "improved", 0),
    ],
)
def test_failures_skips_and_values_around_zero(folder, base, head, verdict, exit_code):
    folder.add("s.track_a", [base, head])
    folder.add("s.track_b", [1.0, 1.0])
    found = diff(folder, 0, 1)
    assert (verdicts(found)["s.track_a"], found.exit_code) == (verdict, exit_code)


def test_an_edited_added_or_removed_benchmark_is_not_compared(folder):
    folder.add("s.time_edited", [1.0])
    folder.add("s.time_edited", [2.0], start=1, version="2")
    folder.add("s.time_added", [1.0], start=1)
    folder.add("s.time_removed", [1.0])
    found = diff(folder, 0, 1)
    assert [(r.name, r.verdict, r.ratio) for r in found.results] == [
        ("s.time_added", "no-baseline", None),
        ("s.time_edited", "no-baseline", None),
        ("s.time_removed", "skipped", None),
    ]


def test_noise_and_stray_results_raise_no_alarm_but_a_step_does(folder):
    random = np.random.default_rng(0)
    folder.describe("s.time_noisy", {"n": list(map(str, range(20)))})
    strays = np.where(random.random((30, 20)) < 0.01, 2, 1)
    noisy = np.exp(random.normal(0, 0.03, (30, 20))) * strays
    folder.add("s.time_noisy", noisy.tolist())
    folder.add("s.time_step", levels((15, 1.0), (15, 1.4), noise=0.03))
    history = folder.read()
    for base in range(1, 14):
        called = diff_history(history, base, base + 15).results
        assert [r.name for r in called if r.verdict in ("regressed", "improved")] == ["s.time_step"]


def test_the_newest_commit_of_a_wide_suite_is_not_blamed_for_its_strays(folder):
    random, count = np.random.default_rng(0), 400
    folder.describe("s.time_noisy", {"n": list(map(str, range(count)))})
    strays = (random.random((30, count)) < 0.05) * random.uniform(0.05, 0.6, (30, count))
    folder.add("s.time_noisy", np.exp(random.normal(0, 0.01, (30, count)) + strays).tolist())
    folder.add("s.time_quiet", levels((29, 1.0), (1, 1.3), noise=0.001))
    folder.add("s.time_doubled", levels((29, 1.0), (1, 2.2), noise=0.03))
    called = {r.name for r in diff(folder, 28, 29).results if r.verdict == "regressed"}
    assert called == {"s.time_quiet", "s.time_doubled"}


def test_a_regression_that_was_reverted_at_once_hides_no_change_elsewhere(folder):
    for name in ("s.time_a", "s.time_b"):
        folder.add(name, levels((12, 1.0), (1, 100.0), (17, 1.0), noise=0.01))
    folder.add("s.time_slower", levels((29, 1.0), (1, 1.3), noise=0.01))
    called = {r.name for r in diff(folder, 28, 29).results if r.verdict == "regressed"}
    assert called == {"s.time_slower"}


def test_a_newest_result_that_its_neighbour_confirms_counts_on_a_machine_that_spikes(folder):
    spikes = levels((8, 1.0), (1, 50.0), (8, 1.0), (1, 50.0), (12, 1.0), noise=0.01)
    folder.add("s.time_spiky", spikes)
    folder.add("s.time_slower", levels((4, 1.0), (1, 1.5), (20, 1.0), (5, 1.3), noise=0.01))
    called = {r.name for r in diff(folder, 20, 29).results if r.verdict == "regressed"}
    assert called == {"s.time_slower"}


def test_a_commit_of_another_branch_can_be_compared(folder):
    folder.git("branch", "feature")
    folder.git("update-ref", "refs/heads/main", folder.hashes[27])
    folder.add("s.time_a", [1.0] * 29 + [1.5])
    assert verdicts(diff(folder, "main", "feature")) == {"s.time_a": "regressed"}
    assert folder.warnings == []


def test_a_machine_that_lacks_one_commit_is_named_and_left_out(folder):
    folder.add("s.time_a", [1.0] * 30)
    folder.add("s.time_a", [1.0] * 5, machine="old")
    found = diff(folder, folder.hashes[0][:6], folder.hashes[29][:6], repo=None)
    assert [result.machine for result in found.results] == ["runner"]
    assert found.notes == (f"old is left out: it has no results for {folder.hashes[29][:8]}.",)


def test_what_cannot_be_compared_names_the_fix(folder):
    folder.add("s.time_a", [1.0] * 5, machine="old")
    folder.add("s.time_a", [1.0] * 5, start=25)
    for arguments, options, message in (
        ((0, 10), {}, f"stepwatch run {folder.hashes[10][:12]}.*use {folder.hashes[4][:12]}"),
        ((0, "nowhere"), {}, "names no commit"),
        ((0, "main"), {"repo": None}, "--repo"),
        ((0, 29), {}, "no machine has results for both"),
        ((0, 1), {"machine": "runner"}, "runner does not have"),
        ((0, 1), {"machine": "typo"}, "one of old, runner"),
    ):
        with pytest.raises(UserError, match=message):
            diff(folder, *arguments, **options)
