"""The time that a command may spend."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator

from stepwatch.measure.clock import awake_s


class Budget:
    """Counts down from when it is made. Builds, time-outs and waiting for the lock are excused."""

    def __init__(
        self,
        seconds: float = math.inf,
        overtime_s: float = 0.0,
        clock: Callable[[], float] = awake_s,
    ) -> None:
        self.overtime_s = overtime_s  # the end of `left_s`, which only some work may use
        self.clock = clock
        self._excused_s = [0.0]  # in a list, which its parts share
        self._began = self._now()
        self._end = self._began + seconds + overtime_s

    @property
    def spent_s(self) -> float:
        return self._now() - self._began

    @property
    def left_s(self) -> float:
        return self._end - self._now()

    @property
    def is_spent(self) -> bool:
        return self.left_s <= 0

    def part(self, seconds: float) -> "Budget":
        """The next `seconds` of this budget, or all that is left of it."""
        part = copy.copy(self)
        part.overtime_s = 0.0
        part._began = self._now()
        part._end = min(self._end, part._began + seconds)
        return part

    def top_up_from_overtime(self, seconds: float) -> None:
        """Leave at least so much that any work may use, as far as overtime can give it."""
        self.overtime_s = max(min(self.overtime_s, self.left_s - seconds), 0.0)

    def end(self) -> None:
        self._end = -math.inf

    def excuse(self, seconds: float) -> None:
        """Give back time that has passed, to the whole and to all of its parts."""
        self._excused_s[0] += seconds

    @contextlib.contextmanager
    def excusing(self) -> Iterator[None]:
        began = self.clock()
        try:
            yield
        finally:
            self.excuse(self.clock() - began)

    def _now(self) -> float:
        return self.clock() - self._excused_s[0]
