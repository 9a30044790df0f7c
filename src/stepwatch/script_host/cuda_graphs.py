"""A CUDA graph runs Python once, while it is captured, and its work at each replay."""

import functools
from collections.abc import Callable
from typing import Any

_NOTES = "_stepwatch_notes"


class Replays:
    """Puts off what a hook notes during a capture, in which CUDA forbids any wait."""

    def __init__(self, graph_class: Any) -> None:
        self._captured: list[Callable[[], None]] | None = None
        begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay

        @functools.wraps(begin)
        def begin_and_listen(graph: Any, *arguments: Any, **options: Any) -> None:
            begin(graph, *arguments, **options)
            self._captured = vars(graph)[_NOTES] = []

        @functools.wraps(end)
        def end_and_stop(graph: Any) -> None:
            self._captured = None
            end(graph)

        @functools.wraps(replay)
        def replay_and_note(graph: Any) -> None:
            replay(graph)
            for note in vars(graph).get(_NOTES, ()):
                self.whenever_it_runs(note)

        graph_class.capture_begin, graph_class.capture_end = begin_and_listen, end_and_stop
        graph_class.replay = replay_and_note

    @property
    def is_capturing(self) -> bool:
        return self._captured is not None

    def whenever_it_runs(self, note: Callable[[], None]) -> None:
        if self._captured is None:
            note()
        else:
            self._captured.append(note)
