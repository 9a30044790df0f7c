"""What a side can be asked to do."""

import contextlib
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from stepwatch.measure.processes import WorkerProcess
from stepwatch.measure.replies import (
    Discovered,
    Done,
    Finished,
    Prepared,
    Profiled,
    Sampled,
    Versions,
)


class SampleRequest(NamedTuple):
    number: int
    repeat: int
    metrics: Sequence[str]  # their sample keys


class Worker:
    """One side, running. Nothing above this class knows that a side is a single process.

    A request that gets no answer raises SideError. `begin_…` lets both sides work at once, until
    `wait`.
    """

    def __init__(self, process: WorkerProcess) -> None:
        self._process = process
        self.side = process.side
        self.forked = process.forked

    def begin_entering(self, **place: Any) -> None:
        self._process.send("enter", **place)

    def begin_loading(self, cwd: Path, **benchmark: Any) -> None:
        self._process.send("load", cwd=str(cwd), kind=benchmark.pop("kind"), benchmark=benchmark)

    def begin_importing(self, modules: Sequence[str]) -> None:
        self._process.send("preload", modules=modules)

    def wait(self, timeout_s: float) -> None:
        self._process.reply(Done, timeout_s)

    def versions(self, timeout_s: float) -> dict[str, str]:
        return self._process.ask("versions", Versions, timeout_s).versions

    def discover(self, module: str, timeout_s: float) -> Discovered:
        return self._process.ask("discover", Discovered, timeout_s, module=module)

    def fill_cache(self, timeout_s: float) -> None:
        self._process.ask("cache", Done, timeout_s)

    def prepare(self, timeout_s: float) -> Prepared:
        return self._process.ask("prepare", Prepared, timeout_s)

    def sample(self, request: SampleRequest, timeout_s: float) -> Sampled:
        return self._process.ask("sample", Sampled, timeout_s, **request._asdict())

    def begin_relay(
        self, sample: SampleRequest, count: int, peer: "Worker", baton: socket.socket, leads: bool
    ) -> None:
        """Ask for `count` samples in turns with `peer`. The leader wakes the follower."""
        relay = {"count": count, "leads": leads, "peer": peer._process.pid}
        self._process.send("sample", [baton.fileno()], leads, relay=relay, **sample._asdict())

    def relayed_sample(self, timeout_s: float, peer: "Worker") -> Sampled:
        return self._process.reply(Sampled, timeout_s, peer._process)

    def profile(
        self, keys: Sequence[str], memory: bool, roots: Sequence[str], timeout_s: float
    ) -> Profiled:
        options = {"metrics": keys, "memory": memory, "roots": roots}
        return self._process.ask("profile", Profiled, timeout_s, **options)

    def finish(self, timeout_s: float) -> Finished:
        return self._process.ask("finish", Finished, timeout_s)

    def leaves_room_for_twin(self) -> bool:
        with contextlib.suppress(psutil.Error):
            used = psutil.Process(self._process.pid).memory_info().rss
            return used <= psutil.virtual_memory().available
        return True

    def pin(self, cores: set[int]) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self._process.pid, cores)

    def freeze(self) -> None:
        self._process.freeze()

    def kill(self) -> None:
        """Lets several workers die at once, before each is closed."""
        self._process.kill()

    def close(self) -> None:
        self._process.close()
