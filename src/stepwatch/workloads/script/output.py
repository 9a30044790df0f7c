"""What a script prints. Only the end is kept, since it may print without end."""

import contextlib
import os

KEPT_BYTES = 3000


class ScriptOutput:
    """A pipe that all ranks write to. Whoever waits for the script must keep reading it."""

    def __init__(self) -> None:
        self.source, self.sink = os.pipe()
        os.set_blocking(self.source, False)
        self._end = b""

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._end = (self._end + os.read(self.source, 1 << 20))[-KEPT_BYTES:]

    def text(self) -> str:
        self.read()
        return self._end.decode(errors="replace")

    def close(self) -> None:
        os.close(self.source)
        os.close(self.sink)
