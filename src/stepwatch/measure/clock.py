"""A clock that stands still while this process does, as after Ctrl-Z."""

import threading
import time

_BEAT_S, _SUSPENDED_S = 0.25, 1.0


class _AwakeClock:
    """A thread reads it all the time, so only a suspension leaves a gap between two readings."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._last = self._asleep_s = 0.0

    def __call__(self) -> float:
        with self._lock:
            now = time.monotonic()
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._beat, daemon=True)
                self._thread.start()
            elif now - self._last > _SUSPENDED_S:
                self._asleep_s += now - self._last
            self._last = now
            return now - self._asleep_s

    def _beat(self) -> None:
        while True:
            time.sleep(_BEAT_S)
            self()


awake_s = _AwakeClock()
