import json
import math
import re
import shlex

import numpy as np
import pytest

from stepwatch.config.project import parse_config
from stepwatch.diff.run import diff_history
from stepwatch.history.acceptances import Acceptance, write_acceptance
from stepwatch.history.findings import find_command, find_findings
from tests.history.folders import Folder, levels

STEP = levels((20, 1.0), (20, 1.2))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [("regression", 20)]),
        ({"unit": "tokens/s"}, [("improvement", 20)]),
        ({"better": "higher"}, [("improvement", 20)]),
        ({"threshold": 0.3}, []),
        ({"tolerance": 0.5}, []),
    ],
)
def test_the_attributes_decide_what_a_rise_is(folder, attributes, expected):
    folder.describe("s.a", **attributes)
    folder.add("s.a", STEP)
    assert folder.story() == expected


@pytest.mark.parametrize(
    ("stated", "sources"),
    [
        ("track_time", ["s.track_time(1)", None]),
        ("time", ["s.track_time(1)", None]),
        ("s.track_time", ["s.track_time(1)", None]),
        ("s.track_time(1)", ["s.track_time(1)"] * 2),
        ("t.time_plain", ["t.time_plain"] * 2),
        ("track_rate", [None, None]),
        ("absent", [None, None]),
    ],
)
def test_a_metric_is_left_to_its_source_where_that_exists(folder, stated, sources):
    folder.describe("t.time_plain")
    folder.describe("s.track_time", {"size": ["1"]})
    folder.describe("s.track_rate", {"size": ["1", "2"]}, derived_from=stated)
    folder.add("s.track_rate", [[value, value] for value in STEP])
    assert [series.derived_from for series in folder.read().series] == sources
    assert len(folder.changes()) == sources.count(None)
    results = sorted(diff_history(folder.read(), 0, len(STEP) - 1).results, key=lambda r: r.name)
    assert [(r.derived_from, r.fails_gate) for r in results] == [(s, not s) for s in sources]


@pytest.mark.parametrize(("low", "expected"), [(3.0, [("regression", 1)]), (2.5, [])])
def test_a_deterministic_value_steps_at_once_if_its_samples_agree(folder, low, expected):
    folder.describe("s.a", deterministic=True)
    folder.put(0, {"s.a": [[0.0], [], "1", [0.0], [0.0]]})
    folder.put(1, {"s.a": [[3.0], [], "1", [low], [3.0]]})
    assert folder.story() == expected


def test_the_configuration_overrides_the_attributes(folder):
    folder.add("s.a", STEP)
    rules = [{"match": "a$", "better": "higher"}]
    document = json.dumps({"version": 1, "repo": ".", "stepwatch": {"rules": rules}})
    config = parse_config(document.encode(), folder.repo / "asv.conf.json")
    assert folder.story(config=config) == [("improvement", 20)]


def test_a_value_that_must_stay_regresses_by_falling_and_recovers_by_returning(folder):
    folder.describe("s.loss", better="same")
    folder.add("s.loss", levels((10, 4.0), (10, 3.0), (20, 4.0), noise=0))
    assert folder.story() == [("regression", 10), ("improvement", 20)]
    assert not any(change.is_worse_now for change in folder.changes())


def test_a_regression_is_undone_only_when_all_of_it_is(folder):
    folder.add("s.whole", levels((10, 1.0), (10, 1.5), (10, 1.2), (10, 1.0)))
    folder.add("s.part", levels((10, 1.0), (10, 1.5), (20, 1.2)))
    found = {c.series.name: c for c in folder.changes() if c.kind == "regression"}
    assert found["s.whole"].undone_by.hash == folder.hashes[30]
    assert found["s.part"].is_worse_now
    assert found["s.part"].ratio_now == pytest.approx(1.2, rel=0.01)


def test_nothing_is_claimed_about_now_across_a_change_of_the_benchmark(folder):
    folder.add("s.a", levels((15, 1.0), (15, 1.2)))
    folder.add("s.a", levels((10, 5.0)), start=30, version="2")
    assert [(c.kind, c.status) for c in folder.changes()] == [("regression", "unknown")]


def test_a_step_from_zero_has_no_ratio(folder):
    folder.add("s.a", levels((20, 0.0), (20, 3.0), noise=0))
    assert [(c.kind, c.ratio) for c in folder.changes()] == [("regression", None)]


def test_changes_at_one_commit_are_one_finding_led_by_the_gravest(folder):
    folder.add("s.a", STEP)
    folder.add("s.b", levels((20, 1.0), (20, 1.5)), machine="mac")
    folder.add("s.c", levels((20, 1.0), (20, 0.1)))
    (finding,) = find_findings(folder.read())
    assert [change.series.name for change in finding.changes] == ["s.b", "s.a", "s.c"]
    assert (finding.kind, finding.machines) == ("regression", ["mac", "runner"])


def test_sparse_results_name_every_suspect(folder):
    folder.add("s.a", levels((5, 1.0), (5, 2.0), noise=0), step=4)
    (change,) = folder.changes()
    assert [commit.hash for commit in change.suspects] == folder.hashes[17:21]
    assert folder.changes(with_repo=False)[0].suspects is None


def test_the_machine_with_the_fewest_suspects_leads(folder):
    folder.add("s.a", levels((5, 1.0), (5, 2.0), noise=0), step=4, machine="nightly")
    folder.add("s.a", STEP)
    assert find_findings(folder.read())[0].headline.series.machine == "runner"


def test_a_benchmark_that_starts_to_fail_or_to_skip_is_a_finding(folder):
    folder.add("s.fixed", [1.0, None, None, 1.0])
    folder.add("s.broken", [1.0, math.nan, None, None])
    folder.add("s.skipped", [1.0, math.nan])
    folder.add("s.new", [None, math.nan, 1.0])
    folder.add("s.edited", [1.0])
    folder.add("s.edited", [math.nan], start=1, version="2")
    folder.describe("s.narrowed", {"n": ["1", "2"]})
    folder.add("s.narrowed", [[1.0, 1.0]])
    columns = ["result", "params", "version", "samples"]
    row = [[1.0, math.nan], [["1", "2"]], "1", [[1.0], []]]  # as `--bench` leaves a case out
    folder.put(4, {"s.narrowed": row}, result_columns=columns)
    assert [(c.series.name, c.kind, c.status) for c in folder.changes()] == [
        ("s.broken", "failure", "standing"),
        ("s.skipped", "failure", "standing"),
        ("s.fixed", "failure", "undone"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "causes"),
    [
        ({"facts": {"cpu": "A"}}, {"facts": {"cpu": "B"}}, ("cpu A → B",)),
        ({"environment": "t1"}, {"environment": "t2"}, ("environment t1 → t2",)),
        ({"facts": {"ram": "16373452"}}, {"facts": {"ram": "16373460"}}, ()),
        ({"facts": {"ram": "8.2G"}}, {"facts": {"ram": 8804682956.8}}, ()),
        ({}, {"facts": {"gpu": "newly recorded"}}, ()),
    ],
)
def test_a_step_that_comes_with_a_new_environment_is_not_the_commits(folder, old, new, causes):
    folder.add("s.a", STEP[:20], **old)
    folder.add("s.a", STEP[20:], start=20, **new)
    (change,) = folder.changes()
    assert (change.kind, change.causes) == ("environment" if causes else "regression", causes)


@pytest.mark.parametrize(("upgrade", "kind"), [(20, "environment"), (19, "regression")])
def test_an_upgrade_excuses_a_clear_step_only_at_the_same_commit(folder, upgrade, kind):
    folder.add("s.a", STEP)
    for index in range(40):
        folder.anchor(index, {}, to=index, versions={"torch": "1" if index < upgrade else "2"})
    assert folder.story() == [(kind, 20)]


@pytest.mark.parametrize(("upgraded", "status"), [(1.0, "undone"), (2.0, "standing")])
def test_an_upgrade_that_brings_the_line_back_undoes_a_regression(folder, upgraded, status):
    folder.add("s.a", levels((15, 1.0), (15, 1.2)), facts={"os": "1"})
    folder.add("s.a", levels((10, upgraded)), start=30, facts={"os": "2"})
    assert [(c.kind, c.status) for c in folder.changes()] == [
        ("regression", status),
        ("environment", "standing"),
    ]


def test_an_upgrade_along_the_way_does_not_excuse_a_drift(folder):
    ramp = (np.array(levels((40, 1.0))) * 1.005 ** np.clip(np.arange(40) - 10, 0, 20)).tolist()
    folder.add("s.a", ramp[:20], facts={"os": "1"})
    folder.add("s.a", ramp[20:], start=20, facts={"os": "2"})
    assert [kind for kind, _ in folder.story()] == ["drift"]


def test_anchored_values_tell_the_commit_from_the_machine(folder):
    code = levels((39, 1.0), (1, 1.05))
    folder.add_anchored("s.a", code, levels((20, 1.0), (20, 1.6), noise=0.02, seed=1))
    assert folder.story() == [("environment", 20), ("regression", 39)]
    machine, commit = folder.changes()
    assert (machine.ratio, commit.ratio) == pytest.approx((1.6, 1.05), rel=0.02)
    assert not machine.is_worse_now


@pytest.mark.parametrize(("fact", "counts"), [("torch", True), ("cpu", False)])
def test_an_anchored_line_moves_with_an_upgrade_and_not_with_the_hardware(folder, fact, counts):
    folder.add_anchored("s.a", levels((40, 1.0)), levels((20, 1.0), (20, 1.6), noise=0.02, seed=1))
    for index in range(40):
        folder.put(index, {}, facts={fact: "old" if index < 20 else "new"})
    (change,) = folder.changes()
    line = change.series.anchored
    assert (change.kind, change.is_worse_now) == ("environment", counts)
    assert line[-1] / line[0] == pytest.approx(1.6 if counts else 1, rel=0.03)


def test_no_speed_explains_a_move_of_an_exact_anchor(folder):
    folder.add("s.a", [2.0, 6.0], interval=1e-30)
    for index, value in enumerate([2.0, 6.0]):
        folder.anchor(index, {"s.a": 1.0}, value=value, error=0.0)
    (change,) = folder.changes()
    assert (change.kind, change.is_worse_now, change.causes) == ("environment", True, ())
    assert change.series.anchored.tolist() == pytest.approx([2, 6])


def test_a_new_environment_continues_the_anchored_line(folder):
    code = levels((10, 1.0), (10, 1.2), (20, 1.8))
    for index, value in enumerate(code):
        to, environment = (0, "torch1") if index < 20 else (20, "torch2")
        folder.add("s.a", [value], start=index, environment=environment)
        folder.anchor(index, {"s.a": value / code[to]}, to=to, value=value, environment=environment)
    (standing,) = folder.standings().values()
    assert [change.kind for change in standing.changes] == ["regression", "environment"]
    assert standing.now / standing.before == pytest.approx(1.8, rel=0.01)


@pytest.mark.parametrize("error", [None, 0.0, 3e-9])
def test_a_float64_fingerprint_steps_far_below_the_rounding_of_float32(folder, error):
    folder.describe("s.a", better="same", threshold=1e-6)
    values = levels((20, 7.0), (20, 7.0 * (1 + 4e-6)), noise=1e-13)
    folder.add("s.a", values)
    for index, value in enumerate(values if error is not None else ()):
        folder.anchor(index, {"s.a": value / values[0]}, value=value, error=error)
    assert folder.story() == [("regression", 20)]


def test_a_commit_is_blamed_even_when_the_machine_hides_it(folder):
    folder.add_anchored("s.a", STEP, levels((20, 1.2), (20, 1.0), seed=1))
    assert sorted(folder.story()) == [("environment", 20), ("regression", 20)]


def test_twenty_small_slowdowns_add_up_to_a_drift(folder):
    code = np.array(levels((40, 1.0))) * 1.005 ** np.clip(np.arange(40) - 10, 0, 20)
    folder.add_anchored("s.a", code.tolist(), 1.0)
    (change,) = folder.changes()
    assert (change.kind, change.is_worse_now) == ("drift", True)
    assert change.ratio == pytest.approx(1.005**20, rel=0.01)


def test_results_from_before_anchoring_began_are_still_analysed(folder):
    folder.add("s.a", levels((10, 1.0), (30, 1.3)))
    for index in range(25, 40):
        folder.anchor(index, {"s.a": 1.0}, to=25, value=1.3)
    assert folder.story() == [("regression", 10)]


@pytest.mark.parametrize(
    ("commit", "benchmarks", "accepted"),
    [(20, None, [1, 1]), (20, ("s.a",), [1, 1]), (20, ("s.a(2)",), [0, 1]), (21, None, [0, 0])],
)
def test_an_acceptance_covers_its_commit_and_benchmarks(folder, commit, benchmarks, accepted):
    folder.describe("s.a", {"n": ["1", "2"]})
    folder.add("s.a", [[value, value] for value in STEP])
    record = Acceptance(
        commit=folder.hashes[commit], user="u", pull_request=7, benchmarks=benchmarks
    )
    write_acceptance(folder.results, record)
    changes = sorted(folder.changes(), key=lambda change: change.series.name)
    assert [change.accepted == record for change in changes] == accepted


@pytest.mark.parametrize(
    ("matrix", "environments", "is_named"),
    [
        ({"env": {"MODE": ["a"]}}, ["a"], False),
        ({"env": {"MODE": ["a", "b"]}}, ["b"], True),
        ({"numpy": ["1", "2"]}, ["b"], True),
        ({}, ["a", "b"], True),
    ],
)
def test_the_find_command_names_one_of_several_environments(folder, matrix, environments, is_named):
    for environment in environments:
        folder.add("s.a", STEP, environment=environment)
    document = json.dumps({"version": 1, "repo": ".", "matrix": matrix})
    config = parse_config(document.encode(), folder.repo / "asv.conf.json")
    flags = sorted(shlex.split(find_command(c))[5:] for c in folder.changes(config=config))
    assert flags == [["--environment", name] * is_named for name in environments]


def test_the_find_command_survives_the_shell_and_selects_one_benchmark(folder):
    params = ["'a b'", "'$(x) [1]\\n'", "1.0", "100", "'a b' "]
    folder.describe("s.a", {"n": params})
    folder.add("s.a", [[value] * len(params) for value in STEP])
    changes = folder.changes()
    assert len(changes) == len(params)
    for change in changes:
        *command, pattern = shlex.split(find_command(change))
        span = f"{folder.hashes[19][:12]}..{folder.hashes[20][:12]}"
        assert command == ["stepwatch", "find", span, "--bench"]
        assert [other for other in changes if re.search(pattern, other.series.name)] == [change]
