"""How much a script's data loader has prepared ahead."""

import contextlib
import functools
import weakref
from typing import Any

from stepwatch.guard.import_hook import after_import


class Queues:
    """Knows each queue that is made from now on, torch's `DataLoader`'s among them."""

    def __init__(self) -> None:
        self._known: list[weakref.ref[Any]] = []
        for module in ("queue", "multiprocessing.queues"):
            after_import(module, lambda module: self._follow(module.Queue))

    def longest(self) -> int:
        sizes = [0]
        for reference in self._known.copy():
            if (queue := reference()) is not None:
                with contextlib.suppress(NotImplementedError):  # between processes, on macOS
                    sizes.append(queue.qsize())
        return max(sizes)

    def _follow(self, kind: Any) -> None:
        make = kind.__init__

        @functools.wraps(make)
        def make_and_note(queue: Any, *arguments: Any, **options: Any) -> None:
            make(queue, *arguments, **options)
            self._known.append(weakref.ref(queue, self._known.remove))

        kind.__init__ = make_and_note
