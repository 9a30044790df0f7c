"""act and actionlint, which `.ci/run` installs, and the one way in which act may be run."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.lacking import lacking

ROOT = Path(__file__).resolve().parents[2]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def program(name):
    folders = [str(ROOT / ".tools/bin"), str(Path(sys.executable).parent), *os.get_exec_path()]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found or lacking(f"{name} is not installed; .ci/run installs it")


def without_network():
    """act opens a socket towards a public address at every start, whatever its flags."""
    command = [program("unshare"), "-n", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        lacking("`unshare -n` is not permitted here, and act is never run without it")
    return command


def bring_up_loopback():
    interfaces = [name for _, name in socket.if_nameindex()]
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, f"a story runs only through test_stories.py; found {interfaces}"
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
