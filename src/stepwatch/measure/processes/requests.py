"""What a side can be asked to do."""

import contextlib
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from stepwatch.measure.processes.handles import WorkerProcess
from stepwatch.measure.processes.replies import (
    Finished,
    Followed,
    Observations,
    Prepared,
    Profiled,
    Sampled,
    Started,
    Traced,
)
from stepwatch.numerics.records import Trace, TracePlan
from stepwatch.process import core_count


class SampleRequest(NamedTuple):
    number: int
    repeat: int
    keeps_set_up: bool = False  # whether to leave out asv's set-up before each call
    ahead: int = 0  # samples that will be asked for next, which a script may take at once
    in_window: bool = False  # a workload then follows its peak, which slows it a little

    @property
    def calls(self) -> int:
        return self.number * self.repeat


class ProfileRequest(NamedTuple):
    kind: str  # "time", or "count" for the work and the memory
    metrics: Sequence[str]  # for a workload's sample
    roots: Sequence[tuple[str, str]]  # the project's folders, each with its path in the repository
    sources: Sequence[str]  # where the files of a built project come from
    calls: int = 1  # to average over
    timeline: bool = False
    warms_up: bool = False  # so it need not time each line, which may slow a call fifty times


class Worker(WorkerProcess):
    """One side, running. Nothing above this class knows that a side is a single process.

    A request that gets no answer raises SideError. `begin_…` lets both sides work at once, until
    `wait…`. The requests that get a worker ready are sent by launcher.py and pool.py.
    """

    def wait(self, timeout_s: float) -> Started:
        return self.reply(Started, timeout_s)

    def fill_cache(self, timeout_s: float) -> Observations:
        return self.ask("cache", Observations, timeout_s)

    def begin_set_up(self, keys: Sequence[str], again: bool = False) -> None:
        self.send("set_up_again" if again else "prepare", metrics=keys)

    def wait_for_set_up(self, timeout_s: float) -> Prepared:
        reply = self.reply(Prepared, timeout_s)
        if self.runs_script:  # whose memory is that of other processes
            return msgspec.structs.replace(reply, peak_bytes=self._resident_bytes())
        return reply

    def sample(self, request: SampleRequest, timeout_s: float) -> Sampled:
        """Take a sample of the metrics that the worker was set up for."""
        return self.ask("sample", Sampled, timeout_s, **request._asdict())

    def begin_relay(
        self, sample: SampleRequest, count: int, peer: "Worker", line: socket.socket, leads: bool
    ) -> None:
        """Ask for `count` samples in turns with `peer`. The leader wakes the follower."""
        relay = {"count": count, "leads": leads, "peer": peer.pid}
        self.send("sample", [line.fileno()], leads, relay=relay, **sample._asdict())

    def begin_numerics(self, keys: Sequence[str], plan: TracePlan) -> None:
        """Follow the numbers of a run, which includes its set-up."""
        self.send("numerics", metrics=keys, plan=plan)

    def wait_for_numerics(self, timeout_s: float) -> Trace:
        return self.reply(Followed, timeout_s).trace

    def begin_importing_profiler(self) -> None:
        self.send("import_profiler")

    def begin_profiling(self, request: ProfileRequest) -> None:
        self.send("profile", **request._asdict())

    def wait_for_profile(self, timeout_s: float) -> Profiled:
        return self.reply(Profiled, timeout_s)

    def begin_tracing(self, roots: Sequence[str], timeout_s: float) -> None:
        self.ask("trace", Started, timeout_s, roots=roots)

    def take_trace(self, timeout_s: float) -> Traced:
        """What the worker has used since the last call."""
        return self.ask("take_trace", Traced, timeout_s)

    def begin_importing_module(self, module: str, cwd: Path, watch_imports: bool) -> None:
        self.send("import_module", module=module, cwd=str(cwd), watch_imports=watch_imports)

    def wait_for_module(self, timeout_s: float) -> bool:
        """Returns whether the worker may now `fork`."""
        return self.wait(timeout_s).may_fork

    def fork(self) -> "Worker":
        """Another worker, in this one's state. This one is then good only for more forks."""
        return Worker(self._as_parent, self.side, Path(), forked=True)

    def preload_for_forks(self, libraries: Sequence[str]) -> bool:
        """Returns whether the worker may still fork."""
        reply = self._as_parent.ask_if_alive({"do": "preload", "modules": libraries})
        return bool(reply and reply["usable"])

    def finish(self, timeout_s: float) -> Finished:
        return self.ask("finish", Finished, timeout_s)

    def leaves_room_for_twin(self) -> bool:
        return self._resident_bytes() <= psutil.virtual_memory().available

    def _resident_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            return sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
        return 0

    def leaves_a_core(self, busy_for_s: float) -> bool:
        """Whether it has got by on one thread, with no child, and the machine has another core."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            is_alone = self.forked and not process.children()
            return is_alone and core_count() > 1 and sum(process.cpu_times()) < 1.1 * busy_for_s
        return False

    def pin(self, cores: set[int]) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError, psutil.Error):
                scripts = psutil.Process(self.pid).children(True) if self.runs_script else []
                for pid in (self.pid, *(process.pid for process in scripts)):
                    os.sched_setaffinity(pid, cores)
