"""A worker's end of its socket: the request that is open, and the answer to it."""

from __future__ import annotations

import contextlib
import os
import socket
import sys

from . import relay
from .wire import Message, encode, receive


class Conversation:
    """A request for several turns counts as one request for each."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.channel = socket.socket(fileno=descriptor)
        self._pid = os.getpid()
        self._receive()

    def answer(self, reply: Message) -> None:
        """Send the reply, and wait until there is another request."""
        if os.getpid() != self._pid:
            os._exit(0)  # the benchmark forked, and its child must not answer too
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.channel.sendall(encode(reply))
        if "failure" in reply or "skip" in reply or not any(True for _ in self._turns):
            self._turns.close()
            self._receive()

    def _receive(self) -> None:
        while True:
            request, descriptors = receive(self.channel)
            if request is None:
                os._exit(0)
            self.request: Message = request
            plan = request.get("relay")
            self._turns = relay.own_turns(descriptors[0], **plan) if plan else (_ for _ in [None])
            for _ in self._turns:
                return
