"""Processes that compete for every core and for memory."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

_HOG = """
import random, sys, time
block = bytes(64 << 20)
while True:
    until = time.monotonic() + random.uniform(0.1, 3)
    while time.monotonic() < until:
        bytearray(block)
    time.sleep(random.uniform(0.1, 3) * int(sys.argv[1]))
"""


@contextlib.contextmanager
def hogs(*, switching: bool = False) -> Iterator[None]:
    """One for each core. A `switching` one works and rests by turns, up to three seconds each."""
    command = [sys.executable, "-c", _HOG, str(int(switching))]
    running = [subprocess.Popen(command) for _ in range(os.cpu_count() or 1)]
    try:
        yield
    finally:
        for hog in running:
            hog.kill()
            hog.wait()
