"""Versions and devices."""

import os
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.version import Version

from stepwatch.backends import BACKENDS
from stepwatch.backends.probing import PROBING_MODULE, probe_apart
from stepwatch.doctor.checks import Check
from stepwatch.doctor.gpus import check_gpus
from stepwatch.environments.interpreter import OLDEST_PYTHON, Interpreter, python_with_stepwatch
from stepwatch.git import git
from stepwatch.workloads.selection import selected_backends

MINIMUMS = {"torch": "2.5", "transformers": "4.51", "mlx": "0.30"}
_PROBE_TIMEOUT_S = 300


def check_versions(python: Interpreter) -> Iterator[Check]:
    """`python` is the project's."""
    yield Check("fine", ", ".join(f"{n} {metadata.version(n)}" for n in ("stepwatch", "asv")))
    found = python.installed([*MINIMUMS, "numpy"])
    libraries = "".join(f", {name} {version}" for name, version in found.items())
    yield Check("fine", f"Python {python.release} at {python.executable}{libraries}")
    old = {"Python": "{}.{}".format(*OLDEST_PYTHON)} if python.is_too_old else {}
    for name, least in MINIMUMS.items():
        if name in found and Version(found[name]).release < Version(least).release:
            old[name] = least
    for name, least in old.items():
        fix = "Upgrade it, or name another environment with --python. Plain benchmarks still run."
        yield Check("warning", f"Workloads and scripts need {name} {least} or later.", fix)
    yield Check("fine", git(Path.cwd(), "--version").replace(" version", ""))


def check_devices(python: Interpreter) -> Iterator[Check]:
    required = selected_backends()
    command = python_with_stepwatch(python.executable, PROBING_MODULE)
    for probe in () if python.is_too_old else probe_apart(command, BACKENDS, _PROBE_TIMEOUT_S):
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
