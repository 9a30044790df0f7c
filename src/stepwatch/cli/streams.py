"""Standard output and error that outlive their reader, as in `stepwatch compare | head -1`."""

import io
import os
import sys
from typing import Any, TextIO, cast


class _IgnoringBrokenPipe(io.FileIO):
    """A stream that goes on without its reader. click and rich would exit with 1, a regression."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            silence(self.fileno())
            return len(data)


def guard_standard_streams() -> None:
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)


def silence(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, descriptor)
    os.close(null)


def _guarded(stream: TextIO | None) -> TextIO:
    """Python gives None for a stream that was closed from the start."""
    try:
        descriptor = stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY)
    except io.UnsupportedOperation:  # the caller collects it in memory, so no pipe can break
        return cast(TextIO, stream)
    buffer = io.BufferedWriter(_IgnoringBrokenPipe(descriptor, "w", closefd=False))
    # A locale that lacks ✗, or a path that is not UTF-8, must not cost the verdict.
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(buffer, encoding, errors="backslashreplace", line_buffering=True)
