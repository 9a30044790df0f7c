"""The order of results after rebases and force pushes, and in clones that lack commits."""

import json

import pytest

import stepwatch
from stepwatch.config.project import load_config
from stepwatch.environments.asv_env import open_repository
from stepwatch.history.read import read_history
from tests.history.folders import DAY_S, START_S, Folder
from tests.repos import CONFIG


@pytest.fixture
def folder(tmp_path):
    """Commits 0 to 7 were measured. A force push then put 8 to 11 in place of 4 to 7."""
    folder = Folder(tmp_path / "project", commits=8)
    folder.git("clone", folder.repo.as_uri(), tmp_path / "stale")
    folder.git("update-ref", "refs/heads/main", folder.hashes[3])
    for number in range(4):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        folder.git(*identity, "commit", "--allow-empty", "-m", f"Rebased {number}")
        folder.hashes.append(folder.git("rev-parse", "HEAD").strip())
    folder.add("s.a", list(map(float, range(11))))
    for index in range(8, 11):  # A rebase keeps the author's date.
        folder.put(index, {}, date=(START_S + (index - 4) * DAY_S) * 1000)
    return folder


LIVE = [0, 1, 2, 3, 8, 9, 10]


def values(folder, repo):
    return read_history(folder.results, repo, warn=folder.warnings.append).series[0].values.tolist()


def test_a_fresh_clone_leaves_out_the_commits_that_were_dropped(folder, tmp_path):
    folder.git("clone", folder.repo.as_uri(), tmp_path / "fresh")
    assert values(folder, tmp_path / "fresh") == LIVE
    assert "left out 4" in folder.warnings[0]
    assert values(folder, folder.repo) == LIVE


@pytest.mark.parametrize("depth", [2, 4, 6])
def test_a_shallow_clone_tells_dropped_commits_from_those_beyond_it(folder, tmp_path, depth):
    for index in range(1, 11):
        folder.anchor(index, {}, parent=folder.hashes[3 if index == 8 else index - 1])
    folder.git("clone", f"--depth={depth}", folder.repo.as_uri(), tmp_path / "shallow")
    assert values(folder, tmp_path / "shallow") == LIVE


def test_without_records_of_parents_a_shallow_clone_goes_by_date(folder, tmp_path):
    folder.git("clone", "--depth=6", folder.repo.as_uri(), tmp_path / "shallow")
    assert values(folder, tmp_path / "shallow") == LIVE


def test_a_local_branch_that_a_force_push_left_behind_gives_way(folder, tmp_path):
    folder.git("-C", tmp_path / "stale", "fetch")
    assert values(folder, tmp_path / "stale") == LIVE


def test_a_rebase_that_is_not_pushed_yet_counts(folder):
    folder.git("update-ref", "refs/remotes/origin/main", folder.hashes[7])
    assert values(folder, folder.repo) == LIVE


def test_a_repo_that_is_a_url_is_ordered_by_its_mirror(folder, tmp_path):
    suite = tmp_path / "suite"
    folder.git("init", suite)
    settings = {"repo": folder.repo.as_uri(), "results_dir": str(folder.results)}
    (suite / "asv.conf.json").write_text(json.dumps(CONFIG | settings))
    open_repository(load_config(suite))
    assert [row["value"] for row in stepwatch.load_history(repo=suite)] == LIVE


def test_load_history_follows_the_configured_branch(folder):
    folder.git("branch", "develop", folder.hashes[7])
    (folder.repo / "asv.conf.json").write_text(json.dumps(CONFIG | {"branches": ["develop"]}))
    for results_dir in (None, folder.results):
        assert [r["value"] for r in stepwatch.load_history(results_dir, folder.repo)] == [*range(8)]
