"""Applies the portable guard's rules to compiled code and other programs, from the controller.

It has to be an ancestor of those processes, or Linux may not let it read their memory.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import select
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

from .portable import PortableGuard
from .rules import Rules, is_of_the_system
from .seccomp import ARCHITECTURE, Call, address_in

_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_CONTINUE = 1
_WORKING_FOLDER, _LONGEST_PATH = -100, 4096
_OLDEST_KERNEL = [5, 8]  # which says when a filter's last process has gone
_TRIAL = """
import sys
sys.path.insert(0, sys.argv[1])
from stepwatch.guard.seccomp import hand_over
assert hand_over(sys.argv[2]) and open(f"{sys.argv[2]}/trial", "w")
"""


def is_offered() -> bool:
    release = list(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return sys.platform == "linux" and ARCHITECTURE is not None and release >= _OLDEST_KERNEL


class Supervisor:
    """Answers from a thread, until it is closed. Processes call in at `rules.supervisor`."""

    def __init__(self, rules: Rules) -> None:
        self._guard, self._folder = PortableGuard(rules), rules.supervisor
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        with address_in(rules.supervisor) as address:
            self._line.bind(address)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def works(self) -> bool:
        """Whether a child can hand its calls over, and then write where it may."""
        trial = [sys.executable, "-I", "-S", "-c", _TRIAL, Path(__file__).parents[2], self._folder]
        return not subprocess.run(list(map(str, trial)), capture_output=True).returncode

    def close(self) -> None:
        self._line.shutdown(socket.SHUT_RD)
        self._thread.join()
        self._line.close()

    def _serve(self) -> None:
        listeners, watched = set(), select.poll()
        watched.register(self._line, select.POLLIN)
        try:
            while True:
                for ready, events in watched.poll():
                    if ready == self._line.fileno():
                        message, sent, _, _ = socket.recv_fds(self._line, 1, 1)
                        if not message:
                            return
                        for listener in sent:
                            listeners.add(listener)
                            watched.register(listener, select.POLLIN)
                    elif events & select.POLLIN:
                        with contextlib.suppress(FileNotFoundError):  # the call was interrupted
                            self._answer(ready)
                    else:
                        watched.unregister(ready)
                        listeners.remove(ready)
                        os.close(ready)
        finally:  # a process that is left then gets an error, and no free hand
            for listener in listeners:
                os.close(listener)

    def _answer(self, listener: int) -> None:
        assert ARCHITECTURE
        received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
        serial, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
        error = self._judge(pid, ARCHITECTURE.calls[number], arguments)
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(serial, 0, -error, 0 if error else _CONTINUE))

    def _judge(self, pid: int, call: Call, arguments: list[int]) -> int:
        """The number of the error that the call is to get, or 0."""
        try:
            paths = [
                _path_in(pid, None if folder is None else arguments[folder], arguments[place])
                for folder, place in call.paths
            ]
        except PermissionError:  # its memory is closed to us, so it could be any file
            return errno.EACCES
        except (OSError, OverflowError):  # a bad address, which the call itself will report
            return 0
        if all(map(_is_exempt, paths)):
            return 0
        try:
            if call.action == "open":
                flags = os.O_WRONLY if call.flags is None else arguments[call.flags]
                self._guard.open(paths[0], None, flags)
            else:
                getattr(self._guard, call.action)(*paths)
        except OSError as error:  # a refusal, or no room for a copy
            return error.errno or errno.EIO
        except RuntimeError:  # pathlib's word for a loop of links
            return errno.ELOOP
        return 0


def _is_exempt(path: str) -> bool:
    """Such as /dev/stdout, which here would be our own, or a data loader's shared memory."""
    is_shared_memory = path.rpartition("/")[0] == "/dev/shm"
    return is_shared_memory or is_of_the_system(path)


def _path_in(pid: int, folder: int | None, address: int) -> str:
    """The path at that address in a process, as this process would name it."""
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        name = os.pread(memory.fileno(), _LONGEST_PATH, address).partition(b"\0")[0]
    if name.startswith(b"/"):
        return os.fsdecode(name)
    descriptor = _WORKING_FOLDER if folder is None else ctypes.c_int(folder).value
    start = "cwd" if descriptor == _WORKING_FOLDER else f"fd/{descriptor}"
    return f"{Path(f'/proc/{pid}/{start}').readlink()}/{os.fsdecode(name)}"
