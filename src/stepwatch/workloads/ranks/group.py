"""The first rank starts the others, has them call what it calls, and names the one that fails."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

from stepwatch.backends import Absent
from stepwatch.errors import UserError
from stepwatch.process import set_variables
from stepwatch.text import how_it_ended
from stepwatch.workloads.ranks import launch, rendezvous, stalls
from stepwatch.workloads.ranks.peer import RankError

_POLL_S = 0.25
_AWAITING_ERRORS_S = 0.5  # a rank's sockets close a moment before it is seen to have ended
_LEAVING_S = 5.0


class RankFailed(RuntimeError):
    pass


class RankGroup:
    """The ranks of one job. This process is rank 0, so a profiler here sees the user's code."""

    def __init__(self, subject: Any, world_size: int, backend: str, timeout_s: float) -> None:
        self.in_call = False
        self._peers: dict[int, launch.Peer] = {}
        self._failures: dict[int, RankError] = {}
        self._is_usable = False
        self._backend = backend
        self._peer_died_at: float | None = None
        self._watch: stalls.StallWatch | None = None
        self._rendezvous = store = rendezvous.Rendezvous(world_size)
        own = store.variables(0)
        self._variables_before = {name: os.environ.get(name) for name in own}
        stalls.say(f"this process is rank 0 of {world_size}")
        try:
            forks = backend == "cpu" and launch.may_fork()
            for rank in range(1, world_size):
                if forks:
                    peer = launch.fork(subject, store.variables(rank), [*self._peers.values()])
                else:
                    peer = launch.spawn(subject, store.variables(rank))
                self._peers[rank] = peer
            os.environ.update(own)
            store.serve()
            self._watch = stalls.StallWatch(self._look, timeout_s, self._exit_if_a_peer_died)
            self._await_the_others()  # or the rendezvous could wait for one that never started
        except BaseException:
            self.close()
            raise
        self._is_usable = True

    def call(self, name: str, arguments: Sequence[Any], here: Callable[[], Any]) -> list[Any]:
        """Has the others call their method `name` while `here` runs, and returns all results."""
        if not self._is_usable or not self._watch:
            raise RankFailed("the ranks have been stopped, after an earlier failure")
        self.in_call, self._watch.busy_since = True, time.monotonic()
        try:
            for peer in self._peers.values():
                with contextlib.suppress(ConnectionError):  # reading its answer reports that
                    peer.calls.send((name, arguments))
            try:
                own = here()
            except (UserError, NotImplementedError):  # these are not about one rank
                raise
            except Exception as error:
                self._failures[0] = RankError.of(error)
                raise self._first_failure() from error
            return [own, *self._await_the_others()]
        except BaseException:
            self._is_usable = False
            self.close()
            raise
        finally:
            self.in_call = False
            if self._watch:
                self._watch.busy_since = None

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        in_good_order, self._is_usable, self._watch = self._is_usable, False, None
        peers, self._peers = list(self._peers.values()), {}
        for peer in peers:
            if in_good_order and self._backend == "cuda":  # NCCL's ranks have to leave together
                with contextlib.suppress(ConnectionError):
                    peer.calls.send(("_leave_ranks", ()))
            else:
                peer.close()
        if self._variables_before:
            rendezvous.leave(in_good_order and all(peer.process.poll() is None for peer in peers))
        for peer in peers:
            peer.close()
        self._rendezvous.close()
        set_variables(self._variables_before)
        self._variables_before = {}

    def _await_the_others(self) -> list[Any]:
        results: dict[int, Any] = {}
        while waiting := [rank for rank in self._peers if rank not in results]:
            wait([self._peers[rank].calls for rank in waiting], _POLL_S)
            for rank in waiting:
                self._receive(rank, results)
            if self._failures:
                raise self._first_failure()
        return [results[rank] for rank in self._peers]

    def _receive(self, rank: int, results: dict[int, Any]) -> None:
        peer = self._peers[rank]
        exit_code = peer.process.poll()  # first, so that what it said before it ended is read
        try:
            if peer.calls.poll():
                answer = peer.calls.recv()
                (self._failures if isinstance(answer, RankError) else results)[rank] = answer
                return
        except (EOFError, ConnectionError):
            exit_code = peer.process.wait()
        if exit_code is not None:  # without a word, so not for another's failure
            self._failures[rank] = RankError(-math.inf, how_it_ended(exit_code), skips=False)

    def _first_failure(self) -> Exception:
        until = time.monotonic() + _AWAITING_ERRORS_S
        while (others := self._peers.keys() - self._failures.keys()) and time.monotonic() < until:
            wait([self._peers[rank].calls for rank in others], _AWAITING_ERRORS_S / 10)
            for rank in others:
                self._receive(rank, {})
        rank, first = min(self._failures.items(), key=lambda item: item[1].at_s)
        return Absent(first.summary) if first.skips else RankFailed(f"rank {rank} {first.summary}")

    def _look(self) -> list[stalls.Position | None]:
        return [stalls.position(), *(stalls.probe(peer.probes) for peer in self._peers.values())]

    def _exit_if_a_peer_died(self) -> None:
        # gloo fails when a rank has gone. NCCL waits, where Python cannot interrupt it.
        for rank, peer in self._peers.items():
            if self._backend == "cuda" and (exit_code := peer.process.poll()) is not None:
                self._peer_died_at = self._peer_died_at or time.monotonic()
                if time.monotonic() - self._peer_died_at > _LEAVING_S:
                    stalls.say(f"rank {rank} {how_it_ended(exit_code)}")
                    os._exit(1)
