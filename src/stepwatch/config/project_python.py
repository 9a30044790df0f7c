"""Which Python holds the project's packages. stepwatch itself may be installed apart from them."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

PYTHON_VARIABLE = "STEPWATCH_PYTHON"
_FRAMEWORKS = ("torch", "mlx")


def named_python(setting: str | None, root: Path) -> str | None:
    """The one that a variable or the configuration names."""
    if variable := os.environ.get(PYTHON_VARIABLE):
        return executable_of(variable, Path.cwd())
    return executable_of(setting, root) if setting else None


def usual_python(*folders: Path) -> str:
    """The active environment's, then that of a `.venv` in `folders`, and then our own."""
    # Shells start in conda's base, so its being active says nothing about the project.
    in_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"
    active = (os.environ.get("VIRTUAL_ENV"), None if in_base else os.environ.get("CONDA_PREFIX"))
    for home in (*map(Path, filter(None, active)), *(folder / ".venv" for folder in folders)):
        if os.path.lexists(python := home / "bin" / "python"):
            return sys.executable if home.samefile(sys.prefix) else str(python.absolute())
    return sys.executable


def is_without_frameworks(python: str) -> bool:
    """Whether it is our own, and holds nothing that a model could run on."""
    return python == sys.executable and not any(map(importlib.util.find_spec, _FRAMEWORKS))


def executable_of(name: str, start: Path) -> str:
    """`name` is a program on PATH, or the path from `start` of one or of its environment."""
    path = start / os.path.expanduser(name)  # noqa: PTH111 - `Path` raises for an unknown user
    if os.path.isdir(path) and (os.sep in name or not shutil.which(name)):  # noqa: PTH112
        path /= "bin/python"
    elif os.sep not in name:
        path = Path(shutil.which(name) or path)
    return os.path.abspath(path)  # noqa: PTH100 - resolving the link would leave the environment


def environment_of(program: str) -> Path | None:
    """The virtual or conda environment whose `bin` holds it."""
    home = Path(program).parent.parent
    is_one = any(os.path.lexists(home / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return home.resolve() if is_one else None
