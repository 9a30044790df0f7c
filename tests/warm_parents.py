"""The parent of a command's workers, as a fork of one that has done the same imports before.

Importing torch takes longer than most of the tests' comparisons. A command gets this only from the
fork server, so those of the manual, the workflows and a fresh installation start their own.
"""

import contextlib
import hashlib
import json
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys

COLD = {"TEST_COLD_PARENT": "1"}  # for a test in which workers must descend from their command
# Libraries read these as they are imported. The folders of their caches they read later.
_READ_ON_IMPORT = re.compile(r"(PYTHON|LD_|LC_|LANG|TORCH|CUDA|HF_|OMP|MKL|TRANSF)\w*(?<!_DIR)$")


def install():
    """Call it in the process that commands are forked from. The warm parents end with that one."""
    from stepwatch.measure.processes import handles, launcher

    owner = os.getpid()

    class WarmParent(handles.Parent):
        def __init__(self, request, variables):
            super().__init__(_connect(owner, request, variables), EOFError("no parent"))
            self.send(dict(variables))

        def kill(self):
            """That is done only while it imports, which the next command gains from."""
            self._channel.close()

        def close(self):
            with self._channel, contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
                while self._channel.recv(1 << 16):
                    pass

    def start(python, variables, libraries, cold=launcher.start_forking_parent):
        if python != sys.executable or {*COLD, "PYTHONPATH"} & {*variables}:
            return cold(python, variables, libraries)
        return WarmParent(launcher.preload_request(libraries, ()), variables)

    launcher.start_forking_parent = start


def _connect(owner, request, variables):
    from stepwatch.environments.interpreter import BOOT_SCRIPT

    read = sorted(item for item in variables.items() if _READ_ON_IMPORT.match(item[0]))
    key = hashlib.sha256(json.dumps([request, read]).encode()).hexdigest()[:16]
    address = f"\0stepwatch-tests-{owner}-{key}"
    with socket.socket(socket.AF_UNIX) as listener, contextlib.suppress(OSError):
        listener.bind(address)  # unless one is listening there
        listener.listen()
        words = (BOOT_SCRIPT, listener.fileno(), owner, json.dumps(request))
        subprocess.Popen(
            [sys.executable, "-P", __file__, *map(str, words)],
            env=variables,
            cwd="/",
            pass_fds=[listener.fileno()],
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
        )
    (channel := socket.socket(socket.AF_UNIX)).connect(address)
    return channel


def _serve(boot, listener, owner, request):
    load, before = runpy.run_path(boot)["load"], dict(os.environ)
    sys.modules["__main__"].__file__ = boot  # which a worker's spawned children import
    parent, wire = load("parent"), load("wire")
    reply = parent.preload(request, load("linux").make_forks_cheap)
    added = dict(os.environ.items() - before.items())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    ended = os.pidfd_open(owner)
    while ended not in select.select([listener, ended], [], [])[0]:
        channel = listener.accept()[0]
        if os.fork() == 0:
            try:
                listener.close()
                os.close(ended)
                os.setsid()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.environ.clear()
                os.environ.update(wire.receive(channel)[0] | added)
                channel.sendall(wire.encode(reply))
                parent.main(channel.detach())
            finally:
                os._exit(1)
        channel.close()


if __name__ == "__main__":
    boot, descriptor, owner, request = sys.argv[1:]
    _serve(boot, socket.socket(fileno=int(descriptor)), int(owner), json.loads(request))
    os._exit(0)
