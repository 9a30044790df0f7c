"""Nothing that a benchmark does through its checkout reaches the user's files."""

import shutil
from pathlib import Path

import pytest

from stepwatch import files

LARGE = b"w" * 21 * 2**20
READS_THEN_WRITES = """
    import pathlib
    import lib
    def track_size(name):
        path = pathlib.Path(lib.__file__).parent / name
        size = len(path.read_bytes()) if path.exists() else 0
        with path.open("r+b" if path.exists() else "wb") as file:
            file.write(b"X")
        return size or 1
    track_size.params = {names!r}
"""


def project(repo, *names):
    repo.commit({"lib.py": "", "benchmarks/s.py": READS_THEN_WRITES.format(names=list(names))})


def sizes(done, side="head"):
    return {name.split("'")[1]: row[side] for name, row in done.rows.items()}


def test_a_large_untracked_file_is_readable_and_the_original_is_safe(repo):
    project(repo, "big.pt")
    (repo.path / "big.pt").write_bytes(LARGE)
    assert sizes(repo.compare("HEAD", "--no-explain")) == {"big.pt": len(LARGE)}
    assert (repo.path / "big.pt").read_bytes() == LARGE


def test_a_checkout_that_links_to_the_original_cannot_change_it(repo):
    project(repo, "big.pt")
    (repo.path / "big.pt").write_bytes(LARGE)
    repo.compare("HEAD")
    (copy,) = repo.path.glob(".asv/env/stepwatch/head/*/project/big.pt")
    copy.unlink()
    copy.symlink_to(repo.path / "big.pt")
    repo.compare("HEAD")
    assert (repo.path / "big.pt").read_bytes() == LARGE


@pytest.mark.parametrize("committed", [True, False])
def test_no_link_leads_to_the_users_files_and_each_still_reads(repo, tmp_path, committed):
    outside = tmp_path / "outside"
    (outside / "folder").mkdir(parents=True)
    originals = {
        repo.path / "tracked": "22",
        repo.path / "ignored": "333",
        outside / "file": "4444",
        outside / "folder/inner": "55555",
    }
    for path, text in originals.items():
        path.write_text(text)
    (outside / "folder/onward").symlink_to(outside / "file")
    links = {
        "to-tracked": repo.path / "tracked",
        "to-ignored": repo.path / "ignored",
        "to-nothing": repo.path / "absent",
        "to-nothing-outside": outside / "absent",
        "to-file": outside / "file",
        "to-folder": outside / "folder",
        "relative": "../outside/file",
        "a-chain": "to-file",
        "round-about": "to-folder/../file",
        "to-root": repo.path,
        "loop": "loop",
    }
    expected = {"to-tracked": 2, "to-ignored": 3, "to-nothing": 1, "to-nothing-outside": 1}
    expected |= {"to-file": 4, "to-folder/inner": 5, "to-folder/onward": 4, "relative": 4}
    expected |= {"a-chain": 4, "round-about": 4, "to-root/tracked": 2}
    repo.write({".gitignore": ".asv\n/ignored\n"})
    project(repo, *expected)
    for name, target in links.items():
        (repo.path / name).symlink_to(target)
    if committed:
        repo.commit()

    assert sizes(repo.compare("HEAD", "--no-explain", "--threshold", "1000%")) == expected
    assert {path: path.read_text() for path in originals} == originals
    assert not (repo.path / "absent").exists() and not (outside / "absent").exists()


def test_what_is_listed_under_link_changes_only_if_it_is_writable(repo, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").write_text("333")
    (repo.path / "data").symlink_to("../data")
    repo.configure(stepwatch={"link": ["data", "runs"], "writable": ["runs"]})
    repo.write({"runs/README": ""})
    project(repo, "data/file", "runs/big.pt")
    (repo.path / "runs/big.pt").write_bytes(LARGE)
    assert sizes(repo.compare("HEAD")) == {"data/file": 3, "runs/big.pt": len(LARGE)}
    assert (tmp_path / "data/file").read_text() == "333"
    assert (repo.path / "runs/big.pt").read_bytes()[:2] == b"Xw"


def test_git_in_the_checkout_cannot_push_and_runs_none_of_the_users_hooks(repo, tmp_path):
    suite = """
        import os, subprocess, lib
        def git(*words):
            return subprocess.run(["git", *words], cwd=os.path.dirname(lib.__file__), stdout=-1)
        def track_pushed(): return int(not git("push", "origin", "HEAD:refs/heads/x").returncode)
        def track_version(): return float(git("describe", "--tags").stdout)
    """
    hook = tmp_path / "hooks/post-checkout"
    hook.parent.mkdir()
    hook.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran")
    hook.chmod(0o755)
    (tmp_path / "config").write_text(f"[core]\nhooksPath = {hook.parent}")
    for version in ("1", "2"):  # the second tag is younger than the checkouts
        repo.commit({"lib.py": "", "benchmarks/s.py": suite})
        repo.git("tag", version)
        rows = repo.compare("HEAD", env={"GIT_CONFIG_GLOBAL": str(tmp_path / "config")}).rows
        assert (rows["s.track_pushed"]["head"], rows["s.track_version"]["head"]) == (
            0,
            int(version),
        )
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="the stand-in is for Linux's call")
def test_a_file_system_that_can_share_blocks_is_spared_the_copy(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(files.fcntl, "ioctl", lambda new, request, old: calls.append(request))
    monkeypatch.setattr(shutil, "copyfile", None)
    (tmp_path / "old").touch(0o751)
    files.copy_file(tmp_path / "old", tmp_path / "new")
    assert calls == [0x40049409]  # FICLONE, in linux/fs.h
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "old").stat().st_mode
