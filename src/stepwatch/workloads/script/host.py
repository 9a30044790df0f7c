"""One process that runs a script: the only one, or one rank of several."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import stepwatch
from stepwatch.workloads.ranks.launch import ForkedProcess
from stepwatch.workloads.script.protocol import STOP, Ended, Launch, Order, Stepped

# It is not imported here, since it lies a layer above and belongs in the other process.
IMPORTS_HOST = (
    f"import sys; sys.path.insert(0, {str(Path(stepwatch.__file__).parents[1])!a}); "
    "import stepwatch; del sys.path[0]; from stepwatch.script_host import main"
)


class Host:
    def __init__(
        self, launch: Launch, cwd: Path, variables: Mapping[str, str], output: int
    ) -> None:
        self.is_running = True  # or else it has answered, and waits for an order
        self._unread: Stepped | Ended | None = None
        self.channel, theirs = multiprocessing.Pipe()
        self.probes, their_probes = multiprocessing.Pipe()
        with theirs, their_probes:
            if launch.world_size > 1:
                launch = replace(launch, probes=their_probes.fileno())
            start = _fork if launch.is_forked else _spawn
            self.process = start(launch, theirs.fileno(), cwd, variables, output)
        self.send(launch)

    def send(self, message: Launch | Order | None) -> None:
        self.is_running = True
        with contextlib.suppress(OSError):  # `reply` reports it
            self.channel.send(message)

    def reply(self) -> Stepped | Ended | None:
        """Its answer to the last order, or None while it is at work."""
        # The script's children hold the channel open too, so its end does not always show there.
        has_ended = self.process.poll() is not None
        try:
            reply = self.channel.recv() if self.channel.poll() else None
        except (EOFError, ConnectionError):
            reply, has_ended = None, True
        reply, self._unread = self._unread or reply, None
        reply = reply or (self._death() if has_ended else None)
        self.is_running = reply is None
        return reply

    def put_back(self, reply: Stepped | Ended | None) -> None:
        self._unread, self.is_running = reply, True

    def stop(self) -> None:
        """Have the script clean up and end."""
        self.send(None)
        self.process.send_signal(STOP)  # for one that is not waiting for an order

    def close(self, deadline: float) -> None:
        """Waits until the deadline for a script that was told to stop, and then kills it."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(deadline - time.monotonic(), 0))
        self.process.kill()
        self.process.wait()
        self.channel.close()
        self.probes.close()

    def _death(self) -> Ended:
        code = self.process.wait()
        if code == -signal.SIGKILL:
            return Ended(error="it was killed, most likely for running out of memory")
        if code < 0:
            return Ended(error=f"{signal.strsignal(-code)} (signal {-code})")
        return Ended(error=f"exit status {code}" if code else None)


def _fork(
    launch: Launch, channel: int, cwd: Path, variables: Mapping[str, str], output: int
) -> subprocess.Popen[bytes] | ForkedProcess:
    """Starts the script as a fork of this worker, which spares it the import of torch."""

    def become_host() -> None:
        os.chdir(cwd)
        os.environ.update(variables)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output, stream.fileno())
            stream.reconfigure(write_through=True, line_buffering=True)  # type: ignore[union-attr]
        # Or the worker's sockets would outlive it. Their numbers stay taken, for their owners.
        with Path(os.devnull).open("r+b") as null:
            for link in list(Path("/proc/self/fd").iterdir()):
                if int(link.name) not in (0, 1, 2, channel) and link.is_socket():
                    os.dup2(null.fileno(), int(link.name), inheritable=False)
        # By name, since it lies a layer above.
        importlib.import_module("stepwatch.script_host.main").main(channel)

    return ForkedProcess(become_host)


def _spawn(
    launch: Launch, channel: int, cwd: Path, variables: Mapping[str, str], output: int
) -> subprocess.Popen[bytes] | ForkedProcess:
    passed = (channel, launch.probes, launch.store_listener)
    code = f"import sys; del sys.path[0]; {IMPORTS_HOST}; main.main({channel})"
    return subprocess.Popen(
        [sys.executable, "-u", "-c", code],
        cwd=cwd,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[descriptor for descriptor in passed if descriptor is not None],
    )
