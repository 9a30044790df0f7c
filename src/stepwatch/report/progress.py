"""Progress on stderr: one live line in a terminal, and occasional plain lines elsewhere."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator

from rich.live import Live
from rich.text import Text

from stepwatch.progress import Progress
from stepwatch.report.plain_text import one_line
from stepwatch.report.terminal import make_console

_BAR_CELLS = 20


class _Plain(Progress):
    _PAUSE_S = 10.0

    def __init__(self, stages: bool) -> None:
        self._stages = stages
        self._next_line = 0.0

    def stage(self, text: str) -> None:
        if self._stages:
            self.say(text)

    def say(self, text: str) -> None:
        print(f"{one_line(text)}\n", end="", file=sys.stderr, flush=True)  # whole, from any thread

    def sampling(self, name: str, decided: int, total: int, left_s: float) -> None:
        if self._stages and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + self._PAUSE_S
            self.say(f"Measuring: {decided} of {total} decided, at most {left_s:.0f} s to go")


class _Live(Progress):
    """Drawn only between measurements: a refreshing thread would disturb them."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def stage(self, text: str) -> None:
        self._show(Text(f"{one_line(text)}…"))

    def say(self, text: str) -> None:
        self._live.console.print(one_line(text))

    def sampling(self, name: str, decided: int, total: int, left_s: float) -> None:
        limit = f", at most {left_s:.0f} s to go" if math.isfinite(left_s) else ""
        done = _BAR_CELLS * decided // total
        bar = (("━" * done, "cyan"), ("─" * (_BAR_CELLS - done), "dim"))
        state = f" {decided}/{total} decided{limit}  "
        self._show(Text.assemble(*bar, state, (one_line(name), "dim")))

    def _show(self, text: Text) -> None:
        text.truncate(self._live.console.width - 1, overflow="ellipsis")
        self._live.update(text, refresh=True)


@contextlib.contextmanager
def progress_on_stderr(*, log_stages: bool = True) -> Iterator[Progress]:
    """A command that goes through many commits logs a line for each, and not their stages."""
    console = make_console(sys.stderr)
    if not console.is_interactive:
        yield _Plain(log_stages)
        return
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        yield _Live(live)
