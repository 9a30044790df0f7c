"""What to measure: a commit, or a commit with the working tree's uncommitted changes on top."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.environments.checkouts.links import is_linked_whole
from stepwatch.environments.cleanup import remove_tree
from stepwatch.files import copy_file
from stepwatch.git import Repository, null_ended

_LARGE_BYTES = 20 * 2**20  # known by its size and date, without being read


@dataclass(frozen=True)
class Revision:
    commit: str
    uncommitted: tuple[str, ...] = ()  # paths that differ from the commit
    fingerprint: str = ""

    @property
    def key(self) -> str:
        """What asv takes for a commit hash. Equal keys mean equal files."""
        return f"{self.commit}-{self.fingerprint}" if self.uncommitted else self.commit


def working_tree(repository: Repository, config: Config) -> Revision:
    """The working tree as a revision. No object, index entry or stash is written."""
    commit = repository.resolve("HEAD")
    if repository.is_bare():
        return Revision(commit)
    tree = repository.path
    linked = [tree / entry for entry in config.settings.link if is_linked_whole(tree, entry)]
    left_out = (path for path in (*config.generated_paths, *linked) if tree in path.parents)
    excluded = [f":(exclude,literal){path.relative_to(tree)}" for path in left_out]
    options = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=none")
    status = repository.run("status", *options, "--", *excluded)
    names = sorted({entry[3:] for entry in null_ended(status) if "__pycache__/" not in entry[3:]})
    digest = hashlib.sha256()
    for name in names:
        digest.update(os.fsencode(name) + b"\0" + _describe(tree / name) + b"\0")
    return Revision(commit, tuple(names), digest.hexdigest()[:12])


def copy_uncommitted(revision: Revision, tree: Path, checkout: Path, shared: Sequence[str]) -> None:
    """Copy the changes to the checkout. A large file under a `shared` path is linked instead."""
    for name in revision.uncommitted:
        target = checkout / name
        # Never through a link: one that the change replaced with a folder may point anywhere.
        if target.parent.resolve().is_relative_to(checkout.resolve()):
            remove_tree(target)
    for name in revision.uncommitted:
        source, target = tree / name, checkout / name
        if not os.path.lexists(source) or os.path.lexists(target):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target.symlink_to(source.readlink())
        elif source.is_file() and _is_large(source) and any(map(Path(name).is_relative_to, shared)):
            target.symlink_to(source)
        elif source.is_file():
            copy_file(source, target)
        elif (source / ".git").exists():  # a submodule, or a repository inside this one
            without_git = shutil.ignore_patterns(".git")
            shutil.copytree(source, target, True, without_git, copy_function=copy_file)


def _is_large(path: Path) -> bool:
    return path.stat().st_size > _LARGE_BYTES


def _describe(path: Path) -> bytes:
    if path.is_symlink():
        return os.fsencode(path.readlink())
    if not path.exists():
        return b"deleted"
    if path.is_file() and not _is_large(path):
        return b"%o " % path.stat().st_mode + path.read_bytes()
    states = (file.lstat() for file in (path, *sorted(path.rglob("*"))))
    return repr([(state.st_size, state.st_mtime_ns) for state in states]).encode()
