"""How much a script's data loader has prepared ahead."""

import collections
import contextlib
import weakref
from typing import Any

from stepwatch.backends.patches import for_good
from stepwatch.guard.import_hook import after_import

_RECENT_STEPS = 24


class Queues:
    """Knows each queue that is made from now on, torch's `DataLoader`'s among them."""

    def __init__(self) -> None:
        self._known: list[weakref.ref[Any]] = []
        self._recent = collections.deque([0], _RECENT_STEPS)
        for module in ("queue", "multiprocessing.queues"):
            after_import(module, lambda own: for_good.after(own.Queue, "__init__", self._follow))

    def longest(self, steps: int) -> int:
        """The most that a queue has held lately, since it empties at the end of each epoch.

        Of several `steps` in one go only the last third count, or what they used up would not show.
        """
        return max([*self._recent][-(steps // 3) :])

    def look(self) -> None:
        sizes = [0]
        for reference in self._known.copy():
            if (queue := reference()) is not None:
                with contextlib.suppress(NotImplementedError):  # between processes, on macOS
                    sizes.append(queue.qsize())
        self._recent.append(max(sizes))

    def _follow(self, queue: Any, *_: object) -> None:
        self._known.append(weakref.ref(queue, self._known.remove))
