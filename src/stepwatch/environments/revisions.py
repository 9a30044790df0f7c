"""What to measure: a commit, or a commit with the working tree's uncommitted changes on top."""

import hashlib
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.environments.checkouts.links import is_linked_whole
from stepwatch.environments.cleanup import remove_tree
from stepwatch.files import copy_file
from stepwatch.git import Repository, null_ended

_LARGE_BYTES = 20 * 2**20  # known by its size and date, without being read
_Source = tuple[int, bytes]


@dataclass(frozen=True)
class Revision:
    commit: str
    uncommitted: tuple[str, ...] = ()  # paths that differ from the commit
    fingerprint: str = ""
    # The edited code as it was read, with its mode, so that later edits cannot change it.
    sources: Mapping[str, _Source | None] = field(default_factory=dict, compare=False, repr=False)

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
    states = {entry[3:]: entry[:2] for entry in null_ended(status) if "__pycache__/" not in entry}
    digest, sources = hashlib.sha256(), dict[str, _Source | None]()
    for name in sorted(states):
        source = _read(path := tree / name)
        digest.update(os.fsencode(name) + b"\0")
        digest.update((b"%o %s" % source if source else _describe(path)) + b"\0")
        may_be_data = states[name] == "??" and path.suffix != ".py"  # which may not fit in memory
        if (source and not may_be_data) or not os.path.lexists(path):
            sources[name] = source
    return Revision(commit, tuple(sorted(states)), digest.hexdigest()[:12], sources)


def copy_uncommitted(revision: Revision, tree: Path, checkout: Path, shared: Sequence[str]) -> None:
    """Copy the changes to the checkout. A large file under a `shared` path is linked instead."""
    for name in revision.uncommitted:
        target = checkout / name
        # Never through a link: one that the change replaced with a folder may point anywhere.
        if target.parent.resolve().is_relative_to(checkout.resolve()):
            remove_tree(target)
    for name in revision.uncommitted:
        source, target = tree / name, checkout / name
        read = revision.sources.get(name)
        is_deleted = not (read if name in revision.sources else os.path.lexists(source))
        if is_deleted or os.path.lexists(target):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if read:
            target.write_bytes(read[1])
            target.chmod(stat.S_IMODE(read[0]))
        elif source.is_symlink():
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


def _read(path: Path) -> _Source | None:
    is_plain = path.is_file() and not path.is_symlink() and not _is_large(path)
    return (path.stat().st_mode, path.read_bytes()) if is_plain else None


def _describe(path: Path) -> bytes:
    if path.is_symlink():
        return os.fsencode(path.readlink())
    if not path.exists():
        return b"deleted"
    states = (file.lstat() for file in (path, *sorted(path.rglob("*"))))
    return repr([(state.st_size, state.st_mtime_ns) for state in states]).encode()
