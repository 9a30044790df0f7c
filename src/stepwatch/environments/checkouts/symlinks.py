"""Symbolic links that lead out of a checkout. The guard keeps a write from following one."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

MOST_MIRRORED = 10_000


def leading_out(checkout: Path) -> list[Path]:
    """The links that lead out of the checkout, direct ones before those that go through another."""
    home = checkout.resolve()
    links = [link for link in _links(home) if not _real(link).is_relative_to(home)]
    return sorted(links, key=lambda link: _first_step(link).is_relative_to(home))


def aim(links: Sequence[Path], checkout: Path, tree: Path) -> None:
    """Point each link at what it means in `tree`, the user's checkout, or at our copy of that."""
    home = checkout.resolve()
    for link in links:
        if _first_step(link).is_relative_to(home) and link.exists():  # through one that was aimed
            continue
        meant = _real(tree / link.relative_to(home).parent / link.readlink())
        own = home / meant.relative_to(tree) if meant.is_relative_to(tree) else None
        is_copied = own not in (None, link) and own and (os.path.lexists(own) or not meant.exists())
        link.unlink()
        link.symlink_to(own if own and is_copied else meant)


def mirror_folders(checkout: Path, is_shared: Callable[[Path], bool]) -> None:
    """Turn each link to a folder into folders of links, so that what is made there stays here."""
    home = checkout.resolve()
    for link in leading_out(checkout):
        source = _real(link)
        if not source.is_dir() or source.is_relative_to(home) or is_shared(source):
            continue
        parts = list(itertools.islice(_parts(source, is_shared), MOST_MIRRORED + 1))
        if len(parts) > MOST_MIRRORED or home.is_relative_to(source):
            continue
        link.unlink()
        link.mkdir()
        for part, is_opened in parts:
            place = link / part.relative_to(source)
            if is_opened:
                place.mkdir()
            else:
                place.symlink_to(part)


def _parts(folder: Path, is_shared: Callable[[Path], bool]) -> Iterator[tuple[Path, bool]]:
    """All that the folder holds, parents first, each with whether its own parts follow."""
    with os.scandir(folder) as entries:
        for entry in entries:
            path = Path(entry.path)
            is_folder = entry.is_dir(follow_symlinks=False)
            is_opened = is_folder and os.access(path, os.R_OK) and not is_shared(path)
            yield path, is_opened
            if is_opened:
                yield from _parts(path, is_shared)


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
