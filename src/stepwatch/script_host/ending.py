"""Ending a script as `sys.exit` would, so that its `finally` blocks and `atexit` functions run."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from typing import NoReturn

from stepwatch.workloads.script.protocol import STOP


class Stopped(SystemExit):
    """The script is no longer needed."""


class Ending:
    def __init__(self) -> None:
        self.has_begun = False
        self._is_exiting = False
        signal.signal(STOP, self._on_signal)

    def stop(self) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            self._begin()
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, STOP)
        raise Stopped

    def stop_again(self) -> None:
        """Stop a script again that has caught `Stopped` and taken another step."""
        is_cleaning_up = self._is_exiting or sys.exc_info()[1] is not None
        if not is_cleaning_up:
            raise Stopped

    def exit(self) -> NoReturn:
        """Python's own way out would wait for the script's threads, and a second for torch."""
        self._begin()
        self._is_exiting = True
        atexit._run_exitfuncs()
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(0)

    def _begin(self) -> None:
        self.has_begun = True
        # Nobody reads its output from here on, and a full pipe would hold up its clean-up.
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, 1)
        os.dup2(null, 2)
        os.close(null)

    def _on_signal(self, number: int, frame: object) -> None:
        if not self.has_begun:
            self.stop()
