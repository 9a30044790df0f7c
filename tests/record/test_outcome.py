"""What `stepwatch run --gate` judges."""

import pytest

from stepwatch.record.summary import fails_gate
from tests.history.folders import Folder, levels
from tests.record.runs import SUITE, add, run, stored


def test_a_range_on_another_branch_is_judged_by_the_commit_before_it(repo):
    (fork,) = add(repo, 10)
    (tip,) = add(repo, 20)
    run(repo, "main^!")
    repo.git("switch", "--create", "release", fork)
    (slow,) = add(repo, 20.5)
    done = run(repo, "main..release", "--gate", code=1)
    assert f"regression at {slow[:8]}: s.track_cost +105.0%\n" in done.stdout
    assert "left out" not in done.stderr
    assert stored(repo) == {fork: 10, tip: 20, slow: 20.5}


def test_a_change_from_zero_is_shown_in_its_unit(repo):
    add(repo, 0, 2**20)
    repo.write({"benchmarks/s.py": SUITE + "    track_cost.unit = 'bytes'\n"})
    assert "s.track_cost 0 B → 1 MiB" in run(repo, "--gate", code=1, CANNOT_RUN="-1").stdout


def test_only_what_was_just_measured_is_judged(repo):
    add(repo, 10, 20)
    run(repo)
    repo.write({"benchmarks/s.py": SUITE + "    def track_new(): return 1\n"})
    assert "regression" not in run(repo, "--gate").stdout


def test_what_is_only_reported_or_was_undone_later_passes(repo):
    first, slow, _ = add(repo, 10, 20, 10)
    run(repo, "main^!")
    assert "since undone" in run(repo, f"{first}..{slow}", "--gate").stdout
    repo.configure(stepwatch={"rules": [{"match": "cost", "report_only": True}]})
    add(repo, 15)
    assert "+50.0%, only reported" in run(repo, "--gate").stdout


@pytest.mark.parametrize(("after", "fails"), [(2.0, True), (0.5, False)])
@pytest.mark.parametrize("later", [{"version": "2"}, {"environment": "other"}])
def test_a_regression_fails_though_later_results_cannot_follow_it(tmp_path, later, after, fails):
    folder = Folder(tmp_path)
    folder.add("s.a", [1.0] * 40, start=0 if "environment" in later else 10, **later)
    folder.add("s.a", levels((5, 1.0), (5, after), noise=0))
    assert [change.status for change in folder.changes()] == ["unknown"]
    assert fails_gate(folder.changes()) == fails
