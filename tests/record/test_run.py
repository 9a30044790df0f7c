"""`stepwatch run` on real repositories, with a machine whose speed the test controls."""

import json
import signal

import pytest

from stepwatch.history.anchors import read_anchor_records
from stepwatch.history.failures import FailureReason
from stepwatch.history.read import read_history
from tests.record.runs import SUITE, add, anchors, changes, run, stored
from tests.warm_parents import COLD


def test_it_records_what_is_missing_back_to_the_start_and_stock_asv_reads_it(repo):
    _, *commits = add(repo, 5, 10, 10, 20)
    repo.configure(stepwatch={"start": commits[0]})
    done = run(repo, "--gate", code=1)
    assert stored(repo) == dict(zip(commits, [10, 10, 20], strict=True))
    assert done.stderr.index(commits[2][:8]) < done.stderr.index(commits[0][:8])
    assert f"regression at {commits[2][:8]}: s.track_cost +100.0%" in done.stdout
    assert "already has results" in run(repo, "--gate").stdout

    compared = repo.asv("compare", *commits[1:], "--machine", "box").stdout
    assert "| + | 10.0±0 | 20.0±0 | 2 | s.track_cost |" in " ".join(compared.split())
    assert repo.asv("publish", "--html-dir", ".asv/stock").returncode == 0


def test_the_anchored_line_ignores_a_slower_machine_and_shows_a_step_at_once(repo):
    add(repo, 10, 10, 10)
    run(repo)
    later = add(repo, 10, 10, 10.5)
    run(repo, SLOWNESS="1.5")
    assert stored(repo)[later[0]] == 15
    assert [c for c in changes(repo) if c[1] != "environment"] == [(later[2], "regression", 1.05)]


def test_the_anchor_moves_when_it_no_longer_runs_and_the_line_holds(repo):
    (first,) = add(repo, 10)
    run(repo)
    (second,) = add(repo, 10.01)
    run(repo)
    (third,) = add(repo, 12.012)
    run(repo, CANNOT_RUN="10", SLOWNESS="3")
    assert anchors(repo) == {first: first, second: first, third: second}
    assert [c for c in changes(repo) if c[1] != "environment"] == [(third, "regression", 1.2)]


def test_anchoring_can_be_turned_off(repo):
    commits = add(repo, 10, 20)
    run(repo, "--no-anchor")
    assert stored(repo) == dict(zip(commits, [10, 20], strict=True))
    assert not any(record.rows for record in read_anchor_records(repo.path / ".asv/results"))


def test_a_commit_that_does_not_build_is_recorded_and_the_run_goes_on(repo):
    repo.configure(build_command=["python lib.py"], install_command=[])
    commits = add(repo, 10, "1 / 0", 10, "1 / 0")
    assert "does not build" in run(repo).stderr
    assert stored(repo) == dict(zip(commits, [10, None, 10, None], strict=True))
    (series,) = read_history(repo.path / ".asv/results", repo.path).series
    assert {entry: reason.kind for entry, reason in series.reasons.items()} == {
        1: "build",
        3: "build",
    }
    assert "ZeroDivisionError" in series.reasons[3].message
    parents = {r.commit: r.parent for r in read_anchor_records(repo.path / ".asv/results")}
    assert parents == dict(zip(commits, [None, *commits], strict=False))


def test_it_goes_on_after_a_kill_or_a_spent_budget(repo):
    commits = add(repo, 10, 13, 10)
    assert "Raise --budget" in run(repo, "--budget", "0.01", code=2).stderr
    run(repo, code=-signal.SIGKILL, KILL="yes", **COLD)
    assert list(stored(repo)) == commits[2:]
    assert commits[2][:8] not in run(repo).stderr
    assert set(stored(repo)) == set(commits)


def test_an_edited_suite_replaces_no_stored_result(repo):
    old, tip = add(repo, 10, 10)
    run(repo)
    edited = SUITE.replace("return lib.COST", "return 7 * lib.COST")
    repo.write({"benchmarks/s.py": edited + "    def track_new(): return 1\n"})
    run(repo)
    assert stored(repo) == {old: 10, tip: 10}
    assert stored(repo, "s.track_new") == {tip: 1}
    run(repo, "main")
    assert stored(repo, "s.track_new") == {old: 1, tip: 1}


def test_results_are_pushed_before_the_gate_and_another_clone_goes_on_from_them(repo, tmp_path):
    add(repo, 10, 20)
    repo.git("clone", "--bare", ".", tmp_path / "origin.git")
    repo.git("remote", "add", "origin", tmp_path / "origin.git")
    run(repo, "--sync", "--gate", code=1)
    assert repo.git("status", "--porcelain") == ""

    repo.git("clone", tmp_path / "origin.git", tmp_path / "clone")
    repo.path = tmp_path / "clone"
    assert "already has results" in run(repo, "--sync").stdout


@pytest.mark.parametrize(
    ("span", "reason"), [("HEAD..HEAD~1", "older end first"), ("nope..HEAD", "names no commit")]
)
def test_a_bad_range_exits_2(repo, span, reason):
    add(repo, 1, 2)
    assert reason in run(repo, span, code=2).stderr


def test_an_anchor_that_gives_nan_is_passed_over(repo):
    broken, first, second = add(repo, "float('nan')", 10, 20)
    repo.configure(stepwatch={"anchor": broken, "start": first})
    run(repo, "--gate", code=1)
    assert anchors(repo) == {second: second, first: second}


def test_a_new_skip_fails_the_gate_and_measuring_nothing_is_no_pass(repo):
    suite = """
        import lib
        def setup():
            if not lib.COST:
                raise NotImplementedError
        def track_cost(): return lib.COST
    """
    repo.commit({"lib.py": "COST = None + 1", "benchmarks/s.py": "def track_cost(): import lib"})
    assert "no benchmark gave a value" in run(repo, code=2).stderr
    repo.commit({"lib.py": "COST = 1", "benchmarks/s.py": suite})
    run(repo, "--gate")
    repo.commit({"lib.py": "COST = 0"})
    run(repo, "--gate", code=1)


def test_a_commit_is_whole_however_short_its_budget_and_the_newest_parameters_are_listed(repo):
    suite = "import lib\nparams = lib.SIZES\ndef track_cost(size): return size"
    repo.configure(stepwatch={"budget": 0.001})
    old = repo.commit({"lib.py": "SIZES = [1]", "benchmarks/s.py": suite})
    new = repo.commit({"lib.py": "SIZES = [1, 2]"})
    run(repo)
    assert stored(repo) == {old: 1, new: 1}
    listed = json.loads((repo.path / ".asv/results/benchmarks.json").read_text())
    assert listed["s.track_cost"]["params"] == [["1", "2"]]


def test_a_metric_that_is_zero_or_unknown_leaves_its_workload_anchored(repo):
    suite = """
        import lib
        from stepwatch.workloads import Metric, Workload
        class Cell(Workload):
            metrics = tuple(Metric(name, "unit") for name in ("a_zero", "b_nan", "cost"))
            def setup(self): pass
            def build(self): pass
            def sample(self, wanted): return {"a_zero": 0, "b_nan": float("nan"), "cost": lib.COST}
    """
    repo.write({"benchmarks/s.py": suite})
    commits = [repo.commit({"lib.py": f"COST = {cost}"}) for cost in (10, 20)]
    run(repo, "--gate", code=1)
    assert anchors(repo) == dict.fromkeys(commits, commits[1])
    assert changes(repo) == [(commits[1], "regression", 2)]


def test_why_a_benchmark_failed_is_stored(repo):
    suite = """
        import time
        from stepwatch.workloads import CheckFailed
        def track_check(): raise CheckFailed("0.3 is over 0.1")
        def track_crash(): raise ValueError("<b>\\udce9" + "x" * 999)
        def track_fine(): return 1
        def track_hang(): time.sleep(600)
        track_hang.timeout = 0.2
        def track_nan(): return float("nan")
    """
    repo.commit({"benchmarks/s.py": suite})
    run(repo)
    history = read_history(repo.path / ".asv/results")
    assert {series.name: series.reasons.get(0) for series in history.series} == {
        "s.track_check": FailureReason("check", "0.3 is over 0.1"),
        "s.track_crash": FailureReason("error", "ValueError: <b>\udce9".ljust(299, "x") + "…"),
        "s.track_fine": None,
        "s.track_hang": FailureReason("timeout", "timed out after 0.2 s"),
        "s.track_nan": FailureReason("value", "gave a value that is not finite: NaN"),
    }
