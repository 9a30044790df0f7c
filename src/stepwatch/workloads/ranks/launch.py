"""Starting a copy of a workload as another rank: by a fork where that is safe, as it is quick."""

import contextlib
import json
import os
import pickle
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from stepwatch.errors import UserError
from stepwatch.workloads.ranks import peer

_RUN_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); exec(open(sys.argv.pop(1), 'rb').read())"
)


class Peer:
    """The first rank's handle on another."""

    def __init__(self, pid: int, calls: Connection, probes: Connection) -> None:
        self.calls, self.probes = calls, probes
        self._pid = pid
        self._exit_code: int | None = None
        self._reaping = threading.Lock()

    def exit_code(self, wait: bool = False) -> int | None:
        with self._reaping:
            if self._exit_code is None:
                ended, status = os.waitpid(self._pid, 0 if wait else os.WNOHANG)
                self._exit_code = os.waitstatus_to_exitcode(status) if ended else None
            return self._exit_code

    def kill(self) -> None:
        if self.exit_code() is None:
            os.kill(self._pid, signal.SIGKILL)
            self.exit_code(wait=True)

    def hang_up(self) -> None:
        self.calls.close()
        self.probes.close()


def may_fork() -> bool:
    """A fork has none of its parent's threads, and would wait for ever for OpenMP's or CUDA's."""
    with contextlib.suppress(OSError):
        return sys.platform == "linux" and len(list(Path("/proc/self/task").iterdir())) == 1
    return False


def fork(subject: Any, variables: Mapping[str, str], elders: Sequence[Peer]) -> Peer:
    (calls, their_calls), (probes, their_probes) = Pipe(), Pipe()
    sys.stdout.flush()
    sys.stderr.flush()
    handle = Peer(pid := os.fork(), calls, probes)
    if pid == 0:
        for each in (*elders, handle):
            each.hang_up()
        os.environ.update(variables)
        peer.serve(subject, their_calls, their_probes)
    their_calls.close()
    their_probes.close()
    return handle


def spawn(subject: Any, variables: Mapping[str, str]) -> Peer:
    module, name = _importable_name(type(subject))
    (calls, their_calls), (probes, their_probes) = Pipe(), Pipe()
    with their_calls, their_probes:
        descriptors = [their_calls.fileno(), their_probes.fileno()]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        places = json.dumps([sys.path, _parents("stepwatch", module), descriptors], default=str)
        # Not as a script, which an overlay would take from the commit if it lay in the project.
        boot = str(Path(__file__).with_name("boot.py"))
        command = [sys.executable, "-B", "-c", _RUN_BOOT, boot, places]
        pid = os.posix_spawn(sys.executable, command, {**os.environ, **variables})
    with contextlib.suppress(ConnectionError):  # reading its answer reports that
        calls.send((module, name, _picklable(vars(subject))))
    return Peer(pid, calls, probes)


def _importable_name(kind: type) -> tuple[str, str]:
    """A class that was made with `type` says that it is from `abc`, so look for it too."""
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
            found[top] = str(Path(file).parents[Path(file).stem == "__init__"])
    return found


def _picklable(state: Mapping[str, Any]) -> dict[str, bytes]:
    """What cannot be sent is left to `build`, which every rank runs."""
    kept = {}
    for name, value in state.items():
        with contextlib.suppress(Exception):
            kept[name] = pickle.dumps(value)
    return kept
