"""Versions and devices."""

import contextlib
import json
import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from stepwatch.diagnosis.checks import Check
from stepwatch.errors import UserError
from stepwatch.git import git
from stepwatch.workloads.selection import selected_backends

_PACKAGES = ("stepwatch", "asv", "torch", "transformers", "mlx", "numpy")
_PROBE_TIMEOUT_S = 300
_PROBE = """
import json
from stepwatch.backends import probe_backends
print("\\n" + json.dumps([vars(probe) for probe in probe_backends()]))
"""


def check_versions() -> Iterator[Check]:
    yield Check("fine", f"Python {platform.python_version()} at {sys.executable}")
    found = []
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    yield Check("fine", ", ".join(found))
    yield Check("fine", git(Path.cwd(), "--version").replace(" version", ""))


def check_devices() -> Iterator[Check]:
    """In another process, because a bad driver can crash or hang the one that touches it."""
    required = selected_backends()
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise UserError("trying the devices hung. Check the GPU driver.") from None
    if done.returncode:
        raise UserError(
            f"trying the devices ended Python with code {done.returncode}. Check that torch or "
            f"MLX suits this machine and its driver.\n{done.stderr[-2000:]}"
        )
    for probe in json.loads(done.stdout.splitlines()[-1]):
        name = probe["backend"]
        if not probe["absent"]:
            versions = ", ".join(f"{key} {text}" for key, text in probe["versions"].items())
            yield Check("fine", f"{name}: {probe['device']} ({versions})")
        elif name in required:
            fix = "Repair that, or take it out of STEPWATCH_BACKENDS."
            yield Check("fault", f"{name}: {probe['absent']}", fix)
        else:
            yield Check("absent", f"{name}: {probe['absent']}")
