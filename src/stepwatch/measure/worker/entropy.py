"""Makes forked siblings as unlike each other as separately started processes are."""

from __future__ import annotations

import gc
import mmap
import random
import sys

_padding: list[object] = []


def shuffle_heap() -> None:
    """Leave every allocator at a random offset, with random holes.

    Otherwise a harmless edit shifts the layout of all of one side's workers alike, and the few
    tenths of a percent that this costs look like a sure change.
    """
    rng = random.Random()
    _padding.append(mmap.mmap(-1, mmap.PAGESIZE * rng.randrange(1, 512)))
    blocks = [bytes(size) for size in range(8, 480, 16) for _ in range(rng.randrange(64))]
    blocks += [bytes(int(2 ** rng.uniform(9, 15))) for _ in range(rng.randrange(16, 96))]
    _padding.extend(block for block in blocks if rng.random() < 0.7)
    # Or the collector would pause at the same calls in all of a side's workers, as code does.
    for generation in (1, 0):
        for _ in range(rng.randrange(10)):
            gc.collect(generation)
    _padding.append([[] for _ in range(rng.randrange(700))])


def age_allocator() -> None:
    """Free one large block, as any long-running job has.

    glibc then keeps freed memory instead of returning it after each call. In a young process that
    is a matter of luck, and makes the same code differ by tens of percent.
    """
    bytes(31 * 2**20)  # just under the most that glibc adapts to; the pages are never touched


def reseed() -> None:
    """An inherited seed would make an unseeded value look exact."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
