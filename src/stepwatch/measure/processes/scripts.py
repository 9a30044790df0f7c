"""Letting a worker's script clean up, when the worker itself is about to be killed."""

import contextlib
import time

import psutil

from stepwatch.workloads.script.protocol import GRACE_S, STOP

_LOOK_AGAIN_S = 0.02


def stop_scripts(worker_pid: int) -> None:
    """The worker stays frozen, or it would start the script again."""
    try:
        worker = psutil.Process(worker_pid)
        hosts, frozen = worker.children(), worker.children(recursive=True)
    except psutil.Error:
        return
    for process in frozen:
        with contextlib.suppress(psutil.Error):
            process.resume()
    deadline = time.monotonic() + GRACE_S
    # Again and again, since a signal that another thread takes does not wake the main one.
    while (hosts := list(filter(_tell_to_stop, hosts))) and time.monotonic() < deadline:
        time.sleep(_LOOK_AGAIN_S)


def _tell_to_stop(host: psutil.Process) -> bool:
    """Tell a script's process to stop. Returns False once it has ended."""
    with contextlib.suppress(psutil.Error):
        host.send_signal(STOP)
        return host.status() != psutil.STATUS_ZOMBIE
    return False
