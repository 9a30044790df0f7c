"""A rank other than the first. It calls methods of its copy of a workload, as it is told."""

import contextlib
import ctypes
import os
import pickle
import pkgutil
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

from stepwatch.workloads.ranks.stalls import answer_probes

_PR_SET_PDEATHSIG = 1


class RankError(NamedTuple):
    at_s: float  # the first rank to fail makes the others' collectives fail
    summary: str
    skips: bool

    @classmethod
    def of(cls, error: BaseException) -> "RankError":
        if type(error).__name__ == "Absent" or type(error) is NotImplementedError:
            return cls(time.monotonic(), str(error), skips=True)
        return cls(time.monotonic(), f"raised {type(error).__name__}: {error}", skips=False)


def end_with_parent(probes: Connection) -> None:
    if sys.platform == "linux":  # this also holds for a rank that is stopped, or stuck in C
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    answer_probes(probes, on_hang_up=lambda: os._exit(1))


def serve(subject: Any, calls: Connection, probes: Connection) -> NoReturn:
    """Answers rank 0's calls. A new interpreter has no `subject`, and is sent its parts."""
    status = 1
    try:
        end_with_parent(probes)
        subject = subject or _assemble(*calls.recv())
        calls.send(None)
        while order := _await_order(calls):
            name, arguments = order
            result = getattr(subject, name)(*arguments)
            _flush()
            calls.send(result)
        status = 0
    except BaseException as error:
        raised = RankError.of(error)
        if not raised.skips:
            print(f"On rank {os.environ['RANK']}:\n{traceback.format_exc()}", file=sys.stderr)
        _flush()
        calls.send(raised)
    finally:
        os._exit(status)  # a fork must never return to its caller's code


def _await_order(calls: Connection) -> Any:
    with contextlib.suppress(EOFError):
        return calls.recv()
    return None


def _assemble(module: str, name: str, state: dict[str, bytes]) -> Any:
    kind = pkgutil.resolve_name(f"{module}:{name}")
    subject = kind.__new__(kind)
    vars(subject).update({key: pickle.loads(value) for key, value in state.items()})
    return subject


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
