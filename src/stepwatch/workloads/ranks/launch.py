"""Starting a copy of a workload as another rank: by a fork where that is safe, as it is quick."""

import contextlib
import json
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch.errors import UserError
from stepwatch.workloads.ranks import peer

_RUN_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); exec(open(sys.argv.pop(1), 'rb').read())"
)


class ForkedProcess:
    """A fork that calls `run` and never returns, with as much of `subprocess.Popen` as we use."""

    def __init__(self, run: Callable[[], object]) -> None:
        self.returncode: int | None = None
        self._reaping = threading.Lock()
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = os.fork()
        if not self._pid:
            try:
                run()
            except BaseException:
                traceback.print_exc()
            os._exit(1)

    def poll(self) -> int | None:
        with self._reaping:
            if self.returncode is None:
                ended, status = os.waitpid(self._pid, os.WNOHANG)
                self.returncode = os.waitstatus_to_exitcode(status) if ended else None
            return self.returncode

    def wait(self, timeout: float = math.inf) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a fork", timeout)
            time.sleep(0.002)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self._pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class Peer(NamedTuple):
    """The first rank's handle on another."""

    process: ForkedProcess | subprocess.Popen[bytes]
    calls: Connection
    probes: Connection

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.calls.close()
        self.probes.close()


def may_fork() -> bool:
    """Whether this is the only thread. A fork would wait for ever for OpenMP's or CUDA's."""
    with contextlib.suppress(OSError):
        return sys.platform == "linux" and len(list(Path("/proc/self/task").iterdir())) == 1
    return False


def fork(subject: Any, variables: Mapping[str, str], earlier: Sequence[Peer]) -> Peer:
    (calls, their_calls), (probes, their_probes) = Pipe(), Pipe()

    def serve() -> None:
        for ours in (calls, probes, *(end for each in earlier for end in each[1:])):
            ours.close()
        os.environ.update(variables)
        peer.serve(subject, their_calls, their_probes)

    with their_calls, their_probes:
        return Peer(ForkedProcess(serve), calls, probes)


def spawn(subject: Any, variables: Mapping[str, str]) -> Peer:
    module, name = _importable_name(type(subject))
    (calls, their_calls), (probes, their_probes) = Pipe(), Pipe()
    with their_calls, their_probes:
        descriptors = [their_calls.fileno(), their_probes.fileno()]
        places = json.dumps([sys.path, _parents("stepwatch", module), descriptors], default=str)
        # Not as a script, which an overlay would take from the commit if it lay in the project.
        boot = str(Path(__file__).with_name("boot.py"))
        command = [sys.executable, "-B", "-c", _RUN_BOOT, boot, places]
        process = subprocess.Popen(command, env={**os.environ, **variables}, pass_fds=descriptors)
    with contextlib.suppress(ConnectionError):  # reading its answer reports that
        calls.send((module, name, _picklable(vars(subject))))
    return Peer(process, calls, probes)


def _importable_name(kind: type) -> tuple[str, str]:
    """The module and the name of a class. One made with `type` claims to be from `abc`."""
    for module in (kind.__module__, *list(sys.modules)):
        members = getattr(sys.modules.get(module), "__dict__", {})
        names = [name for name, member in members.items() if member is kind]
        if names and module not in ("__main__", "__mp_main__"):
            return module, names[0]
    raise UserError(
        f"the other ranks cannot import {kind.__qualname__}. Define it at the top of a module."
    )


def _parents(*modules: str) -> dict[str, str]:
    found = {}
    for top in (name.partition(".")[0] for name in modules):
        if file := getattr(sys.modules.get(top), "__file__", None):
            is_package = Path(file).stem == "__init__"
            found[top] = str(Path(file).parents[1 if is_package else 0])
    return found


def _picklable(state: Mapping[str, Any]) -> dict[str, bytes]:
    """The attributes that can be sent. The others are left to `build`, which every rank runs."""
    kept = {}
    for name, value in state.items():
        with contextlib.suppress(Exception):
            kept[name] = pickle.dumps(value)
    return kept
