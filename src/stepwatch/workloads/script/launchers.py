"""A command that starts with a program, such as `accelerate`, `bash` or a console script."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stepwatch.errors import UserError
from stepwatch.files import write_atomically
from stepwatch.guard.plan import is_private
from stepwatch.guard.rules import RULES_VARIABLE, STEPS_VARIABLE, SUPERVISED_VARIABLE
from stepwatch.workloads.script.command import PYTHON_NAME, ScriptCommand
from stepwatch.workloads.script.host import IMPORTS_HOST
from stepwatch.workloads.script.protocol import HOOK_VARIABLE, ScriptError

_HOOK_FILE = "zz-stepwatch-script.pth"  # after those that make packages importable
_REDIRECT_FILE = "0-stepwatch-script.pth"


@dataclass(frozen=True)
class MeasuredEnvironment:
    """The environment that holds the commit. An overlay also sees the project's own packages."""

    home: Path
    host: Path | None = None  # the project's own environment, under an overlay
    host_sites: tuple[str, ...] = ()

    @classmethod
    def current(cls) -> "MeasuredEnvironment":
        home = Path(os.environ.get("ASV_ENV_DIR", os.devnull))
        if not (home / "overlay.json").is_file():
            return cls(home)
        layout = json.loads((home / "overlay.json").read_text(encoding="utf-8"))
        return cls(home, Path(layout["host_prefix"]), tuple(layout["host_sites"]))

    @property
    def variables(self) -> dict[str, str]:
        """The variables with which `uv run`, in a shell script or a Makefile, takes it as it is."""
        own = {"UV_PROJECT_ENVIRONMENT": str(self.home), "UV_NO_SYNC": "1"}
        return own if (self.home / "pyvenv.cfg").is_file() else {}

    def has(self, program: Path) -> bool:
        """Whether that file is one of its programs, or of its host's."""
        homes = [home.resolve() for home in (self.home, self.host) if home]
        return program.parent.resolve().parent in homes


def refuse_another_python(command: ScriptCommand, typed_in: Path) -> None:
    """Refuses a Python that the command names, unless it is absent, as on a runner, or ours."""
    environment = MeasuredEnvironment.current()
    if not (command.interpreter and command.names_python and environment.host):
        return
    name = command.interpreter
    python = typed_in / name if "/" in name else Path(shutil.which(name) or os.devnull)
    is_ours = environment.has(python) or environment.has(_outside_environments(python))
    if python.is_file() and not is_ours and not _opening(python).startswith(b"#!"):  # as pyenv's
        raise ScriptError(
            f"the command names {name}, but the packages of {environment.host} are measured. "
            "Write `python` in its place, or name it with --python."
        )


def find_program(target: str, cwd: Path, typed_in: Path) -> Path | None:
    """The launcher's file, or None for a Python script. `typed_in` is `cwd` in the working tree."""
    if "/" in target and MeasuredEnvironment.current().has(typed_in / target):
        target = Path(target).name  # which PATH leads to the commit's
    if "/" not in target and not (cwd / target).is_file():
        found = shutil.which(target)
        return Path(found) if found else None
    if target.endswith(".py") or not shutil.which(path := cwd / target):
        return None
    opening = _opening(path)
    is_foreign = b"python" not in opening if opening.startswith(b"#!") else b"\0" in opening
    return path if is_foreign else None


def hook_launchers(program: Path, has_view: bool) -> None:
    """Gives the start-up hook to the environment's interpreters, which alone hold the commit."""
    environment = MeasuredEnvironment.current()
    home = environment.home
    if not (sites := list(home.glob("lib/python*/site-packages"))):
        raise ScriptError(
            f"{program.name} cannot be followed in an `existing` environment. Use an overlay."
        )
    guards_only_python = RULES_VARIABLE in os.environ and SUPERVISED_VARIABLE not in os.environ
    if guards_only_python and not has_view and not program.is_relative_to(home):
        raise ScriptError(
            f"{program.name} could change your files, since this machine allows no private view. "
            "Give the Python command that it runs instead."
        )
    start = f"{IMPORTS_HOST}; main.start_up_hook()"
    hook = f"import os; {HOOK_VARIABLE!a} in os.environ and exec({start!a}, {{}})\n"
    for site in sites:
        _keep(site / _HOOK_FILE, hook)
    if has_view:
        _redirect_the_host(environment)


def another_python_under(pid: int) -> str | None:
    """A Python that runs the project's code now, and does not hold the commit. Linux only."""
    environment = MeasuredEnvironment.current()
    is_redirected = any(Path(site, _REDIRECT_FILE).exists() for site in environment.host_sites)
    accepted = environment if is_redirected else MeasuredEnvironment(environment.home)
    for process in _descendants(Path(f"/proc/{pid}")):
        with contextlib.suppress(OSError, ValueError):  # it has ended
            name, *arguments = os.fsdecode((process / "cmdline").read_bytes()).split("\0")[:-1]
            if PYTHON_NAME.fullmatch(Path(name).name) and _runs_a_project(arguments, environment):
                found = shutil.which(name, path=_path(process)) or name
                python = (process / "cwd").readlink() / found
                # Its links may exist only in the script's view, as those of `.venv/bin/python` do.
                is_inside = Path(os.path.normpath(python)).is_relative_to(environment.home)
                if not (is_inside or accepted.has(python)):
                    return str(python)
    return None


def _redirect_the_host(environment: MeasuredEnvironment) -> None:
    """Has the project's Python, which a shell script may activate, run ours. In our view only."""
    steps = json.loads(Path(os.environ[STEPS_VARIABLE]).read_text())
    redirect = (
        f"import os, sys; {HOOK_VARIABLE!a} in os.environ "
        f"and os.path.samefile(sys.prefix, {str(environment.host)!a}) "
        f"and os.execv({sys.executable!a}, [{sys.executable!a}, *sys.orig_argv[1:]])\n"
    )
    for site in map(Path, environment.host_sites):
        if is_private(site.resolve(), steps):
            with contextlib.suppress(OSError, UserError):  # it is another user's
                _keep(site / _REDIRECT_FILE, redirect)


def _opening(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(256)


def _keep(file: Path, text: str) -> None:
    if not file.exists() or file.read_text() != text:
        write_atomically(file, text)


def _outside_environments(python: Path) -> Path:
    """Where a link such as /usr/local/bin/python3.11 leads. A virtual environment's stays."""
    return python if (python.parent.parent / "pyvenv.cfg").exists() else python.resolve()


def _runs_a_project(arguments: list[str], environment: MeasuredEnvironment) -> bool:
    """Whether a Python runs the project's code, and not a tool such as conda."""
    first = next((word for word in arguments if word in ("-m", "-c") or word[:1] != "-"), "-c")
    is_console_script = (environment.home / "bin" / Path(first).name).is_file()
    return first == "-m" or first.endswith(".py") or is_console_script


def _descendants(process: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        for listing in process.glob("task/*/children"):
            for child in (Path("/proc", pid) for pid in listing.read_text().split()):
                yield from (child, *_descendants(child))


def _path(process: Path) -> str:
    variables = os.fsdecode((process / "environ").read_bytes()).split("\0")
    return next((each.removeprefix("PATH=") for each in variables if each[:5] == "PATH="), "")
