"""The machine that a comparison ran on."""

import functools
import os
import platform
import subprocess

import psutil

from stepwatch.backends.base import processor_name
from stepwatch.results.comparison import Machine
from stepwatch.text import well_formed


@functools.cache
def describe_machine() -> Machine:
    listed = _output("nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader")
    gpus = [line.split(", ", 1) for line in listed.splitlines() if ", " in line]
    release = platform.mac_ver()[0] or platform.release()
    return Machine(
        name=well_formed(platform.node()),
        os=f"{platform.system().replace('Darwin', 'macOS')} {release}",
        cpu=processor_name(),
        cores=os.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=tuple(name for _, name in gpus),
        driver=gpus[0][0] if gpus else None,
    )


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()
