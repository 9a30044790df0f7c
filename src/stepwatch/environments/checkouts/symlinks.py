"""Symbolic links that lead out of a checkout, through which a benchmark could write."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from stepwatch.environments.checkouts.gaps import Gap
from stepwatch.files import copy_file

MOST_COPIED_BYTES = 2**30
MOST_COPIED_FILES = 10_000


def leading_out(checkout: Path) -> list[Path]:
    """Those that do so by themselves come before those that go through another."""
    home = checkout.resolve()
    links = [link for link in _links(home) if not _real(link).is_relative_to(home)]
    return sorted(links, key=lambda link: _first_step(link).is_relative_to(home))


def contain(links: Sequence[Path], checkout: Path, tree: Path, shared: Sequence[str]) -> list[Gap]:
    """Aim each link at the checkout's own file, or put a copy in its place.

    `tree` is the user's checkout, from where a relative link is meant. Links that are listed in
    `shared`, or lead into a path that is, go on leading out.
    """
    home, gaps = checkout.resolve(), []
    for link in links:
        if _real(link).is_relative_to(home) and link.exists():  # through one that was mended
            continue
        name = link.relative_to(home)
        meant = _real(tree / name.parent / link.readlink())
        own = home / meant.relative_to(tree) if meant.is_relative_to(tree) else None
        listed = any(
            name.is_relative_to(e) or meant.is_relative_to(_real(tree / e)) for e in shared
        )
        link.unlink()
        if listed or meant.is_char_device():
            link.symlink_to(meant)
        elif own and (os.path.lexists(own) or not meant.exists()):
            link.symlink_to(own)
        elif not home.is_relative_to(meant) and (parts := _few_parts(meant)) is not None:
            _copy(parts, meant, link)
        else:
            remedy = (
                f"It leads to {meant}, which is too large to copy. If a benchmark needs it, and "
                f'may write there, list "{name}" under "link" in asv.conf.json'
            )
            gaps.append(Gap("link", (str(name),), remedy))
    return gaps


def _links(folder: Path) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield Path(entry.path)
            elif entry.is_dir() and entry.name != ".git":
                yield from _links(Path(entry.path))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a loop


def _first_step(link: Path) -> Path:
    return Path(os.path.normpath(link.parent / link.readlink()))


def _few_parts(source: Path) -> list[Path] | None:
    """Its readable folders and files, parents first. None if they are too many or too large."""
    parts, size_bytes, waiting = [], 0, [source]
    while waiting:
        path = waiting.pop()
        if not os.access(path, os.R_OK) or not (path.is_dir() or path.is_file()):
            continue
        parts.append(path)
        if path.is_dir():
            waiting += path.iterdir()
        else:
            size_bytes += path.stat().st_size
        if size_bytes > MOST_COPIED_BYTES or len(parts) + len(waiting) > MOST_COPIED_FILES:
            return None
    return parts


def _copy(parts: Sequence[Path], source: Path, target: Path) -> None:
    for part in parts:
        if part.is_dir():
            (target / part.relative_to(source)).mkdir()
        else:
            copy_file(part, target / part.relative_to(source))
