"""Versions and devices."""

import contextlib
import os
import platform
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from stepwatch.backends import BACKENDS
from stepwatch.backends.probing import probe_apart
from stepwatch.doctor.checks import Check
from stepwatch.doctor.gpus import check_gpus
from stepwatch.git import git
from stepwatch.workloads.selection import selected_backends

_PACKAGES = ("stepwatch", "asv", "torch", "transformers", "mlx", "numpy")
_PROBE_TIMEOUT_S = 300


def check_versions() -> Iterator[Check]:
    yield Check("fine", f"Python {platform.python_version()} at {sys.executable}")
    found = []
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    yield Check("fine", ", ".join(found))
    yield Check("fine", git(Path.cwd(), "--version").replace(" version", ""))


def check_devices() -> Iterator[Check]:
    required = selected_backends()
    for probe in probe_apart(sys.executable, BACKENDS, _PROBE_TIMEOUT_S):
        if not probe.absent:
            versions = ", ".join(f"{key} {text}" for key, text in probe.versions.items())
            yield Check("fine", f"{probe.backend}: {probe.device} ({versions})")
        elif probe.backend in required:
            fix = "Repair that, or take it out of STEPWATCH_BACKENDS."
            yield Check("fault", f"{probe.backend}: {probe.absent}", fix)
        elif probe.is_faulty and not required:  # `auto` would choose it
            fix = "Repair that, or name the other backends in STEPWATCH_BACKENDS."
            yield Check("fault", f"{probe.backend}: {probe.absent}", fix)
        else:
            yield Check("absent", f"{probe.backend}: {probe.absent}")
    yield from check_gpus(os.environ)
