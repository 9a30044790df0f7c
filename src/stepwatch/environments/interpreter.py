"""The Python whose packages an overlay borrows, and the parts of ours that every side gets."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import json
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.config.project_python import (
    executable_of,
    is_without_frameworks,
    named_python,
    usual_python,
)
from stepwatch.errors import UserError

BOOT_SCRIPT = Path(__file__).resolve().parents[1] / "measure" / "worker" / "boot.py"
OLDEST_PYTHON = (3, 10)  # for workloads and scripts; plain asv benchmarks also run on 3.9

_DESCRIBE = """
import sys
sys.path[:] = filter(None, sys.path)
import json, platform, site, sysconfig
sites = site.getsitepackages() + [site.getusersitepackages()]
sites = [path for path in sys.path if path in sites]
in_venv = sysconfig.get_path("purelib", "posix_prefix", {"base": "."})
beyond = sys.path[sys.path.index(sites[0]):] if sites else []
print(json.dumps([sys.executable, sys.prefix, platform.python_version(), sites, in_venv, beyond]))
"""
_RUN_MODULE = """
import sys
sys.path[:] = filter(None, sys.path)
import runpy
load = runpy.run_path({boot!a})["load"]
load("imports").pin({pinned!a}, {{}})
load("guard.inside").start()
runpy.run_module({module!a}, run_name="__main__", alter_sys=True)
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    prefix: str
    release: str  # "3.11.7"
    sites: tuple[str, ...]
    site_in_venv: str  # lib/python3.14t/site-packages, for a free-threaded one
    path: tuple[str, ...]  # the sites, and what their .pth files add

    @property
    def version(self) -> str:
        return ".".join(self.release.split(".")[:2])

    @property
    def is_too_old(self) -> bool:
        return tuple(map(int, self.version.split("."))) < OLDEST_PYTHON

    def installed(self, names: Iterable[str]) -> dict[str, str]:
        """The version of each of these distributions that it has."""
        found = (
            (name, next(iter(importlib.metadata.distributions(name=name, path=[*self.path])), None))
            for name in names
        )
        return {name: distribution.version for name, distribution in found if distribution}


def describe_interpreter(name: str) -> Interpreter:
    """Ask a Python about itself. `name` is an executable, or a virtual environment's folder."""
    return _describe(executable_of(name, Path.cwd()), Path.cwd())


@functools.cache
def _describe(executable: str, here: Path) -> Interpreter:
    """Ask in the folder `here`, by which a stub such as pyenv's chooses the real Python."""
    try:
        done = subprocess.run(
            [executable, "-E", "-B", "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
            cwd=here,
            timeout=60,
        )
        real, prefix, release, sites, in_venv, path = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, TypeError, IndexError):
        raise UserError(
            f"{executable} is not a Python that runs. Give --python the path of one, such as "
            ".venv/bin/python."
        ) from None
    return Interpreter(real, prefix, release, tuple(sites), in_venv, tuple(path))


def project_interpreter(config: Config | None) -> Interpreter:
    """The Python to measure with. With no configuration, it is that of the current folder."""
    here = Path.cwd()
    if named := config.named_python if config else named_python(None, here):
        return describe_interpreter(named)
    usual = config.python if config else usual_python(here)
    # A container image, pyenv and conda's base keep torch in no environment that is active.
    if is_without_frameworks(usual) and (
        other := shutil.which("python") or shutil.which("python3")
    ):
        with contextlib.suppress(UserError):  # a version manager's stub
            if describe_interpreter(other).installed(["torch", "mlx"]):
                return describe_interpreter(other)
    return describe_interpreter(usual)


def python_with_stepwatch(python: str, module: str) -> list[str]:
    """The command that runs a module of ours in a Python that need not have it installed."""
    pinned = shared_packages()["pinned"]
    start = _RUN_MODULE.format(boot=str(BOOT_SCRIPT), pinned=pinned, module=module)
    return [python, "-B", "-c", start]


@functools.cache
def shared_packages() -> dict[str, dict[str, str]]:
    """The packages that both commits import from the running copies. uv's Pythons have no pip."""
    return {"pinned": _parents("stepwatch", "asv_runner"), "fallbacks": _parents("pympler", "pip")}


def _parents(*packages: str) -> dict[str, str]:
    specs = {name: importlib.util.find_spec(name) for name in packages}
    return {
        name: str(Path(spec.origin).resolve().parents[1])
        for name, spec in specs.items()
        if spec and spec.origin
    }
