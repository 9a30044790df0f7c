"""A CUDA graph runs Python once, while it is captured, and its work at each replay."""

from collections.abc import Callable
from typing import Any

from stepwatch.backends.patches import for_good

_NOTES = "_stepwatch_notes"


class Replays:
    """Puts off what a hook notes during a capture, in which CUDA forbids any wait."""

    def __init__(self, graph_class: Any) -> None:
        self._captured: list[Callable[[], None]] | None = None
        for_good.after(graph_class, "capture_begin", self._begin)
        for_good.before(graph_class, "capture_end", self._end)
        for_good.after(graph_class, "replay", self._replay)

    @property
    def is_capturing(self) -> bool:
        return self._captured is not None

    def whenever_it_runs(self, note: Callable[[], None]) -> None:
        if self._captured is None:
            note()
        else:
            self._captured.append(note)

    def _begin(self, graph: Any, *_: object) -> None:
        self._captured = vars(graph)[_NOTES] = []

    def _end(self, graph: Any) -> None:
        self._captured = None

    def _replay(self, graph: Any) -> None:
        for note in vars(graph).get(_NOTES, ()):
            self.whenever_it_runs(note)
