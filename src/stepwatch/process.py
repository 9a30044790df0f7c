"""What this process has been given. It runs in measured environments too."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path


def allowed_cores() -> set[int]:
    """The cores that this process may choose among. Only Linux lets it choose."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set()


def core_count() -> int:
    """The number of cores that this process may run on."""
    return len(allowed_cores()) or os.cpu_count() or 1


def quota_in_cores(file: Path) -> float:
    """A container sees every core of its host, and is paused beyond what its `cpu.max` allows."""
    with contextlib.suppress(OSError, ValueError):  # there is none, or it says "max"
        allowed_us, period_us = map(int, file.read_text().split())
        return allowed_us / period_us
    return math.inf


def set_variables(variables: Mapping[str, str | None]) -> None:
    """Set environment variables. None removes one."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def with_variables(variables: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    set_variables(variables)
    try:
        yield
    finally:
        set_variables(before)
