"""Runs a launcher, such as `accelerate launch`, and speaks for the processes that step under it.

Each of the environment's interpreters runs the start-up hook, and calls in after its first step.
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import threading
from dataclasses import asdict, replace
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge, wait
from typing import NoReturn

from stepwatch.script_host.ending import Ending
from stepwatch.workloads.script.protocol import (
    GRACE_S,
    HOOK_VARIABLE,
    SHOW_STACK,
    STOP,
    Ended,
    Launch,
    Stepped,
)
from stepwatch.workloads.script.ranks import first_to_fail, step_of_the_job

_LIVENESS_CHECK_S = 0.05


def call_in(port: int, key: str, by_optimizer: bool) -> Connection | None:
    """From a process that has taken its first step. None if others are being timed instead."""
    connection = _without_delay(socket.create_connection(("127.0.0.1", port)))
    answer_challenge(connection, key.encode())
    # Where a printed line ends the step, the other ranks just run on.
    world_size = int(os.environ.get("WORLD_SIZE", 1)) if by_optimizer else 1
    connection.send((int(os.environ.get("RANK", 0)), os.getpid(), world_size))
    return connection if connection.recv() else None


class LaunchedJob:
    def __init__(self, channel: Connection, launch: Launch) -> None:
        self._channel = channel
        self._ending = Ending()
        self._ranks: dict[Connection, int] = {}  # with each one's process id
        self._has_joined = threading.Event()
        self._door, self._key = socket.create_server(("127.0.0.1", 0)), secrets.token_hex()
        hook = {"launch": asdict(launch), "port": self._door.getsockname()[1], "key": self._key}
        variables = os.environ | {HOOK_VARIABLE: json.dumps(hook), "PYTHONUNBUFFERED": "1"}
        self._launcher = subprocess.Popen([launch.target, *launch.arguments], env=variables)
        signal.signal(SHOW_STACK, lambda *_: self._signal(SHOW_STACK))
        threading.Thread(target=self._admit, daemon=True).start()

    def run(self) -> NoReturn:
        try:
            self._channel.send(self._relay())
        finally:
            self._stop()

    def _admit(self) -> None:
        """The first process that steps is timed, with its other ranks."""
        called: list[tuple[int, int, Connection]] = []
        while True:
            with contextlib.suppress(AuthenticationError, EOFError, ConnectionError):
                connection = _without_delay(self._door.accept()[0])
                deliver_challenge(connection, self._key.encode())
                rank, pid, world_size = connection.recv()
                connection.send(is_timed := not self._has_joined.is_set())
                if is_timed:
                    called.append((rank, pid, connection))
                if is_timed and len(called) >= world_size:
                    self._ranks = {connection: pid for _, pid, connection in sorted(called)}
                    self._has_joined.set()

    def _relay(self) -> Ended:
        while not self._has_joined.wait(_LIVENESS_CHECK_S):
            if self._launcher.poll() is not None:
                return self._outcome(Ended())
        while isinstance(reply := self._hear(), Stepped):
            self._channel.send(reply)
            if (order := self._channel.recv()) is None:
                self._ending.stop()
            for rank in self._ranks:
                with contextlib.suppress(OSError):  # `_hear` reports it
                    rank.send(order)
        return reply if reply.error else self._outcome(reply)

    def _hear(self) -> Stepped | Ended:
        ranks = list(self._ranks)
        replies: dict[int, Stepped | Ended] = {}
        while len(replies) < len(ranks) and not first_to_fail(replies):
            ready = wait([own for rank, own in enumerate(ranks) if rank not in replies])
            replies |= {rank: _reply(own) for rank, own in enumerate(ranks) if own in ready}
        if failure := first_to_fail(replies):
            return replies[failure[0]]
        steps = [reply for _, reply in sorted(replies.items()) if isinstance(reply, Stepped)]
        ends = (reply for reply in replies.values() if isinstance(reply, Ended))
        return next(ends, None) or step_of_the_job(steps)

    def _outcome(self, ended: Ended) -> Ended:
        """Only the launcher knows of an exit status, or of a later command that fails."""
        code = self._launcher.wait()
        return replace(ended, error=f"exit status {code}") if code else ended

    def _stop(self) -> NoReturn:
        """The scripts go first, since a launcher that is told to end would cut them short."""
        signal.signal(STOP, signal.SIG_IGN)
        for rank, pid in self._ranks.items():
            with contextlib.suppress(OSError):
                rank.send(None)
                os.kill(pid, STOP)
        for rank in self._ranks:
            with contextlib.suppress(EOFError, OSError):
                while rank.poll(GRACE_S):
                    rank.recv()
        self._launcher.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._launcher.wait(GRACE_S)
        os._exit(0)

    def _signal(self, number: int) -> None:
        for pid in {self._launcher.pid, *self._ranks.values()}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def _reply(rank: Connection) -> Stepped | Ended:
    try:
        reply: Stepped | Ended = rank.recv()
    except (EOFError, ConnectionError):
        return Ended(error="its process died")
    return reply


def _without_delay(connected: socket.socket) -> Connection:
    connected.setblocking(True)  # whatever default the script has set
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(connected.detach())
