"""Linux's calls for making and joining a mount namespace.

Run as a script, it makes a namespace from a file of steps, and stays there until its input ends.
So it imports none of its siblings.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

# What a step makes of its path.
PRIVATE = "private"  # an overlay, whose changes go to the view's folder
READ_ONLY = "read-only"
REAL = "real"  # as it was before the steps above it
OWNED = "owned"  # a folder in an overlay, which can take changes whoever owns it

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_RECURSIVELY_A_FOLLOWER = 0x4000 | 0x80000  # MS_REC | MS_SLAVE
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # the same on x86-64 and Arm
_CWD, _NO_FOLLOW, _EMPTY_PATH, _RECURSIVE = -100, 0x100, 0x1000, 0x8000
_CLONE, _FROM_DESCRIPTOR, _READ_ONLY = 1, 4, 1
_CAPABILITIES_V3, _PR_CAP_AMBIENT, _RAISE = 0x20080522, 47, 2

_libc = ctypes.CDLL(None, use_errno=True)


def join(namespaces: Sequence[str]) -> None:
    """Enter namespaces, given as files such as /proc/PID/ns/mnt. A user namespace comes first."""
    here = Path.cwd()
    with contextlib.ExitStack() as files:
        for file in [files.enter_context(Path(name).open("rb")) for name in namespaces]:
            _call("setns", file.fileno(), 0)
    if len(namespaces) > 1:
        _pass_on_capabilities()
    os.chdir(here)


def _pass_on_capabilities() -> None:
    """A script's run mounts a view of its own. They count only inside the user namespace."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    _call("capget", header, sets)
    sets[2], sets[5] = sets[1], sets[4]  # what is permitted becomes inheritable
    _call("capset", header, sets)
    for capability in range(32):
        _call("prctl", _PR_CAP_AMBIENT, _RAISE, capability, 0, 0)


def _call(function: str, *arguments: object) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return result


def _unshare() -> list[str]:
    """The kinds of namespace that it took. With one for users, root would lose others' files."""
    user, group = os.geteuid(), os.getegid()
    with contextlib.suppress(PermissionError):
        _call("unshare", _NEW_MOUNTS)
        return ["mnt"]
    _call("unshare", _NEW_USERS | _NEW_MOUNTS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return ["user", "mnt"]


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _clone(path: str) -> int:
    flags = _CLONE | _RECURSIVE | _NO_FOLLOW
    return _call("syscall", _OPEN_TREE, _CWD, os.fsencode(path), flags)


def _attach(clone: int, path: str) -> None:
    _call("syscall", _MOVE_MOUNT, clone, b"", _CWD, os.fsencode(path), _FROM_DESCRIPTOR)


def _make_read_only(path: str) -> None:
    attributes = (ctypes.c_uint64 * 4)(_READ_ONLY)
    with _closing(_clone(path)) as clone:
        _call("syscall", _MOUNT_SETATTR, clone, b"", _EMPTY_PATH | _RECURSIVE, attributes, 32)
        _attach(clone, path)


def _make_like(folder: Path, model: Path) -> None:
    status = model.stat()
    folder.mkdir(exist_ok=True)
    with contextlib.suppress(OSError):  # only root may
        os.chown(folder, status.st_uid, status.st_gid)
    folder.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)


def _overlay(lower: Path, folder: Path, owned: Sequence[Path]) -> None:
    upper, work = folder / "changes", folder / "work"
    work.mkdir(parents=True)
    _make_like(upper, lower)
    # The kernel cannot copy up a folder whose owner or group the user namespace does not know.
    for inner in (path for path in owned if lower in path.parents):
        _make_like(upper / inner.relative_to(lower), inner)
    with contextlib.ExitStack() as opened:
        # By descriptor, since a comma or a colon in a path would end an option.
        descriptors = (os.open(path, os.O_RDONLY) for path in (lower, upper, work))
        layers = [opened.enter_context(_closing(descriptor)) for descriptor in descriptors]
        options = "lowerdir={0}{1},upperdir={0}{2},workdir={0}{3},userxattr"
        spelled = options.format("/proc/self/fd/", *layers).encode()
        _call("mount", b"stepwatch", bytes(lower), b"overlay", 0, spelled)
    (work / "work").chmod(0o700)  # or the user could not delete it


def _try_an_overlay() -> None:
    """If this fails, so would every overlay, and the view would take no change at all."""
    (lower := Path("trial")).mkdir()
    (lower / "file").touch()
    _overlay(lower, Path("trial-layers"), ())
    (lower / "file").unlink()
    _call("umount", bytes(lower))


def _make_view(folder: Path, steps: Sequence[tuple[str, str]]) -> list[str]:
    kinds = _unshare()
    _call("mount", None, b"/", None, _RECURSIVELY_A_FOLLOWER, None)  # nothing of ours leaves it
    os.chdir(folder)  # an overlay may come to hide it
    _try_an_overlay()
    originals = {}
    for path in (path for kind, path in steps if kind == REAL):
        with contextlib.suppress(FileNotFoundError):
            originals[path] = _clone(path)
    owned = [Path(path) for kind, path in steps if kind == OWNED]
    for number, (kind, path) in enumerate(steps):
        with contextlib.suppress(FileNotFoundError):  # it has gone since the steps were planned
            if kind == PRIVATE:
                try:
                    _overlay(Path(path), Path(str(number)), owned)
                except OSError:  # as on FAT, which overlays do not support
                    _make_read_only(path)
            elif kind == READ_ONLY:
                _make_read_only(path)
            elif kind == REAL and path in originals:
                _attach(originals[path], path)
    return kinds


if __name__ == "__main__":
    steps_file = Path(sys.argv[1])
    try:
        print(*_make_view(steps_file.parent, json.loads(steps_file.read_text())), flush=True)
    except OSError as error:
        sys.exit(str(error))
    sys.stdin.read()
