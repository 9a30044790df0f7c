"""Running `python -m stepwatch` in a fork of a process that has done the imports.

They take longer than most of the tests' commands. Each command is still a process of its own, with
real pipes, signals and exit code.
"""

import atexit
import gc
import importlib
import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

PRELOADED = (
    *("stepwatch.comparing.run", "stepwatch.find.run", "stepwatch.record.run"),
    *("stepwatch.site.publish", "stepwatch.environments.script_suite", "stepwatch.report.forms"),
    *("stepwatch.cli.app", "stepwatch.report.progress", "scipy.ndimage", "scipy.special"),
)
# Python and the libraries read these as they start, so a fork would miss a change to them.
_READ_AT_START = re.compile(r"PYTHON|LC_|LANG|LD_|TMP|TZ$|PATH$|\w+_NUM_THREADS$")


def _read_at_start(variables):
    return {name: text for name, text in variables.items() if _READ_AT_START.match(name)}


def _text_from(descriptor):
    with os.fdopen(descriptor) as pipe:
        return pipe.read()


class ForkServer:
    """It starts with the first command."""

    def __init__(self):
        self._variables = dict(os.environ)
        self._busy = threading.Lock()
        self._process = None

    def run(self, arguments, cwd, variables, timeout_s, prelude):
        """As `subprocess.run` would, or None where the command needs a new interpreter."""
        if _read_at_start(variables) != _read_at_start(self._variables):
            return None
        if not self._busy.acquire(blocking=False):
            return None
        try:
            request = {"arguments": arguments, "cwd": os.fspath(cwd), "variables": variables}
            return self._run(request | {"prelude": prelude}, timeout_s)
        except BaseException:
            self.close()  # its next reply may belong to this command
            raise
        finally:
            self._busy.release()

    def close(self):
        if self._process:
            self._replies.close()
            self._channel.close()
            self._process.wait()
            self._process = None

    def _start(self):
        self._channel, theirs = socket.socketpair()
        self._replies = self._channel.makefile()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def _run(self, request, timeout_s):
        if not self._process:
            self._start()
        reading, writing = zip(os.pipe(), os.pipe(), strict=True)
        socket.send_fds(self._channel, [b" "], writing)
        for descriptor in writing:
            os.close(descriptor)
        self._channel.sendall(f"{json.dumps(request)}\n".encode())
        pid = int(self._replies.readline())
        with ThreadPoolExecutor(3) as pool:
            code = pool.submit(lambda: int(self._replies.readline()))
            texts = [pool.submit(_text_from, descriptor) for descriptor in reading]
            try:
                if wait([code], timeout_s).not_done:
                    raise subprocess.TimeoutExpired(request["arguments"], timeout_s)
            finally:
                if not code.done():
                    os.kill(pid, signal.SIGKILL)
        results = (future.result() for future in (code, *texts))
        return subprocess.CompletedProcess(request["arguments"], *results)


def _read_a_flag():
    """typer imports its validators only then."""
    import typer

    (program := typer.Typer()).command()(lambda flag=0: None)
    program(["--flag=1"], standalone_mode=False)


def _serve(channel):
    """Returns a command's prelude, and only in a fork that is set up as its process."""
    for name in PRELOADED:
        importlib.import_module(name)
    _read_a_flag()
    sys.path.append(str(Path(__file__).parent))
    importlib.import_module("warm_parents").install()
    sys.path.pop()
    gc.freeze()  # or each fork would copy every page, to collect garbage as it exits
    with channel, channel.makefile() as requests:
        while pipes := socket.recv_fds(channel, 1, 2)[1]:
            request = json.loads(requests.readline())
            pid = os.fork()
            for number, pipe in enumerate(pipes, 1):
                if pid == 0:
                    os.dup2(pipe, number)
                os.close(pipe)
            if pid == 0:
                os.chdir(request["cwd"])
                os.environ.clear()
                os.environ.update(request["variables"])
                sys.argv[1:] = request["arguments"]
                return request["prelude"]
            channel.sendall(b"%d\n" % pid)
            channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    sys.exit()


def _exit_without_freeing_modules(code):
    """Python's own exit would write to every page, and so copy them all from the server."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    exec(_serve(socket.socket(fileno=int(sys.argv[1]))), {})
    try:
        runpy.run_module("stepwatch", run_name="__main__", alter_sys=True)
    except SystemExit as ended:
        if isinstance(ended.code, int):
            _exit_without_freeing_modules(ended.code)
        raise
