"""No regression slips past `run --gate`, and no commit is blamed for what it did not do."""

import json
import os

from tests.record.runs import SUITE, add, changes, listed_changes, run, stored
from tests.wheels import Wheels

EDITED = SUITE.replace("return lib.COST", "return 7 * lib.COST")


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
    repo.git("clone", "--depth=1", repo.path.as_uri(), clone := tmp_path / "clone")
    (repo.path / ".asv/env").rename(tmp_path / "env")
    (repo.path / ".asv").rename(clone / ".asv")
    repo.path = clone
    assert "fetch-depth: 0" in run(repo, "--gate", code=2).stderr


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

    def installed(version):
        (info := tmp_path / f"site{version}/timm-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: timm\nVersion: {version}\n")
        (info.parent / "timm.py").write_text(f"COST = {version}")
        return {"ASV_PYTHONPATH": str(info.parent)}

    old, new = installed(1), installed(2)
    repo.commit({"benchmarks/s.py": suite, "lib.py": "IS_NEW = 0"})
    run(repo, **old)
    guilty = repo.commit({"lib.py": "IS_NEW = 1"})
    for variables in (old, new, new | {"STEPWATCH_PRESET": "enormous"}):
        run(repo, **variables)
        repo.commit()
    found = listed_changes(repo)[::-1]
    assert [each["commit"] for each in found if each["kind"] != "environment"] == [guilty]
    assert [each["causes"] for each in found[1:]] == [["timm 1 → 2"], ["preset default → enormous"]]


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
