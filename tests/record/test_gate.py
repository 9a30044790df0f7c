"""No regression slips past `run --gate`, and no commit is blamed for what it did not do."""

import json
import os

import pytest

from stepwatch.history.anchors import AnchorRecord, AnchorRow, anchored_lines
from tests.record.runs import SUITE, add, changes, listed_changes, run, stored
from tests.wheels import Wheels

EDITED = SUITE.replace("return lib.COST", "return 7 * lib.COST")


def move_to_a_clone(repo, folder, depth):
    repo.git("clone", f"--depth={depth}", repo.path.as_uri(), clone := folder / "clone")
    (repo.path / ".asv/env").rename(folder / "env")
    (repo.path / ".asv").rename(clone / ".asv")
    repo.path = clone


def installed(folder, version):
    (info := folder / f"site{version}/timm-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: timm\nVersion: {version}\n")
    (info.parent / "timm.py").write_text(f"COST = {version}")
    return {"ASV_PYTHONPATH": str(info.parent)}


def test_a_slowdown_that_comes_with_an_edit_of_its_benchmark_is_found(repo):
    add(repo, 10)
    run(repo)
    _, guilty = add(repo, 10, 15)
    repo.commit({"benchmarks/s.py": EDITED})
    run(repo, "--gate", code=1)
    assert changes(repo) == [(guilty, "regression", 1.5)]
    both = repo.commit({"benchmarks/s.py": EDITED.replace("7 *", "9 *"), "lib.py": "COST = 30"})
    run(repo, "--gate", code=1)
    assert changes(repo)[0] == (both, "regression", 2)
    assert listed_changes(repo)[0]["worse_now"]


def test_a_regression_counts_in_the_run_that_measures_the_commit_before_it(repo):
    first, _, guilty = add(repo, 10, 10, 20)
    run(repo, f"{guilty}^!")
    run(repo, f"{first}..main", "--gate", code=1)


def test_a_commit_is_not_failed_by_a_later_edit_of_the_suite(repo):
    (first,) = add(repo, 10)
    run(repo)
    add(repo, 10)
    last = repo.commit({"benchmarks/s.py": SUITE.replace("COST", "PRICE"), "lib.py": "PRICE = 10"})
    assert "1 left out" in run(repo, "--gate").stderr
    assert (stored(repo), changes(repo)) == ({first: 10, last: 10}, [])
    run(repo, "main", "--gate")
    assert "the edited suite cannot run on" in run(repo, "main~1^!", "--gate", code=2).stderr


def test_a_later_edit_excuses_no_failure_that_an_older_commit_lacks(repo):
    add(repo, 10)
    run(repo)
    guilty = repo.commit({"lib.py": "COST = None"})
    repo.write({"benchmarks/s.py": EDITED})
    run(repo, f"{guilty}^!", "--gate", code=1)


def test_a_package_of_modules_is_not_lost_where_a_commit_does_not_build(repo):
    repo.write({"benchmarks/sub/__init__.py": "import lib"})
    repo.commit({"benchmarks/sub/t.py": "def track_it(): return 1", "lib.py": ""})
    run(repo)
    repo.commit({"lib.py": "1 / 0"})
    run(repo)


def test_a_module_that_no_longer_loads_is_no_pass(repo):
    repo.write({"benchmarks/t.py": "def track_it(): return 1", "benchmarks/u.py": "import absent"})
    add(repo, 10)
    run(repo)
    repo.commit({"benchmarks/t.py": "import gone"})
    assert "t was not recorded, since it no longer loads" in run(repo, code=2).stderr
    assert len(stored(repo)) == 2


def test_a_shallow_clone_with_nothing_to_compare_with_is_no_pass(repo, tmp_path):
    add(repo, 10)
    run(repo)
    add(repo, 20)
    move_to_a_clone(repo, tmp_path, depth=1)
    assert "fetch-depth: 0" in run(repo, "--gate", code=2).stderr


def test_a_shallow_clone_that_holds_the_commit_before_its_range_can_pass(repo, tmp_path):
    add(repo, 10)
    run(repo)
    add(repo, 11, 10)
    move_to_a_clone(repo, tmp_path, depth=2)
    run(repo, "HEAD~1..HEAD", "--gate")


def test_a_result_that_was_removed_and_measured_again_is_gone(repo):
    suite = "import os, lib\ndef track_cost(): return 30 if os.getenv('NOISE') == lib.ID else 10"
    repo.commit({"benchmarks/s.py": suite, "lib.py": "ID = 'a'"})
    run(repo)
    disturbed = repo.commit({"lib.py": "ID = 'b'"})
    run(repo, "--gate", code=1, NOISE="b")
    next(repo.path.glob(f".asv/results/box/{disturbed[:8]}*")).unlink()
    run(repo, "--gate")
    assert changes(repo) == []


def test_another_preset_or_version_of_any_imported_package_blames_no_commit(repo, tmp_path):
    suite = """
        import lib, timm
        from stepwatch.workloads import Metric, Workload
        class Cell(Workload):
            metrics = (Metric("cost", "unit", deterministic=True),)
            def setup(self): self._enter_cell(())
            def build(self): pass
            def sample(self, wanted):
                return {"cost": 10 + lib.IS_NEW * timm.COST * len(self.preset)}
    """
    old, new = installed(tmp_path, 1), installed(tmp_path, 2)
    repo.commit({"benchmarks/s.py": suite, "lib.py": "IS_NEW = 0"})
    run(repo, **old)
    guilty = repo.commit({"lib.py": "IS_NEW = 1"})
    for variables in (old, new, new | {"STEPWATCH_PRESET": "enormous"}):
        run(repo, **variables)
        repo.commit()
    found = listed_changes(repo)[::-1]
    assert [each["commit"] for each in found if each["kind"] != "environment"] == [guilty]
    assert [each["causes"] for each in found[1:]] == [["timm 1 → 2"], ["preset default → enormous"]]


@pytest.mark.parametrize(("syncs", "code"), [("lib.SYNCS", 1), ("timm.COST - 1", 0)])
def test_the_anchor_tells_an_upgrade_from_a_commit_where_a_count_was_0(repo, tmp_path, syncs, code):
    suite = f"import lib, timm\ndef track_it(): return {syncs}\ntrack_it.deterministic = True"
    repo.commit({"benchmarks/s.py": suite, "lib.py": "SYNCS = 0"})
    run(repo, **installed(tmp_path, 1))
    repo.commit({"lib.py": "SYNCS = 3"})
    run(repo, "--gate", code=code, **installed(tmp_path, 2))
    assert len(listed_changes(repo)) == 1


def test_a_commit_that_is_measured_again_still_holds_its_line_together():
    def record(commit, anchor, ratio):
        row = AnchorRow("s.time_it", None, ratio, 0.01, 4, 1.0, ratio)
        place = {"machine": "box", "environment": "env", "versions": {"torch": "2"}}
        return AnchorRecord(commit=commit, anchor=anchor, rows=(row,), **place)

    edges = [("o", "n", 2.0), ("p", "o", 1.0), ("q", "o", 1.0), ("o", "q", 1.0)]
    (line,) = anchored_lines(record(*edge) for edge in edges).values()
    points = line.chain()
    assert points["q"].value / points["n"].value == pytest.approx(2)


def test_parameters_that_another_machine_lacks_are_not_retired(repo):
    suite = """
        import os, lib
        params = [os.environ["DEVICES"].split()]
        def track_cost(device): return lib.COST if device == "cuda" else 1
    """
    for cost in (10, 20):
        repo.commit({"benchmarks/s.py": suite, "lib.py": f"COST = {cost}"})
    run(repo, DEVICES="cpu cuda")
    run(repo, "--machine", "laptop", DEVICES="cpu")
    listed = json.loads((repo.path / ".asv/results/benchmarks.json").read_text())
    assert listed["s.track_cost"]["params"] == [["'cpu'"]]
    assert [each["worse_now"] for each in listed_changes(repo)] == [True]


def test_an_index_that_cannot_be_reached_fails_no_commit(repo, tmp_path):
    repo.commit(
        {"benchmarks/s.py": SUITE, "lib.py": "COST = 1", "requirements.txt": "tabulate==0.1"}
    )
    last = repo.commit({"requirements.txt": "tabulate"})
    closed = {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": "http://127.0.0.1:9/", "PIP_RETRIES": "1"}
    variables = Wheels(tmp_path / "wheels").variables | closed | {"PIP_CONFIG_FILE": os.devnull}
    assert "cannot reach its index" in run(repo, code=2, **variables).stderr
    assert stored(repo) == {last: 1}
