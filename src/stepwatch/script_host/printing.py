"""Hearing each line as Python prints it, which lets the script wait right there."""

import io
import sys
from collections.abc import Callable
from typing import Any

from stepwatch.workloads.script.output import LineSplitter


def hear_lines(hear: Callable[[str], None]) -> None:
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        heard: Any = _HeardFile(old.fileno(), hear)
        setattr(sys, name, io.TextIOWrapper(heard, old.encoding, old.errors, write_through=True))


class _HeardFile(io.FileIO):
    def __init__(self, descriptor: int, hear: Callable[[str], None]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._hear = hear
        self._lines = LineSplitter()

    def write(self, data: Any) -> int:
        """A step is reported before its line is out. So one that comes unannounced is not ours."""
        for line in self._lines.completed_by(bytes(data)):
            self._hear(line)
        return super().write(data)
