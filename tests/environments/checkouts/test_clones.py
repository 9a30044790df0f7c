"""Clones as ML projects have them: with Git LFS, with submodules, partial, or with many remotes."""

import re
import shutil
import subprocess

import pytest

from stepwatch.environments.checkouts.submodules import _absolute
from stepwatch.environments.checkouts.tree import check_out
from stepwatch.errors import UserError
from stepwatch.git import Repository
from tests.lacking import lacking
from tests.repos import Repo

SUITE = """
    import pathlib
    import lib
    def track_code(): return lib.SIZE
    def track_file(): return int((pathlib.Path(lib.__file__).parent / {name!r}).read_text())
"""
WEIGHTS = "big weights, [v1].bin"


@pytest.fixture(autouse=True)
def global_config(tmp_path, monkeypatch):
    """Debian's git-lfs turns itself on for every repository."""
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_SSH_COMMAND", "false")  # a URL that is misread must reach no host
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.delenv("GIT_LFS_SKIP_SMUDGE", raising=False)
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)


def clone(repo, *options, name="clone"):
    repo.git("config", "uploadpack.allowFilter", "true")
    made = Repo.__new__(Repo)
    made.path = repo.path.with_name(name)
    repo.git("-c", "protocol.file.allow=always", "clone", *options, repo.path.as_uri(), made.path)
    return made


def values(done, name="s.track_file"):
    assert name in done.rows, done.stderr
    return done.rows[name]["base"], done.rows[name]["head"]


def follow_the_advice(text):
    command = re.findall(r"`(git [^`]+)`", text)[-1]
    subprocess.run(f"git -c protocol.file.allow=always{command[3:]}", shell=True, check=True)


def go_offline(repo):
    """Returns what undoes it."""
    away = repo.path.rename(repo.path.with_name(f"{repo.path.name}-away"))
    return lambda: away.rename(repo.path)


@pytest.fixture
def with_lfs(repo):
    if not shutil.which("git-lfs"):
        lacking("git-lfs is not installed")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.commit(
        {"lib.py": "SIZE = 1", WEIGHTS: "100", "benchmarks/s.py": SUITE.format(name=WEIGHTS)}
    )
    repo.commit({"lib.py": "SIZE = 2", WEIGHTS: "300"})
    return repo


def test_lfs_that_is_set_up_for_the_repository_alone(with_lfs):
    assert values(with_lfs.compare("HEAD~1", "HEAD")) == (100, 300)
    assert values(with_lfs.compare("HEAD", "HEAD~1")) == (300, 100)
    with_lfs.write({WEIGHTS: "500"})
    assert values(with_lfs.compare("HEAD")) == (300, 500)


def test_lfs_content_of_an_older_commit_is_fetched_or_else_named(with_lfs):
    with_lfs.git("lfs", "install", "--skip-repo")
    own = clone(with_lfs)
    go_online = go_offline(with_lfs)
    assert values(own.compare("HEAD~1", "--bench", "code"), "s.track_code") == (1, 2)
    refused = own.compare("HEAD~1")
    assert refused.returncode == 2 and WEIGHTS in refused.stderr.partition("error:")[2]
    go_online()
    assert values(own.compare("HEAD~1")) == (100, 300)


def test_lfs_pointers_without_objects_are_not_fetched_and_cost_only_who_needs_them(with_lfs):
    own = clone(with_lfs)
    own.git("lfs", "install", "--skip-repo")
    done = own.compare("HEAD~1", "HEAD")
    assert done.verdicts == {"s.track_code": "regressed", "s.track_file": "broken"}
    assert not list(own.path.glob(".git/lfs/objects/*/*/*"))
    (note,) = [note for note in done.report["notes"] if WEIGHTS in note]
    follow_the_advice(note)
    assert values(own.compare("HEAD~1", "HEAD")) == (100, 300)


def test_lfs_in_a_repository_that_is_given_by_its_url(with_lfs, tmp_path):
    suite = Repo(tmp_path / "suite", repo=with_lfs.path.as_uri())
    suite.commit({"benchmarks/s.py": SUITE.format(name=WEIGHTS)})
    assert values(suite.compare("main~1", "main")) == (100, 300)


@pytest.fixture
def kernels(tmp_path):
    """Its own submodule holds the value, which its last commit triples."""
    inner, kernels = Repo(tmp_path / "inner"), Repo(tmp_path / "kernels")
    inner.commit({"value": "100"})
    add_submodule(kernels, "../inner", "inner")
    inner.commit({"value": "300"})
    kernels.git("-C", "inner", "pull")
    kernels.commit()
    return kernels


def add_submodule(repo, url, folder):
    allowed = ("-c", "protocol.file.allow=always")
    repo.git(*allowed, "submodule", "add", url, folder)
    repo.git(*allowed, "submodule", "update", "--init", "--recursive")
    repo.commit()


def only_move_the_submodule(repo, url):
    repo.write({"lib.py": "SIZE = 1", "benchmarks/s.py": SUITE.format(name="k/inner/value")})
    add_submodule(repo, url, "k")
    for commit in ("main~1", "main"):
        repo.git("-C", "k", "checkout", "--recurse-submodules", commit)
        repo.commit()


@pytest.mark.parametrize("url", ["../kernels", "{path}", "file://{path}"])
def test_a_commit_that_only_moves_a_submodule_which_the_clone_never_fetched(repo, kernels, url):
    only_move_the_submodule(repo, url.format(path=kernels.path))
    own = clone(repo)
    assert values(own.compare("HEAD~1", "HEAD")) == (100, 300)
    assert not (own.path / ".git/modules").exists()


def test_the_users_own_submodule_serves_with_its_unpushed_and_uncommitted_work(repo, kernels):
    only_move_the_submodule(repo, "../kernels")
    go_offline(kernels)
    repo.git("config", "--file", ".gitmodules", "submodule.k.ignore", "all")
    repo.write({"k/inner/value": "500"})
    repo.git("-C", "k/inner", "commit", "-am", "Unpushed")
    repo.git("-C", "k", "commit", "-am", "Unpushed")
    repo.git("update-index", "k")
    repo.commit()
    repo.write({"k/inner/value": "700"})
    assert values(repo.compare("HEAD~2", "HEAD")) == (100, 500)
    assert values(repo.compare("HEAD")) == (500, 700)


def test_a_submodule_that_was_removed_comes_from_what_git_kept(repo, kernels, tmp_path):
    only_move_the_submodule(repo, "../kernels")
    repo.git("rm", "k")
    repo.commit({"k": "a plain file"})
    go_offline(kernels)
    repository, checkout = Repository(repo.path), tmp_path / "checkout"
    for commit, name, text in [
        ("HEAD~1", "k/inner/value", "300"),
        ("HEAD", "k", "a plain file"),
    ] * 2:
        assert check_out(repository, repository.resolve(commit), checkout) == []
        assert (checkout / name).read_text() == text


def test_a_url_that_the_clone_rewrites_for_itself(repo, kernels, tmp_path):
    only_move_the_submodule(repo, "../kernels")
    repo.git("config", "--file", ".gitmodules", "submodule.k.url", "company:kernels")
    commit, own = repo.commit(), clone(repo)
    own.git("config", f"url.{tmp_path}/.insteadOf", "company:")
    assert check_out(Repository(own.path), commit, tmp_path / "checkout") == []
    assert (tmp_path / "checkout/k/inner/value").read_text() == "300"


@pytest.mark.parametrize(
    ("remote", "url", "absolute"),
    [
        ("https://host/org/model.git", "../kernels.git", "https://host/org/kernels.git"),
        ("https://host/org/model/", "../../other/kernels", "https://host/other/kernels"),
        ("git@host:org/model.git", "../../other/kernels", "git@host:other/kernels"),
        ("git@host:model", "../kernels", "git@host:kernels"),
        ("git@host:org/model", "./kernels", "git@host:org/model/kernels"),
    ],
)
def test_a_relative_url_is_resolved_as_git_does(repo, remote, url, absolute):
    repo.git("remote", "add", "origin", remote)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},k")
    repo.write({".gitmodules": f'[submodule "k"]\npath = k\nurl = {url}'})
    repo.git("submodule", "init")
    assert (
        _absolute(url, Repository(repo.path)) == absolute == repo.git("config", "submodule.k.url")
    )


def test_a_submodule_that_cannot_be_fetched_is_named_with_the_command(repo, kernels):
    only_move_the_submodule(repo, "../kernels")
    own = clone(repo)
    go_online = go_offline(kernels)
    assert own.compare("HEAD~1", "--bench", "code").verdicts == {"s.track_code": "unchanged"}
    refused = own.compare("HEAD~1")
    assert refused.returncode == 2 and "The submodule k is missing" in refused.stderr
    go_online()
    follow_the_advice(refused.stderr)
    go_offline(kernels)
    assert values(own.compare("HEAD~1")) == (100, 300)


@pytest.fixture
def three_commits(repo):
    for size in (1, 2, 3):
        files = {"lib.py": f"SIZE = {size}", "deep/er/value": f"{size}00"}
        repo.commit(files | {"benchmarks/s.py": SUITE.format(name="deep/er/value")})
    return repo


@pytest.mark.parametrize("options", ["--filter=blob:none", "--filter=tree:0 --depth=3 --sparse"])
def test_a_partial_clone_fetches_what_a_commit_needs(three_commits, options):
    own = clone(three_commits, "--origin", "upstream", *options.split())
    if "--sparse" in options:
        own.git("sparse-checkout", "add", "benchmarks")
    assert values(own.compare("HEAD~2")) == (100, 300)


def test_a_partial_clone_that_cannot_fetch_says_what_does(three_commits):
    own = clone(three_commits, "--filter=blob:none")
    go_online = go_offline(three_commits)
    refused = own.compare("HEAD~2")
    assert refused.returncode == 2 and "partial clone" in refused.stderr
    go_online()
    follow_the_advice(refused.stderr)
    go_offline(three_commits)
    assert values(own.compare("HEAD~2")) == (100, 300)


@pytest.fixture
def two_remotes(three_commits):
    """With no local main. The fork's is one commit behind."""
    fork = clone(three_commits, "--bare", name="fork")
    fork.git("update-ref", "refs/heads/main", "main~1")
    own = clone(three_commits, "--origin", "upstream")
    own.git("remote", "add", "-f", "fork", fork.path)
    own.git("switch", "--no-track", "-c", "idea")
    own.git("branch", "-D", "main")
    return own


@pytest.mark.parametrize(
    "key", ["checkout.defaultRemote", "branch.idea.remote", "clone.defaultRemoteName"]
)
def test_gits_settings_choose_among_remotes(two_remotes, key):
    with pytest.raises(UserError, match=r'fork/main or upstream/main\. Set "remote"'):
        Repository(two_remotes.path).main_branch(None)
    for remote in ("fork", "upstream"):
        two_remotes.git("config", key, remote)
        assert Repository(two_remotes.path).main_branch(None) == f"{remote}/main"


def test_results_go_where_git_pushes_unless_the_setting_says_otherwise(two_remotes):
    def holders():
        listed = {name: two_remotes.git("ls-remote", name) for name in ("fork", "upstream")}
        return [name for name, refs in listed.items() if "stepwatch-results" in refs]

    refused = two_remotes.stepwatch("run", "HEAD^!", "--sync")
    assert refused.returncode == 2 and "checkout.defaultRemote" in refused.stderr
    two_remotes.git("config", "checkout.defaultRemote", "upstream")
    two_remotes.git("config", "remote.pushDefault", "fork")
    assert two_remotes.stepwatch("run", "HEAD^!", "--sync").returncode == 0
    assert holders() == ["fork"]

    two_remotes.configure(stepwatch={"remote": "upstream"})
    two_remotes.git("config", "checkout.defaultRemote", "fork")
    assert two_remotes.stepwatch("run", "HEAD^!", "--sync").returncode == 0
    assert holders() == ["fork", "upstream"]
    assert values(two_remotes.compare()) == (300, 300)
