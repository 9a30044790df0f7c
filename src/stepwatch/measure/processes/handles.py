"""The controller's handles on parent and worker processes."""

import contextlib
import functools
import json
import math
import os
import selectors
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from stepwatch.environments.caches import remove_stale_locks
from stepwatch.environments.interpreter import BOOT_SCRIPT
from stepwatch.environments.python_path import with_advice
from stepwatch.errors import UserError
from stepwatch.measure.clock import awake_s
from stepwatch.measure.processes.rank_log import RankLog
from stepwatch.measure.processes.scripts import stop_scripts
from stepwatch.measure.processes.timeouts import PairTimeouts
from stepwatch.measure.side import Problem, Side, SideError
from stepwatch.measure.worker.wire import Message, encode, receive
from stepwatch.text import how_it_ended

_OUTPUT_KEPT_BYTES = 4000
_LIVENESS_CHECK_S = 0.25

Reply = TypeVar("Reply")


class Parent:
    """A process that forks workers. It kills them all when this process ends, however it ends."""

    def __init__(self, channel: socket.socket, death: Exception) -> None:
        self._channel = channel
        self._death = death
        self._asking = threading.Lock()  # pairs that run at once share it

    def send(self, request: Message) -> None:
        _send(self._channel, request)

    def reply(self) -> Message | None:
        """The next answer, or None if the parent has died."""
        return receive(self._channel)[0]

    def ask_if_alive(self, request: Message, descriptors: Sequence[int] = ()) -> Message | None:
        with self._asking:
            _send(self._channel, request, descriptors)
            return self.reply()

    def ask(self, request: Message, descriptors: Sequence[int] = ()) -> Message:
        reply = self.ask_if_alive(request, descriptors)
        if reply is None:
            raise self._death
        return reply


class RootParent(Parent):
    """A parent that this process starts itself."""

    def __init__(self, python: str, variables: Mapping[str, str]) -> None:
        channel, theirs = socket.socketpair()
        death = UserError(
            "the process that starts workers was killed. If memory ran out, pass "
            "--one-at-a-time; otherwise try --launch-method spawn."
        )
        super().__init__(channel, death)
        with theirs:
            self._process = subprocess.Popen(
                [python, str(BOOT_SCRIPT), "parent", str(theirs.fileno())],
                env=variables,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is ours to handle
            )

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._channel.close()
        try:
            self._process.wait(timeout=1)
        except subprocess.TimeoutExpired:
            self.kill()
            self._process.wait()


class WorkerProcess:
    """One process of one side. A request that gives no answer raises SideError."""

    def __init__(self, parent: Parent, side: Side, cwd: Path, forked: bool) -> None:
        remove_stale_locks(side.variables)
        self.side = side
        self.forked = forked
        self.runs_script = False  # it then gets time to clean up, however the worker is ended
        self.timeouts: PairTimeouts | None = None
        self._request = ""
        self._parent = parent
        self._tail = b""
        self._rank_log = RankLog()
        self._received = bytearray()
        self._exit_code: int | None = None
        self._channel, theirs = socket.socketpair()
        self._output, sink = os.pipe()
        request = {"do": "start", "cwd": str(cwd), "variables": dict(side.variables)}
        command = None if forked else [side.python, str(BOOT_SCRIPT), "worker"]
        try:
            reply = parent.ask(request | {"command": command}, [theirs.fileno(), sink])
        finally:
            theirs.close()
            os.close(sink)
        self.pid: int = reply["pid"]
        os.set_blocking(self._output, False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._channel, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)

    def wait_with(self, timeouts: PairTimeouts | None) -> None:
        self.timeouts = timeouts

    def send(
        self, do: str, descriptors: Sequence[int] = (), wake: bool = True, /, **arguments: Any
    ) -> None:
        self._request = do
        if wake:
            self._signal(signal.SIGCONT)
        _send(self._channel, {"do": do, **arguments}, descriptors)

    def reply(
        self, kind: type[Reply], timeout_s: float, peer: "WorkerProcess | None" = None
    ) -> Reply:
        """Wait for the answer, then freeze the worker: its threads would spin while others run.

        In a relay, it is left to `peer` to wake the worker and to freeze it.
        """
        reply: Message = json.loads(self._read_line(timeout_s, peer))
        if peer is None:
            self.freeze()
        if "skip" in reply:
            raise SideError(self.side, Problem(reply["skip"], skipped=True))
        if "failure" in reply:
            output = self._printed() + reply["traceback"][-_OUTPUT_KEPT_BYTES:]
            reason = with_advice(reply["failure"][:500], self.side.variables)
            problem = Problem(reason, output, timed_out=reply["timed_out"])
            raise SideError(self.side, problem)
        return msgspec.convert(reply, kind)

    def ask(self, do: str, kind: type[Reply], timeout_s: float, /, **arguments: Any) -> Reply:
        self.send(do, **arguments)
        return self.reply(kind, timeout_s)

    @functools.cached_property
    def _as_parent(self) -> Parent:
        """The worker then answers no more requests of its own. Closing it still ends it."""
        self.ask("become_parent", object, math.inf)
        self._signal(signal.SIGCONT)
        death = Problem("the process that had imported its module was killed", killed=True)
        return Parent(self._channel, SideError(self.side, death))

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def kill(self) -> None:
        if self.runs_script and self._exit_code is None:
            self.runs_script = False
            self.freeze()
            stop_scripts(self.pid)
        self._signal(signal.SIGKILL)

    def close(self) -> None:
        if self._channel.fileno() < 0:
            return
        self._selector.close()
        self._channel.close()
        os.close(self._output)
        if self._exit_code is None:
            self.kill()
            self._exit_code = -signal.SIGKILL
            self._parent.ask_if_alive({"do": "kill", "pid": self.pid})

    def _read_line(self, timeout_s: float, peer: "WorkerProcess | None") -> bytes:
        start = checked = awake_s()
        while b"\n" not in self._received:
            hung_up = False
            for key, _ in self._selector.select(min(_LIVENESS_CHECK_S, timeout_s)):
                if key.fileobj is self._channel:
                    hung_up = not self._receive()
                else:
                    self._drain()
            now = awake_s()
            if b"\n" in self._received:
                break
            # A child of the worker can hold the socket open after the worker itself has died.
            if hung_up or now - checked >= _LIVENESS_CHECK_S:
                checked = now
                self._raise_if_dead()
                if peer:
                    peer._raise_if_dead()
                else:  # a child that was being forked as the worker was frozen may miss its waking
                    self._signal(signal.SIGCONT)
            if now - start > timeout_s:
                output = self._printed()
                reason = self._rank_log.on_timeout(f"timed out after {timeout_s:g} s")
                raise SideError(self.side, Problem(reason, output, timed_out=True))
            if self.timeouts:
                self.timeouts.check(self._request, now - start)
        if self.timeouts:
            self.timeouts.note(self._request, awake_s() - start)
        self._rank_log.clear()
        line, _, self._received = self._received.partition(b"\n")
        return bytes(line)

    def _receive(self) -> bool:
        try:
            chunk = self._channel.recv(1 << 16)
        except ConnectionError:
            return False
        self._received += chunk
        return bool(chunk)

    def _raise_if_dead(self) -> None:
        code = self._exit_code = self._parent.ask({"do": "poll", "pid": self.pid})["exit_code"]
        if code is None:
            return
        reason = how_it_ended(code) + (" before it gave a value" if code >= 0 else "")
        output = self._printed()
        reason = self._rank_log.on_death(reason, code)
        raise SideError(self.side, Problem(reason, output, killed=code < 0))

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if chunk := os.read(self._output, 1 << 16):
                self._rank_log.read(chunk)
                self._tail = (self._tail + chunk)[-_OUTPUT_KEPT_BYTES:]
            elif self._output in self._selector.get_map():
                self._selector.unregister(self._output)

    def _printed(self) -> str:
        self._drain()
        return self._tail.decode(errors="replace")

    def _signal(self, number: int) -> None:
        if self._exit_code is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)


def _send(channel: socket.socket, request: Message, descriptors: Sequence[int] = ()) -> None:
    data = encode(request)
    with contextlib.suppress(ConnectionError):  # reading the reply reports it
        sent = socket.send_fds(channel, [data[:1]], descriptors) if descriptors else 0
        channel.sendall(data[sent:])
