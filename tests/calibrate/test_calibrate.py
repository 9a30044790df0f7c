"""`stepwatch calibrate`. Whatever depends on the clock is tested on given costs instead."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import pytest

from stepwatch.calibrate.costs import fair_share_s, measured_costs
from stepwatch.calibrate.run import CalibrateRequest, analyse, count_false_alarms, run_calibration
from stepwatch.calibrate.trials import Observed, Spending
from stepwatch.config.project import load_config, parse_config
from stepwatch.measure.suite.description import Description
from stepwatch.measure.suite.discovery import Cell
from stepwatch.measure.suite.selection import Selection
from stepwatch.progress import Progress
from stepwatch.report.calibration import pasteable, print_calibration
from stepwatch.report.terminal import make_console
from stepwatch.results.calibration import Trial
from stepwatch.stats.paired.verdict import Criteria
from tests.repos import CONFIG
from tests.stats.power.test_power import errors

SUITE = """
    import lib

    def track_size(): return lib.SIZE
    def track_zero(): return 0
    def track_restated(): return lib.SIZE * 2
    track_restated.derived_from = "track_size"
    def track_slot(): return 2 if "head" in lib.__file__.rpartition("stepwatch")[2] else 1
    track_slot.deterministic = True
    def track_broken(): raise ValueError("no good")

    class Gpu:
        def setup(self): raise NotImplementedError("needs a GPU")
        def track_it(self): return 1
"""


def calibrate(repo, *arguments):
    return repo._with_json("calibrate", *arguments)


def test_it_reports_every_kind_of_benchmark_and_an_alarm_from_the_slots(repo):
    repo.commit({"lib.py": "SIZE = 1", "benchmarks/a.py": SUITE, "benchmarks/b.py": "import no"})
    repo.write({"lib.py": "SIZE = 7"})
    done = calibrate(repo, "--trials", 2, "--budget", "10m", "--threshold", "5%")
    assert done.returncode == 0, done.stderr
    assert "may take 30 min" in done.stderr
    rows = {row["name"]: row for row in done.report["results"]}
    assert {name: row["state"] for name, row in rows.items()} == {
        "a.track_size": "exact",
        "a.track_zero": "exact",
        "a.track_slot": "exact",
        "a.track_restated": "derived",
        "a.track_broken": "broken",
        "a.Gpu.track_it": "skipped",
        "b": "broken",
    }
    size = rows["a.track_size"]
    assert (size["value"], size["noise"], size["offset"], size["detectable"]) == (7, 0, None, 0.05)
    assert (rows["a.track_zero"]["relative"], rows["a.track_zero"]["detectable"]) == (False, 0)
    assert rows["a.track_broken"]["detectable"] is None
    assert "no good" in done.stdout and "needs a GPU" in done.stdout

    assert rows["a.track_slot"]["offset"] == 1
    assert [trial["regressed"] for trial in done.report["trials"]] == [["a.track_slot"]] * 2
    assert "False alarms: 2 in 2 real trials" in done.stdout
    assert "100% higher as head than as base" in done.stdout

    pasted = json.loads("{" + done.stdout[done.stdout.index('"stepwatch": {') :] + "}")
    assert pasted == {"stepwatch": {"budget": "600s", "overtime": "780s", "threshold": "5%"}}


def test_a_named_commit_is_measured_and_no_alarm_in_one_trial_proves_little(repo, capsys):
    first = repo.commit({"lib.py": "SIZE = 1", "benchmarks/a.py": SUITE})
    repo.commit({"lib.py": "SIZE = 2"})
    request = CalibrateRequest(1, "HEAD~", Selection(["size"]))
    found = run_calibration(load_config(repo.path), request, Progress())
    assert (found.commit, found.results[0].value) == (first, 1)
    print_calibration(found, make_console())
    printed = capsys.readouterr().out
    assert "0 in 1 real trial, so the rate is at most 95%" in printed and "proves little" in printed


def test_measuring_nothing_is_an_error_after_one_trial(repo):
    repo.commit({"lib.py": "SIZE = 1", "benchmarks/a.py": SUITE})
    done = calibrate(repo, "--bench", "Gpu")
    assert (done.returncode, "needs a GPU" in done.stderr) == (2, True), done.stderr
    assert (done.report["false_alarms"]["upper_bound"], done.report["suggestion"]) == (None, None)
    assert len(done.report["trials"]) == 1


def test_the_bound_on_false_alarms_counts_only_trials_that_compared_something():
    def trial(compared, *regressed):
        empty = dict.fromkeys(("improved", "inconclusive", "broken"), ())
        return Trial(compared=compared, regressed=regressed, elapsed_s=1, **empty)

    quiet = count_false_alarms([trial(3)] * 5 + [trial(0)])
    assert (quiet.trials, quiet.upper_bound) == (5, pytest.approx(1 - 0.05 ** (1 / 5)))
    loud = count_false_alarms([trial(3, "a", "b")] + [trial(3)] * 9)
    assert (loud.alarms, loud.upper_bound) == (1, pytest.approx(0.394, abs=0.001))


def test_a_job_gets_the_time_that_the_others_leave():
    assert fair_share_s(30, []) == 30
    assert fair_share_s(30, [2, math.inf, 4]) == 12
    assert fair_share_s(30, [20, 20]) == 10


def seen_with(pairs_by_name, pair_s, forks=True):
    """As if one trial had taken these pairs, after 2 s of start-up."""
    observations, spent = {}, {}
    for name, pairs in pairs_by_name.items():
        cell = Cell(Path(), "a", Description({"name": name, "min_run_count": 2}), None, "", False)
        observations[name] = Observed(cell, Criteria(), None, pairs)
        spent[name] = [Spending(min(len(pairs), 4), min(len(pairs), 4) * pair_s, pair_s)]
    return SimpleNamespace(
        observations=observations,
        spent_in_trials=spent,
        spent_on_noise={},
        failed_modules={},
        startup_s=2.0,
        forks=forks,
    )


def configured(section_text):
    return parse_config(f"{json.dumps(CONFIG)[:-1]}, {section_text}}}".encode(), Path("conf"))


def scattered(spread):
    return [(1.0, math.exp(error)) for error in errors(spread, 30)]


def test_the_pasted_suggestion_loads_keeps_the_other_settings_and_decides_everything():
    wild = "a.time_wild('x\"[', 1.5)"
    suite = {
        "a.time_calm": scattered(0.002),
        wild: scattered(0.3),
        f"{wild}2": scattered(0.002),
        "a.track_error": [(error, -error) for error in errors(1e-3, 30)],
    }
    seen = seen_with(suite, pair_s=1.0)
    own = {"budget": 12, "link": ["data"], "rules": [{"match": "wild", "threshold": 0.02}]}
    before, suggestion = analyse(configured(pasteable(own)), seen)
    assert [row.detectable for row in before] == [None] * 4
    assert "too few to call any change" in before[0].reason

    settings = configured(pasteable(suggestion.settings)).settings
    assert (settings.link, settings.budget) == (("data",), suggestion.budget_s)
    rules = {name: settings.rule_for(name, {}) for name in suite}
    assert [rule.threshold > 0.02 for rule in rules.values()] == [False, True, False, False]
    assert [rule.tolerance > 0 for rule in rules.values()] == [False, False, False, True]

    for name, rule in rules.items():
        seen.observations[name].criteria = Criteria("lower", rule.threshold, rule.tolerance)
    after, _ = analyse(configured(pasteable(suggestion.settings)), seen)
    assert all(row.detectable and row.finest_threshold <= row.threshold for row in after)


def test_what_the_budget_did_not_reach_stays_unknown_and_raises_the_suggestion():
    suite = {"a.time_calm": scattered(0.002), "a.time_few": scattered(0.1)[:2], "a.time_none": []}
    config = configured(pasteable({"budget": 10}))
    (_, few, none), suggestion = analyse(config, seen_with(suite, pair_s=1.0))
    for row in (few, none):
        assert (row.state, row.noise, row.detectable) == ("unknown", None, None)
    assert "after 2 pairs" in few.reason and "before it was measured" in none.reason
    assert suggestion.budget_s > 2 + 12 + 12


def test_a_spawned_job_that_is_left_alone_pays_for_the_whole_spawn():
    seen = seen_with(dict.fromkeys(("a.time_x", "a.time_y"), scattered(0.01)), 0.25, forks=False)
    seen.spent_in_trials["a.time_x"] = [Spending(4, 13.0, 3.25)]
    cost = measured_costs(seen)["a.time_y"]
    assert (cost.pair_s, cost.lone_pair_s) == (0.25, 3.25)
