"""Sharing the working tree's ignored paths, such as data and checkpoints, with a checkout."""

import os
from collections.abc import Iterable
from pathlib import Path

from stepwatch.errors import UserError
from stepwatch.git import git


def link_ignored_paths(tree: Path, checkout: Path, entries: Iterable[str]) -> None:
    for entry in entries:
        if not (tree / entry).exists():
            raise UserError(
                f'{tree / entry} does not exist. Create it, or take it out of "link" in '
                "asv.conf.json."
            )
        for name in _untracked_parts(tree, entry):
            link = checkout / name
            if "__pycache__" not in link.parts and not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(tree / name)


def _untracked_parts(tree: Path, entry: str) -> list[str]:
    """A folder may mix code with data. Its code must keep coming from the commit."""
    list_files = ("--literal-pathspecs", "ls-files", "-z")
    if not git(tree, *list_files, "--", entry):
        return [entry]
    ignored = ("--others", "--ignored", "--exclude-standard", "--directory")
    return git(tree, *list_files, *ignored, "--", entry).split("\0")[:-1]
