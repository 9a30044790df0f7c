import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from stepwatch.config.settings import DEFAULT_RESULTS_BRANCH
from stepwatch.errors import UserError
from stepwatch.files import draft_in
from stepwatch.git import git
from stepwatch.history.branch.plumbing import Plumbing
from stepwatch.history.branch.sync import ResultsBranch
from stepwatch.history.storage.write import NoValue
from tests.history.stores import commit_named, loaded, record, values

REF = f"refs/heads/{DEFAULT_RESULTS_BRANCH}"
PUSH = """
import pathlib, sys
from stepwatch.history.branch.sync import ResultsBranch
clone = pathlib.Path(sys.argv[1])
print(flush=True), sys.stdin.read()
ResultsBranch(clone, clone / ".asv/results").push()
"""


@pytest.fixture(autouse=True)
def no_git_identity(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def origin(repo, tmp_path):
    repo.commit()
    repo.commit()
    git(tmp_path, "clone", "--bare", str(repo.path), "origin.git")
    return tmp_path / "origin.git"


@pytest.fixture
def clone(origin, tmp_path):
    """Makes a shallow clone, as CI has."""

    def make(name, **options):
        git(tmp_path, "clone", "--depth=1", origin.as_uri(), name)
        git(tmp_path / name, "config", "user.useConfigOnly", "true")
        return ResultsBranch(tmp_path / name, tmp_path / name / ".asv/results", **options)

    return make


def add_record(branch, name):
    path = branch.repo / f".asv/results-stepwatch/anchors/{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": 1, "by": name}))


def listing(branch):
    return json.loads((branch.results_dir / "benchmarks.json").read_text())


def start_push(branch, **options):
    command = [sys.executable, "-c", PUSH, branch.repo]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)


def hook(git_dir, name, script):
    path = git_dir / "hooks" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_twelve_processes_pushing_at_once_lose_nothing(clone):
    writers = [clone(f"writer{i}") for i in range(12)]
    sizes = [[str(i) for i in range(12)]]
    for i, writer in enumerate(writers):
        record(writer.results_dir, f"s.time_{i}")
        record(writer.results_dir, value=float(i), params=sizes, cell=i)
        record(writer.results_dir, "s.time_own", float(i), commit_named(i))
        add_record(writer, i)
    processes = [start_push(writer) for writer in writers]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 12

    reader = clone("reader")
    reader.fetch()
    names = {f"s.time_{i}" for i in range(12)} | {"s.time_a"}
    assert set(loaded(reader.results_dir).get_all_result_keys()) == names
    assert listing(reader).keys() == names | {"s.time_own", "version"}
    assert values(reader.results_dir, params=sizes) == list(range(12))
    for i in range(12):
        assert values(reader.results_dir, "s.time_own", commit=commit_named(i)) == [i]
    assert len(list(reader.repo.glob(".asv/results-stepwatch/anchors/*.json"))) == 12


def test_the_checkout_is_untouched_and_no_hook_runs(clone, origin, tmp_path):
    branch, other = clone("user"), clone("other")
    record(other.results_dir, "s.time_b")
    other.push()
    (branch.repo / "staged.txt").write_text("work")
    git(branch.repo, "add", "staged.txt")
    for name in ("pre-push", "reference-transaction", "post-index-change"):
        hook(branch.repo / ".git", name, f"touch '{tmp_path}/ran'; exit 1")
    watched = [branch.repo / ".git" / name for name in ("index", "HEAD", "shallow", "config")]
    before = [path.read_bytes() for path in watched]

    record(branch.results_dir)
    commit = branch.push()
    assert [path.read_bytes() for path in watched] == before
    assert not (tmp_path / "ran").exists() and not (branch.repo / ".git/FETCH_HEAD").exists()
    assert git(branch.repo, "branch", "--format=%(refname:short)") == "main"
    assert git(origin, "rev-parse", REF) == commit
    assert git(origin, "rev-list", "--count", REF) == "2"  # an orphan
    assert branch.push() is None and other.push() is None


def test_a_fetch_keeps_unpushed_results_and_a_value_beats_a_failure(clone):
    first, second = clone("first"), clone("second")
    assert second.fetch() is None
    record(second.results_dir, "s.time_b", 2.0)
    record(second.results_dir, "s.time_c", 2.0)
    record(first.results_dir, "s.time_a", 1.0)
    record(first.results_dir, "s.time_b", NoValue.FAILED)
    record(first.results_dir, "s.time_c", 3.0)
    assert first.push() == second.fetch()
    assert [values(second.results_dir, f"s.time_{x}") for x in "abc"] == [[1.0], [2.0], [3.0]]


def test_another_version_of_a_benchmark_erases_no_value(clone):
    first, second = clone("first"), clone("second")
    for name, later in (("s.time_a", 3.0), ("s.time_b", NoValue.FAILED)):
        record(second.results_dir, name, 2.5)
        record(first.results_dir, name, later, version="2")
    assert first.push() == second.fetch()
    assert values(second.results_dir, "s.time_b") == [2.5]
    (kept,) = second.results_dir.glob("*/*.replaced")
    assert json.loads(kept.read_text())["results"]["s.time_a"][0] == [2.5]


def test_a_stale_clone_does_not_bring_back_an_old_description(clone):
    stale, fresh = clone("stale"), clone("fresh")
    record(stale.results_dir, version="old")
    stale.push()
    fresh.fetch()
    record(fresh.results_dir, version="new")
    fresh.push()
    record(stale.results_dir, "s.time_b")
    stale.push()
    fresh.fetch()
    assert listing(fresh)["s.time_a"]["version"] == "new"
    assert listing(fresh) == listing(stale)


def test_without_a_remote_the_branch_is_local(repo, tmp_path):
    repo.commit()
    record(tmp_path / "one")
    commit = ResultsBranch(repo.path, tmp_path / "one").push()
    assert ResultsBranch(repo.path, tmp_path / "two").fetch() == commit
    assert values(tmp_path / "two") == [1.0]

    repo.git("switch", DEFAULT_RESULTS_BRANCH)
    record(tmp_path / "one", "s.time_b")
    with pytest.raises(UserError, match="checked out"):
        ResultsBranch(repo.path, tmp_path / "one").push()


def test_a_branch_of_code_is_refused(clone, origin):
    branch = clone("user")
    record(branch.results_dir)
    git(origin, "branch", "release", "main")
    before = git(origin, "show-ref")
    for name in ("main", "release"):
        code = ResultsBranch(branch.repo, branch.results_dir, name)
        for action in (code.fetch, code.push):
            with pytest.raises(UserError, match="not a results branch"):
                action()
    assert git(origin, "show-ref") == before


def test_a_fetched_tree_writes_only_results(clone, origin, tmp_path):
    plumbing = Plumbing(origin)
    blob, marker = plumbing.store("{}"), plumbing.store('{"format": 1}')

    def tree(*lines):
        return plumbing.run("mktree", stdin="\n".join(lines) + "\n")

    inner = tree(f"100644 blob {blob}\tescaped.json")
    link = f"120000 blob {plumbing.store(str(tmp_path))}\tlink.json"
    folders = (f"040000 tree {inner}\t{name}" for name in ("..", ".git", "linked"))
    odd = tree(*folders, link, f"100644 blob {blob}\tgood.json")
    root = tree(f"040000 tree {odd}\tstepwatch", f"100644 blob {marker}\tstepwatch-results.json")
    plumbing.run("update-ref", REF, plumbing.run("commit-tree", root, stdin="Odd"))

    warnings = []
    branch = clone("user", warn=warnings.append)
    records = branch.repo / ".asv/results-stepwatch"
    records.mkdir(parents=True)
    (records / "linked").symlink_to(tmp_path)
    branch.fetch()
    assert {path.name for path in records.iterdir()} == {"good.json", "linked"}
    assert not list(tmp_path.rglob("escaped.json"))
    assert len(warnings) == 4


def test_a_damaged_file_is_not_pushed_and_is_restored(clone, origin):
    branch = clone("user")
    path = record(branch.results_dir)
    branch.push()
    path.write_text("{")
    path.with_name("00000000-env.json").write_text("{")
    assert branch.push() is None
    assert values(branch.results_dir) == [1.0]


def test_pushes_leave_no_pile_of_loose_objects_or_drafts(clone, monkeypatch):
    monkeypatch.setattr("stepwatch.history.branch.plumbing._MOST_LOOSE_COMMITS", 2)
    branch = clone("runner")
    (draft := draft_in(branch.repo / ".git/stepwatch")).mkdir(parents=True)
    os.utime(draft, (0, 0))
    loose = git(branch.repo, "count-objects")
    for number in range(2):
        record(branch.results_dir, commit=commit_named(number))
        branch.push()
    assert git(branch.repo, "count-objects") == loose
    assert not list(draft.parent.glob("*.tmp"))
    git(branch.repo, "fsck", "--full")


def test_a_push_reads_only_the_files_that_changed(clone, monkeypatch):
    monkeypatch.setattr("stepwatch.history.branch.hashing._TICK_NS", 0)
    branch, read = clone("runner"), set()
    paths = [record(branch.results_dir, commit=commit_named(number)) for number in range(5)]
    branch.push()

    def hash_files(self, files, hash_files=Plumbing.hash_files, **options):
        read.update(Path(path).name for path in files.values())
        return hash_files(self, files, **options)

    monkeypatch.setattr(Plumbing, "hash_files", hash_files)
    add_record(branch, "new")
    # In place, and with its size and its time of modification kept.
    times = paths[0].stat()
    paths[0].write_text(paths[0].read_text().replace("[1.0]", "[2.0]"))
    os.utime(paths[0], ns=(times.st_atime_ns, times.st_mtime_ns))
    assert ResultsBranch(branch.repo, branch.results_dir).push()
    assert read == {"new.json", paths[0].name}

    (branch.repo / ".git/stepwatch/blobs.json").write_text("{")
    assert ResultsBranch(branch.repo, branch.results_dir).push() is None


def test_links_and_hidden_files_are_not_pushed(clone, origin, tmp_path):
    branch = clone("user")
    path = record(branch.results_dir)
    (branch.results_dir / "linked").symlink_to(path.parent)
    path.with_name("link.json").symlink_to(path)
    for copy in (path.with_name(".hidden.json"), branch.results_dir / "stray.json"):
        copy.write_text(path.read_text())
    branch.push()
    names = git(origin, "ls-tree", "-r", "--name-only", REF, "results").split()
    assert {Path(name).name for name in names} == {"benchmarks.json", "machine.json", path.name}
    assert len(names) == 3


def test_a_newer_branch_format_is_refused(clone, origin):
    plumbing = Plumbing(origin)
    marker = {"stepwatch-results.json": plumbing.store('{"format": 2}')}
    plumbing.run("update-ref", REF, plumbing.commit(None, marker, "Newer"))
    with pytest.raises(UserError, match="Upgrade"):
        clone("user").fetch()


def test_a_refused_push_says_why_and_keeps_the_results(clone, origin):
    branch = clone("user")
    record(branch.results_dir)
    hook(origin, "pre-receive", "echo read-only token >&2; exit 1")
    with pytest.raises(UserError, match=r"(?s)read-only token.*contents: write"):
        branch.push()
    assert values(branch.results_dir) == [1.0]


def test_configuration_in_the_environment_is_used(clone, origin, monkeypatch, tmp_path):
    branch = clone("user")
    record(branch.results_dir)
    git(branch.repo, "remote", "set-url", "origin", str(tmp_path / "absent"))
    with pytest.raises(UserError, match="cannot fetch"):
        branch.push()
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{origin}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", str(tmp_path / "absent"))
    assert branch.push() == git(origin, "rev-parse", REF)


def test_a_push_killed_while_git_holds_the_ref_can_be_repeated(clone, origin):
    branch = clone("user")
    record(branch.results_dir)
    killer = hook(origin, "reference-transaction", "kill -9 0")  # the push's own process group
    process = start_push(branch, start_new_session=True)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    killer.unlink()
    os.utime(origin / f"{REF}.lock", (0, 0))  # stands in for the clock
    tracking = Path(branch.repo, f".git/refs/remotes/origin/{DEFAULT_RESULTS_BRANCH}.lock")
    tracking.parent.mkdir(parents=True, exist_ok=True)
    tracking.touch()
    os.utime(tracking, (0, 0))
    assert branch.push() == git(origin, "rev-parse", REF)
    assert not tracking.exists()
