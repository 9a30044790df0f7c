"""Regular expressions for benchmarks' names. A user's must not hang a command by backtracking."""

import contextlib
import re
import signal
import threading
import time
from collections.abc import Iterable, Iterator

from stepwatch.errors import UserError
from stepwatch.text import clip

NOT_A_PATTERN = (re.error, OverflowError, RecursionError)  # what `re.compile` raises
_ALLOWANCE_S = 1.0
_ORDINARY_NAME_S = 0.01  # enough for thousands of patterns


class Patterns:
    """Patterns whose searches share one allowance of processor time, since a slow one recurs."""

    def __init__(self, texts: Iterable[str], source: str) -> None:
        self._compiled = [re.compile(text) for text in texts]
        self._source = source
        self._left_s = _ALLOWANCE_S

    def found_in(self, name: str) -> set[str]:
        """The texts of the patterns that `name` contains."""
        found: set[str] = set()
        if not self._compiled:
            return found
        pattern, began = self._compiled[0], time.thread_time()
        try:
            with _time_limit(max(self._left_s, 0) + _ORDINARY_NAME_S):
                for pattern in self._compiled:
                    if pattern.search(name):
                        found.add(pattern.pattern)
        except TimeoutError:
            raise UserError(
                f"{self._source} {clip(pattern.pattern, 200)!r} takes too long to match "
                f"{clip(name, 200)}. Write it without a repeat inside a repeat, such as (a+)+."
            ) from None
        spent_s = time.thread_time() - began
        self._left_s = min(self._left_s + _ORDINARY_NAME_S - spent_s, _ALLOWANCE_S)
        return found


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in the block. Only a signal stops `re`, and only in the main thread."""

    def stop(*_: object) -> None:
        raise TimeoutError

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def bench_pattern(name: str) -> str:
    """What `--bench` takes to choose this benchmark alone."""
    pattern = re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", name)
    # A quote inside quotes is unreadable, and what cannot be seen is unsafe to paste.
    if not pattern.isprintable():
        pattern = "".join(each if each.isprintable() else _escaped(each) for each in pattern)
    return "^" + pattern.replace("'", ".") + "$"


def _escaped(character: str) -> str:
    code = ord(character)
    return f"\\x{code:02x}" if code < 0x100 else ascii(character)[1:-1]
