"""Starting a script as a fork of this worker, which spares it the seconds of importing torch."""

import importlib
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NoReturn


class ForkedProcess:
    """As much of `subprocess.Popen` as a Host needs."""

    def __init__(self, channel: int, cwd: Path, variables: Mapping[str, str], output: int) -> None:
        self.returncode: int | None = None
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = os.fork()
        if not self._pid:
            _become_host(channel, cwd, variables, output)

    def poll(self) -> int | None:
        if self.returncode is None:
            ended, status = os.waitpid(self._pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if ended else None
        return self.returncode

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("the script", timeout)
            time.sleep(0.002)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self._pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def _become_host(channel: int, cwd: Path, variables: Mapping[str, str], output: int) -> NoReturn:
    try:
        os.chdir(cwd)
        os.environ.update(variables)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output, stream.fileno())
            stream.reconfigure(write_through=True, line_buffering=True)  # type: ignore[union-attr]
        _hang_up(kept={channel})
        # By name, since it lies a layer above.
        importlib.import_module("stepwatch.script_host.main").main(channel)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _hang_up(kept: Collection[int]) -> None:
    """Or the worker's sockets would outlive it. Their numbers stay taken, for their owners."""
    null = os.open(os.devnull, os.O_RDWR)
    for link in list(Path("/proc/self/fd").iterdir()):
        if int(link.name) not in kept and int(link.name) > 2 and link.is_socket():
            os.dup2(null, int(link.name), inheritable=False)
    os.close(null)
