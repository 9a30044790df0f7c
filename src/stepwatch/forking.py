"""Spreading pure work over the cores. A fork shares a large history without copying it."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import TypeVar

from stepwatch.process import core_count

T = TypeVar("T")
R = TypeVar("R")

_MOST_PROCESSES = 8


def map_batches(
    function: Callable[[Sequence[T]], R], items: Sequence[T], size: int, *, is_large: bool
) -> Iterator[R]:
    """`function` of each `size` items, in order. It must change nothing, and its result pickle.

    What a child does not deliver is computed here, so an error surfaces as it would without forks.
    """
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    count = min(_usable_cores(), len(batches), _MOST_PROCESSES) if is_large else 1
    if count < 2:
        yield from map(function, batches)
        return
    context = multiprocessing.get_context("fork")
    readers: list[Connection] = []

    def serve(first: int, writer: Connection) -> None:
        for reader in readers:  # Held open here, they would hide the parent's death.
            reader.close()
        with suppress(BaseException):
            for number in range(first, len(batches), count):
                writer.send((number, function(batches[number])))

    children, pipes = [], []
    done: dict[int, R] = {}
    try:
        with suppress(OSError):  # no room for another process
            for first in range(count):
                reader, writer = context.Pipe(duplex=False)
                readers.append(reader)
                with writer:
                    (child := context.Process(target=serve, args=(first, writer))).start()
                children.append(child)
                pipes.append(reader)
        for number, batch in enumerate(batches):
            while number not in done and pipes:
                _receive(pipes, done)
            yield done.pop(number) if number in done else function(batch)
    finally:
        for child in children:
            child.kill()
            child.join()
        for reader in readers:
            reader.close()


def _receive(pipes: list[Connection], done: dict[int, R]) -> None:
    ready = wait(pipes)
    for pipe in [each for each in pipes if each in ready]:
        try:
            number, result = pipe.recv()
            done[number] = result
        except (EOFError, OSError):
            pipes.remove(pipe)


def _usable_cores() -> int:
    """A fork is unsafe beside other threads, and with macOS's system libraries."""
    if sys.platform != "linux":
        return 1
    is_alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    return core_count() if is_alone else 1
