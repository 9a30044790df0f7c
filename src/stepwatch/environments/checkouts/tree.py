"""Checking a commit out, with its submodules and its Git LFS files."""

import os
import shutil
from pathlib import Path

from stepwatch.environments.checkouts import lfs
from stepwatch.environments.checkouts.gaps import Gap
from stepwatch.environments.checkouts.partial import fetch_missing_objects
from stepwatch.environments.checkouts.submodules import Submodules
from stepwatch.environments.cleanup import remove_tree
from stepwatch.git import GitError, Repository, git, init_like, null_ended

_MARKER = ".git/stepwatch"
_SETTINGS = f"""\
[core]
    hooksPath = {os.devnull}
    fsmonitor = false
    sparseCheckout = false
    logAllRefUpdates = false
[submodule]
    recurse = false
[filter "lfs"]
    clean =
    smudge =
    process =
    required = false
"""


def check_out(repository: Repository, commit: str, path: Path) -> list[Gap]:
    """Make `path` hold the commit's files and no others. Returns what could not be had."""
    return _check_out(repository, commit, path, Submodules(repository, path / ".git/fetched"))


def _check_out(
    repository: Repository, commit: str, path: Path, submodules: Submodules
) -> list[Gap]:
    fetch_missing_objects(repository, commit)
    try:
        _switch(repository, commit, path)
    except (GitError, OSError):  # a benchmark or a kill may have damaged it
        remove_tree(path)
        _switch(repository, commit, path)
    marked = null_ended(_git(path, "ls-files", "-z", "--", ":(attr:filter=lfs)"))
    gaps = lfs.replace_pointers(repository, commit, path, marked)
    for name, pinned in _gitlinks(path).items():
        found = submodules.find(repository, path, name, pinned)
        if isinstance(found, Repository):
            gaps += [gap.under(name) for gap in _check_out(found, pinned, path / name, submodules)]
        elif found:
            gaps.append(found)
    return gaps


def _switch(repository: Repository, commit: str, path: Path) -> None:
    source = repository.common_dir()
    if not (path / _MARKER).exists():
        _create(repository, path)
    # It borrows the objects and has no remote, so nothing can be pushed from it either.
    (path / ".git/objects/info/alternates").write_bytes(os.fsencode(source / "objects") + b"\n")
    (path / ".git/shallow").unlink(missing_ok=True)
    if (source / "shallow").exists():
        shutil.copyfile(source / "shallow", path / ".git/shallow")
    # Builds take their version from the tags.
    tags = repository.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (path / ".git/packed-refs").write_bytes(os.fsencode(tags and f"{tags}\n"))
    for name in _gitlinks(path):
        if (path / name).resolve() == path.resolve() / name and (path / name).is_dir():
            remove_tree(path / name)
    _git(path, "checkout", "--quiet", "--force", "--detach", commit)
    _git(path, "clean", "--quiet", "-ffdx")


def _create(repository: Repository, path: Path) -> None:
    remove_tree(path)
    init_like(repository, path)
    with (path / ".git/config").open("a") as config:
        config.write(_SETTINGS)
    (path / _MARKER).touch()


def _gitlinks(path: Path) -> dict[str, str]:
    """The commit of each submodule, by its folder."""
    entries = (entry.partition("\t") for entry in _git(path, "ls-files", "-z", "-s").split("\0"))
    return {name: what.split()[1] for what, _, name in entries if what.startswith("160000")}


def _git(path: Path, *arguments: str) -> str:
    # Named outright, or git would go from a damaged clone to the user's own repository above it.
    return git(path, "--git-dir=.git", "--work-tree=.", *arguments)
