"""What a worker has printed about its ranks, which explains a later time-out or death.

`workloads/ranks/stalls.py` writes these lines.
"""

import re

_LINE = re.compile(rb"\[stepwatch\] (this process is )?(rank \d+)( [^\n]*)\n")


class RankLog:
    def __init__(self) -> None:
        self._own_rank = ""
        self._finding = ""
        self._unfinished = b""

    def read(self, output: bytes) -> None:
        output = self._unfinished + output
        for is_own, rank, rest in _LINE.findall(output):
            if is_own:
                self._own_rank = rank.decode()
            else:
                self._finding = (rank + rest).decode(errors="replace")[:300]
        self._unfinished = output.rpartition(b"\n")[2][-1000:]

    def clear(self) -> None:
        """Forget the finding, since the worker has answered after all."""
        self._finding = ""

    def on_timeout(self, reason: str) -> str:
        if self._finding:
            return f"{reason}: {self._finding}"
        return f"{self._own_rank} {reason}".lstrip()

    def on_death(self, reason: str, exit_code: int) -> str:
        gave_up = exit_code == 1 and re.match(
            r"rank \d+ (exited|crashed|was killed)", self._finding
        )
        return self._finding if gave_up else f"{self._own_rank} {reason}".lstrip()
