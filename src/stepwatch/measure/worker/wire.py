"""Messages between processes: one JSON object a line, over a socket."""

from __future__ import annotations

import json
import socket
from collections.abc import Mapping
from typing import Any

Message = dict[str, Any]

PYTEST_MANIFEST = ".stepwatch-pytest.json"  # marks a folder of pytest benchmarks


class Refusal(Exception):
    """A skip or a failure that is worded already. Its keywords are the reply."""

    def __init__(self, **reply: str) -> None:
        self.reply: Message = reply


class Escape(BaseException):
    """Leaves a request unanswered, to carry its cause to the code that is serving requests."""


def encode(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message, default=repr, skipkeys=True).encode() + b"\n"


def receive(channel: socket.socket) -> tuple[Message | None, list[int]]:
    """Wait for the next request and the descriptors sent with it. None once the peer has gone.

    Requests and replies alternate, so there is never more than one line to read.
    """
    data = b""
    descriptors: list[int] = []
    while not data.endswith(b"\n"):
        try:
            chunk, sent, _, _ = socket.recv_fds(channel, 1 << 16, 2)
        except ConnectionError:
            chunk = b""
        if not chunk:
            return None, []
        data += chunk
        descriptors += sent
    return json.loads(data), descriptors
