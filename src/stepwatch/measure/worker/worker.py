"""A worker: answers the controller's requests about one side of a comparison."""

from __future__ import annotations

import contextlib
import os
import platform
import resource
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from . import bytecode, entropy, imports, preloading, relay
from .devices import drain_devices
from .observer import Observer
from .wire import Message, encode, receive

if TYPE_CHECKING:
    from .subjects import Subject

_LIBRARIES = ("torch", "transformers", "mlx", "numpy", "triton", "jax")


class Requests:
    """Each public method is a request."""

    subject: Subject

    def enter(self, request: Message) -> Message:
        """Become one side. A forked worker starts as neither."""
        if request["shuffle"]:
            entropy.age_allocator()
            entropy.shuffle_heap()
        entropy.reseed()
        sys.executable = request["python"]
        if "multiprocessing.spawn" in sys.modules:
            sys.modules["multiprocessing.spawn"].set_executable(sys.executable)
        if request["layout_file"]:
            imports.activate(request["layout_file"], starting=False)
        imports.pin(request["pinned"], request["fallbacks"])
        from .suite import Suite  # asv_runner may exist only now

        bytecode.keep(request["suite"], request["checkout"], request["scratch"])
        self._suite = Suite(request["suite"])
        self._inherited = preloading.Inherited()
        self._observer = Observer()
        return {}

    def discover(self, request: Message) -> Message:
        benchmarks = self._suite.describe(request["module"])
        return {"benchmarks": benchmarks, "libraries": self._inherited.new_libraries()}

    def versions(self, request: Message) -> Message:
        from importlib import metadata

        found = {"python": platform.python_version()}
        for name in _LIBRARIES:
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[name] = metadata.version(name)
        return {"versions": found}

    def load(self, request: Message) -> Message:
        from .subjects import make_subject

        os.chdir(request["cwd"])
        self._watches_imports, self._sampled = request["watch_imports"], False
        with self._observer.watching(self._watches_imports):
            benchmark = self._suite.load(**request["benchmark"])
        self.subject = make_subject(request["kind"], benchmark)
        return {"late_settings": self._observer.report()["late_settings"]}

    def preload(self, request: Message) -> Message:
        preloading.import_all(request["modules"])
        return {}

    def cache(self, request: Message) -> Message:
        from .suite import write_cache

        with self._observer.watching(imports=False):
            write_cache(self.subject.benchmark)
        return self._observer.report()

    def prepare(self, request: Message) -> Message:
        from .subjects import TimingSubject
        from .suite import read_cache

        before = _usage()
        with self._observer.watching(self._watches_imports):
            read_cache(self.subject.benchmark)
            self.subject.prepare(request["metrics"])
        reply = _set_up_since(before) | {"late_settings": self._observer.report()["late_settings"]}
        sources = self.subject.benchmark._attr_sources
        periods = (getattr(source, "longest_period", None) for source in sources)
        reply["longest_period"] = int(next(filter(None, periods), 0))
        if isinstance(self.subject, TimingSubject):
            benchmark = self.subject.benchmark
            reply["number"] = self.subject.fixed_number()
            reply["warmup_s"] = float(benchmark.warmup_time)
            reply["cold"] = benchmark.warmup_time == 0 and benchmark.repeat == 1
            reply["may_keep_set_up"] = self.subject.may_keep_set_up()
        return reply

    def set_up_again(self, request: Message) -> Message:
        before = _usage()
        self.subject.set_up_again()  # type: ignore[attr-defined]
        return _set_up_since(before)

    def sample(self, request: Message) -> Message:
        first, self._sampled = not self._sampled, True
        watching = self._observer.watching(self._watches_imports, sampling=True)
        with watching if first else contextlib.nullcontext():
            before = _usage()
            readings = self.subject.sample(request)
            return {"readings": readings, "usage": _usage_since(before)}

    def profile(self, request: Message) -> Message:
        from .profiling import profile_once

        return profile_once(self.subject, request)

    def finish(self, request: Message) -> Message:
        device = self.subject.device()
        observed = self.subject.observed_elsewhere() or self._observer.report()
        self.subject.benchmark.do_teardown()
        del self.subject
        libraries = self._inherited.new_libraries()
        return {"libraries": libraries, "device": device, "observed": observed}


def main(descriptor: int) -> NoReturn:
    os.set_inheritable(descriptor, False)
    channel = socket.socket(fileno=descriptor)
    requests = Requests()
    pid = os.getpid()
    while True:
        request, descriptors = receive(channel)
        if request is None:
            os._exit(0)
        plan = request.get("relay")
        for _ in relay.own_turns(descriptors[0], **plan) if plan else [None]:
            try:
                reply = getattr(requests, request["do"])(request)
            except BaseException as error:
                reply = _explain(error)
            if os.getpid() != pid:
                os._exit(0)  # the benchmark forked, and its child must not answer too
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            channel.sendall(encode(reply))
            if "failure" in reply or "skip" in reply:
                break


def _usage() -> tuple[float, float, float, int]:
    """Wall time; processor time here, and in other threads and finished children; page faults."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    own = time.thread_time()
    elsewhere = time.process_time() - own + children.ru_utime + children.ru_stime
    return time.perf_counter(), own, elsewhere, resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _usage_since(before: tuple[float, ...]) -> list[float]:
    drain_devices()  # or what it left queued would run during the other side's sample
    return [now - before[index] for index, now in enumerate(_usage())]


def _set_up_since(before: tuple[float, ...]) -> Message:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "usage": _usage_since(before),
        "peak_bytes": peak * (1 if sys.platform == "darwin" else 1024),
    }


def _explain(error: BaseException) -> Message:
    # By name, since the error may be that asv_runner cannot be imported.
    names = {kind.__name__ for kind in type(error).__mro__}
    if {"Skipped", "SkipNotImplemented"} & names:
        return {"skip": str(error) or "raised SkipNotImplemented"}
    if "ScriptError" in names:  # it has printed the script's own traceback
        return {"failure": str(error), "traceback": "", "timed_out": "ScriptTimeout" in names}
    report: Any = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not _is_machinery(frame.filename)]
    summary = f"{type(error).__name__}: {error}".strip().removesuffix(":")
    return {"failure": summary, "traceback": "".join(report.format()), "timed_out": False}


def _is_machinery(filename: str) -> bool:
    path = Path(filename)
    return (
        path.parent == Path(__file__).parent
        or filename.startswith(("<frozen", "<timeit"))
        or bool({"asv_runner", "importlib", "timeit.py"} & set(path.parts))
    )
