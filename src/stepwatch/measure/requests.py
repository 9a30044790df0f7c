"""What a side can be asked to do."""

import contextlib
import functools
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from stepwatch.measure.patience import Patience
from stepwatch.measure.processes import Parent, WorkerProcess
from stepwatch.measure.replies import (
    Discovered,
    Finished,
    Followed,
    Imported,
    Observations,
    Prepared,
    Profiled,
    Sampled,
    Started,
    Traced,
    Versions,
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


class Worker:
    """One side, running. Nothing above this class knows that a side is a single process.

    A request that gets no answer raises SideError. `begin_…` lets both sides work at once, until
    `wait…`.
    """

    def __init__(self, process: WorkerProcess) -> None:
        self._process = process
        self.side = process.side
        self.forked = process.forked

    def wait_with(self, patience: Patience | None) -> None:
        self._process.patience = patience

    def begin_entering(self, **place: Any) -> None:
        self._process.send("enter", **place)

    def begin_loading(self, cwd: Path, kind: str, watch_imports: bool, **benchmark: Any) -> None:
        options = {"kind": kind, "watch_imports": watch_imports and self.forked}
        self._process.send("load", cwd=str(cwd), benchmark=benchmark, **options)

    def expect_script(self) -> None:
        """It then gets time to clean up, however the worker is ended."""
        self._process.runs_script = True

    def begin_importing(self, modules: Sequence[str]) -> None:
        self._process.send("preload", modules=modules)

    def wait(self, timeout_s: float) -> Started:
        return self._process.reply(Started, timeout_s)

    def versions(self, timeout_s: float) -> dict[str, str]:
        return self._process.ask("versions", Versions, timeout_s).versions

    def discover(self, module: str, timeout_s: float) -> Discovered:
        return self._process.ask("discover", Discovered, timeout_s, module=module)

    def fill_cache(self, timeout_s: float) -> Observations:
        return self._process.ask("cache", Observations, timeout_s)

    def begin_set_up(self, keys: Sequence[str], again: bool = False) -> None:
        self._process.send("set_up_again" if again else "prepare", metrics=keys)

    def wait_for_set_up(self, timeout_s: float) -> Prepared:
        return self._process.reply(Prepared, timeout_s)

    def sample(self, request: SampleRequest, timeout_s: float) -> Sampled:
        """Of the metrics that it was set up for."""
        return self._process.ask("sample", Sampled, timeout_s, **request._asdict())

    def begin_relay(
        self, sample: SampleRequest, count: int, peer: "Worker", baton: socket.socket, leads: bool
    ) -> None:
        """Ask for `count` samples in turns with `peer`. The leader wakes the follower."""
        relay = {"count": count, "leads": leads, "peer": peer._process.pid}
        self._process.send("sample", [baton.fileno()], leads, relay=relay, **sample._asdict())

    def relayed_sample(self, timeout_s: float, peer: "Worker") -> Sampled:
        return self._process.reply(Sampled, timeout_s, peer._process)

    def begin_numerics(self, keys: Sequence[str], plan: TracePlan) -> None:
        """In place of a set-up."""
        self._process.send("numerics", metrics=keys, plan=plan)

    def wait_for_numerics(self, timeout_s: float) -> Trace:
        return self._process.reply(Followed, timeout_s).trace

    def begin_importing_profiler(self) -> None:
        self._process.send("import_profiler")

    def begin_profiling(self, request: ProfileRequest) -> None:
        self._process.send("profile", **request._asdict())

    def wait_for_profile(self, timeout_s: float) -> Profiled:
        return self._process.reply(Profiled, timeout_s)

    def begin_tracing(self, roots: Sequence[str], timeout_s: float) -> None:
        self._process.ask("trace", Started, timeout_s, roots=roots)

    def take_trace(self, timeout_s: float) -> Traced:
        """Since the last one."""
        return self._process.ask("take_trace", Traced, timeout_s)

    def begin_importing_module(self, module: str, cwd: Path, watch_imports: bool) -> None:
        self._process.send(
            "import_module", module=module, cwd=str(cwd), watch_imports=watch_imports
        )

    def wait_for_module(self, timeout_s: float) -> bool:
        """Whether it may now `fork`."""
        return self._process.reply(Imported, timeout_s).may_fork

    def fork(self) -> "Worker":
        """Another worker, in this one's state. This one is then good only for more forks."""
        return Worker(WorkerProcess(self._as_parent, self.side, Path(), forked=True))

    def preload_for_forks(self, libraries: Sequence[str]) -> bool:
        """Whether it may still fork."""
        reply = self._as_parent.ask_if_alive({"do": "preload", "modules": libraries})
        return bool(reply and reply["usable"])

    @functools.cached_property
    def _as_parent(self) -> Parent:
        return self._process.as_parent()

    def finish(self, timeout_s: float) -> Finished:
        return self._process.ask("finish", Finished, timeout_s)

    def leaves_room_for_twin(self) -> bool:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            used = sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
            return used <= psutil.virtual_memory().available
        return True

    def leaves_a_core(self, busy_for_s: float) -> bool:
        """Whether it has got by on one thread, with no child, and the machine has another core."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            is_alone = self.forked and not process.children()
            return is_alone and core_count() > 1 and sum(process.cpu_times()) < 1.1 * busy_for_s
        return False

    def pin(self, cores: set[int]) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError, psutil.Error):
                worker = psutil.Process(self._process.pid)
                for process in (
                    worker,
                    *(worker.children(recursive=True) if self._process.runs_script else ()),
                ):
                    os.sched_setaffinity(process.pid, cores)

    def freeze(self) -> None:
        self._process.freeze()

    def kill(self) -> None:
        """Lets several workers die at once, before each is closed."""
        self._process.kill()

    def close(self) -> None:
        self._process.close()
