"""The Python whose packages an overlay borrows, and the parts of ours that every side gets."""

import functools
import importlib.util
import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from stepwatch.errors import UserError

BOOT_SCRIPT = Path(__file__).resolve().parents[1] / "measure" / "worker" / "boot.py"

_DESCRIBE = """
import json, site, sys, sysconfig
sites = site.getsitepackages() + [site.getusersitepackages()]
sites = [path for path in sys.path if path in sites]
in_venv = sysconfig.get_path("purelib", "posix_prefix", {"base": "."})
print(json.dumps([sys.prefix, "%d.%d" % sys.version_info[:2], sites, in_venv]))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    prefix: str
    version: str
    sites: tuple[str, ...]
    site_in_venv: str  # lib/python3.14t/site-packages, for a free-threaded one


@functools.cache
def describe_interpreter(name: str) -> Interpreter:
    """`name` is an executable, or the folder of a virtual environment."""
    path = Path(name, "bin", "python") if Path(name).is_dir() else Path(shutil.which(name) or name)
    executable = str(path.absolute())  # resolving the link would leave a virtual environment
    try:
        done = subprocess.run(
            [executable, "-E", "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
            cwd="/",
            timeout=60,
        )
        prefix, version, sites, in_venv = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise UserError(
            f"{name} is not a Python that runs. Give the path of one, such as .venv/bin/python."
        ) from None
    return Interpreter(executable, prefix, version, tuple(sites), in_venv)


def shared_packages() -> dict[str, dict[str, str]]:
    """Both commits import these from the running copies."""
    return {"pinned": _parents("stepwatch", "asv_runner"), "fallbacks": _parents("pympler")}


def _parents(*packages: str) -> dict[str, str]:
    specs = {name: importlib.util.find_spec(name) for name in packages}
    return {
        name: str(Path(spec.origin).resolve().parents[1])
        for name, spec in specs.items()
        if spec and spec.origin
    }
