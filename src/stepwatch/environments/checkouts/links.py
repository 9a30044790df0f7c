"""Sharing the working tree's untracked paths, such as data and checkpoints, with a checkout."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from stepwatch.environments.cleanup import remove_tree
from stepwatch.errors import UserError
from stepwatch.git import git, null_ended


def link_untracked_paths(tree: Path, checkout: Path, entries: Iterable[str], made: Path) -> None:
    """Link `entries` into the checkout, in place of the earlier links that `made` lists."""
    for earlier in os.fsdecode(made.read_bytes()).split("\0")[:-1] if made.exists() else ():
        link = checkout / earlier
        if link.parent.resolve().is_relative_to(checkout.resolve()):
            remove_tree(link)
    with made.open("wb", buffering=0) as listing:
        for entry in entries:
            if not (tree / entry).exists():
                raise UserError(
                    f'{tree / entry} does not exist. Create it, or take it out of "link" in '
                    "asv.conf.json."
                )
            for part in _untracked_parts(tree, entry):
                for name in _absent_from(checkout, Path(part), tree):
                    listing.write(os.fsencode(name) + b"\0")
                    (checkout / name).parent.mkdir(parents=True, exist_ok=True)
                    (checkout / name).symlink_to(tree / name)


def is_linked_whole(tree: Path, entry: str) -> bool:
    return not _listed(tree, entry)


def _untracked_parts(tree: Path, entry: str) -> list[str]:
    """What git does not track under `entry`. Code among the data must come from the commit."""
    if is_linked_whole(tree, entry):
        return [entry]
    others = ("--others", "--exclude-standard")
    # File by file, as uncommitted work is copied, so that folders have one shape on both sides.
    data = [name for name in _listed(tree, entry, *others) if not name.endswith(".py")]
    return [*_listed(tree, entry, *others, "--ignored", "--directory"), *data]


def _absent_from(checkout: Path, name: Path, tree: Path) -> Iterator[Path]:
    """Another commit may track a part of the folder."""
    place = checkout / name
    if "__pycache__" in name.parts:
        return
    if not os.path.lexists(place):
        yield name
    elif place.is_dir() and not place.is_symlink() and (tree / name).is_dir():
        for inner in (tree / name).iterdir():
            yield from _absent_from(checkout, name / inner.name, tree)


def _listed(tree: Path, entry: str, *options: str) -> list[str]:
    return null_ended(git(tree, "--literal-pathspecs", "ls-files", "-z", *options, "--", entry))
