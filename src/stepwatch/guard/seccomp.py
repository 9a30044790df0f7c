"""Has Linux hold each system call that changes a file, until the supervisor has judged it.

The filter passes to every child, whatever program that is. It needs no privilege.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from .rules import WRITING


class Call(NamedTuple):
    """A system call. Each of its `paths` has the place of its folder's descriptor, and its own."""

    action: str
    paths: tuple[tuple[int | None, int], ...]
    flags: int | None = None  # the place of those of an `open`


_PLAIN, _AT = ((None, 0),), ((0, 1),)
# Each call, with its number on x86-64 and on Arm. For a link, the path is the new name.
_CALLS = {
    "open": (Call("open", _PLAIN, flags=1), 2, None),
    "openat": (Call("open", _AT, flags=2), 257, 56),
    "creat": (Call("open", _PLAIN), 85, None),
    "truncate": (Call("open", _PLAIN), 76, 45),
    "unlink": (Call("remove", _PLAIN), 87, None),
    "rmdir": (Call("remove", _PLAIN), 84, None),
    "unlinkat": (Call("remove", _AT), 263, 35),
    "rename": (Call("rename", ((None, 0), (None, 1))), 82, None),
    "renameat": (Call("rename", ((0, 1), (2, 3))), 264, 38),
    "renameat2": (Call("rename", ((0, 1), (2, 3))), 316, 276),
    "mkdir": (Call("create", _PLAIN), 83, None),
    "mkdirat": (Call("create", _AT), 258, 34),
    "link": (Call("create", ((None, 1),)), 86, None),
    "linkat": (Call("create", ((2, 3),)), 265, 37),
    "symlink": (Call("create", ((None, 1),)), 88, None),
    "symlinkat": (Call("create", ((1, 2),)), 266, 36),
}.values()


class Architecture(NamedTuple):
    audit_arch: int
    seccomp: int  # that call's number
    calls: dict[int, Call]


ARCHITECTURE = {
    "x86_64": Architecture(0xC000003E, 317, {number: call for call, number, _ in _CALLS}),
    "aarch64": Architecture(
        0xC00000B7, 277, {number: call for call, _, number in _CALLS if number}
    ),
}.get(os.uname().machine)

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 36, 38, 1
# Without the second, a kernel before 5.16 would slow the process with defences against Spectre.
_NEW_LISTENER, _SPEC_ALLOW = 8, 4
_WAIT_KILLABLE = 32  # since 5.19: a signal does not interrupt a call that is being judged


def hand_over(folder: str) -> bool:
    """Put this process under the supervisor that listens in `folder`, if the system allows."""
    assert ARCHITECTURE
    libc = ctypes.CDLL(None)
    code = b"".join(struct.pack("HBBI", *each) for each in _instructions(ARCHITECTURE))
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
        with address_in(folder) as address:
            line.connect(address)  # first, since a filter that nobody answers stops every write
        # An orphan then stays a descendant, whose memory the supervisor may read.
        for option in (_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS):
            libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        for flags in (_NEW_LISTENER | _SPEC_ALLOW | _WAIT_KILLABLE, _NEW_LISTENER | _SPEC_ALLOW):
            if (
                listener := libc.syscall(ARCHITECTURE.seccomp, _SET_MODE_FILTER, flags, program)
            ) >= 0:
                socket.send_fds(line, [b" "], [listener])
                os.close(listener)
                return True
    return False


@contextlib.contextmanager
def address_in(folder: str) -> Iterator[str]:
    """The supervisor's socket, by a path that is short enough for an address."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/supervisor"
    finally:
        os.close(descriptor)


def _instructions(architecture: Architecture) -> Iterator[tuple[int, int, int, int]]:
    """Classic BPF: an operation, the instructions to skip if true and if false, and an operand."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    yield from ((_LOAD, 0, 0, _ARCH), (_IF_EQUAL, 1, 0, architecture.audit_arch), allow)
    yield _LOAD, 0, 0, _NUMBER
    for number, call in architecture.calls.items():
        body = [notify]
        if call.flags is not None:  # reading costs nothing
            load_flags = (_LOAD, 0, 0, _ARGUMENTS + 8 * call.flags)
            body = [load_flags, (_IF_ANY_BIT, 0, 1, WRITING), notify, allow]
        yield (_IF_EQUAL, 0, len(body), number)
        yield from body
    yield allow
