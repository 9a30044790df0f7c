"""Two workers hand the turn to each other, which is quicker than through the controller."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Generator


def own_turns(baton: int, count: int, leads: bool, peer: int) -> Generator[None, None, None]:
    """Yield once for each turn of this worker, with the peer frozen. Ends early if it has gone.

    Whoever takes the turn freezes the other. A worker that froze itself could miss its waking.
    `baton` stays a bare descriptor, since a suite may have barred `socket` to keep itself offline.
    """
    os.set_inheritable(baton, False)
    try:
        for turn in range(count):
            if turn or not leads:
                if not os.read(baton, 1):
                    return
                _signal(peer, signal.SIGSTOP)
                os.sched_yield()  # it needs the core for a moment in order to stop
            yield
            if leads or turn < count - 1:
                os.write(baton, b".")
                _signal(peer, signal.SIGCONT)
    except ConnectionError:
        return
    finally:
        os.close(baton)


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
