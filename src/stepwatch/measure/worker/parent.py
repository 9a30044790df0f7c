"""The process that workers are forked from. It takes them with it when the controller goes away."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

from . import import_graph, imports, linux
from .preloading import collector_paused, import_all
from .wire import Message, encode, receive

# What a new worker does, given the request for it and its channel.
Work = Callable[[Message, int], object]


def main(descriptor: int) -> None:
    # The kernel ends an orphaned, frozen group with this signal, which `nohup` has us ignore.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # Only this parent may move its memory: what a suite has made must lie as in any process.
    serve(socket.socket(fileno=descriptor), _begin_afresh, linux.make_forks_cheap)


def serve(
    channel: socket.socket, work: Work, after_preloading: Callable[[], object] = lambda: None
) -> NoReturn:
    children: set[int] = set()
    try:
        while True:
            request, descriptors = receive(channel)
            if request is None:
                break
            if request["do"] == "preload":
                reply = preload(request, after_preloading)
            elif request["do"] == "start":
                pid = os.fork()
                if pid == 0:
                    channel.close()
                    _become_worker(work, request, *descriptors)
                for sent in descriptors:
                    os.close(sent)
                children.add(pid)
                reply = {"pid": pid}
            else:
                reply = {"exit_code": _reap(request["pid"], children, request["do"] == "kill")}
            channel.sendall(encode(reply))
    finally:
        for pid in children | linux.others_in_own_session():
            _kill(pid)
        os._exit(0)  # finalising torch takes about a second


def may_fork() -> bool:
    """Whether a fork would be all that this process is."""
    reaps_as_usual = signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
    return reaps_as_usual and linux.is_solitary() and not _device_started()


def preload(request: Message, afterwards: Callable[[], object]) -> Message:
    """Import libraries once for all workers, and say whether forking is still sound."""
    imports.pin(request.get("pinned", {}), {})
    # A library that asks `torch.cuda.is_available()` as it is imported then leaves CUDA unstarted.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    failed: list[str] = []
    if missing := [name for name in request["modules"] if name not in sys.modules]:
        with collector_paused():  # or it would look through all of it twice
            with import_graph.recording():
                failed = import_all(missing)
            # All is then old, so a child seldom looks at it. Freezing would hide what that costs.
            gc.collect()
        afterwards()
    is_own = any(name in sys.modules for name in request.get("own", ()))
    unsound = is_own or threading.active_count() > 1
    return {"usable": not unsound and not _device_started(), "failed": failed}


def _device_started() -> bool:
    """Whether CUDA has started. Only a child can tell: torch marks it as a bad fork."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None:
        return False
    pid = os.fork()
    if pid == 0:
        os._exit(int(getattr(cuda, "_is_in_bad_fork", bool)()))
    return os.waitpid(pid, 0)[1] != 0


def _kill(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # a child that was just forked has no group yet
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _reap(pid: int, children: set[int], kill: bool) -> int | None:
    if kill:
        _kill(pid)
    ended, status = os.waitpid(pid, 0 if kill else os.WNOHANG)
    if not ended:
        return None
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)  # whatever it left behind
    children.discard(pid)
    return os.waitstatus_to_exitcode(status)


def _become_worker(work: Work, request: Message, channel: int, output: int) -> NoReturn:
    try:
        linux.die_with_parent()
        os.setpgid(0, 0)  # in our session, so that the kernel ends a frozen group if we are killed
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        work(request, channel)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    os._exit(1)


def _begin_afresh(request: Message, channel: int) -> NoReturn:
    os.chdir(request["cwd"])
    if request["command"]:
        os.set_inheritable(channel, True)
        command = [*request["command"], str(channel)]
        os.execve(command[0], command, request["variables"])
    os.environ.update(request["variables"])
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    from . import boot, worker

    boot.load("guard.inside").start()
    worker.main(channel)
