"""A worker: answers the controller's requests about one side of a comparison."""

from __future__ import annotations

import contextlib
import operator
import os
import platform
import random
import resource
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from . import bytecode, entropy, imports, linux, parent, preloading
from .channel import RequestChannel
from .devices import device_in_use, drain_devices, metal_bytes, peak_resident_bytes
from .frozen_suite import FrozenSuite
from .observer import Observer
from .pytest_subject import PytestCase, PytestSubject
from .subjects import ScriptSubject, Subject, make_subject
from .wire import PYTEST_MANIFEST, Escape, Message, Refusal, encode

if TYPE_CHECKING:
    from .tracing import Tracer

_LIBRARIES = ("torch", "transformers", "mlx", "numpy", "triton", "jax")


class Requests:
    """Answers the controller. Each public method is a request."""

    subject: Subject

    def __init__(self, channel: RequestChannel) -> None:
        self._channel = channel
        self._interrupted: tuple[float, ...] | None = None  # the usage when the request came
        self._tracer: Tracer | None = None
        self._import_peak_bytes = 0

    def _serve(self, can_answer: Callable[[Message], bool]) -> None:
        while can_answer(request := self._channel.request):
            try:
                reply = getattr(self, request["do"])(request)
            except Escape:
                raise
            except BaseException as error:
                reply = _explain(error)
            self._channel.answer(reply)

    def _run_test(self, subject: Any) -> Message:
        """Requests are served from inside a pytest test. This answers the last of them."""
        with contextlib.ExitStack() as setting_up:
            self._interrupted = _usage()
            setting_up.enter_context(self._observer.watching(self._watches_imports))

            def serve(can_answer: Callable[[Message], bool]) -> None:
                setting_up.close()
                self._serve(can_answer)
                self._interrupted = _usage()  # running the test again is part of the next request

            subject.run(serve)
        self._interrupted = None
        return self.finish(self._channel.request)

    def _usage_at_request(self) -> tuple[float, ...]:
        before, self._interrupted = self._interrupted, None
        return before or _usage()

    def _set_up_since(self, before: tuple[float, ...]) -> Message:
        return {
            "usage": self.subject.describe_usage(_usage_since(before))["usage"],
            "peak_bytes": max(peak_resident_bytes(), self._import_peak_bytes),
            "metal_bytes": metal_bytes(),
        }

    def enter(self, request: Message) -> Message:
        """Become one side. A forked worker starts as neither."""
        if request["shuffle"]:
            entropy.age_allocator()
            entropy.shuffle_heap()
        entropy.reseed()
        self._is_forked, self._checkout = request["forked"], request["checkout"]
        sys.executable = request["python"]
        if "multiprocessing.spawn" in sys.modules:
            sys.modules["multiprocessing.spawn"].set_executable(sys.executable)
        sys.path[:0] = [folder for folder in request["packages"] if folder not in sys.path]
        if request["layout_file"]:
            imports.activate(request["layout_file"], starting=False)
        imports.pin(request["pinned"], request["fallbacks"])
        suite = Path(request["suite"])
        own = {suite.name: str(suite.parent)}
        imports.pin_in_children(request["pinned"] | own, request["fallbacks"])
        from .suite import Suite  # asv_runner may exist only now

        if Path(request["suite"], PYTEST_MANIFEST).is_file():
            from .pytest_suite import PytestSuite

            bytecode.keep(os.devnull, request["checkout"], request["scratch"])  # they are copies
            self._suite: Suite | PytestSuite = PytestSuite(request["suite"], request["checkout"])
        else:
            bytecode.keep(request["suite"], request["checkout"], request["scratch"])
            self._suite = Suite(request["suite"])
            if request["frozen"]:
                FrozenSuite(suite, Path(request["frozen"])).install()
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
        return found

    def load(self, request: Message) -> Message:
        os.chdir(request["cwd"])
        self._observer.settle_in()
        self._watches_imports, self._sampled = request["watch_imports"], False
        with self._observer.watching(self._watches_imports):
            benchmark = self._suite.load(**request["benchmark"])
        is_test = isinstance(benchmark, PytestCase)
        kind = request["kind"]
        self.subject = PytestSubject(benchmark) if is_test else make_subject(kind, benchmark)
        return {"late_settings": self._observer.report()["late_settings"]}

    def preload(self, request: Message) -> Message:
        preloading.import_all(request["modules"])
        return {}

    def cache(self, request: Message) -> Message:
        with self._observer.watching(imports=False):
            self.subject.write_cache()
        return self._observer.report()

    def prepare(self, request: Message) -> Message:
        if isinstance(self.subject, PytestSubject) and not self.subject.is_running:
            return self._run_test(self.subject)
        before = self._usage_at_request()
        with self._observer.watching(self._watches_imports):
            self.subject.read_cache()
            if isinstance(self.subject, ScriptSubject) and self._is_clean_fork():
                self.subject.allow_forks()
            self.subject.prepare(request["metrics"])
        late_settings = self._whereabouts()["observed"]["late_settings"]
        return self._set_up_since(before) | self.subject.pace() | {"late_settings": late_settings}

    def _whereabouts(self) -> Message:
        return {"observed": self._observer.report()} | self.subject.whereabouts()

    def _is_clean_fork(self) -> bool:
        """Whether it has a parent's libraries, and the suite has changed no setting for them."""
        if not self._is_forked or self._observer.report()["settings"]:
            return False
        modules = (sys.modules.get(name) for name in self._inherited.new_modules())
        files = (str(getattr(module, "__dict__", {}).get("__file__")) for module in modules)
        return not any(file.startswith(self._checkout) for file in files)

    def set_up_again(self, request: Message) -> Message:
        before = self._usage_at_request()
        self.subject.set_up_again()  # type: ignore[attr-defined]
        return self._set_up_since(before)

    def sample(self, request: Message) -> Message:
        first, self._sampled = not self._sampled, True
        watching = self._observer.watching(self._watches_imports, sampling=True)
        with watching if first else contextlib.nullcontext():
            before = self._usage_at_request()
            readings = self.subject.sample(request)
            return {"readings": readings, **self.subject.describe_usage(_usage_since(before))}

    def numerics(self, request: Message) -> Message:
        self.prepare(request)
        return self.subject.follow_numbers(request["plan"])  # type: ignore[attr-defined, no-any-return]

    def import_profiler(self, request: Message) -> Message:
        if "torch" in sys.modules:
            preloading.import_all(["torch._dynamo"])  # as its profiler would, on starting
        return {}

    def profile(self, request: Message) -> Message:
        from .profiling import profile_once

        return profile_once(self.subject, request)

    def trace(self, request: Message) -> Message:
        from .tracing import Tracer

        self._tracer = Tracer(request["roots"])
        return {}

    def take_trace(self, request: Message) -> Message:
        return self._tracer.take() if self._tracer else {}

    def import_module(self, request: Message) -> Message:
        """Import a module for forks, which must not affect each other.

        All later requests are served from inside, since pytest keeps its tests only there.
        """
        os.chdir(request["cwd"])
        folder, shared = Path.cwd(), linux.shared_with_forks()

        def serve() -> None:
            importing.close()
            self._import_peak_bytes = peak_resident_bytes()  # a fork starts counting anew
            with self._untraced():
                has_moved = Path.cwd() != folder and self._suite.works_in_own_folder
                used_folder = has_moved or any(folder.iterdir())
                self_contained = not used_folder and linux.shared_with_forks() <= shared
                may_fork = self_contained and parent.may_fork()
            self._channel.answer({"may_fork": may_fork})
            self._serve(lambda request: True)

        with contextlib.ExitStack() as importing:
            importing.enter_context(self._observer.watching(request["watch_imports"]))
            self._suite.with_module(request["module"], serve)
        return {"may_fork": False}

    def become_parent(self, request: Message) -> NoReturn:
        """From now on, fork workers that go on from here."""
        seeded = random.getstate()  # a fork would get another seed

        def work(request: Message, channel: int) -> None:
            untraced.close()
            random.setstate(seeded)
            self._channel = RequestChannel(channel)
            self._serve(lambda request: True)

        untraced = contextlib.ExitStack()
        untraced.enter_context(self._untraced())
        self._channel.socket.sendall(encode({}))
        parent.serve(self._channel.socket, work)

    def _untraced(self) -> contextlib.AbstractContextManager[None]:
        return self._tracer.paused() if self._tracer else contextlib.nullcontext()

    def finish(self, request: Message) -> Message:
        reply = self._whereabouts()
        self.subject.benchmark.do_teardown()
        written_bytes = linux.written_bytes() - self.subject.written_before
        del self.subject
        libraries = [*self._inherited.new_libraries(), *reply["observed"].get("libraries", ())]
        self._inherited = preloading.Inherited()  # a spawned worker goes on to other benchmarks
        return reply | {"libraries": libraries, "written_bytes": written_bytes}


def main(descriptor: int) -> NoReturn:
    Requests(RequestChannel(descriptor))._serve(lambda request: True)
    os._exit(0)


def _usage() -> tuple[float, float, float, int, float]:
    """The counters behind the fields of `Usage`, up to `stolen_s`."""
    queued_s, children = linux.queued_s(), resource.getrusage(resource.RUSAGE_CHILDREN)
    own = time.thread_time()
    elsewhere = time.process_time() - own + children.ru_utime + children.ru_stime
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    return time.perf_counter(), own, elsewhere, faults, queued_s


def _usage_since(before: tuple[float, ...]) -> list[float]:
    drain_devices()  # or what it left queued would run during the other side's sample
    wall_s, own_s, elsewhere_s, faults, queued_s = map(operator.sub, _usage(), before)
    # Its own threads steal nothing, and a device works on while the host is kept waiting.
    idle_s = max(wall_s - own_s - elsewhere_s, 0.0) if device_in_use() == "cpu" else 0.0
    return [wall_s, own_s, elsewhere_s, faults, min(queued_s, idle_s)]


def _explain(error: BaseException) -> Message:
    if isinstance(error, Refusal):
        return {"timed_out": False, **error.reply}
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
