"""Finds the rank that the others are waiting for, and says so on standard error.

It stops nothing, since only the caller's time-out knows how long is too long. `compare` puts the
last of these lines into its reason.
"""

import contextlib
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

_ANSWER_S = 1.0
_OURS = f"{Path(__file__).parents[2]}/"
_LIBRARY = re.compile(r"-packages/|/lib/python3|^<")


class Position(NamedTuple):
    collectives: int  # that it has begun
    line: str  # the innermost one of the user's
    in_torch: bool  # which is where a rank waits for the others
    waits_for_us: bool  # it has done what was asked


def say(text: str) -> None:
    print(f"[stepwatch] {text}", file=sys.stderr, flush=True)


def position() -> Position:
    """Where this process's main thread is."""
    stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
    own = [f for f in stack if not f.filename.startswith(_OURS) and not _LIBRARY.search(f.filename)]
    frame = (own or stack)[-1]
    line = f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"
    idle = any(frame.name in ("_await_order", "_await_the_others") for frame in stack)
    return Position(_collectives_begun(), line, "/torch/" in stack[-1].filename, idle)


def answer_probes(channel: Connection, on_hang_up: Callable[[], object]) -> None:
    """Starts a rank's thread that says where it is, until whoever started the rank has gone."""

    def answer() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                channel.send((channel.recv(), position()))
        on_hang_up()

    threading.Thread(target=answer, daemon=True).start()


def probe(channel: Connection) -> Position | None:
    """Asks a rank where it is. One that is stopped, or holds the GIL, gives None."""
    asked = time.monotonic()
    with contextlib.suppress(EOFError, OSError):
        channel.send(asked)
        while channel.poll(_ANSWER_S):
            answered, found = channel.recv()
            if answered == asked:
                return Position(*found)
    return None


def blame(positions: Sequence[Position | None]) -> str:
    """Names the rank that the others wait for, which has begun the fewest collectives."""
    known = {rank: each for rank, each in enumerate(positions) if each}
    if silent := [rank for rank in range(len(positions)) if rank not in known]:
        return f"rank {silent[0]} does not answer"
    busy = {rank: each for rank, each in known.items() if not each.waits_for_us} or known
    fewest = min(each.collectives for each in known.values())
    behind = {rank: each for rank, each in busy.items() if each.collectives == fewest}
    if not behind:
        rank = min(known, key=lambda rank: known[rank].collectives)
        waiting = next(iter(busy))
        return (
            f"rank {rank} left out a collective that rank {waiting} awaits at {busy[waiting].line}"
        )
    if len(behind) == len(positions):  # those that are inside torch may only be waiting
        behind = {r: each for r, each in behind.items() if not each.in_torch} or behind
    return ", and ".join(f"rank {rank} is stuck at {each.line}" for rank, each in behind.items())


class StallWatch:
    """Looks at the ranks while `busy` is set, and speaks when two looks find them unmoved."""

    def __init__(
        self,
        look: Callable[[], Sequence[Position | None]],
        timeout_s: float,
        before_looking: Callable[[], object],
    ) -> None:
        self.busy_since: float | None = None
        self._look, self._before_looking = look, before_looking
        self._interval_s = min(max(timeout_s / 8, 0.25), 30.0)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        before, said = None, None
        while not self._closed.wait(self._interval_s):
            since = self.busy_since
            if since is None or time.monotonic() - since < self._interval_s:
                continue
            self._before_looking()
            # A loop that never ends moves from line to line, so only collectives show progress.
            positions = self._look()
            now = (since, [each and each.collectives for each in positions])
            finding = blame(positions)
            if now == before and said != (since, finding):
                say(finding)
                said = since, finding
            before = now


def _collectives_begun() -> int:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    total = 0
    for group in list(c10d._world.pg_map) if c10d and hasattr(c10d, "_world") else ():
        with contextlib.suppress(RuntimeError):  # not every backend counts
            total += group._get_sequence_number_for_group()
    return total
