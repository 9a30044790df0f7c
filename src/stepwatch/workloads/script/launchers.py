"""A command that starts with a program, such as `accelerate`, `bash` or a console script."""

import os
import shutil
from pathlib import Path

from stepwatch.files import write_atomically
from stepwatch.guard.rules import RULES_VARIABLE
from stepwatch.workloads.script.errors import ScriptError
from stepwatch.workloads.script.host import IMPORTS_HOST
from stepwatch.workloads.script.protocol import HOOK_VARIABLE

_HOOK_FILE = "zz-stepwatch-script.pth"  # after those that make packages importable


def find_program(target: str, cwd: Path) -> Path | None:
    """None for a Python script."""
    if "/" not in target and not (cwd / target).is_file():
        found = shutil.which(target)
        return Path(found) if found else None
    if target.endswith(".py") or not shutil.which(path := cwd / target):
        return None
    with path.open("rb") as file:
        opening = file.readline(256)
    is_foreign = b"python" not in opening if opening.startswith(b"#!") else b"\0" in opening
    return path if is_foreign else None


def hook_launchers(program: Path, has_view: bool) -> None:
    """Only the environment's own interpreters get the hook, since only they hold the commit."""
    home = Path(os.environ.get("ASV_ENV_DIR", os.devnull))
    if not (sites := list(home.glob("lib/python*/site-packages"))):
        raise ScriptError(
            f"{program.name} cannot be followed in an `existing` environment. Use an overlay."
        )
    if RULES_VARIABLE in os.environ and not has_view and not program.is_relative_to(home):
        raise ScriptError(
            f"{program.name} could change your files, since this machine allows no private view. "
            "Give the Python command that it runs instead."
        )
    start = f"{IMPORTS_HOST}; main.start_up_hook()"
    hook = f"import os; {HOOK_VARIABLE!a} in os.environ and exec({start!a}, {{}})\n"
    for file in (site / _HOOK_FILE for site in sites):
        if not file.exists() or file.read_text() != hook:
            write_atomically(file, hook)
