"""What a script prints, read at the file descriptor, so that it may be written in any language."""

import contextlib
import fcntl
import os
import re
import struct
import termios
import time
import tty
from collections.abc import Mapping

KEPT_BYTES = 3000  # only the end, since it may print without end
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_LONGEST_LINE_BYTES = 1 << 16
_MOST_READS = 16  # at a time, or a script that prints quickly would keep us here


class LineSplitter:
    def __init__(self) -> None:
        self._begun = b""

    def completed_by(self, data: bytes) -> list[str]:
        """The lines that this ends. A progress bar ends its lines with a carriage return."""
        *lines, rest = re.split(rb"[\r\n]", self._begun + data)
        self._begun = rest[-_LONGEST_LINE_BYTES:]
        return [_COLOUR.sub("", line.decode(errors="replace")) for line in lines if line]


class ScriptOutput:
    """A pipe that all ranks write to. Whoever waits for the script must keep reading it."""

    def __init__(self, printed: Mapping[str, str], step_line: str | None, is_live: bool) -> None:
        """With `is_live` it is a terminal, since most programs hold back what goes to a pipe."""
        self.source, self.sink = _terminal() if is_live else os.pipe()
        os.set_blocking(self.source, False)
        self.figures: dict[str, str] = {}  # the latest of each
        self.step_ends_s: list[float] = []  # when each step's line came
        self._patterns = {name: re.compile(pattern) for name, pattern in printed.items()}
        self._step_line = None if step_line is None else re.compile(step_line)
        self._lines = LineSplitter()
        self._end = b""

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(_MOST_READS):
                data, came_s = os.read(self.source, 1 << 16), time.perf_counter()
                self._end = (self._end + data)[-KEPT_BYTES:]
                if self._patterns or self._step_line:
                    self._scan(data, came_s)

    def take_figures(self) -> dict[str, str]:
        self.read()
        figures, self.figures = self.figures, {}
        return figures

    def text(self) -> str:
        self.read()
        return self._end.decode(errors="replace")

    def close(self) -> None:
        os.close(self.source)
        os.close(self.sink)

    def _scan(self, data: bytes, came_s: float) -> None:
        for line in self._lines.completed_by(data):
            self.figures |= figures_in(line, self._patterns)
            if self._step_line and self._step_line.search(line):
                self.step_ends_s.append(came_s)


def figures_in(line: str, patterns: Mapping[str, re.Pattern[str]]) -> dict[str, str]:
    found = {name: pattern.search(line) for name, pattern in patterns.items()}
    return {name: match[1] or "" for name, match in found.items() if match}


def _terminal() -> tuple[int, int]:
    source, sink = os.openpty()
    tty.setraw(sink)
    fcntl.ioctl(sink, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    return source, sink
