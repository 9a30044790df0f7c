"""A worker's end of its socket: the request that is open, and the answer to it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Generator

from .wire import Message, encode, receive


class RequestChannel:
    """A request for several turns counts as one request for each."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.socket = socket.socket(fileno=descriptor)
        self._pid = os.getpid()
        self._receive()

    def answer(self, reply: Message) -> None:
        """Send the reply, and wait until there is another request."""
        if os.getpid() != self._pid:
            os._exit(0)  # the benchmark forked, and its child must not answer too
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.socket.sendall(encode(reply))
        if self._turns and ("failure" in reply or "skip" in reply):
            self._turns.close()
        if not (self._turns and next(self._turns, False)):
            self._receive()

    def _receive(self) -> None:
        while True:
            request, descriptors = receive(self.socket)
            if request is None:
                os._exit(0)
            self.request: Message = request
            relay = request.get("relay")
            self._turns = _own_turns(descriptors[0], **relay) if relay else None
            if self._turns is None or next(self._turns, False):
                return


def _own_turns(line: int, count: int, leads: bool, peer: int) -> Generator[bool, None, None]:
    """Yield once for each turn of this worker, with the peer frozen. Ends early if it has gone.

    Two workers hand the turn to each other, which is quicker than through the controller.
    Whoever takes the turn freezes the other. A worker that froze itself could miss its waking.
    `line` stays a bare descriptor, since a suite may have barred `socket` to keep itself offline.
    """
    os.set_inheritable(line, False)
    try:
        for turn in range(count):
            if turn or not leads:
                if not os.read(line, 1):
                    return
                _signal(peer, signal.SIGSTOP)
                os.sched_yield()  # it needs the core for a moment in order to stop
            yield True
            if leads or turn < count - 1:
                os.write(line, b".")
                _signal(peer, signal.SIGCONT)
    except ConnectionError:
        return
    finally:
        os.close(line)


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
