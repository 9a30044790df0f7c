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
import sys
import threading
import time
from collections.abc import Iterable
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
from stepwatch.workloads.script.ranks import first_to_fail, reply_of_the_job

_LIVENESS_CHECK_S = 0.02
_AWAITING_RANKS_S = 10.0  # after the first one's step. A rank that only serves takes none
_LATE = "rank {} took its first step over {:g} s after another. Let them meet at a barrier first"
_LINGERING_S = 0.5  # of processes that the launcher has left running
_OWN_SHARE = 0.9  # of the grace, after which this process is killed itself


class LauncherLink:
    """The connection of an interpreter under the launcher. It is open while that process lives."""

    def __init__(self, port: int, key: str) -> None:
        self._connection = _without_delay(socket.create_connection(("127.0.0.1", port)))
        # Python closes the connection well before its process has ended. This copy lasts.
        os.dup(self._connection.fileno())
        answer_challenge(self._connection, key.encode())
        self._connection.send(os.getpid())

    def call_in(self, by_optimizer: bool) -> Connection | None:
        """Ask to be timed, after the first step. Returns None if others are timed instead."""
        rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        group = sys.modules.get("torch.distributed")
        if "RANK" not in os.environ and group and group.is_available() and group.is_initialized():
            rank, world_size = group.get_rank(), group.get_world_size()  # as `spawn` has them
        # Where a printed line ends the step, the other ranks just run on.
        self._connection.send((rank, world_size if by_optimizer else 1))
        return self._connection if self._connection.recv() else None

    def leave(self, ended: Ended) -> None:
        """Report an end without a step. `python -c` may be a shell's test, free to fail."""
        if sys.argv[:1] != ["-c"]:
            self._connection.send(ended)


class LaunchedJob:
    def __init__(self, channel: Connection, launch: Launch) -> None:
        self._channel = channel
        self._ending = Ending()
        self._alive: dict[Connection, int] = {}  # with each one's process id
        self._ranks: list[Connection] = []
        self._timed: dict[Connection, int] = {}  # with each one's rank
        self._stepless: list[Ended] = []
        self._latecomer: Ended | None = None
        self._has_answered, self._has_ended = threading.Event(), threading.Event()
        self._has_joined, self._joining = threading.Event(), threading.Lock()
        self._server, self._key = socket.create_server(("127.0.0.1", 0)), secrets.token_hex()
        hook = {
            "launch": asdict(replace(launch, links={})),
            "port": self._server.getsockname()[1],
            "key": self._key,
        }
        variables = os.environ | {HOOK_VARIABLE: json.dumps(hook), "PYTHONUNBUFFERED": "1"}
        began = time.perf_counter()
        self._launcher = subprocess.Popen([launch.target, *launch.arguments], env=variables)
        signal.signal(SHOW_STACK, lambda *_: self._signal(SHOW_STACK, self._alive))
        threading.Thread(target=self._accept, daemon=True).start()
        threading.Thread(target=self._time, args=[began], daemon=True).start()

    def run(self) -> NoReturn:
        try:
            self._channel.send(self._relay())
        finally:
            self._stop()

    def _time(self, began: float) -> None:
        self._launcher.wait()
        self._took_s = time.perf_counter() - began
        self._has_ended.set()

    def _accept(self) -> None:
        while True:
            line = _without_delay(self._server.accept()[0])
            threading.Thread(target=self._listen, args=[line], daemon=True).start()

    def _listen(self, line: Connection) -> None:
        """Listen to a process until it is one of the timed ranks, or has ended."""
        with contextlib.suppress(AuthenticationError, EOFError, ConnectionError):
            deliver_challenge(line, self._key.encode())
            self._alive[line] = line.recv()
            if isinstance(message := line.recv(), Ended):
                self._stepless.append(message)
            elif self._join(line, *message):
                return
            line.recv()
        self._alive.pop(line, None)

    def _join(self, line: Connection, rank: int, world_size: int) -> bool:
        """The first process that steps is timed, with its other ranks."""
        with self._joining:
            if not (is_timed := not self._has_joined.is_set()):
                self._has_answered.wait()  # or its line would come unannounced
                if len(self._timed) < world_size and rank not in self._timed.values():
                    self._latecomer = Ended(error=_LATE.format(rank, _AWAITING_RANKS_S))
            line.send(is_timed)
            if is_timed:
                self._timed[line] = rank
            if is_timed and len(self._timed) >= world_size:
                self._close_ranks()
        return is_timed

    def _close_ranks(self) -> None:
        self._ranks = sorted(self._timed, key=self._timed.__getitem__)
        self._has_joined.set()

    def _relay(self) -> Ended:
        alone_s = 0.0
        while not self._has_joined.wait(_LIVENESS_CHECK_S):
            if self._has_ended.is_set():
                return self._outcome(self._whole_run())
            if self._timed and (alone_s := alone_s + _LIVENESS_CHECK_S) > _AWAITING_RANKS_S:
                with self._joining:
                    self._close_ranks()
        while isinstance(reply := self._next_reply(), Stepped):
            if self._latecomer:
                return self._latecomer
            self._channel.send(reply)
            self._has_answered.set()
            if (order := self._channel.recv()) is None:
                self._ending.stop()
            for rank in self._ranks:
                with contextlib.suppress(OSError):  # `_next_reply` reports it
                    rank.send(order)
        return reply if reply.error else self._outcome(reply)

    def _whole_run(self) -> Ended:
        deadline = time.monotonic() + _LINGERING_S
        while self._alive and time.monotonic() < deadline:
            time.sleep(_LIVENESS_CHECK_S)
        longest = max(self._stepless, key=lambda each: each.took_s, default=Ended())
        return Ended(
            error=next(filter(None, (each.error for each in self._stepless)), None),
            had_optimizer=any(each.had_optimizer for each in self._stepless),
            took_s=self._took_s,
            whereabouts=longest.whereabouts,
        )

    def _next_reply(self) -> Stepped | Ended:
        ranks = list(enumerate(self._ranks))
        replies: dict[int, Stepped | Ended] = {}
        while len(replies) < len(ranks) and not first_to_fail(replies):
            ready = wait([line for rank, line in ranks if rank not in replies])
            replies |= {rank: self._reply(line) for rank, line in ranks if line in ready}
        return reply_of_the_job(replies)

    def _outcome(self, ended: Ended) -> Ended:
        """Only the launcher knows of an exit status, or of a later command that fails."""
        code = self._launcher.wait()
        return replace(ended, error=ended.error or f"exit status {code}") if code else ended

    def _reply(self, line: Connection) -> Stepped | Ended:
        try:
            reply: Stepped | Ended = line.recv()
        except (EOFError, ConnectionError):
            self._alive.pop(line, None)
            return Ended(error="its process died")
        return reply

    def _stop(self) -> NoReturn:
        """The scripts go first, since a launcher that is told to end would cut them short."""
        signal.signal(STOP, signal.SIG_IGN)
        deadline = time.monotonic() + _OWN_SHARE * GRACE_S
        while self._still_running(self._timed) and time.monotonic() < deadline:
            self._signal(STOP, self._timed)
            time.sleep(_LIVENESS_CHECK_S)
        self._launcher.terminate()
        # torchrun's ranks have sessions of their own, where nothing else would find them.
        while self._still_running(self._alive) or self._launcher.poll() is None:
            late_s = time.monotonic() - deadline
            self._signal(signal.SIGKILL if late_s > 0 else STOP, self._alive)
            if late_s > 0:
                self._launcher.kill()
            if late_s > (1 - _OWN_SHARE) * GRACE_S:  # a child may hold a dead one's connection
                break
            time.sleep(_LIVENESS_CHECK_S)
        os._exit(0)

    def _still_running(self, lines: Iterable[Connection]) -> bool:
        for line in list(self._timed):  # the others have threads that notice their end
            while line in self._alive and line.poll():
                self._reply(line)
        return any(line in self._alive for line in list(lines))

    def _signal(self, number: int, lines: Iterable[Connection]) -> None:
        for pid in filter(None, map(self._alive.get, list(lines))):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def _without_delay(connected: socket.socket) -> Connection:
    connected.setblocking(True)  # whatever default the script has set
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(connected.detach())
