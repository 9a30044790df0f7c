"""Which mounts make a private view of this machine's files."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from .mounts import OWNED, PRIVATE, READ_ONLY, REAL
from .rules import FILES_IN_SYSTEM, SYSTEM, Rules, is_within

Step = tuple[str, str]  # one of the kinds in mounts.py, and a path

_SHARED_MEMORY = Path("/dev/shm")  # an overlay would move what a DataLoader puts there to a disk
_OF_SERVERS = ("sem.*", "cuda.shm*")  # in shared memory


def mount_points() -> dict[Path, str]:
    """Each mount point, with the type of its file system."""
    found = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, place, kind, *_ = line.split(b" ")
        place = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), place)
        found[Path(os.fsdecode(place))] = kind.decode()
    return found


def plan(rules: Rules, mounts: Mapping[Path, str], used: Collection[Path]) -> list[Step]:
    """`used` are folders that measured code is likely to write under."""
    real = {Path(path) for path in (*SYSTEM, *rules.own, *rules.writable)} | set(_endpoints())
    opened = {_SHARED_MEMORY, *map(Path, rules.open_folders)}
    # In a user namespace, an overlay cannot hide another mount.
    above_mounts = {folder for point in mounts for folder in point.parents}

    def cover(path: Path) -> Iterator[Step]:
        if path in real:
            return
        if path.is_symlink() or path.is_file():
            yield READ_ONLY, str(path)
        elif mounts.get(path) == "autofs":  # listing it would mount all that it offers
            for inner in _outermost(mounts, path):
                yield from cover(inner)
        elif not (path.is_dir() and os.access(path, os.X_OK)):
            return
        elif path in opened or path in above_mounts:
            for child in _children(path, {*above_mounts, *mounts, *used}):
                yield from cover(child)
        elif not os.statvfs(path).f_flag & os.ST_RDONLY:
            yield PRIVATE, str(path)
            for inner in _outermost(real | opened, path):
                yield REAL, str(inner)
                yield from cover(inner)

    owned = sorted({folder for path in used for folder in (path, *path.parents) if folder.is_dir()})
    steps = [step for root in ("/", *FILES_IN_SYSTEM) for step in cover(Path(root))]
    return [*((OWNED, str(folder)) for folder in owned), *steps]


def is_private(path: Path, steps: Sequence[Step]) -> bool:
    """Whether a view that was made by these steps keeps a write to `path` to itself."""
    kinds = [kind for kind, place in steps if kind != OWNED and is_within(str(path), [place])]
    return kinds[-1:] == [PRIVATE]


def _outermost(paths: Collection[Path], folder: Path) -> list[Path]:
    inside = {path for path in paths if folder in path.parents}
    return sorted(path for path in inside if inside.isdisjoint(path.parents))


def _children(folder: Path, known: Collection[Path]) -> list[Path]:
    """A folder's entries or, where it may be entered but not listed, those that are `known`."""
    try:
        children = sorted(folder.iterdir())
    except PermissionError:
        children = [path for path in known if path.parent == folder]
    return list(filter(os.path.lexists, children))  # not a stale mount, or another user's FUSE


def _endpoints() -> Iterator[Path]:
    """A server's socket does not work through an overlay, and its shared memory is not a file."""
    for line in Path("/proc/net/unix").read_bytes().splitlines():
        with contextlib.suppress(IndexError, OSError):
            socket = Path(os.fsdecode(line.split(None, 7)[7]))
            if socket.is_absolute() and socket.is_socket():
                yield socket.resolve()
    for pattern in _OF_SERVERS:
        yield from _SHARED_MEMORY.glob(pattern)
