"""Services of Linux that Python does not offer. Where they are refused, nothing happens."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import signal
import sys
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_MADV_COLLAPSE = 25  # since Linux 6.1
_HUGE_PAGE_BYTES = 2 << 20


@functools.cache
def _libc() -> Any:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            libc = ctypes.CDLL(None)
            libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
            libc.prctl.argtypes = [ctypes.c_int, ctypes.c_ulong]
            return libc
    return None


def die_with_parent() -> None:
    """A frozen worker cannot notice that it was orphaned. This holds across `exec`."""
    if libc := _libc():
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def living_children() -> int:
    """Of any thread. One that has ended, and that nobody has waited for, does no work."""
    with contextlib.suppress(OSError):
        if _has_children():
            lists = Path("/proc/self/task").glob("*/children")
            pids = [pid for own in lists for pid in own.read_text().split()]
            return sum(b") Z " not in Path(f"/proc/{pid}/stat").read_bytes() for pid in pids)
    return 0


def _has_children() -> bool:
    with contextlib.suppress(ChildProcessError):
        if sys.platform == "linux":
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return True
    return False


def is_solitary() -> bool:
    """Whether this process has no children and no other thread, not even a native one."""
    return not _has_children() and len(list(Path("/proc/self/task").glob("*"))) == 1


def shared_with_forks() -> set[bytes]:
    """This process's open files, whose offsets a fork would move, and its shared memory."""
    with contextlib.suppress(OSError):
        mapped = Path("/proc/self/maps").read_bytes().splitlines()
        links = list(Path("/proc/self/fd").iterdir())  # the one that lists them is then gone
        files = {bytes(link.readlink()) for link in links if link.is_symlink()}
        return {*files, *(line for line in mapped if b" rw-s " in line)}
    return set()


def socket_count() -> int:
    with contextlib.suppress(OSError):
        return sum(link.is_socket() for link in list(Path("/proc/self/fd").iterdir()))
    return 0


def written_bytes() -> int:
    """All that this process and its finished children have written, to files or to pipes."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/io").read_text().partition("wchar:")[2].split()[0])
    return 0


def queued_s() -> float:
    """How long this thread has been ready to run, while others had its core."""
    with contextlib.suppress(OSError), io.FileIO("/proc/thread-self/schedstat") as file:
        return int(file.read().split()[1]) / 1e9
    return 0.0


def others_in_own_session() -> set[int]:
    """The ids of the other processes in the session that this one leads, if it leads one."""
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(entry.name)) == os.getpid():
                found.add(int(entry.name))
    return found - {os.getpid()}


def make_forks_cheap() -> None:
    """Move what is allocated so far to huge pages, so that a fork copies few page tables.

    What a worker allocates or writes to afterwards gets ordinary pages, as in any other process.
    """
    if not (libc := _libc()):
        return
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, access, _, _, _, *name = line.split()
            start, end = (int(address, 16) for address in span.split(b"-"))
            if access == b"rw-p" and name in ([], [b"[heap]"]) and end - start >= _HUGE_PAGE_BYTES:
                libc.madvise(start, end - start, _MADV_COLLAPSE)
