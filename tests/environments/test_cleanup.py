"""What an interruption at the worst moment leaves behind, and what years of use do."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stepwatch.config.project import load_config
from stepwatch.environments.asv_env import AsvEnvironment, BuildError, open_repository
from stepwatch.environments.cleanup import repairable
from stepwatch.environments.overlay import Overlay
from stepwatch.environments.revisions import Revision
from stepwatch.files import draft_in, remove_abandoned_drafts
from stepwatch.git import Repository
from stepwatch.site.output import replacing

INSTALL = """
import pathlib, sys
from tests.environments.test_cleanup import install
install(pathlib.Path(sys.argv[1]), sys.argv[2])
"""
KILLED_PUBLISH = """
import itertools, os, pathlib, sys
from stepwatch.site.output import replacing
calls, rename = itertools.count(), os.rename
os.rename = lambda *paths: os._exit(9) if next(calls) == int(sys.argv[2]) else rename(*paths)
with replacing(pathlib.Path(sys.argv[1])) as draft:
    (draft / "index.html").write_text("killed")
"""


def install(path, commit):
    environment = AsvEnvironment(load_config(path), "head", None)
    environment.install(Repository(path), Revision(commit))
    return environment


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_checkout_that_was_cut_short_does_not_pass_for_the_previous_commit(repo, monkeypatch):
    old, new = (repo.commit({"lib.py": text}) for text in ("old", "new"))
    install(repo.path, old)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Overlay, "_uninstall_project", interrupt)
        install(repo.path, new)
    assert (install(repo.path, old).checkout / "lib.py").read_text() == "old"


def test_a_build_that_outlived_its_command_is_ended_before_the_next(repo, tmp_path, pytestconfig):
    repo.configure(build_command=["sh build.sh"], install_command=[])
    killing = repo.commit({"build.sh": f"echo $$ > {tmp_path}/pid; kill -9 $PPID; exec sleep 600"})
    sound = repo.commit({"build.sh": ""})
    command = [sys.executable, "-c", INSTALL, repo.path, killing]
    assert subprocess.call(command, cwd=pytestconfig.rootpath) == -signal.SIGKILL
    build = psutil.Process(int((tmp_path / "pid").read_text()))
    install(repo.path, sound)
    try:
        survived = build.status() != psutil.STATUS_ZOMBIE
        build.kill()
    except psutil.NoSuchProcess:
        survived = False
    assert not survived


def test_a_daemon_that_a_build_started_is_spared(tmp_path):
    repairs = []
    with pytest.raises(KeyboardInterrupt), repairable(tmp_path / "busy", interrupt):
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        interrupt()
    with repairable(tmp_path / "busy", lambda: repairs.append(daemon.poll())):
        daemon.kill()
        daemon.wait()
    assert repairs == [None]


def test_a_damaged_checkout_is_replaced_and_the_users_own_is_left_alone(repo):
    old, new = (repo.commit({"lib.py": text}) for text in ("old", "new"))
    (install(repo.path, new).checkout / ".git/HEAD").unlink()
    repo.write({"lib.py": "uncommitted"})
    assert (install(repo.path, old).checkout / "lib.py").read_text() == "old"
    assert (repo.path / "lib.py").read_text() == "uncommitted"


def test_a_submodule_comes_and_goes_with_its_commits(repo, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    without = repo.commit({"lib.py": "inner"})
    repo.git("submodule", "add", repo.path, "inner")
    with_it = repo.commit()
    for commit in (without, with_it, without):
        assert (install(repo.path, commit).checkout / "inner/lib.py").exists() == (
            commit == with_it
        )


def test_a_mirror_gets_over_a_killed_clone_and_a_killed_fetch(repo, monkeypatch):
    repo.configure(repo=repo.path.as_uri())
    first, config = repo.commit(), load_config(repo.path)

    def cut_short(damage):
        def run_git(git, *_, **__):
            damage(config.work_dir / os.path.basename(git._path))  # noqa: PTH119
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("asv.plugins.git.Git._run_git", run_git)
            open_repository(config)

    cut_short(lambda clone: (clone / "objects").mkdir(parents=True))
    assert open_repository(config).resolve("main") == first
    second = repo.commit()
    cut_short(lambda clone: (clone / "refs/heads/main.lock").touch())
    assert open_repository(config).resolve("main") == second


def test_failed_builds_and_old_environments_do_not_pile_up(repo):
    repo.configure(build_command=["false"], install_command=[])
    home = load_config(repo.path).work_dir / "head"
    for age in range(5):
        (info := home / f"old{age}/asv-env-info.json").parent.mkdir(parents=True)
        info.touch()
        os.utime(info, (1000 - age, 1000 - age))
    for _ in range(2):
        with pytest.raises(BuildError):
            install(repo.path, repo.commit())
    assert not list(home.glob("*/asv-build-cache/*"))
    assert sorted(path.name for path in home.glob("old*")) == ["old0", "old1"]


def test_only_our_own_old_drafts_are_removed(tmp_path):
    (tmp_path / "box").mkdir()
    old, fresh, theirs = draft_in(tmp_path / "box"), draft_in(tmp_path), tmp_path / ".notes.tmp"
    for path in (old, fresh, theirs):
        path.touch()
    for path in (old, theirs):
        os.utime(path, (0, 0))
    remove_abandoned_drafts(tmp_path)
    assert set(tmp_path.rglob("*.tmp")) == {fresh, theirs}


def publish_page(site, text):
    with replacing(site) as draft:
        (draft / "index.html").write_text(text)


@pytest.fixture
def site(tmp_path):
    publish_page(tmp_path / "site", "first")
    (tmp_path / "site/CNAME").write_text("example.com")
    yield tmp_path / "site"
    shutil.rmtree(tmp_path / "site")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("script_makes_the_folder", [False, True])
@pytest.mark.parametrize("renames", range(3))
def test_a_publish_killed_during_the_swap_loses_nothing_and_leaves_nothing(
    site, renames, script_makes_the_folder
):
    assert subprocess.call([sys.executable, "-c", KILLED_PUBLISH, site, str(renames)]) == 9
    if script_makes_the_folder:
        site.mkdir(exist_ok=True)
    publish_page(site, "next")
    assert [(site / name).read_text() for name in ("CNAME", "index.html")] == [
        "example.com",
        "next",
    ]


def test_publishers_take_turns(site):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: publish_page(site, str(number)), range(100)))
    assert (site / "CNAME").read_text() == "example.com"
