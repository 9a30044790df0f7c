"""Hearing each line as the script prints it."""

import io
import re
import sys
from collections.abc import Callable
from typing import Any

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_LONGEST_LINE_BYTES = 1 << 16


def hear_lines(hear: Callable[[str], None]) -> None:
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        heard: Any = _HeardFile(old.fileno(), hear)
        setattr(sys, name, io.TextIOWrapper(heard, old.encoding, old.errors, write_through=True))


class _HeardFile(io.FileIO):
    def __init__(self, descriptor: int, hear: Callable[[str], None]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._hear = hear
        self._begun = b""

    def write(self, data: Any) -> int:
        written = super().write(data)
        # A progress bar ends its lines with a carriage return.
        *lines, rest = re.split(rb"[\r\n]", self._begun + bytes(data))
        self._begun = rest[-_LONGEST_LINE_BYTES:]
        for line in filter(None, lines):
            self._hear(_COLOUR.sub("", line.decode(errors="replace")))
        return written
