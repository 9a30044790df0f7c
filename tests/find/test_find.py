"""`stepwatch find` on real repositories. The noisy cases are simulated in test_bisection.py."""

import signal

import pytest

from tests.repos import Repo
from tests.warm_parents import COLD

SUITE = """
    import os, signal
    import lib
    def track_size():
        if lib.SIZE == 99 and os.path.exists(flag := os.environ.get("INTERRUPT", "")):
            os.remove(flag)
            import psutil
            os.kill(psutil.Process().parent().ppid(), signal.SIGKILL)
        return lib.SIZE
    track_size.deterministic = True
    def track_other(): return 1
"""


def history(repo, sizes, suite=SUITE):
    repo.write({"benchmarks/s.py": suite})
    sources = (size if isinstance(size, str) else f"SIZE = {size}" for size in sizes)
    return [repo.commit({"lib.py": source}, f"Step {i}") for i, source in enumerate(sources)]


def search(repo, commits, *arguments, **options):
    return repo.find(f"{commits[0]}..{commits[-1]}", *arguments, **options)


@pytest.mark.parametrize(
    ("sizes", "culprits"),
    [
        ([10, 12, 12, 12, 12], [1]),
        ([10, 10, 10, 10, 8], [4]),
        ([10, 10, "import os; os.abort()", 10, 12, 12], [4]),
        ([10, 10, 14, 14, 14, 20, 20], [5, 2]),
        ([10, 10, "1 / 0", 10, "SIZE = float('nan')", "SIZE = float('nan')"], [4]),
        (["1 / 0", "1 / 0", 10, 10], [2]),
        ([1, 1, "SIZE = float('nan')", "SIZE = float('nan')", "SIZE = float('inf')"], [2]),
        ([100, 100, 200, 200, 200, 100, 100, 110, 110], [7]),
    ],
    ids=["first", "better", "crash", "two", "first NaN", "the fix", "NaN, then inf", "a revert"],
)
def test_the_commit_is_named(repo, sizes, culprits):
    commits = history(repo, sizes)
    done = search(repo, commits, "--bench", "size")
    assert (done.returncode, done.report["outcome"]) == (0, "found")
    assert done.report["commits"] == [commits[index] for index in culprits]
    assert f"Step {culprits[0]}" in done.stdout
    assert sum(culprit["share"] for culprit in done.report["culprits"]) == pytest.approx(1)
    assert not (repo.path / ".asv/results").exists()


def test_a_flat_range_blames_nobody(repo):
    done = search(repo, history(repo, [10, 50, 10]))
    assert (done.returncode, done.report["outcome"], done.report["commits"]) == (1, "no-change", [])


@pytest.mark.quick
def test_a_culprit_among_commits_that_cannot_run_is_ambiguous(repo):
    commits = history(repo, [10, 10, "1 / 0", "syntax error", 12, 12])
    done = search(repo, commits)
    assert (done.returncode, done.report["outcome"]) == (1, "ambiguous")
    assert done.report["commits"] == commits[2:5]
    assert "it followed the worst: s.track_size" in done.stdout


def test_a_change_spread_over_many_commits_names_none(repo):
    done = search(repo, history(repo, [100 + step for step in range(9)]), "--threshold", "3%")
    assert (done.report["outcome"], done.report["spread"]) == ("inconclusive", True)
    assert "spread over" in done.stdout


def test_it_goes_down_into_a_merged_branch(repo):
    good, _ = history(repo, [10, 10])
    repo.git("checkout", "-b", "feature")
    _, culprit, _ = history(repo, [10, 12, 12])
    repo.git("checkout", "main")
    repo.commit({"other.py": ""})
    repo.git("merge", "--no-ff", "-m", "Merge feature", "feature")
    done = repo.find(f"{good}..main")
    assert done.report["commits"] == [culprit]
    assert done.report["culprits"][0]["merged_by"] == repo.git("rev-parse", "HEAD")


def test_a_branch_that_merged_main_brings_no_older_commit_under_suspicion(repo):
    repo.commit({"old.py": "SIZE = 100", "new.py": "SIZE = 0"})
    history(repo, ["import old, new\nSIZE = old.SIZE + new.SIZE"])
    repo.git("branch", "feature")
    good = repo.commit({"old.py": "SIZE = 120"})
    repo.git("checkout", "feature")
    repo.commit({"notes.txt": ""})
    repo.git("merge", "-m", "Catch up", "main")
    culprit = repo.commit({"new.py": "SIZE = 12"})
    repo.git("checkout", "main")
    repo.git("merge", "--no-ff", "-m", "Merge feature", "feature")
    assert repo.find(f"{good}..main").report["commits"] == [culprit]


def test_it_resumes_after_being_killed(repo, tmp_path):
    sizes = [100, 100, 100, 99, 150, 150, 150, 150, 150]
    commits = history(repo, [f"SIZE = {size} + 0 * {i}" for i, size in enumerate(sizes)])
    (flag := tmp_path / "flag").touch()
    killed = search(repo, commits, env={"INTERRUPT": str(flag)} | COLD, writable=flag)
    assert killed.returncode == -signal.SIGKILL
    assert f"Measuring {commits[2][:8]}" in killed.stderr

    done = search(repo, commits)
    assert done.report["commits"] == [commits[4]]
    assert f"Measuring {commits[2][:8]}" not in done.stderr


def test_a_slowdown_comes_with_its_size_and_cause_in_every_form(repo, tmp_path):
    quick = "def collate(): return sum(range(5000))"
    slow = "def pad(i): return [i] * 3\ndef collate(): return [pad(i) for i in range(20000)]"
    commits = history(repo, [quick, quick, slow, slow], "import lib\ndef time_it(): lib.collate()")
    files = ("--markdown", tmp_path / "r.md", "--html", tmp_path / "r.html")
    done = search(repo, commits, *files)
    (culprit,) = done.report["culprits"]
    assert (culprit["commit"], culprit["parent"]) == (commits[2], commits[1])
    assert culprit["result"]["ratio"] > 1
    for text in (done.stdout, (tmp_path / "r.md").read_text(), (tmp_path / "r.html").read_text()):
        assert "lib.py:pad  0 → 20,000 calls" in text


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("ranges") / "project")
    history(repo, [1, 2])
    repo.git("checkout", "--orphan", "unrelated")
    repo.commit()
    repo.git("checkout", "-b", "side", "main~1")
    repo.commit()
    return repo


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["main..main~1"], "reversed"),
        (["unrelated..main"], "share no history"),
        (["side..main"], "not an ancestor"),
        (["main..main"], "same commit"),
        (["main"], "not a range"),
        (["main~1..main", "--bench", "nothing"], "no benchmark matches"),
    ],
)
def test_a_bad_range_or_filter_exits_2(project, arguments, reason):
    done = project.find(*arguments)
    assert done.returncode == 2
    assert reason in done.stderr
